from opconform.clauses import bounded
from opconform.inputs.values import magnitudes
from opconform.ops.common import activations
from opconform.ops.common.conventions import APPROXIMATE
from opconform.spec import FP32, MATRIX, Arg, Diagnosis, Op

op = Op(
    "gelu_tanh",
    activations.gelu_tanh,
    [Arg("x", "in", "the values", MATRIX), Arg("y", "out", "their GELUs", MATRIX)],
    summary="The tanh approximation of GELU.",
    sentence="y is x/2 · (1 + tanh(√(2/π) · (x + 0.044715·x³))).",
    example={"x": [[-3, -0.5, 1, 10.5]]},
    flat=True,
    aliases=("y", "x"),
    left_open=("x",),
    conventions=[APPROXIMATE],
)
activations.add(op)
bounded.add_subnormal_rounding(op, [{"x": magnitudes(-14, -13)}])
op.known_input("tails", FP32, x=[[10.5]])
op.diagnoses.append(
    Diagnosis("other_gelu", "this is GELU with erf.", ("formula", "tails"), activations.gelu)
)
