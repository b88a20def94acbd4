import math

from opconform.clauses import bounded
from opconform.inputs import values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS
from opconform.ops.common import softmax
from opconform.ops.common.conventions import APPROXIMATE
from opconform.spec import FP16, FP32, MATRIX, Arg, Call, Op, Term, amax, exp, total


def formula(x: Term, approximate: bool = False) -> Term:
    e = exp(x - amax(x, "D").named("m"), approximate).named("e")
    return e / total(e, "D")


op = Op(
    "softmax",
    formula,
    [softmax.LOGITS, Arg("y", "out", "the probabilities", MATRIX)],
    summary="Turns each row of logits into probabilities.",
    sentence="With m the greatest value of a row, y is exp(x − m) / Σ exp(x − m).",
    example={"x": [[90, 88, -math.inf], [1, 2, 3]]},
    aliases=("y", "x"),
    conventions=[APPROXIMATE],
    model_shapes=softmax.MODEL_SHAPES,
    family="softmax",
)
softmax.add(op)

_FAR_BELOW = values.sprinkled(values.one_of(0), 0.02, values.negative(values.magnitudes(3, 4)))


@op.clause(only=lambda dtypes: FP16 in dtypes, **FAST_PATHS)
def subnormals(draw: Draw) -> Call:
    """FP16 stores keep subnormals."""
    return draw.call(x=_FAR_BELOW).ruled(flush=False)


bounded.add_subnormal_rounding(op, [{"x": _FAR_BELOW}])
op.known_input("running_maximum", FP32, x=[[90, 2, -2]])
op.known_input("masked", FP32, x=[[*[-math.inf] * 1024, 0]])
