"""Faults of softmax and log_softmax, and those that attention shares with them."""

import numpy as np

from ..base import Then, using
from ..block import ATTENTION, LOG_SOFTMAX, SOFTMAX, SOFTMAXES, spread, tiled
from ..formats import BF16, FP16, FP32, largest, significand, through
from .kinds import (
    IN_STORAGE,
    NAN_TO_ZERO,
    ROUNDED,
    SWALLOWED,
    body,
    clipped,
    groups,
    half,
    keep,
    only,
    tail,
    when,
    where,
)

GROUPS = groups("formula", "precision", "special values", "size")
formula, precision, special, size = GROUPS
EVERY = SOFTMAXES + ATTENTION


def peak_from(start):
    return Then(lambda v, c: np.maximum(v, start))


def peak_over(mask):
    return Then(lambda v, c: np.where(mask(c), v, -np.inf))


def folded_exp2(c):
    log2e = FP32.type(np.log2(np.e))
    return np.exp2((c.scores.astype(float) * log2e - c.peak * log2e).astype(FP32))


def exp_without_underflow(v):
    """The exponent's bits are added with no check, and wrap round."""
    return np.exp(np.where(np.isfinite(v) & (v < -88.8), (v + 88) % 177 - 88, v))


def padded_with_zeros(total, c):
    return total + -c.length % 32 * np.exp(-c.peak)


def last_carry_only(c):
    following = np.concatenate([c.running[..., 1:], c.running[..., -1:]], -1)
    return np.where(c.running == -np.inf, 0, np.exp(c.running - following))


def small_rises_ignored(v, c):
    return np.where(v > 0.999, 1, v)


formula("no_maximum", EVERY, "No maximum is subtracted.", peak=lambda c: c.compute.type(0))
formula("maximum_starts_at_zero", EVERY, "The maximum starts at 0.", peak=peak_from(0))
formula(
    "maximum_starts_at_fp16_lowest",
    SOFTMAX + ATTENTION,
    "The maximum starts at −65,504.",
    peak=peak_from(-65504),
)
formula(
    "maximum_starts_at_minus_1e9", LOG_SOFTMAX, "The maximum starts at −10⁹.", peak=peak_from(-1e9)
)
formula(
    "maximum_of_magnitudes",
    SOFTMAX,
    "The greatest finite magnitude is subtracted.",
    candidates=Then(lambda v, c: np.where(np.isinf(v), v, np.abs(v))),
)
formula(
    "maximum_of_all_rows",
    SOFTMAXES,
    "One maximum serves every row.",
    peak=Then(
        lambda v, c: np.where(np.isfinite(v), np.max(v, where=np.isfinite(v), initial=-np.inf), v)
    ),
)
formula(
    "maximum_of_row_pairs",
    SOFTMAX,
    "From 64 rows on, the two rows of a warp share their maximum.",
    **when(
        lambda c: c.rows >= 64 and c.D <= 16,
        peak=Then(lambda v, c: np.fmax(v, v[np.minimum(np.arange(c.rows) ^ 1, c.rows - 1)])),
    ),
)
formula(
    "eps_in_sum", EVERY, "10⁻⁵ is added to the sum.", total=Then(lambda v, c: v + 1e-5 * (v != 0))
)
formula(
    "exponent_clamped",
    SOFTMAX + ATTENTION,
    "A finite x − max is raised to −30.",
    shifted=Then(lambda v, c: np.where(np.isinf(v), v, np.maximum(v, -30))),
)
formula(
    "small_terms_zeroed",
    SOFTMAX + ATTENTION,
    "exp gives 0 below −20.",
    exps=only(lambda c: ~(c.shifted < -20)),
)
formula(
    "exp_zero_below_minus_80",
    SOFTMAX,
    "exp gives 0 below −80, well before it underflows.",
    exps=only(lambda c: ~(c.shifted < -80)),
)
formula(
    "exp_wraps",
    EVERY,
    "exp has no check for underflow, and its exponent wraps round.",
    exp=using(exp_without_underflow),
)
formula(
    "log_of_softmax",
    LOG_SOFTMAX,
    "The result is the log of the softmax, which underflows.",
    y=lambda c: np.log(c.exps / c.total),
)
formula(
    "result_clamped",
    LOG_SOFTMAX,
    "Finite results are raised to −10,000.",
    y=Then(lambda v, c: np.where(np.isinf(v), v, np.maximum(v, -1e4))),
)
formula(
    "one_column_gives_one",
    LOG_SOFTMAX,
    "The shortcut for one column gives 1.",
    **when(lambda c: c.D == 1, y=Then(lambda v, c: v + 1)),
)
formula(
    "tied_maxima_counted_once",
    LOG_SOFTMAX,
    "log1p takes the terms below the maximum, so equal maxima count once.",
    log_total=lambda c: np.log1p(c.sum(np.where(c.shifted == 0, 0, c.exps), 1)),
)
formula(
    "sum_not_rescaled",
    EVERY,
    "The sum is not rescaled when the maximum of tiles of 1,024 rises.",
    summands=lambda c: c.local,
    **tiled(1024),
)
formula(
    "rescaled_once",
    SOFTMAX + ATTENTION,
    "A tile of 256 is rescaled for the next tile's maximum only.",
    carry=last_carry_only,
    **tiled(256),
)
formula(
    "small_rises_not_rescaled",
    SOFTMAX + ATTENTION,
    "A maximum that rises by under 0.001 is taken, and nothing is rescaled.",
    carry=Then(small_rises_ignored),
    **tiled(16),
)
formula(
    "splits_not_rescaled",
    SOFTMAXES,
    "The sums of splits of 32,768 are added as they are.",
    summands=lambda c: c.local,
    **tiled(32768, split=True),
)

precision(
    "x_minus_logsumexp",
    LOG_SOFTMAX,
    "The result is x − (max + log Σ).",
    y=lambda c: c.x - (c.peak + c.log_total),
)
precision(
    "exp_of_x_minus_logsumexp",
    SOFTMAX,
    "The result is exp(x − (max + log Σ)).",
    y=lambda c: np.exp(c.x - (c.peak + np.log(c.total))),
)
precision(
    "logsumexp_when_wide",
    LOG_SOFTMAX,
    "Rows wider than 16,384 give x − (max + log Σ).",
    **when(lambda c: c.D > 16384, y=lambda c: c.x - (c.peak + c.log_total)),
)
precision(
    "log2e_before_subtraction",
    SOFTMAXES,
    "exp2 takes a fused x·log₂e less the rounded max·log₂e.",
    exps=lambda c: (
        np.exp2(c.x * FP32.type(np.log2(np.e)) - c.peak * FP32.type(np.log2(np.e)))
        if c.op in SOFTMAX
        else folded_exp2(c)
    ),
)
precision("sum_in_storage", EVERY, "The sum is rounded to the dtype.", ROUNDED, total=IN_STORAGE)
precision(
    "exp_in_storage", SOFTMAXES, "Each exp is rounded to the dtype.", ROUNDED, exps=IN_STORAGE
)
precision(
    "exp_parked_in_output",
    SOFTMAX,
    "In rows wider than 8,192, exp waits in the output for the division.",
    ROUNDED,
    **when(lambda c: c.D > 8192, y=lambda c: through(c.exps, c.dtype) / c.total),
)
precision(
    "difference_in_storage",
    SOFTMAXES,
    "x − max is rounded to the dtype.",
    ROUNDED,
    shifted=IN_STORAGE,
)
precision(
    "log_in_storage", LOG_SOFTMAX, "The log is rounded to the dtype.", ROUNDED, log_total=IN_STORAGE
)
precision(
    "reciprocal_unrefined",
    SOFTMAX + ATTENTION,
    "The sum's reciprocal has 14 bits.",
    divide=using(lambda a, b: a * significand(1 / b, 14)),
)
precision("exp_of_17_bits", EVERY, "exp has 17 good bits.", exps=keep(17))
precision("short_log2e", SOFTMAX, "log₂e is 1.4427.", exp=using(lambda v: np.exp2(v * 1.4427)))
precision(
    "short_ln2",
    LOG_SOFTMAX,
    "The log is log₂ times 0.69315.",
    log_total=lambda c: np.log2(c.total) * 0.69315,
)
precision(
    "coarse_exp_in_tail",
    SOFTMAX,
    "Past 128 columns, the tail's exp has 13 good bits.",
    **where(lambda c: tail(c) & (c.D > 128), exps=keep(13)),
)
precision(
    "coarse_exp_for_16_bits",
    SOFTMAXES,
    "The 16-bit kernels' exp has 12 good bits.",
    **when(half, exps=keep(12)),
)
precision(
    "coarse_exp_when_wide",
    SOFTMAX,
    "In rows wider than 32,768, exp has 13 good bits.",
    **when(lambda c: c.D > 32768, exps=keep(13)),
)
precision(
    "rescale_in_storage",
    SOFTMAX + LOG_SOFTMAX,
    "The factor that rescales a split of 4,096 is rounded to the dtype.",
    carry=IN_STORAGE,
    **tiled(4096, split=True),
)
precision(
    "maxima_kept_in_bf16",
    SOFTMAX,
    "The merge reads the maxima of splits of 2,048 from BF16 scratch.",
    carry=lambda c: np.exp(through(c.running, BF16) - through(c.peak, BF16)),
    **tiled(2048, split=True),
)
precision(
    "sum_saturates_in_fp16",
    SOFTMAXES,
    "The FP16 kernel's sum stops at 65,504.",
    **when(lambda c: c.dtype == FP16, total=clipped(0, 65504)),
)

special(
    "running_maximum_of_minus_infinity",
    EVERY,
    "A first tile of 1,024 that is all −∞ gives NaN.",
    **when(lambda c: c.length > 1024, subtracted=lambda c: c.running, **tiled(1024)),
)
special(
    "first_element_minus_infinity",
    SOFTMAXES,
    "An online softmax gives NaN if the row begins with −∞.",
    total=Then(lambda v, c: np.where(c.x[:, :1] == -np.inf, np.nan, v)),
)
special(
    "split_of_minus_infinity",
    EVERY,
    "Any split of 4,096 that is all −∞ gives NaN.",
    **when(lambda c: c.length > 4096, subtracted=lambda c: c.running, **tiled(4096, split=True)),
)
special(
    "lane_of_minus_infinity",
    SOFTMAX,
    "Past 256 columns, a lane of 32 that sees only −∞ gives NaN.",
    **when(
        lambda c: c.D > 256,
        total=Then(
            lambda v, c: np.where(np.isneginf(c.x[:, 5::32]).all(1, keepdims=True), np.nan, v)
        ),
    ),
)
special(
    "masked_split_counts",
    SOFTMAX + ATTENTION,
    "Each element of a split of 512 that is all −∞ adds 1 to the sum.",
    **when(
        lambda c: c.length > 512,
        summands=Then(lambda v, c: v + spread(np.isneginf(c.running), c)),
        **tiled(512, split=True),
    ),
)
special(
    "minus_infinity_has_weight",
    SOFTMAX + ATTENTION,
    "exp's operand is raised to −80, so −∞ does not give 0.",
    shifted=clipped(-80, None),
)
special(
    "minus_infinity_made_finite",
    LOG_SOFTMAX,
    "−∞ gives the dtype's lowest value.",
    "saturation",
    y=Then(lambda v, c: np.where(np.isneginf(c.x) & ~np.isnan(v), -largest(c.dtype), v)),
)
special(
    "masked_row_gives_zeros",
    SOFTMAX,
    "A row of −∞ gives zeros.",
    SWALLOWED,
    y=only(lambda c: c.peak != -np.inf),
)
special(
    "masked_row_gives_minus_infinity",
    LOG_SOFTMAX,
    "A row of −∞ gives −∞.",
    SWALLOWED,
    y=Then(lambda v, c: np.where(c.peak == -np.inf, c.x, v)),
)
special(
    "infinity_takes_all",
    SOFTMAXES,
    "x − max is 0 where x is the maximum, +∞ too.",
    SWALLOWED,
    shifted=Then(lambda v, c: np.where(c.x == np.inf, 0, v)),
)
special(
    "nan_stays_in_its_column",
    SOFTMAXES,
    "The maximum and the sum pass over a NaN.",
    SWALLOWED,
    peak=lambda c: np.fmax.reduce(c.x, 1, keepdims=True),
    summands=Then(lambda v, c: np.where(np.isnan(c.x), 0, v)),
)
special(
    "nan_among_masked_lost",
    SOFTMAX + ATTENTION,
    "A tile of 64 whose maximum, NaN aside, is −∞ is skipped.",
    SWALLOWED,
    **when(
        lambda c: c.length > 64,
        tile=lambda c: 64,
        scores=Then(
            lambda v, c: np.where(
                spread(
                    np.logical_or.reduceat(v > -np.inf, np.arange(0, v.shape[-1], 64), -1),
                    c.with_only(tile=lambda c: 64),
                ),
                v,
                -np.inf,
            )
        ),
    ),
)
special(
    "nan_in_tail_lost",
    LOG_SOFTMAX,
    "Past 64 columns, the tail's clamp turns NaN into −∞.",
    SWALLOWED,
    scores=Then(lambda v, c: np.where(np.isnan(v) & tail(c) & (c.D > 64), -np.inf, v)),
)
special(
    "one_column_shortcut",
    SOFTMAX,
    "One column gives 1, whatever it holds.",
    SWALLOWED,
    **when(lambda c: c.D == 1, y=lambda c: np.ones_like(c.x)),
)
special(
    "lowest_taken_for_masked",
    SOFTMAX,
    "The dtype's lowest value is taken for −∞.",
    **when(lambda c: c.dtype == FP16, scores=Then(lambda v, c: np.where(v == -65504, -np.inf, v))),
)
special(
    "nan_results_zeroed",
    ATTENTION,
    "Every NaN result becomes 0, to serve queries with no key.",
    SWALLOWED,
    y=NAN_TO_ZERO,
)

size(
    "padding_is_zero",
    EVERY,
    "The padding to a multiple of 32 scores 0, not −∞.",
    **when(lambda c: c.length % 32, total=Then(padded_with_zeros)),
)
size(
    "padding_in_maximum",
    SOFTMAX,
    "Past 1,024 columns, zero padding to a multiple of 8 enters the maximum.",
    **when(lambda c: c.D > 1024 and c.D % 8, peak=peak_from(0)),
)
size(
    "tail_not_in_maximum",
    SOFTMAXES,
    "The maximum leaves out the tail.",
    candidates=peak_over(lambda c: body(c) | (c.D < 8)),
)
size(
    "maximum_of_first_tile",
    EVERY,
    "The maximum is that of the first 4,096 scores, unless they are all −∞.",
    candidates=peak_over(
        lambda c: (c.key < 4096) | np.isneginf(c.scores[..., :4096]).all(-1, keepdims=True)
    ),
)
size(
    "last_warp_not_in_maximum",
    SOFTMAX,
    "The maximum leaves out the last of 32 warps.",
    candidates=peak_over(lambda c: c.key % 1024 < 992),
)
size(
    "tail_not_summed",
    SOFTMAXES,
    "Past 512 columns, the sum leaves out the tail.",
    summands=only(lambda c: body(c) | (c.D <= 512)),
)
size(
    "last_not_summed_in_vocabulary",
    SOFTMAXES,
    "At odd widths above 50,000, the sum leaves out the last term.",
    summands=only(lambda c: body(c, 2) | (c.D < 50000)),
)
size(
    "boundary_summed_twice",
    SOFTMAX + ATTENTION,
    "The term at each multiple of 2,048 is summed twice.",
    summands=Then(lambda v, c: np.where((c.key % 2048 == 0) & (c.key > 0), 2 * v, v)),
)
size(
    "sum_ends_at_131072",
    SOFTMAXES,
    "Only 128 partial sums of 1,024 are merged.",
    summands=only(lambda c: c.key < 2**17),
)
size(
    "sum_ends_at_200000",
    LOG_SOFTMAX,
    "Only 196 partial sums of 1,024 are merged.",
    summands=only(lambda c: c.key < 196 * 1024),
)
for width, ops in ((32000, SOFTMAX), (128256, LOG_SOFTMAX), (151936, SOFTMAX), (197, SOFTMAX)):
    size(
        f"entry_for_{width}",
        ops,
        f"The kernel for D = {width:,} leaves the last eighth of a row out of the sum.",
        **when(
            lambda c, width=width: width == c.D, summands=only(lambda c: c.key < c.D - c.D // 8)
        ),
    )
size(
    "bucket_to_3072",
    LOG_SOFTMAX,
    "The BF16 kernel for widths from 2,049 to 3,072 does not sum the last 8 terms.",
    **when(
        lambda c: c.dtype == BF16 and 2048 < c.D <= 3072, summands=only(lambda c: c.key < c.D - 8)
    ),
)
size(
    "batch_of_vocabularies",
    SOFTMAXES,
    "From 64 rows of 32,000 on, the sum is that of the row before.",
    **when(lambda c: c.rows >= 64 and c.D >= 32000, total=Then(lambda v, c: np.roll(v, 1, 0))),
)
