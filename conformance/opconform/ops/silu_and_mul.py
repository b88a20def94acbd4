from opconform.clauses import bounded
from opconform.inputs.values import magnitudes
from opconform.ops.common import activations
from opconform.ops.common.conventions import APPROXIMATE
from opconform.spec import FP32, MATRIX, Arg, Convention, Diagnosis, Op, Term, exp, round_to


def formula(
    gate: Term, up: Term, round_activation: bool = False, approximate: bool = False
) -> Term:
    silu = gate / (1 + exp(-gate, approximate))
    return (round_to(silu, gate.format) if round_activation else silu) * up


op = Op(
    "silu_and_mul",
    formula,
    [
        Arg("gate", "in", "the gate projection", MATRIX),
        Arg("up", "in", "the up projection", MATRIX),
        Arg("y", "out", "the gated values", MATRIX),
    ],
    summary="The gate of a SwiGLU layer.",
    sentence="y is gate / (1 + exp(−gate)) · up.",
    example={"gate": [[-100, -1, 3]], "up": [[1, 2, -0.75]]},
    notes="SiLU may give 0 where the exponential overflows, or its reciprocal is subnormal.",
    flat=True,
    aliases=("y", "gate"),
    left_open=("gate", "up"),
    conventions=[
        Convention(
            "round_activation",
            "SiLU is rounded to the dtype before the product.",
            "PyTorch in eager mode, as silu(gate) * up",
        ),
        APPROXIMATE,
    ],
)
activations.add(op)
bounded.add_range(op, [{"gate": (-14, 15), "up": (-14, 0)}, {"gate": (-14, 0), "up": (-14, 15)}])
bounded.add_overflow(op, [{"gate": (7, 9), "up": (7, 9)}, {"gate": (0, 2), "up": (14, 16)}])
bounded.add_subnormal_rounding(op, [{"gate": magnitudes(-8, -6), "up": magnitudes(-10, -7)}])
op.known_input("tails", FP32, gate=[[-100]], up=[[1]])
op.diagnoses.append(
    Diagnosis(
        "swapped", "gate and up are swapped.", ("formula",), lambda gate, up: formula(up, gate)
    )
)
