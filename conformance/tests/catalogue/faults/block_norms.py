"""Faults of layer_norm and add_rms_norm."""

import numpy as np

from ..base import Then, blocks
from ..block import ADD_NORM, BLOCK_NORMS, LAYER_NORM
from ..formats import BF16, FP16, FP32, flushed, largest, through, ties_away, toward_zero
from .kinds import (
    IN_STORAGE,
    ROUNDED,
    SCALAR,
    SWALLOWED,
    UNWRITTEN,
    body,
    groups,
    half,
    keep,
    only,
    tail,
    when,
)

GROUPS = groups("formula", "precision", "special values", "size")
formula, precision, special, size = GROUPS


def one_pass(c):
    return np.maximum(c.sum(c.x * c.x, 1) / c.D - c.centre * c.centre, 0)


def chunk_means(c, size):
    counts = np.minimum(size, c.D - np.arange(0, c.D, size)).astype(FP32)
    return blocks(c.x, 1, size).sum(2) / counts


def within_chunks(c):
    return (c.x - chunk_means(c, 1024)[:, c.column[0] // 1024]) ** 2


def residual(store):
    return Then(lambda v, c: store(c.s, c))


formula(
    "unbiased_variance",
    LAYER_NORM,
    "The variance divides by D − 1.",
    mean=lambda c: c.total / max(c.D - 1, 1),
)
formula(
    "unbiased_when_wide",
    LAYER_NORM,
    "Above 1,024 columns, the variance divides by D − 1.",
    mean=lambda c: c.total / (c.D - (c.D > 1024)),
)
formula(
    "eps_outside_root",
    BLOCK_NORMS,
    "eps is added to the root.",
    "eps_outside_root",
    r=lambda c: 1 / (np.sqrt(c.mean) + c.eps),
)
formula(
    "eps_as_floor",
    BLOCK_NORMS,
    "eps is a floor, and is not added.",
    radicand=lambda c: np.maximum(c.mean, c.eps),
)
formula(
    "zero_eps_replaced",
    BLOCK_NORMS,
    "An eps of 0 is taken for 10⁻⁵.",
    eps=Then(lambda v, c: v or FP32.type(1e-5)),
)
formula(
    "eps_at_least_1e_12",
    LAYER_NORM,
    "eps is raised to 10⁻¹².",
    eps=Then(lambda v, c: np.maximum(v, 1e-12)),
)
formula(
    "variance_about_zero", LAYER_NORM, "The squares are not centred.", squares=lambda c: c.x * c.x
)
formula(
    "beta_before_gamma",
    LAYER_NORM,
    "beta is added before the gain.",
    y=lambda c: (c.normed + c.shift) * c.w,
)
formula(
    "norm_of_x_alone", ADD_NORM, "The squares leave out the residual.", squares=lambda c: c.x * c.x
)
formula(
    "residual_not_updated",
    ADD_NORM,
    "The residual is left as it was.",
    UNWRITTEN,
    side_written=lambda c: False,
)
formula(
    "residual_added_twice_when_wide",
    ADD_NORM,
    "Above 8,192 columns, the second pass adds x to the new residual.",
    **when(lambda c: c.D > 8192, normed=lambda c: (c.s + c.x) * c.r),
)

precision("one_pass_variance", LAYER_NORM, "The variance is E[x²] − E[x]².", mean=one_pass)
for end, column in (("first", 0), ("last", -1)):
    precision(
        f"one_pass_about_{end}_element",
        LAYER_NORM,
        f"The variance is E[d²] − E[d]², where d is x less the row's {end} element.",
        mean=lambda c, at=column: one_pass(c.with_only(x=lambda _: c.x - c.x[:, [at]])),
    )
precision(
    "one_pass_for_wide_fp16",
    LAYER_NORM,
    "From 768 columns on, the FP16 kernel's variance is E[x²] − E[x]².",
    **when(lambda c: c.dtype == FP16 and c.D >= 768, mean=one_pass),
)
precision(
    "one_pass_for_16_bits",
    LAYER_NORM,
    "The 16-bit kernels' variance is E[x²] − E[x]².",
    **when(half, mean=one_pass),
)
precision(
    "one_pass_for_bf16",
    LAYER_NORM,
    "The BF16 kernel's variance is E[x²] − E[x]².",
    **when(lambda c: c.dtype == BF16, mean=one_pass),
)
precision(
    "one_pass_when_wide",
    LAYER_NORM,
    "Above 2,048 columns, the variance is E[x²] − E[x]².",
    **when(lambda c: c.D > 2048, mean=one_pass),
)
precision(
    "one_pass_when_tall",
    LAYER_NORM,
    "From 1,024 rows on, the variance is E[x²] − E[x]².",
    **when(lambda c: c.rows >= 1024, mean=one_pass),
)
precision(
    "mean_in_storage", LAYER_NORM, "The mean is rounded to the dtype.", ROUNDED, centre=IN_STORAGE
)
precision(
    "centred_in_storage",
    LAYER_NORM,
    "x − mean is rounded to the dtype.",
    ROUNDED,
    centred=IN_STORAGE,
)
precision(
    "mean_in_storage_when_wide",
    LAYER_NORM,
    "Above 8,192 columns, the mean is rounded to the dtype.",
    ROUNDED,
    **when(lambda c: c.D > 8192, centre=IN_STORAGE),
)
precision("r_in_storage", BLOCK_NORMS, "r is rounded to the dtype.", ROUNDED, r=IN_STORAGE)
precision("r_of_18_bits", BLOCK_NORMS, "rsqrt has 18 good bits.", r=keep(18))
precision(
    "r_of_14_bits_when_wide",
    BLOCK_NORMS,
    "From 4,096 columns on, rsqrt has 14 good bits.",
    **when(lambda c: c.D >= 4096, r=keep(14)),
)
precision(
    "squares_in_storage",
    BLOCK_NORMS,
    "The squares are rounded to the dtype.",
    ROUNDED,
    squares=IN_STORAGE,
)
precision(
    "rounded_before_beta",
    LAYER_NORM,
    "The product is rounded to the dtype before beta.",
    ROUNDED,
    product=IN_STORAGE,
)
precision(
    "eps_in_storage",
    BLOCK_NORMS,
    "eps is rounded to the dtype.",
    f"{SCALAR} eps_ignored",
    eps=IN_STORAGE,
)
precision(
    "residual_truncated",
    ADD_NORM,
    "The residual's store truncates.",
    "truncation",
    side_stored=residual(lambda s, c: toward_zero(s, c.dtype)),
)
precision(
    "residual_ties_away",
    ADD_NORM,
    "The residual's store rounds ties away.",
    "ties_away",
    side_stored=residual(lambda s, c: ties_away(s, c.dtype)),
)
precision(
    "residual_ties_away_in_tail",
    ADD_NORM,
    "Past 64 columns, the tail of the residual rounds ties away.",
    "ties_away",
    side_stored=Then(lambda v, c: np.where(tail(c) & (c.D > 64), ties_away(c.s, c.dtype), v)),
)
precision(
    "rounded_sum_reread",
    ADD_NORM,
    "The second pass reads the rounded residual, and the first the unrounded sum.",
    ROUNDED,
    normed=lambda c: through(c.s, c.dtype) * c.r,
)
precision(
    "rounded_sum_reread_when_wide",
    ADD_NORM,
    "Above 16,384 columns, the second pass reads the rounded residual.",
    ROUNDED,
    **when(lambda c: c.D > 16384, normed=lambda c: through(c.s, c.dtype) * c.r),
)
precision(
    "rounded_sum_squared",
    ADD_NORM,
    "The squares are those of the rounded sum.",
    ROUNDED,
    squares=lambda c: through(c.s, c.dtype) ** 2,
)

special(
    "residual_saturates",
    ADD_NORM,
    "The FP16 residual saturates.",
    "saturation",
    **when(
        lambda c: c.dtype == FP16,
        side=Then(lambda v, c: np.where(np.isinf(v), v, np.clip(v, -65504, 65504))),
    ),
)
special(
    "overflowed_residual_normalised",
    ADD_NORM,
    "A sum that overflows the dtype is infinite in the norm too.",
    read=Then(lambda v, c: np.where(np.abs(v) > largest(c.dtype), through(v, c.dtype), v)),
)
special(
    "residual_flushed",
    ADD_NORM,
    "A subnormal residual is stored as zero.",
    "flush_to_zero",
    side=Then(lambda v, c: flushed(v, c.dtype)),
)
special(
    "residual_flushed_in_fp32",
    ADD_NORM,
    "A subnormal FP32 or BF16 residual is stored as zero.",
    "flush_to_zero",
    side=Then(lambda v, c: flushed(v, FP32)),
)
special(
    "residual_zero_sign",
    ADD_NORM,
    "The sum starts from +0, so −0 + −0 is +0.",
    "zero_sign",
    side=Then(lambda v, c: v + 0),
)
special(
    "nan_variance_clamped",
    LAYER_NORM,
    "A NaN mean and variance are taken for 0.",
    SWALLOWED,
    centre=Then(lambda v, c: np.where(np.isnan(v), 0, v)),
    mean=Then(lambda v, c: np.fmax(v, 0)),
)
special(
    "constant_row_gives_zero",
    LAYER_NORM,
    "A row with no variance gives 0, not beta.",
    y=only(lambda c: (c.total != 0) | (c.D == 1)),
)
special(
    "zero_gamma_hides_nan",
    BLOCK_NORMS,
    "A gain of 0 gives 0 beside a NaN.",
    SWALLOWED,
    product=only(lambda c: c.w != 0),
)
special(
    "difference_overflows_fp16",
    LAYER_NORM,
    "x − mean saturates at 65,504 in FP16.",
    **when(
        lambda c: c.dtype == FP16,
        centred=Then(lambda v, c: np.where(np.isinf(v), v, np.clip(v, -65504, 65504))),
    ),
)

size(
    "padding_in_variance",
    LAYER_NORM,
    "Zero padding to a multiple of 32 adds mean² to the variance.",
    total=Then(lambda v, c: v + -c.D % 32 * c.centre**2),
)
size(
    "padding_in_variance_when_wide",
    LAYER_NORM,
    "Above 8,192 columns, zero padding to a multiple of 4 enters the variance.",
    **when(lambda c: c.D > 8192, total=Then(lambda v, c: v + -c.D % 4 * c.centre**2)),
)
size(
    "tail_not_in_mean",
    LAYER_NORM,
    "Past 1,024 columns, the mean leaves out the tail.",
    addends=only(lambda c: body(c) | (c.D <= 1024)),
)
size(
    "last_not_in_mean_when_wide",
    LAYER_NORM,
    "At odd widths above 8,192, the mean leaves out the last element.",
    addends=only(lambda c: body(c, 2) | (c.D <= 8192)),
)
size(
    "merge_forgets_means",
    LAYER_NORM,
    "Welford's merge of chunks of 1,024 leaves out the gap between their means.",
    squares=within_chunks,
)
size(
    "merge_ignores_counts",
    LAYER_NORM,
    "The means of chunks of 512 weigh the same, however short the last.",
    centre=lambda c: chunk_means(c, 512).mean(1, keepdims=True),
)
size(
    "count_in_storage",
    LAYER_NORM,
    "Welford's count is rounded to the dtype.",
    mean=lambda c: c.total / through(FP32.type(min(c.D, 65504)), c.dtype) * (min(c.D, 65504) / c.D),
)
size(
    "beta_wraps",
    LAYER_NORM,
    "beta is read from a buffer of 8,192 that wraps round.",
    shift=Then(lambda v, c: np.resize(v[:8192], v.shape)),
)
size(
    "residual_tail_not_written",
    ADD_NORM,
    "Past 256 columns, the residual's tail is not written.",
    UNWRITTEN,
    side_written=lambda c: body(c) | (c.D <= 256),
)
size(
    "residual_first_wave_only",
    ADD_NORM,
    "From 4,096 columns on, only 132 rows of the residual are written.",
    UNWRITTEN,
    side_written=lambda c: (c.row < 132) | (c.D < 4096),
)
