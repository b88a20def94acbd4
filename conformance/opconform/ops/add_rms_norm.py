from dataclasses import replace
from typing import cast

from opconform.clauses import bounded
from opconform.inputs import values
from opconform.inputs.draw import Draw
from opconform.inputs.rows import with_outliers
from opconform.inputs.shapes import FAST_PATHS
from opconform.inputs.values import magnitudes, shortened
from opconform.numerics.formats import wide
from opconform.ops.common.conventions import (
    ONE_PLUS_GAMMA,
    ROUND_BEFORE_GAMMA,
    fp32_weights,
    gained,
)
from opconform.ops.rms import clauses
from opconform.ops.rms.formulas import EPS, InverseRms, inverse_rms
from opconform.spec import (
    BF16,
    FP16,
    MATRIX,
    VECTOR,
    Arg,
    Call,
    Convention,
    Op,
    Term,
    exactly,
    round_to,
    rounded_once,
)


def formula(
    x: Term,
    residual: Term,
    gamma: Term,
    eps: Term,
    inverse_rms: InverseRms = inverse_rms,
    round_before_gamma: bool = False,
    one_plus_gamma: bool = False,
    round_residual: bool = False,
) -> tuple[Term, Term]:
    stored = exactly(x + residual)
    s = round_to(stored, x.format) if round_residual else rounded_once(x + residual)
    s = replace(s, name="s", format=x.format)  # the dtype that a faulty r may be rounded to
    return stored, gained(
        s * inverse_rms(s, eps, "D"), x, gamma, round_before_gamma, one_plus_gamma
    )


op = Op(
    "add_rms_norm",
    formula,
    [
        Arg("x", "in", "a layer's output", MATRIX, values=with_outliers),
        Arg("residual", "inout", "the residual stream, then its sum with x", MATRIX),
        Arg("gamma", "in", "one gain per column", VECTOR),
        EPS,
        Arg("y", "out", "the normalised sums", MATRIX),
    ],
    summary="Adds x to the residual stream, and normalises the sum.",
    sentence="""With s = x + residual in FP32, residual becomes s, rounded, bit for bit, and y is
    the RMSNorm of the unrounded s.""",
    example={"x": [[1, 3]], "residual": [[3 * 2**-9, -1]], "gamma": [9, 9], "eps": 0},
    aliases=("y", "x"),
    left_open=("gamma",),
    conventions=[
        ROUND_BEFORE_GAMMA,
        ONE_PLUS_GAMMA,
        fp32_weights("gamma"),
        Convention("round_residual", "The norm reads the sum after it is rounded to x's dtype."),
    ],
)
clauses.add_forward(op, scale="gamma", bias=None)


@op.clause(large_shape_variants=3)
def residual_rounding(draw: Draw) -> Call:
    """The sum is rounded once, to nearest with ties to even, and y does not see that rounding."""
    x = draw("x", shortened(values.ordinary))
    cancelling = -wide(x) * draw.picks([1, 1.5, 1 + 2**-6], x.shape)
    small = shortened(magnitudes(-12, -3))
    return draw.call(x=x, residual=draw.variant(small, shortened(values.ordinary), cancelling))


@op.clause(**FAST_PATHS)
def signed_zero(draw: Draw) -> Call:
    """The sign of a zero in the residual follows IEEE 754."""
    x = draw("x", values.sprinkled(values.zeros, 0.5))
    return draw.call(x=x, residual=wide(x) * draw.picks([1, 1, -1], x.shape)).ruled(flush=False)


_shared_subnormals = op.clauses["subnormals"].generate


@op.clause(**FAST_PATHS)
def subnormals(draw: Draw) -> Call:
    """FP16 loads and stores keep subnormals. The residual keeps them in every dtype."""
    if draw.fmt("x") is FP16:
        return cast(Call, _shared_subnormals(draw))
    # With r and the gain below 1, y is subnormal where the sum is, and may be flushed.
    x, residual = (draw(name, values.subnormals) for name in ("x", "residual"))
    gamma = values.negative(magnitudes(-3, -1))
    return draw.call(x=x, residual=residual, gamma=gamma, eps=1).ruled(flush=False)


bounded.add_overflow(
    op, [{"gamma": (14, 16)}, {"x": (14, 16), "residual": (14, 16)}, {"gamma": (15, 16)}]
)
op.known_input("residual_rounding", BF16, x=[[1]], residual=[[3 * 2**-9]], gamma=[1], eps=0)
