import itertools
import math

from opconform.clauses import bounded
from opconform.clauses.bounded import TINY, short
from opconform.inputs import rows, shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.values import magnitudes
from opconform.numerics.formats import wide
from opconform.spec import EACH_FLOAT, FP16, MATRIX, Arg, Call, Diagnosis, Op, Term, round_to

op = Op(
    "axpby_inplace",
    lambda y, x, a, b: a * y + b * x,
    [
        Arg("y", "inout", "one term, then the sum", MATRIX),
        Arg("x", "in", "the other term", MATRIX),
        Arg("a", "scalar", "the weight of y"),
        Arg("b", "scalar", "the weight of x"),
    ],
    summary="Replaces y with a weighted sum of y and x.",
    sentence="Each y becomes a·y + b·x.",
    example={"y": [[1024, 3]], "x": [[1024, 0.5]], "a": 1 + 2**-12, "b": -1},
    core=EACH_FLOAT,
    flat=True,
    aliases=("y", "x"),
)

_ROUND = [0.0, 1.0, -1.0, 0.5, 2.0, None]
_PAIRS = list(itertools.product(_ROUND, _ROUND))


@op.clause(
    shapes=shapes.listed(*[(3, 67)] * len(_PAIRS), *[(4, 1024)] * len(_PAIRS)),
    large_shape_variants=len(_PAIRS),
)
def coefficients(draw: Draw) -> Call:
    """Coefficients that invite a shortcut, such as 0, 1, a = b or a + b = 1, follow the formula."""
    a, b = draw.variant(*_PAIRS)
    drawn = draw("a", magnitudes(-3, 0))
    other = draw.pick(drawn, -drawn, 1 - drawn) if a is None else drawn
    return draw.call(a=drawn if a is None else a, b=other if b is None else b)


@op.clause(large_shape_variants=2)
def scalar_precision(draw: Draw) -> Call:
    """a and b are FP32, and are neither rounded to the storage dtype nor to a round number."""
    y, near = draw("y", magnitudes(6, 10)), 1 + draw("a", magnitudes(-18, -11))
    a, b = draw.variant((near, -1), (1, -near), (near - 1, 0), (0, near - 1))
    return draw.call(y=y, x=y, a=a, b=b)


@op.clause(large_shape_variants=2)
def final_rounding(draw: Draw) -> Call:
    """Only the store rounds, so the products may cancel, or be too large for the storage dtype."""
    y, a = draw("y", magnitudes(*draw.variant((3, 9), (14, 16)))), draw("a", magnitudes(1, 2))
    b = draw("b", a * draw.uniform(1, 1.5, (1,)))
    return draw.call(y=y, x=-wide(y) * a / b, a=a, b=b)


bounded.add_range(
    op,
    [
        {"a": (-40, -1), "b": (-40, -1)},
        {"y": (-14, -9), "x": (-14, -9), "a": (9, 23), "b": (9, 23)},
    ],
)
bounded.add_overflow(
    op, [{"y": (14, 16), "x": (12, 16), "a": (-1, 1), "b": (-1, 1)}, {"a": (12, 18)}]
)
bounded.add_subnormals(
    op,
    [
        {"y": TINY, "x": TINY, "a": (-1, 1), "b": (-1, 1)},
        {"y": TINY, "x": TINY, "a": (12, 16), "b": (12, 16)},
        {"a": (-22, -16), "b": (-22, -16)},
    ],
)
_SMALL_WEIGHTS = {"a": short(-19, -16, 2), "b": short(-19, -16, 2)}
bounded.add_subnormal_rounding(op, [{"y": short(-2, 1), "x": short(-2, 1), **_SMALL_WEIGHTS}])


@op.clause(large_shape_variants=3)
def zero_coefficient(draw: Draw) -> Call:
    """A zero coefficient does not hide a NaN or an infinity."""
    a, b = draw.variant(
        (0.0, 1.5), (1.5, 0.0), (0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (-0.0, -1.0), (-1.0, -0.0)
    )
    special = rows.in_columns(draw, values.nans, ["y", "x"], [values.infinities])
    return draw.call(a=a, b=b, **special)


@op.clause()
def special_coefficient(draw: Draw) -> Call:
    """A NaN or infinite coefficient gives what IEEE 754 gives, even beside a zero."""
    special = {draw.pick("a", "b"): draw.variant(math.nan, math.inf, -math.inf)}
    return draw.call(**special, **rows.in_columns(draw, values.zeros, ["y", "x"]))


op.known_input("scalar_precision", FP16, y=[[1024]], x=[[1024]], a=1 + 2**-12, b=-1)
op.known_input("final_rounding", FP16, y=[[60000]], x=[[60000]], a=2, b=-1.5)


def _rounded_early(which: str, left: bool, right: bool) -> Diagnosis:
    def formula(y: Term, x: Term, a: Term, b: Term) -> Term:
        first = round_to(a * y, y.format) if left else a * y
        return first + (round_to(b * x, y.format) if right else b * x)

    sentence = f"{which} rounded to {{dtype}} before the addition."
    return Diagnosis("intermediate_rounded", sentence, ("final_rounding", "formula"), formula)


op.diagnoses += [
    _rounded_early("both products are", True, True),
    _rounded_early("a·y is", True, False),
    _rounded_early("b·x is", False, True),
]
