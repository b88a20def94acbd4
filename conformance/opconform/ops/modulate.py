import numpy as np

from opconform.clauses import bounded
from opconform.clauses.bounded import TINY, short
from opconform.inputs.draw import Draw
from opconform.inputs.values import magnitudes, near, negative, positive
from opconform.numerics.formats import Array, wide
from opconform.spec import BF16, MATRIX, VECTOR, Arg, Args, Call, Diagnosis, Op, Term, round_to

op = Op(
    "modulate",
    lambda x, scale, shift: x * (1 + scale) + shift,
    [
        Arg("x", "in", "the rows", MATRIX),
        Arg("scale", "in", "one gain per column, less 1", VECTOR),
        Arg("shift", "in", "one offset per column", VECTOR),
        Arg("y", "out", "the modulated rows", MATRIX),
    ],
    summary="Scales and shifts every row, as AdaLN does after its normalisation.",
    sentence="y[i,j] is x[i,j]·(1 + scale[j]) + shift[j].",
    example={"x": [[256, 1], [3, -2]], "scale": [2**-9, 0.5], "shift": [-256, 0.25]},
    aliases=("y", "x"),
    left_open=("x", "scale"),
)


def _cancelling(draw: Draw, scale: Array) -> Args:
    x = wide(draw("shift", magnitudes(4, 10)))
    return {"x": x, "scale": scale, "shift": -x * draw.pick(np.ones(1), 1 + wide(scale))}


@op.clause(large_shape_variants=2)
def final_rounding(draw: Draw) -> Call:
    """Only the store rounds: neither 1 + scale nor the product is held in the storage dtype."""
    if window := draw.variant((-14, -1), (-3, -1), (-14, -1), None):
        return draw.call(**_cancelling(draw, draw("scale", magnitudes(*window))))
    # A product too large for FP16, which the shift brings back.
    x = wide(draw("shift", magnitudes(15, 16)))
    return draw.call(x=x, scale=positive(magnitudes(-2, 0)), shift=-x)


bounded.add_range(
    op,
    [
        {"x": (-14, 14), "scale": (-14, 0), "shift": (-14, 14)},
        {"x": (-14, -1), "shift": (-14, 14)},
        {"x": (15, 16), "scale": (-14, -13), "shift": (-14, -3)},
    ],
)
bounded.add_overflow(op, [{"x": (14, 16), "scale": (-3, 1), "shift": (10, 16)}])
bounded.add_subnormals(
    op,
    [{"x": TINY, "scale": (-3, 1), "shift": TINY}, {"x": TINY, "scale": (10, 14)}, {"scale": TINY}],
    then=lambda draw, args: args if "x" in args else _cancelling(draw, args["scale"]),
)
bounded.add_subnormal_rounding(
    op,
    [
        {"x": magnitudes(-14, -13), "scale": negative(short(-1, 0, 3)), "shift": 0},
        {"x": short(-14, -12, 2), "scale": near(2**-10 - 1), "shift": 0},
    ],
)
op.known_input("final_rounding", BF16, x=[[256]], scale=[2**-9], shift=[-256])
op.known_input("exact_results", BF16, x=[[1]], scale=[0], shift=[2**-8])


def _rounded_early(which: str, gain: bool, product: bool) -> Diagnosis:
    def formula(x: Term, scale: Term, shift: Term) -> Term:
        scaled = x * (round_to(1 + scale, x.format) if gain else 1 + scale)
        return (round_to(scaled, x.format) if product else scaled) + shift

    sentence = f"{which} rounded to {{dtype}}."
    return Diagnosis("intermediate_rounded", sentence, ("final_rounding", "formula"), formula)


op.diagnoses += [
    _rounded_early("1 + scale is", True, False),
    _rounded_early("x·(1 + scale) is", False, True),
    _rounded_early("1 + scale and its product with x are each", True, True),
]
