import itertools

from opconform.inputs import shapes
from opconform.inputs.draw import Draw
from opconform.inputs.rows import with_outliers
from opconform.ops.rms import clauses
from opconform.ops.rms.formulas import EPS, InverseRms, inverse_rms
from opconform.spec import VECTOR, Arg, Call, Op, Term


def formula(
    x: Term, gamma: Term, beta: Term, eps: Term, inverse_rms: InverseRms = inverse_rms
) -> Term:
    return x * inverse_rms(x, eps, "D") * gamma + beta


op = Op(
    "rms_norm_vector",
    formula,
    [
        Arg("x", "in", "the vector, with one r over all of it", VECTOR, values=with_outliers),
        Arg("gamma", "scalar", "the gain"),
        Arg("beta", "scalar", "the offset"),
        EPS,
        Arg("y", "out", "the normalised vector", VECTOR),
    ],
    summary="Normalises one vector of any length, with a scalar gain and offset.",
    sentence="With r = 1/√(Σx²/D + eps) over the whole vector, y is x·r·gamma + beta.",
    notes="Here the whole vector is one row.",
    example={"x": [3, -4, 0, 0], "gamma": 1.5, "beta": 0.1, "eps": 0},
    flat=True,
    left_open=("gamma",),
)

_PAIRS = list(itertools.product([1.0, 0.0, -1.0, 1.5], [0.0, 1.0, -0.75]))


@op.clause(
    shapes=shapes.listed(*[(1, 67)] * len(_PAIRS), *[(1, 4096)] * len(_PAIRS)),
    large_shape_variants=len(_PAIRS),
)
def coefficients(draw: Draw) -> Call:
    """A gamma or beta that invites a shortcut, such as 0 or 1, follows the formula."""
    gamma, beta = draw.variant(*_PAIRS)
    return draw.call(gamma=gamma, beta=beta)


clauses.add_forward(op, scale="gamma", bias="beta")
