import numpy as np

from opconform.clauses import bounded
from opconform.clauses.bounded import TINY
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.rows import with_outliers
from opconform.inputs.values import magnitudes
from opconform.numerics.bounds import MOST_TERMS
from opconform.numerics.formats import FP16, Array, Format, wide
from opconform.ops.common.conventions import fp32_weights
from opconform.ops.rms import clauses
from opconform.ops.rms.clauses import NO_EPS
from opconform.ops.rms.formulas import EPS, InverseRms, inverse_rms, r_of
from opconform.spec import (
    BF16,
    MATRIX,
    VECTOR,
    Arg,
    Call,
    Diagnosis,
    Op,
    Shape,
    Term,
    size,
    total,
)

_DOMAIN = (-24, 24)


def formula(
    x: Term, gamma: Term, dy: Term, eps: Term, dgamma: Term, inverse_rms: InverseRms = inverse_rms
) -> tuple[Term, Term]:
    r = inverse_rms(x, eps, "D")
    p = total(x * dy * gamma, "D").named("P")
    return r * gamma * dy - x * (r**3 * p / size("D")), dgamma + total(dy * x * r, "rows")


def _gradients(draw: Draw, fmt: Format, shape: Shape) -> Array:
    """In a tall call dy is sparse down every other column, so a row lost from dgamma shows."""
    dy, rows = values.ordinary(draw, fmt, shape), draw.full_sizes["rows"]
    if rows <= 200:
        return dy
    # Rows that repeat add up in step, which must not overflow FP16.
    counts = draw.repeats["rows"].counts if "rows" in draw.repeats else np.ones(rows)
    greatest_term = 8 * max(3, np.sqrt(draw.full_sizes["D"]) / 2)
    fits = fmt is not FP16 or np.linalg.norm(counts) * greatest_term < FP16.max / 2
    may_be_dense = rows <= MOST_TERMS and fits
    dense = (np.arange(draw.width) % 2 == draw.variant(0, 1)) & may_be_dense
    return values.blend(dense, dy, draw.thinned("dy", dy, 200, "rows"))


op = Op(
    "rms_norm_backward",
    formula,
    [
        Arg(
            "x",
            "in",
            "the forward op's rows, each with its own r and P",
            MATRIX,
            domain=_DOMAIN,
            values=with_outliers,
        ),
        Arg("gamma", "in", "the forward op's gains", VECTOR, domain=_DOMAIN),
        Arg("dy", "in", "the gradient of its y", MATRIX, domain=(-40, 24), values=_gradients),
        EPS,
        Arg("dx", "out", "the gradient of x", MATRIX),
        Arg("dgamma", "inout", "the gradient of gamma, added to it", VECTOR, domain=(-40, 24)),
    ],
    without=("sparse_sums",),  # its own dy is sparse along the rows
    summary="The gradients of rms_norm_forward: dx is overwritten and dgamma is added to.",
    sentence="""With r as in the forward op and P = Σ x·dy·gamma over each row, dx is
    r·(gamma·dy − x·r²·P/D), and dgamma grows by the sum over the rows of dy·x·r.""",
    example={
        "x": [[1, 3], [2, -2]],
        "gamma": [1, 2],
        "dy": [[1, 0], [0.5, 1]],
        "eps": 0,
        "dgamma": [8, 0],
    },
    notes="A NaN in x, or a zero row when eps is 0, makes that row of dx and all of dgamma NaN.",
    may_be_empty=MATRIX,
    left_open=("x", "gamma", "dy", "dgamma"),
    conventions=[fp32_weights("gamma", "dgamma")],
)


@op.clause(shapes=shapes.heights, large_shapes=shapes.listed((4100, 64), (65540, 4)))
def accumulates(draw: Draw) -> Call:
    """The old dgamma and every row's term are summed in FP32 or wider. Only the store rounds."""
    if not draw.variant(True, False):
        return draw.call(dgamma=magnitudes(*draw.pick((3, 8), (-12, -3))))
    call = draw.call()
    counts = draw.repeats["rows"].counts[:, None] if "rows" in draw.repeats else 1
    added = (wide(call["dy"]) * wide(call["x"]) * r_of(call) * counts).sum(0)
    return call.having(dgamma=draw("dgamma", bounded.cancelling(added)))


@op.clause(large_shape_variants=2)
def final_rounding(draw: Draw) -> Call:
    """Only the store rounds dx, so its two terms may cancel."""
    x, gamma = draw("x"), draw("gamma")
    dy = wide(x) / wide(gamma) * draw.pick(1, -3)
    return draw.call(x=x, gamma=gamma, dy=dy, eps=draw.variant(0.0, 2.0**-10))


def _sparse_dy(draw: Draw, call: Call) -> Call:
    """Where dy is 0, dx is the term from P alone, and with few terms P's bound is tight."""
    dy = draw.thinned("dy", call["dy"], draw.pick(100, 0))
    if 1 < draw.width < 64:
        dy[:, draw.integers(0, draw.width, (draw.width // 2,))] = 0
    return call.having(dy=dy)


@op.clause(shapes=shapes.widths, large_shapes=shapes.wide_rows)
def sparse_gradient(draw: Draw) -> Call:
    """Every term counts in P, and P counts in dx even where dy is 0."""
    return _sparse_dy(draw, draw.call(dy=magnitudes(2, 5)))


@op.clause(
    only=lambda dtypes: FP16 not in dtypes, large_shapes=shapes.fast_paths, large_shape_variants=4
)
def small_gradients(draw: Draw) -> Call:
    """A dy as small as 2⁻⁴⁰ counts like any other, in dx and in dgamma."""
    low = draw.pick(-36, -32, -28)
    dy = draw.variant((-40, -38), (low, low + 3), (-40, -24), (-40, -38))
    # With x and gamma at the ends of their domain too, r³·P/D could underflow.
    others = draw.variant((-3, 3), (-3, 3), (-3, 3), (-12, 12))
    dgamma = draw.variant(0, magnitudes(*dy))
    return draw.call(**draw.windows({"x": others, "gamma": others, "dy": dy}), dgamma=dgamma)


clauses.add(
    op,
    lambda draw, call: _sparse_dy(draw, call) if draw.full_sizes["D"] > MOST_TERMS else call,
)
bounded.add_range(
    op,
    [
        {"x": (-14, -11), "gamma": (-8, -2), "dy": (-14, -4), "dgamma": (-14, 15)},
        {"x": (12, 16), "gamma": (8, 16), "dy": (0, 5), "dgamma": (-14, 14)},
        {"x": (12, 16), "gamma": (-3, 3), "dy": (3, 6), "dgamma": (-14, 0)},
        {"x": (-2, 16), "gamma": (-14, 4), "dy": (-14, 2), "dgamma": (-14, 15)},
        {"x": (-1, 1), "gamma": (-14, -11), "dy": (-14, -11), "dgamma": (-14, -11)},
        {"x": (-14, -12), "gamma": (-14, -12), "dy": (-14, -12), "dgamma": (-14, -11)},
    ],
    eps=NO_EPS,
)
bounded.add_overflow(op, [{"x": (-1, 1), "gamma": (-1, 2), "dy": (13, 16), "dgamma": (14, 16)}])
bounded.add_subnormals(
    op,
    [
        {"x": (-1, 1), "gamma": (-1, 1), "dy": TINY, "dgamma": TINY},
        {"x": (-22, -14), "gamma": (-5, -3), "dy": (-10, -7)},
        {"x": (-1, 1), "gamma": TINY},
        {"x": (-1, 1), "gamma": (-14, -12), "dy": (-3, -1)},
        {"x": (-1, 1), "dy": (-14, -13), "dgamma": (-14, -13)},
    ],
    eps=NO_EPS,
)
_LEAST = magnitudes(-14, -13)
bounded.add_subnormal_rounding(op, [{"gamma": magnitudes(-3, -1), "dy": _LEAST, "dgamma": _LEAST}])
_ONES = np.ones((1024, 1))
op.known_input("accumulates", BF16, x=_ONES, gamma=[1], dy=_ONES, eps=0, dgamma=[8])
op.known_input("small_gradients", BF16, x=[[1]], gamma=[1], dy=[[2**-27]], eps=0, dgamma=[0])
op.diagnoses.append(
    Diagnosis(
        "overwritten",
        "dgamma is overwritten in place of added to.",
        ("accumulates", "formula"),
        lambda dgamma, **others: formula(dgamma=dgamma * 0, **others),
    )
)
