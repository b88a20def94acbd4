"""Faults that compute something other than the op's formula."""

import numpy as np

from ..base import (
    AXPBY,
    BACKWARD,
    CLAMP,
    DIV,
    FORWARD,
    MODULATE,
    NORMS,
    STRIDED,
    THRESHOLD,
    VECTOR,
    Then,
)
from ..formats import (
    BF16,
    FP32,
    INT8,
)
from .kinds import (
    Group,
    body,
    tail,
    when,
    where,
)

kind = Group("formula")

NOT_STRICT = {"y": lambda c: c.x >= c.t}
MINUS_ONE = {"y": lambda c: -(c.x > c.t).astype(INT8)}

kind("not_strict", THRESHOLD, "The comparison is >=.", "not_strict", **NOT_STRICT)
kind(
    "not_strict_in_tail",
    THRESHOLD,
    "The scalar tail compares with >=.",
    "not_strict",
    **where(tail, **NOT_STRICT),
)
kind(
    "not_strict_in_wide_body",
    THRESHOLD,
    "The loop over 64 elements at a time compares with >=.",
    "not_strict",
    **where(lambda c: body(c, 64), **NOT_STRICT),
)
kind("true_is_minus_one", THRESHOLD, "True is stored as −1.", **MINUS_ONE)
kind(
    "vector_mask_stored",
    THRESHOLD,
    "The vector loop stores its mask, so true is −1 there.",
    **where(lambda c: body(c, 32), **MINUS_ONE),
)
kind(
    "compares_magnitudes",
    THRESHOLD,
    "Two negative values are compared as integers, so their order is reversed.",
    y=lambda c: np.where((c.x < 0) & (c.t < 0), c.x < c.t, c.x > c.t),
)
kind(
    "upper_bound_first",
    CLAMP,
    "hi is applied first, so crossed bounds give lo.",
    seen_in="microsoft/onnxruntime#25057",
    y=Then(lambda y, c: np.where((c.lo > c.hi) & ~np.isnan(y), c.lo, y)),
)
kind(
    "else_if",
    CLAMP,
    "A value raised to lo is not compared with hi.",
    y=Then(lambda y, c: np.where(c.x < c.lo, c.lo, y)),
)
kind(
    "crossed_bounds_sorted",
    CLAMP,
    "Crossed bounds are swapped.",
    **when(
        lambda c: c.lo > c.hi, lo=lambda c: FP32.type(c.raw.hi), hi=lambda c: FP32.type(c.raw.lo)
    ),
)
kind("operands_swapped", DIV, "The quotient is x / y.", y=lambda c: c.w / c.x)
kind(
    "divisor_padded",
    DIV,
    "A tiny constant is added to the divisor.",
    y=lambda c: c.x / (c.w + 1e-30),
)
kind("coefficients_swapped", AXPBY, "a and b are swapped.", y=lambda c: c.b * c.x + c.a * c.w)
kind(
    "as_interpolation",
    AXPBY,
    "When a + b = 1 the result is y + b·(x − y), which loses a small x.",
    **when(lambda c: c.a + c.b == 1, y=lambda c: c.x + c.b * (c.w - c.x)),
)
kind(
    "unit_a_drops_b",
    AXPBY,
    "The shortcut for a = 1 adds x without b.",
    **when(lambda c: c.a == 1, addend=lambda c: c.w),
)
kind(
    "minus_one_b_adds",
    AXPBY,
    "The shortcut for |b| = 1 forgets the sign.",
    b=Then(lambda b, c: np.where(b == -1, -b, b)),
)
kind(
    "nearly_one_is_one",
    AXPBY,
    "An a within 10⁻⁵ of 1 is taken as 1.",
    a=Then(lambda a, c: np.where(abs(a - 1) < 1e-5, 1, a)),
)
kind(
    "tiny_b_is_zero",
    AXPBY,
    "A b below 10⁻⁸ is taken as 0.",
    b=Then(lambda b, c: np.where(abs(b) < 1e-8, 0, b)),
)
kind("one_missing", MODULATE, "The 1 is missing from 1 + scale.", factor=lambda c: c.w)
kind(
    "vectors_swapped",
    MODULATE,
    "scale and shift are swapped.",
    y=lambda c: c.x * (1 + c.shift) + c.w,
)
kind(
    "shift_first",
    MODULATE,
    "shift is added before the product.",
    y=lambda c: (c.x + c.shift) * c.factor,
)

kind(
    "eps_outside_root",
    NORMS,
    "eps is added after the square root.",
    "eps_outside_root",
    "tile-ai/tilelang#1243",
    r=lambda c: 1 / (np.sqrt(c.mean) + c.eps),
)
kind(
    "eps_hard_coded",
    NORMS,
    "eps is always 10⁻⁵.",
    seen_in="apache/tvm#15856",
    diagnoses="eps_ignored",
    eps=lambda c: FP32.type(1e-5),
)
kind("eps_ignored", NORMS, "eps is never added.", "eps_ignored", radicand=lambda c: c.mean)
kind(
    "eps_before_mean",
    NORMS,
    "eps is added to the sum before it is divided by D.",
    "eps_before_mean",
    radicand=lambda c: (c.total + c.eps) / c.D,
)
kind(
    "eps_as_floor",
    FORWARD + BACKWARD,
    "The larger of the mean and eps is used, not their sum.",
    "eps_ignored",
    radicand=lambda c: np.maximum(c.mean, c.eps),
)
kind(
    "zero_eps_means_default",
    NORMS,
    "An eps of 0 is replaced by 10⁻⁶.",
    eps=Then(lambda eps, c: np.where(eps == 0, 1e-6, eps)),
)
kind(
    "small_eps_raised",
    FORWARD + VECTOR,
    "A positive eps below 10⁻¹⁰ is raised to that.",
    eps=Then(lambda eps, c: np.where((eps > 0) & (eps < 1e-10), 1e-10, eps)),
)
kind(
    "eps_once_per_block",
    FORWARD + VECTOR,
    "eps is added once for each block of 1,024 elements.",
    radicand=lambda c: c.mean + c.eps * -(-c.D // 1024),
)
kind(
    "divisor_d_minus_1",
    NORMS,
    "The sum of squares is divided by D − 1.",
    "divisor_d_minus_1",
    mean=lambda c: c.total / (c.D - 1),
)
kind(
    "divisor_d_minus_1_when_wide",
    FORWARD + VECTOR,
    "Rows wider than 16,384 divide by D − 1.",
    "divisor_d_minus_1",
    mean=lambda c: c.total / (c.D - (c.D > 16384)),
)
kind(
    "divisor_padded",
    NORMS,
    "The divisor is D rounded up to a multiple of 8.",
    mean=lambda c: c.total / (c.D + -c.D % 8),
)
kind(
    "mean_subtracted",
    NORMS,
    "The mean is subtracted, as in LayerNorm.",
    x=Then(lambda x, c: x - x.mean(1, keepdims=True)),
)
kind(
    "variance_for_mean_square",
    FORWARD,
    "r comes from the variance, though x is not centred.",
    mean=lambda c: c.x.var(1, keepdims=True),
)
kind("gamma_offset", FORWARD, "The weight is 1 + gamma.", w=Then(lambda w, c: 1 + w))
kind(
    "gamma_before_norm",
    FORWARD,
    "The squares are those of x·gamma.",
    squares=lambda c: (c.x * c.w) ** 2,
)
kind(
    "beta_before_gamma",
    VECTOR + STRIDED,
    "The bias is added before the weight multiplies.",
    y=lambda c: (c.normed + c.shift) * c.w,
)
kind(
    "unit_gamma_drops_beta",
    VECTOR,
    "The shortcut for gamma = 1 forgets beta.",
    **when(lambda c: c.w == 1, y=lambda c: c.normed),
)
kind(
    "zero_gamma_means_none",
    VECTOR,
    "A gamma of 0 is taken as absent, and so as 1.",
    w=Then(lambda w, c: np.where(w == 0, 1, w)),
)

kind("gamma_missing_from_p", BACKWARD, "gamma is missing from P.", P=lambda c: c.sum(c.x * c.dy, 1))
kind(
    "p_over_d_minus_1",
    BACKWARD,
    "P is divided by D − 1.",
    "divisor_d_minus_1",
    mean_P=lambda c: c.P / max(c.D - 1, 1),
)
kind("r_held_constant", BACKWARD, "dx lacks the term that comes from r.", correction=lambda c: 0)
kind(
    "eps_missing_from_correction",
    BACKWARD,
    "The r² in dx is computed without eps.",
    "eps_ignored",
    correction=lambda c: c.x * (c.mean_P / np.where(c.mean == 0, c.radicand, c.mean)),
)
kind(
    "gamma_in_dgamma",
    BACKWARD,
    "The terms of dgamma are multiplied by gamma.",
    terms=lambda c: c.weighted * c.normed,
)
kind(
    "gamma_added_to_dgamma", BACKWARD, "gamma is added to dgamma.", side=Then(lambda v, c: v + c.w)
)
kind(
    "dgamma_averaged",
    BACKWARD,
    "dgamma gets the mean over rows, not the sum.",
    gradient=Then(lambda v, c: v / c.rows),
)
OVERWRITE = {"side": lambda c: c.gradient}
kind(
    "dgamma_overwritten",
    BACKWARD,
    "dgamma is overwritten.",
    "overwritten",
    "apache/mxnet#18499",
    **OVERWRITE,
)
kind(
    "dgamma_overwritten_for_one_row",
    BACKWARD,
    "The path for a single row overwrites dgamma.",
    "overwritten",
    **when(lambda c: c.rows == 1, **OVERWRITE),
)
kind(
    "dgamma_overwritten_when_tall",
    BACKWARD,
    "The two-stage sum for over 1,024 rows overwrites dgamma.",
    "overwritten",
    **when(lambda c: c.rows > 1024, **OVERWRITE),
)
kind(
    "dgamma_overwritten_in_bf16",
    BACKWARD,
    "The BF16 kernel overwrites dgamma.",
    "overwritten",
    **when(lambda c: c.dtype == BF16, **OVERWRITE),
)
kind(
    "old_dgamma_once_per_block",
    BACKWARD,
    "Each block of 128 rows adds the old dgamma.",
    side=lambda c: c.old * -(-c.rows // 128) + c.gradient,
)
kind(
    "dx_accumulated",
    BACKWARD,
    "dx is added to its old contents.",
    "accumulated",
    y=Then(lambda y, c: y + c.raw.out.astype(FP32)),
)

kind("rms_for_its_inverse", STRIDED, "inv_rms holds the rms.", side=lambda c: np.sqrt(c.radicand))
kind(
    "inv_rms_without_eps",
    STRIDED,
    "inv_rms is computed without eps.",
    "eps_ignored",
    side=lambda c: 1 / np.sqrt(c.mean),
)
kind(
    "divisor_includes_stride",
    STRIDED,
    "The divisor is inner × stride.",
    mean=lambda c: c.total / (c.n // c.rows),
)
kind(
    "bias_needs_inv_rms",
    STRIDED,
    "The kernel without inv_rms forgets the bias.",
    **when(lambda c: c.raw.side is None, y=lambda c: c.product),
)
kind(
    "inv_rms_needs_bias",
    STRIDED,
    "The kernel without a bias does not write inv_rms.",
    "never_written",
    side_written=lambda c: c.raw.shift is not None,
)
kind(
    "missing_bias_is_scale",
    STRIDED,
    "With neither optional argument, scale is read as the bias.",
    **when(lambda c: c.raw.shift is None and c.raw.side is None, y=lambda c: c.product + c.w),
)
