import numpy as np

from opconform.clauses import add_common, bounded, formula, pointwise
from opconform.clauses.bounded import TINY
from opconform.inputs.draw import Draw
from opconform.judging.oracle import matches
from opconform.numerics.bounds import Bound, finite, overflows
from opconform.numerics.formats import BF16, FP32, Array, wide
from opconform.numerics.intervals import Bounded, Formula
from opconform.spec import MATRIX, VECTOR, Arg, Args, Call, Diagnosis, Op


def _reference(call: Call) -> dict[str, Formula]:
    def bound(x: Array, scale: Array, shift: Array) -> Bound:
        terms = np.abs(x) + np.abs(x * scale)
        beyond: Array | float = 0.0
        if call.rules.any_data:  # which also leaves an infinite x or scale open
            beyond = overflows(np.fmax(terms + np.abs(finite(shift)), np.abs(x) + np.abs(scale)))
        return Bound(x * (1 + scale) + shift, 3 * FP32.u * (terms + np.abs(shift)), beyond)

    return {"y": Bounded(bound, call["x"], call["scale"], call["shift"])}


op = Op(
    "modulate",
    summary="Scales and shifts every row, as AdaLN does after its normalisation.",
    formula=r"y_{ij} &= x_{ij} \cdot (1 + scale_j) + shift_j",
    bound=r"E &= 3u \cdot (|x| + |x \cdot scale| + |shift|)",
    args=(
        Arg("x", "in", "the rows", MATRIX),
        Arg("scale", "in", "one gain per column, less 1", VECTOR),
        Arg("shift", "in", "one offset per column", VECTOR),
        Arg("y", "out", "the modulated rows", MATRIX),
    ),
    reference=_reference,
    example={"x": [[256, 1], [3, -2]], "scale": [2**-9, 0.5], "shift": [-256, 0.25]},
    notes="An infinite x or scale is left open, since legal ways to compute the op disagree on it.",
    may_alias=True,
)
formula.add(op, "y[i,j] is x[i,j]·(1 + scale[j]) + shift[j].")


def _cancelling(draw: Draw, scale: Array) -> Args:
    x = wide(draw.between("shift", 4, 10))
    shift = draw.full("shift", -x * draw.pick(1, 1 + wide(scale)))
    return {"x": draw.full("x", x), "scale": scale, "shift": shift}


@op.clause(paths=2)
def final_rounding(draw: Draw) -> Call:
    """Only the store rounds: neither 1 + scale nor the product is held in the storage dtype."""
    if draw.turn % 4 == 3:  # a product too large for FP16, which the shift brings back
        x = wide(draw.between("shift", 15, 16))
        scale = draw.full("scale", np.abs(wide(draw.between("scale", -2, 0))))
        return draw.call(x=draw.full("x", x), scale=scale, shift=draw.full("shift", -x))
    return draw.call(**_cancelling(draw, draw.between("scale", *draw.cycle((-14, -1), (-3, -1)))))


bounded.add(
    op,
    fp16_range=[
        {"x": (-14, 14), "scale": (-14, 0), "shift": (-14, 14)},
        {"x": (-14, -1), "shift": (-14, 14)},
        {"x": (15, 16), "scale": (-14, -13), "shift": (-14, -3)},
    ],
    overflowing=[{"x": (14, 16), "scale": (-3, 1), "shift": (10, 16)}],
    tiny=[
        {"x": TINY, "scale": (-3, 1), "shift": TINY},
        {"x": TINY, "scale": (10, 14)},
        {"scale": TINY},
    ],
    then=lambda draw, args: args if "x" in args else _cancelling(draw, args["scale"]),
)
pointwise.add_nan(op)
pointwise.add_infinity(op, "An infinite shift gives that infinity.", among=["shift"])
add_common(op)
op.known_input("final_rounding", BF16, x=[[256]], scale=[2**-9], shift=[-256])


def _rounded_early(which: str, gain: bool, product: bool) -> Diagnosis:
    def formulas(call: Call) -> dict[str, Formula]:
        def held(value: Array, rounded: bool) -> Array:
            return (call.dtypes[0] if rounded else FP32).round(FP32.round(value))

        def bound(x: Array, scale: Array, shift: Array) -> Bound:
            scaled = held(x * held(1 + scale, gain), product)
            return Bound(scaled + shift, 3 * FP32.u * (np.abs(scaled) + np.abs(shift)))

        return {"y": Bounded(bound, call["x"], call["scale"], call["shift"])}

    sentence = f"{which} rounded to {{dtype}}."
    return Diagnosis(
        "intermediate_rounded", sentence, matches(formulas), ("final_rounding", "formula")
    )


op.diagnoses += [
    _rounded_early("1 + scale is", True, False),
    _rounded_early("x·(1 + scale) is", False, True),
    _rounded_early("1 + scale and its product with x are each", True, True),
]
