from functools import cache

import numpy as np

from opconform.clauses import add_common, arithmetic, formula
from opconform.inputs import values
from opconform.inputs.draw import Draw
from opconform.judging.oracle import matches
from opconform.numerics.formats import FP32, Array, Format
from opconform.numerics.intervals import Exact
from opconform.spec import MATRIX, Arg, Call, Diagnosis, Op

op = Op(
    "div_inplace",
    summary="Divides y by x, element by element.",
    formula=r"y &\leftarrow y / x",
    args=(
        Arg("y", "inout", "the dividend, then the quotient", MATRIX),
        Arg("x", "in", "the divisor", MATRIX),
    ),
    reference=arithmetic.reference(np.divide),
    example={"y": [[41, 1, -1, 0]], "x": [[41, 3, 0, 0]]},
    flat=True,
    may_alias=True,
)
formula.add(op, "Each y becomes y / x.")


@cache
def _hard_pairs(fmt: Format) -> tuple[Array, Array]:
    """Of a million pairs, which for 16 bits is all there are, those nearest to a rounding tie."""
    count = 2 ** (fmt.precision - 1)
    steps = np.random.default_rng(0).choice(count, min(count, 1024), replace=False)
    significands = 1 + steps / count
    quotients = significands[:, None] / significands
    from_tie = np.abs(quotients / fmt.ulp(quotients) % 1 - 0.5)
    nearest = np.flatnonzero(from_tie <= np.partition(from_tie, 512, axis=None)[512])
    dividends, divisors = np.unravel_index(nearest, from_tie.shape)
    return significands[dividends], significands[divisors]


@op.clause(paths=2)
def true_division(draw: Draw) -> Call:
    """The quotient is correctly rounded, which a product with 1/x is not."""
    dividends, divisors = _hard_pairs(draw.fmt("y"))
    at = draw.rng.integers(dividends.size, size=draw.dims)
    x = divisors[at] * draw.rng.choice([-4, -1, 0.5, 1], draw.dims)
    y = draw.cycle(dividends[at], dividends[at], x * draw.rng.integers(1, 8, draw.dims))
    return draw.call(y=draw.full("y", y), x=draw.full("x", x))


@op.clause(paths=2)
def by_zero(draw: Draw) -> Call:
    """A division by zero gives the infinity whose sign the operands call for, and 0/0 gives NaN."""
    return draw.call(**draw.columns(values.zeros, ["x"], [values.zeros]))


arithmetic.add(op, np.divide)
add_common(op)
op.known_input("true_division", FP32, y=[[41]], x=[[41]])
op.diagnoses.append(
    Diagnosis(
        "reciprocal",
        "y is multiplied by 1/x.",
        matches(lambda call: {"y": Exact(lambda y, x: y * (1 / x), call["y"], call["x"])}),
        tested_by=("true_division",),
    )
)
