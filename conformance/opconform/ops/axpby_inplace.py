import itertools
import math

import numpy as np

from opconform.clauses import add_common, bounded, formula, pointwise
from opconform.clauses.bounded import TINY
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.judging.oracle import matches
from opconform.numerics.bounds import Bound, finite, overflows
from opconform.numerics.formats import FP16, FP32, Array, wide
from opconform.numerics.intervals import Bounded, Formula
from opconform.spec import EACH_FLOAT, MATRIX, Arg, Call, Diagnosis, Op


def _sum(left: Array, right: Array, any_data: bool = False) -> Bound:
    beyond = overflows(np.fmax(np.abs(finite(left)), np.abs(finite(right)))) if any_data else 0.0
    return Bound(left + right, 2 * FP32.u * (np.abs(left) + np.abs(right)), beyond)


def _reference(call: Call) -> dict[str, Formula]:
    def bound(y: Array, x: Array, a: float, b: float) -> Bound:
        return _sum(a * y, b * x, call.rules.any_data)

    return {"y": Bounded(bound, *call.args.values())}


op = Op(
    "axpby_inplace",
    summary="Replaces y with a weighted sum of y and x.",
    formula=r"y &\leftarrow a \cdot y + b \cdot x",
    bound=r"E &= 2u \cdot (|a \cdot y| + |b \cdot x|)",
    args=(
        Arg("y", "inout", "one term, then the sum", MATRIX),
        Arg("x", "in", "the other term", MATRIX),
        Arg("a", "scalar", "the weight of y"),
        Arg("b", "scalar", "the weight of x"),
    ),
    reference=_reference,
    example={"y": [[1024, 3]], "x": [[1024, 0.5]], "a": 1 + 2**-12, "b": -1},
    core=EACH_FLOAT,
    flat=True,
    may_alias=True,
)
formula.add(op, "Each y becomes a·y + b·x.")

_ROUND = [0.0, 1.0, -1.0, 0.5, 2.0, None]
_PAIRS = list(itertools.product(_ROUND, _ROUND))


@op.clause(
    shapes=shapes.listed(*[(3, 67)] * len(_PAIRS), *[(4, 1024)] * len(_PAIRS)), paths=len(_PAIRS)
)
def coefficients(draw: Draw) -> Call:
    """Coefficients that invite a shortcut, such as 0, 1, a = b or a + b = 1, follow the formula."""
    a, b = draw.cycle(*_PAIRS)
    drawn = draw.between("a", -3, 0)
    other = draw.full("b", draw.pick(drawn, -drawn, 1 - drawn)) if a is None else drawn
    return draw.call(a=drawn if a is None else a, b=other if b is None else b)


@op.clause(paths=2)
def scalar_precision(draw: Draw) -> Call:
    """a and b are FP32, and are neither rounded to the storage dtype nor to a round number."""
    y, near = draw.between("y", 6, 10), 1 + draw.between("a", -18, -11)
    a, b = draw.cycle((near, -1), (1, -near), (near - 1, 0), (0, near - 1))
    return draw.call(y=y, x=y, a=draw.full("a", a), b=draw.full("b", b))


@op.clause(paths=2)
def final_rounding(draw: Draw) -> Call:
    """Only the store rounds, so the products may cancel, or be too large for the storage dtype."""
    y, a = draw.between("y", *draw.cycle((3, 9), (14, 16))), draw.between("a", 1, 2)
    b = draw.full("b", a * draw.rng.uniform(1, 1.5))
    return draw.call(y=y, x=draw.full("x", -wide(y) * a / b), a=a, b=b)


bounded.add(
    op,
    fp16_range=[
        {"a": (-40, -1), "b": (-40, -1)},
        {"y": (-14, -9), "x": (-14, -9), "a": (9, 23), "b": (9, 23)},
    ],
    overflowing=[{"y": (14, 16), "x": (12, 16), "a": (-1, 1), "b": (-1, 1)}, {"a": (12, 18)}],
    tiny=[
        {"y": TINY, "x": TINY, "a": (-1, 1), "b": (-1, 1)},
        {"y": TINY, "x": TINY, "a": (12, 16), "b": (12, 16)},
        {"a": (-22, -16), "b": (-22, -16)},
    ],
)
pointwise.add_nan(op)
pointwise.add_infinity(op, "An infinite y or x gives what IEEE 754 gives, which may be NaN.")


@op.clause(paths=3)
def zero_coefficient(draw: Draw) -> Call:
    """A zero coefficient does not hide a NaN or an infinity."""
    a, b = draw.cycle(
        (0.0, 1.5), (1.5, 0.0), (0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (-0.0, -1.0), (-1.0, -0.0)
    )
    return draw.call(a=a, b=b, **draw.columns(values.nans, ["y", "x"], [values.infinities]))


@op.clause()
def special_coefficient(draw: Draw) -> Call:
    """A NaN or infinite coefficient gives what IEEE 754 gives, even beside a zero."""
    special = {draw.pick("a", "b"): draw.cycle(math.nan, math.inf, -math.inf)}
    return draw.call(**special, **draw.columns(values.zeros, ["y", "x"]))


add_common(op)
op.known_input("scalar_precision", FP16, y=[[1024]], x=[[1024]], a=1 + 2**-12, b=-1)
op.known_input("final_rounding", FP16, y=[[60000]], x=[[60000]], a=2, b=-1.5)


def _rounded_early(which: str, left: bool, right: bool) -> Diagnosis:
    def formulas(call: Call) -> dict[str, Formula]:
        def term(product: Array, rounded: bool) -> Array:
            return call.dtypes[0].round(FP32.round(product)) if rounded else product

        def bound(y: Array, x: Array, a: float, b: float) -> Bound:
            return _sum(term(a * y, left), term(b * x, right))

        return {"y": Bounded(bound, *call.args.values())}

    sentence = f"{which} rounded to {{dtype}} before the addition."
    return Diagnosis(
        "intermediate_rounded", sentence, matches(formulas), ("final_rounding", "formula")
    )


op.diagnoses += [
    _rounded_early("both products are", True, True),
    _rounded_early("a·y is", True, False),
    _rounded_early("b·x is", False, True),
]
