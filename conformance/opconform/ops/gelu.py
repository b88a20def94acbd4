from opconform.clauses import bounded
from opconform.inputs.values import magnitudes
from opconform.ops.common import activations
from opconform.spec import MATRIX, Arg, Diagnosis, Op

op = Op(
    "gelu",
    activations.gelu,
    [Arg("x", "in", "the values", MATRIX), Arg("y", "out", "their GELUs", MATRIX)],
    summary="The exact GELU, with the error function.",
    sentence="y is x/2 · (1 + erf(x/√2)).",
    example={"x": [[-3, -0.5, 1, 10.5]]},
    flat=True,
    aliases=("y", "x"),
    left_open=("x",),
)
activations.add(op)
bounded.add_subnormal_rounding(op, [{"x": magnitudes(-14, -13)}])
op.diagnoses.append(
    Diagnosis(
        "other_gelu", "this is the tanh form of GELU.", ("formula", "tails"), activations.gelu_tanh
    )
)
