from opconform.clauses import add_common, formula, rms
from opconform.clauses.rms_reference import forward, rows_of
from opconform.numerics.formats import BF16, FP16, FP32
from opconform.spec import MATRIX, VECTOR, Arg, Op

op = Op(
    "rms_norm_forward",
    summary="Divides each row by its root mean square, and scales its columns.",
    formula=rf"""{rms.R}
y_j &= x_j \cdot r \cdot gamma_j""",
    bound=rf"""{rms.RHO}
E &= |x \cdot r \cdot gamma| \cdot (\rho + 3u)""",
    args=(
        Arg("x", "in", "the rows, each with its own r", MATRIX),
        Arg("gamma", "in", "one gain per column", VECTOR),
        rms.EPS,
        Arg("y", "out", "the normalised rows", MATRIX),
    ),
    reference=lambda call: {"y": forward(call, rows_of(call), "gamma")},
    example={"x": [[1, 3], [0.5, -0.5]], "gamma": [9, 9], "eps": 0},
    notes="""Some model code rounds x·r to 16 bits before gamma multiplies it. That is a different
op, and fails here. An infinite gamma is left open.""",
    may_alias=True,
    ordinary=rms.ordinary,
)
formula.add(op, "With r = 1/√(Σx²/D + eps) over each row, y is x·r·gamma.")
rms.add_forward(op, scale="gamma", bias=None)
add_common(op)
op.known_input("range", FP16, x=[[300, -300]], gamma=[1, 1], eps=0)
op.known_input("final_rounding", BF16, x=[[1, 3]], gamma=[9, 9], eps=0)
op.known_input("eps", FP32, x=[[2**-10]], gamma=[1], eps=3 * 2**-20)
op.known_input("eps", FP16, x=[[0, 0]], gamma=[1, 1], eps=1e-8)
