from opconform.inputs.rows import with_outliers
from opconform.ops.common.conventions import (
    ONE_PLUS_GAMMA,
    ROUND_BEFORE_GAMMA,
    fp32_weights,
    gained,
)
from opconform.ops.rms import clauses
from opconform.ops.rms.formulas import EPS, InverseRms, inverse_rms
from opconform.spec import BF16, FP16, FP32, MATRIX, VECTOR, Arg, Op, Term


def formula(
    x: Term,
    gamma: Term,
    eps: Term,
    inverse_rms: InverseRms = inverse_rms,
    round_before_gamma: bool = False,
    one_plus_gamma: bool = False,
) -> Term:
    return gained(x * inverse_rms(x, eps, "D"), x, gamma, round_before_gamma, one_plus_gamma)


op = Op(
    "rms_norm_forward",
    formula,
    [
        Arg("x", "in", "the rows, each with its own r", MATRIX, values=with_outliers),
        Arg("gamma", "in", "one gain per column", VECTOR),
        EPS,
        Arg("y", "out", "the normalised rows", MATRIX),
    ],
    summary="Divides each row by its root mean square, and scales its columns.",
    sentence="With r = 1/√(Σx²/D + eps) over each row, y is x·r·gamma.",
    example={"x": [[1, 3], [0.5, -0.5]], "gamma": [9, 9], "eps": 0},
    aliases=("y", "x"),
    left_open=("gamma",),
    conventions=[ROUND_BEFORE_GAMMA, ONE_PLUS_GAMMA, fp32_weights("gamma")],
)
clauses.add_forward(op, scale="gamma", bias=None)
op.known_input("range", FP16, x=[[300, -300]], gamma=[1, 1], eps=0)
op.known_input("final_rounding", BF16, x=[[1, 3]], gamma=[9, 9], eps=0)
op.known_input("eps", FP32, x=[[2**-10]], gamma=[1], eps=3 * 2**-20)
op.known_input("eps", FP16, x=[[0, 0]], gamma=[1, 1], eps=1e-8)
