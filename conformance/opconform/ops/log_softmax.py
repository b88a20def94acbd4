import math

from opconform.clauses import bounded
from opconform.inputs import values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS
from opconform.ops.common import softmax
from opconform.ops.common.conventions import APPROXIMATE
from opconform.spec import BF16, FP16, FP32, MATRIX, Arg, Call, Op, Term, amax, exp, log, total


def formula(x: Term, approximate: bool = False) -> Term:
    shifted = (x - amax(x, "D").named("m")).named("s")
    return shifted - log(total(exp(shifted, approximate), "D"))


op = Op(
    "log_softmax",
    formula,
    [softmax.LOGITS, Arg("y", "out", "the logarithms of the probabilities", MATRIX)],
    summary="Turns each row of logits into log-probabilities.",
    sentence="With m the greatest value of a row, y is (x − m) − log Σ exp(x − m).",
    example={"x": [[6, 0, -math.inf], [1, 2, 3]]},
    notes="x − (m + log Σ) is not legal: it loses the logarithm beside a large m.",
    aliases=("y", "x"),
    conventions=[APPROXIMATE],
    model_shapes=softmax.MODEL_SHAPES,
    family="softmax",
)
softmax.add(op)
bounded.add_overflow(op, [{"x": (14, 16)}])


@op.clause(only=lambda dtypes: FP16 in dtypes, **FAST_PATHS)
def subnormals(draw: Draw) -> Call:
    """FP16 stores keep subnormals, as for a token that is all but certain."""
    x = draw.thinned("x", draw("x", values.one_of(-13, -13.5, -14)), 0)
    x[:, draw.pick(0, -1)] = 0
    return draw.call(x=x).ruled(flush=False)


op.known_input("large_offset", FP32, x=[[1e8, 1e8]])
op.known_input("final_rounding", BF16, x=[[6, 0]])
