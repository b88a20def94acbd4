from functools import cache

import numpy as np

from opconform.clauses import arithmetic
from opconform.inputs import rows, values
from opconform.inputs.draw import Draw
from opconform.numerics.formats import Array, Format
from opconform.spec import FP32, MATRIX, Arg, Call, Diagnosis, Op

op = Op(
    "div_inplace",
    lambda y, x: y / x,
    [
        Arg("y", "inout", "the dividend, then the quotient", MATRIX),
        Arg("x", "in", "the divisor", MATRIX),
    ],
    summary="Divides y by x, element by element.",
    sentence="Each y becomes y / x.",
    exact=True,
    example={"y": [[41, 1, -1, 0]], "x": [[41, 3, 0, 0]]},
    flat=True,
    aliases=("y", "x"),
)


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


@op.clause(large_shape_variants=2)
def true_division(draw: Draw) -> Call:
    """The quotient is correctly rounded, which a product with 1/x is not."""
    (dividends, divisors), shape = _hard_pairs(draw.fmt("y")), draw.shape("y")
    at = draw.integers(0, dividends.size, shape)
    x = divisors[at] * draw.picks([1, -1, 0.5, -4], shape)
    y = draw.variant(dividends[at], dividends[at], x * draw.integers(1, 8, shape))
    return draw.call(y=y, x=x)


@op.clause(large_shape_variants=2)
def by_zero(draw: Draw) -> Call:
    """A division by zero gives the infinity whose sign the operands call for, and 0/0 gives NaN."""
    return draw.call(**rows.in_columns(draw, values.zeros, ["x"], [values.zeros]))


arithmetic.add(op, np.divide)
op.known_input("true_division", FP32, y=[[41]], x=[[41]])
op.diagnoses.append(
    Diagnosis("reciprocal", "y is multiplied by 1/x.", ("true_division",), lambda y, x: y * (1 / x))
)
