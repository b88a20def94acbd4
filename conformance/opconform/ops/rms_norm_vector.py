import itertools

from opconform.clauses import add_common, formula, rms
from opconform.clauses.rms_reference import forward, rows_of
from opconform.inputs import shapes
from opconform.inputs.draw import Draw
from opconform.spec import VECTOR, Arg, Call, Op

op = Op(
    "rms_norm_vector",
    summary="Normalises one vector of any length, with a scalar gain and offset.",
    formula=rf"""{rms.R}
y_j &= x_j \cdot r \cdot gamma + beta""",
    bound=rf"""{rms.RHO}
E &= |x \cdot r \cdot gamma| \cdot (\rho + 3u) + u \cdot |beta|""",
    args=(
        Arg("x", "in", "the vector, with one r over all of it", VECTOR),
        Arg("gamma", "scalar", "the gain"),
        Arg("beta", "scalar", "the offset"),
        rms.EPS,
        Arg("y", "out", "the normalised vector", VECTOR),
    ),
    reference=lambda call: {"y": forward(call, rows_of(call), "gamma", "beta")},
    example={"x": [3, -4, 0, 0], "gamma": 1.5, "beta": 0.1, "eps": 0},
    notes="An infinite gamma is left open.",
    flat=True,
    ordinary=rms.ordinary,
)
formula.add(op, "With r = 1/√(Σx²/D + eps) over the whole vector, y is x·r·gamma + beta.")

_PAIRS = list(itertools.product([1.0, 0.0, -1.0, 1.5], [0.0, 1.0, -0.75]))


@op.clause(
    shapes=shapes.listed(*[(67,)] * len(_PAIRS), *[(4096,)] * len(_PAIRS)), paths=len(_PAIRS)
)
def coefficients(draw: Draw) -> Call:
    """A gamma or beta that invites a shortcut, such as 0 or 1, follows the formula."""
    gamma, beta = draw.cycle(*_PAIRS)
    return draw.call(gamma=gamma, beta=beta)


rms.add_forward(op, scale="gamma", bias="beta")
add_common(op)
