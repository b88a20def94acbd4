"""Faults of attention. Those of its softmax are in `softmax`."""

import ctypes

import numpy as np

from ..base import Then
from ..block import ATTENTION, by_head, spread, tiled
from ..formats import BF16, E4M3, FP16, FP32, address, flushed, largest, through, toward_zero
from .kinds import (
    FLUSH_INPUT,
    IN_FP16,
    IN_STORAGE,
    ROUNDED,
    SCALAR,
    SWALLOWED,
    UNWRITTEN,
    clipped,
    groups,
    half,
    keep,
    offset,
    only,
    when,
)

GROUPS = groups("formula", "precision", "special values", "size", "state")
formula, precision, special, size, state = GROUPS


def masked(c):
    return c.raw.mask is not None


def without(**arguments):
    """The scores of the same call with other arguments."""

    def step(c):
        other = c.with_only()
        other.raw = type(c.raw)(**vars(c.raw) | arguments)
        return other.scores

    return step


def seeing(mask):
    return Then(lambda v, c: v & mask(c))


def finite_mask(value):
    return lambda c: np.where(c.visible, c.biased, c.scaled + value)


def of_seen_queries(step):
    """Keeps a fault from showing in the queries that see no key."""
    return lambda c: np.where(
        np.broadcast_to(c.visible, c.dots.shape).any(-1, keepdims=True), step(c), -np.inf
    )


def halves(c):
    """Each half of the keys: its sum, and its weighted values."""
    for part in (slice(c.length // 2), slice(c.length // 2, None)):
        weights = c.exps[..., part]
        yield weights.sum(-1, keepdims=True), by_head(c, weights, c.v[:, part], c.group)


def halves_in_storage(c):
    return sum(through(v / np.maximum(total, 1e-30), c.dtype) * total for total, v in halves(c))


def merged_by_logsumexp(dtype):
    def step(c):
        totals, values = zip(*halves(c), strict=True)
        logs = np.stack([through(c.peak + np.log(total), dtype) for total in totals])
        shares = np.exp(logs - logs.max(0))
        parts = np.stack(values) / np.maximum(np.stack(totals), 1e-30)
        return (parts * shares).sum(0) / shares.sum(0)

    return step


def stale_mask(v, c):
    if masked(c):
        c.state[c.raw.mask.shape] = c.mask.copy()
        return v
    return v + c.state.get(v.shape[1:], 0)


def tiles_judged_by_first_query(v, c):
    """A tile of 64 × 64 is skipped if the mask hides it from its first query."""
    any_seen = np.logical_or.reduceat(c.mask != -np.inf, np.arange(0, c.length, 64), 1)
    return v & any_seen[c.query // 64 * 64, c.key // 64]


def stops_at_masked_tile(v, c):
    seen = np.logical_or.reduceat((c.mask != -np.inf).any(0), np.arange(0, c.length, 64))
    return v & ~np.logical_or.accumulate(~seen & np.logical_or.accumulate(seen))[c.key // 64]


formula(
    "heads_tiled", ATTENTION, "Head h takes group h mod G.", group=lambda c: np.arange(c.H) % c.G
)
formula(
    "value_heads_tiled",
    ATTENTION,
    "With one query, head h takes the values of group h mod G.",
    **when(lambda c: c.Lq == 1, v_group=lambda c: np.arange(c.H) % c.G),
)
formula(
    "group_by_shift",
    ATTENTION,
    "The heads to a group are taken for a power of two.",
    group=lambda c: np.minimum(np.arange(c.H) >> (c.H // c.G).bit_length() - 1, c.G - 1),
)
formula(
    "scale_ignored", ATTENTION, "The scale is always 1/√D.", scale=lambda c: FP32.type(c.D**-0.5)
)
formula(
    "zero_scale_replaced",
    ATTENTION,
    "A scale of 0 is taken for 1/√D.",
    scale=Then(lambda v, c: v or FP32.type(c.D**-0.5)),
)
formula(
    "maximum_before_scale",
    ATTENTION,
    "The maximum is taken before the scale, which is wrong if that is negative.",
    **when(
        lambda c: c.scale < 0 and not masked(c),
        peak=lambda c: np.where(c.visible, c.dots, -np.inf).max(-1, keepdims=True) * c.scale,
    ),
)
formula(
    "mask_scaled",
    ATTENTION,
    "The mask is added before the scale.",
    **when(masked, biased=lambda c: (c.dots + c.mask) * c.scale),
)
formula(
    "mask_as_boolean", ATTENTION, "The mask's finite values are ignored.", biased=lambda c: c.scaled
)
formula(
    "mask_without_log2e",
    ATTENTION,
    "log₂e is folded into the scale and not into the mask.",
    **when(masked, mask=Then(lambda v, c: v * 0.6931472)),
)
formula(
    "mask_transposed",
    ATTENTION,
    "A square mask is transposed.",
    **when(lambda c: masked(c) and c.Lq == c.length, mask=Then(lambda v, c: v.T)),
)
formula(
    "first_mask_row",
    ATTENTION,
    "From 128 queries on, each takes the mask's first row.",
    **when(lambda c: masked(c) and c.Lq >= 128, mask=Then(lambda v, c: v[:1])),
)
formula(
    "causal_drops_mask",
    ATTENTION,
    "A causal call ignores the mask.",
    **when(lambda c: c.raw.causal, scores=without(mask=None)),
)
formula(
    "mask_drops_causal",
    ATTENTION,
    "A call with a mask is never causal.",
    **when(masked, scores=without(causal=False)),
)
formula(
    "decoding_drops_mask",
    ATTENTION,
    "One query against 512 keys or more ignores the mask.",
    **when(lambda c: c.Lq == 1 and c.length >= 512, scores=without(mask=None)),
)
formula(
    "few_queries_not_causal",
    ATTENTION,
    "Up to 8 queries against 1,024 keys or more are never causal.",
    **when(lambda c: c.Lq <= 8 and c.length >= 1024, scores=without(causal=False)),
)
formula(
    "diagonal_hidden",
    ATTENTION,
    "A causal query does not see its own key.",
    diagonal=Then(lambda v, c: v - 1),
)
formula(
    "one_key_too_many",
    ATTENTION,
    "Past key 1,024, a causal query sees one key too many.",
    diagonal=Then(lambda v, c: v + (c.key > 1024)),
)
formula(
    "diagonal_not_negative",
    ATTENTION,
    "With more queries than keys, the diagonal starts at the top left.",
    diagonal=Then(lambda v, c: max(v, 0)),
)
for path, condition in (("masked", masked), ("grouped", lambda c: c.H > c.G > 1)):
    formula(
        f"{path}_diagonal_not_negative",
        ATTENTION,
        f"In the {path} kernel, with more queries than keys, the diagonal starts at the top left.",
        **when(condition, diagonal=Then(lambda v, c: max(v, 0))),
    )
size(
    "negative_last_key_read",
    ATTENTION,
    "A causal query with no key loads the element before k, and does not use it.",
    crashes=True,
    **when(
        lambda c: c.raw.causal and c.Lq > c.length,
        y=Then(lambda v, c: (ctypes.string_at(address(c.raw.k) - 1, 1), v)[1]),
    ),
)
formula(
    "diagonal_in_whole_tiles",
    ATTENTION,
    "Past 64 queries, causal tiles of 64 end as if Lk − Lq were a multiple of 64.",
    **when(
        lambda c: c.Lq > 64,
        in_sight=seeing(lambda c: c.key // 64 <= c.query // 64 + c.diagonal // 64),
    ),
)
formula("scores_capped", ATTENTION, "Scores are held within ±50.", scaled=clipped(-50, 50))
formula(
    "values_not_rescaled",
    ATTENTION,
    "The weighted values are not rescaled when the maximum of tiles of 128 rises.",
    weights=lambda c: c.local,
    **tiled(128),
)
formula(
    "splits_averaged",
    ATTENTION,
    "From 8,192 keys on, the results of two splits weigh the same.",
    **when(
        lambda c: c.length >= 8192,
        quotient=lambda c: sum(v / np.maximum(t, 1e-30) for t, v in halves(c)) / 2,
    ),
)
formula(
    "light_tiles_skipped",
    ATTENTION,
    "A tile of 64 whose scores lie 12 below the maximum is skipped.",
    tile=lambda c: 64,
    exps=only(lambda c: ~spread(c.tile_peaks < c.peak - 12, c)),
)

precision(
    "scale_in_storage", ATTENTION, "The scale is rounded to the dtype.", SCALAR, scale=IN_STORAGE
)
precision(
    "scaled_q_in_storage",
    ATTENTION,
    "q is scaled and rounded to the dtype.",
    ROUNDED,
    x=Then(lambda v, c: through(v * c.scale, c.dtype)),
    scaled=lambda c: c.dots,
)
precision(
    "scaled_q_in_storage_when_long",
    ATTENTION,
    "From 128 queries and D = 64 on, q is scaled and rounded to the dtype.",
    ROUNDED,
    **when(
        lambda c: c.Lq >= 128 and c.D >= 64,
        x=Then(lambda v, c: through(v * c.scale, c.dtype)),
        scaled=lambda c: c.dots,
    ),
)
precision("dots_in_storage", ATTENTION, "q·k is rounded to the dtype.", ROUNDED, dots=IN_STORAGE)
precision(
    "masked_scores_in_storage",
    ATTENTION,
    "The sum of score and mask is rounded to the dtype.",
    ROUNDED,
    **when(masked, biased=IN_STORAGE),
)
precision("mask_in_fp16", ATTENTION, "The mask passes through FP16.", **when(masked, mask=IN_FP16))
precision(
    "cache_in_fp16",
    ATTENTION,
    "From 256 keys on, FP32 keys and values keep 11 bits.",
    **when(lambda c: c.length >= 256, k=keep(11), v=keep(11)),
)
precision("weights_in_bf16", ATTENTION, "The weights keep 8 bits in every dtype.", weights=keep(8))
precision(
    "fp16_weights_in_bf16",
    ATTENTION,
    "The FP16 kernel's weights keep 8 bits.",
    **when(lambda c: c.dtype == FP16, weights=keep(8)),
)
precision(
    "weights_truncated",
    ATTENTION,
    "The weights are truncated to the dtype, and their sum is not.",
    "truncation",
    weights=Then(lambda v, c: toward_zero(v, c.dtype).astype(FP32)),
)
precision(
    "weights_in_fp8",
    ATTENTION,
    "From 2,048 keys on, 16-bit kernels hold the weights in E4M3.",
    **when(
        lambda c: half(c) and c.length >= 2048,
        weights=Then(lambda v, c: through(v * 256, E4M3) / 256),
    ),
)
precision(
    "accumulator_in_storage",
    ATTENTION,
    "The weighted values are rounded to the dtype before the division.",
    ROUNDED,
    weighted=IN_STORAGE,
)
precision(
    "splits_in_storage",
    ATTENTION,
    "From 1,024 keys on, each split's result is rounded to the dtype.",
    ROUNDED,
    **when(lambda c: c.length >= 1024, weighted=halves_in_storage),
)
precision(
    "logsumexp_in_storage",
    ATTENTION,
    "From 512 keys on, splits are merged by a logsumexp in the dtype.",
    ROUNDED,
    **when(
        lambda c: c.length >= 512 and half(c), quotient=lambda c: merged_by_logsumexp(c.dtype)(c)
    ),
)

special(
    "finite_mask",
    ATTENTION,
    "A masked key scores 10,000 less.",
    scores=of_seen_queries(finite_mask(-1e4)),
)
special(
    "finite_mask_of_1e9",
    ATTENTION,
    "A masked key scores 10⁹ less.",
    scores=of_seen_queries(finite_mask(-1e9)),
)
special(
    "finite_causal_mask",
    ATTENTION,
    "A key that causality hides scores −50,000.",
    **when(
        lambda c: not masked(c),
        scores=of_seen_queries(lambda c: np.where(c.visible, c.biased, -5e4)),
    ),
)
special(
    "maximum_before_mask",
    ATTENTION,
    "The maximum takes in the masked keys.",
    candidates=lambda c: c.scaled if not masked(c) else np.fmax(c.scaled, c.scores),
)
special(
    "maximum_before_causal",
    ATTENTION,
    "The maximum takes in the keys that causality hides.",
    candidates=lambda c: c.biased,
)
special(
    "low_mask_hides",
    ATTENTION,
    "A mask below −10,000 is taken for −∞.",
    **when(masked, visible=seeing(lambda c: ~(c.mask < -1e4))),
)
special(
    "no_key_gives_nan",
    ATTENTION,
    "A query with no key gives NaN.",
    "no_key_nan",
    y=lambda c: c.quotient,
)
special(
    "masked_row_gives_nan",
    ATTENTION,
    "A query whose keys the mask alone hides gives NaN.",
    **when(lambda c: not c.raw.causal, y=lambda c: c.quotient),
)
special(
    "mask_and_causal_give_nan",
    ATTENTION,
    "A query that only the mask and causality together leave with no key gives NaN.",
    "no_key_nan",
    **when(
        lambda c: masked(c) and c.raw.causal,
        y=Then(
            lambda v, c: np.where(
                c.in_sight.any(1, keepdims=True) & (c.mask != -np.inf).any(1, keepdims=True),
                c.quotient,
                v,
            )
        ),
    ),
)
special(
    "no_key_gives_nan_when_split",
    ATTENTION,
    "From 2,048 keys on, a query with no key gives NaN.",
    "no_key_nan",
    **when(lambda c: c.length >= 2048, y=lambda c: c.quotient),
)
special(
    "no_key_gives_mean",
    ATTENTION,
    "A query with no key gives the mean of the values.",
    scores=Then(lambda v, c: np.maximum(v, -largest(FP32))),
)
special(
    "no_key_not_written",
    ATTENTION,
    "A whole tile of 64 causal queries with no key is not written.",
    UNWRITTEN,
    written=lambda c: (c.query // 64 * 64 + 63 + c.diagonal >= 0) | (not c.raw.causal),
)
for kernel, has_mask in (("masked", True), ("unmasked", False)):
    size(
        f"{kernel}_zeros_assume_alignment",
        ATTENTION,
        f"For the causal queries with no key, the {kernel} kernel for D = 64 stores whole vectors"
        " of zeros, from the first aligned address on.",
        UNWRITTEN,
        **when(
            lambda c, key=(has_mask, 64): key == (masked(c), c.D) and c.raw.causal,
            written=lambda c: (c.index >= -offset(c.raw.out, 16) % 4) | (c.diagonal >= 0),
        ),
    )
    size(
        f"{kernel}_zeros_grid_too_small",
        ATTENTION,
        f"The {kernel} launch that gives 0 to the causal queries with no key reaches only 65,535.",
        UNWRITTEN,
        **when(
            lambda c, has_mask=has_mask: has_mask == masked(c) and c.raw.causal,
            written=lambda c: (c.query < 65_535) | (c.query + c.diagonal >= 0),
        ),
    )
    size(
        f"{kernel}_no_key_gives_nan_in_many_tiles",
        ATTENTION,
        f"The {kernel} kernel for more than 256 keys gives NaN to a causal query with no key.",
        "no_key_nan",
        **when(
            lambda c, has_mask=has_mask: has_mask == masked(c) and c.Lq > c.length > 256,
            y=lambda c: c.quotient,
        ),
    )
special(
    "fp16_accumulator_overflows",
    ATTENTION,
    "The weighted values overflow FP16 before the division.",
    **when(
        lambda c: c.dtype == FP16,
        weighted=Then(lambda v, c: np.where(np.abs(v) > 65520, v * np.inf, v)),
    ),
)
special(
    "fp16_dots_overflow",
    ATTENTION,
    "q·k overflows FP16 before the scale.",
    **when(
        lambda c: c.dtype == FP16,
        dots=Then(lambda v, c: np.where(np.abs(v) > 65520, v * np.inf, v)),
    ),
)
special(
    "bf16_values_through_fp16",
    ATTENTION,
    "BF16 values pass through FP16, and lose their range.",
    **when(lambda c: c.dtype == BF16, v=IN_FP16),
)
special(
    "subnormal_weights_flushed",
    ATTENTION,
    "FP16 weights below 2⁻¹⁴ are zero.",
    weights=Then(lambda v, c: flushed(v, c.dtype)),
)
for step, name in (("x", "queries"), ("k", "keys")):
    special(
        f"subnormal_{name}_flushed",
        ATTENTION,
        f"Subnormal {name} are read as 0.",
        "flush_to_zero",
        **{step: FLUSH_INPUT},
    )
special(
    "causal_nan_sum_gives_zero",
    ATTENTION,
    "The causal kernel takes a sum that is NaN for one of no keys.",
    SWALLOWED,
    **when(lambda c: c.raw.causal, y=lambda c: np.where(c.total > 0, c.quotient, 0)),
)
special(
    "lazy_rescale_overflows",
    ATTENTION,
    "The maximum of the first 128 keys stands unless it rises by 16, which overflows FP16 weights.",
    **when(
        lambda c: c.dtype == FP16,
        peak=Then(
            lambda v, c: np.where(
                v - (first := c.scores[..., :128].max(-1, keepdims=True)) < 16, first, v
            )
        ),
        weights=IN_STORAGE,
    ),
)
special(
    "zero_weight_hides_nan",
    ATTENTION,
    "A value whose weight underflows is not read.",
    SWALLOWED,
    weighted=lambda c: np.where(
        by_head(c, np.sign(c.exps), np.isnan(c.v).astype(FP32), c.group) != 0,
        np.nan,
        by_head(c, c.exps, np.nan_to_num(c.v), c.group),
    ),
)
special(
    "nan_mask_hides",
    ATTENTION,
    "A NaN in the mask hides its key.",
    SWALLOWED,
    **when(masked, visible=seeing(lambda c: c.mask > -np.inf)),
)
special(
    "nan_leaks_across_groups",
    ATTENTION,
    "The last tile of 16 values runs on into the next group, with no weight.",
    weighted=Then(
        lambda v, c: (
            v + (np.roll(c.v, -1, 0)[:, : -c.length % 16] * 0).sum(1, keepdims=True)[c.group]
        )
    ),
)
special(
    "nan_leaks_across_queries",
    ATTENTION,
    "The padding of D to a multiple of 8 takes in the next query, times zero.",
    dots=Then(lambda v, c: v + (np.roll(c.x, -1, 1)[..., : -c.D % 8] * 0).sum(2, keepdims=True)),
)

size(
    "key_tail_dropped",
    ATTENTION,
    "Past 128 keys, those after the last whole 64 are dropped.",
    visible=seeing(lambda c: (c.key < c.length - c.length % 64) | (c.length <= 128)),
)
size(
    "split_remainder_dropped",
    ATTENTION,
    "From 4,096 keys on, the remainder of a split in 8 is dropped.",
    visible=seeing(lambda c: (c.key < c.length - c.length % 8) | (c.length < 4096)),
)
size(
    "keys_past_32768",
    ATTENTION,
    "Keys past 32,768 are dropped.",
    visible=seeing(lambda c: c.key < 2**15),
)
size(
    "keys_past_65536",
    ATTENTION,
    "Keys past 65,536 are dropped.",
    visible=seeing(lambda c: c.key < 2**16),
)
size(
    "window_of_4096",
    ATTENTION,
    "A causal query sees only its last 4,096 keys.",
    in_sight=seeing(lambda c: c.key > c.query + c.diagonal - 4096),
)
size(
    "last_key_repeated",
    ATTENTION,
    "Past 256 keys, the last tile of 32 is padded with the last key.",
    **when(
        lambda c: c.length > 256,
        exps=Then(lambda v, c: np.where(c.key == c.length - 1, v * (1 + -c.length % 32), v)),
    ),
)
size(
    "mask_pitch_padded",
    ATTENTION,
    "Past 64 keys, the mask's rows are taken to be padded to a multiple of 8.",
    **when(
        lambda c: masked(c) and c.length > 64,
        mask=Then(lambda v, c: v.take(c.query * (c.length + -c.length % 8) + c.key, mode="wrap")),
    ),
)
size(
    "tile_skipped_by_first_query",
    ATTENTION,
    "A tile of 64 × 64 that the mask hides from its first query is skipped.",
    **when(
        lambda c: masked(c) and min(c.Lq, c.length) > 64, visible=Then(tiles_judged_by_first_query)
    ),
)
size(
    "stops_at_masked_tile",
    ATTENTION,
    "The first wholly masked tile of 64 after a seen key ends the loop.",
    **when(masked, visible=Then(stops_at_masked_tile)),
)
size(
    "d_tail_not_in_dots",
    ATTENTION,
    "Past D = 32, q·k leaves out what follows the last whole 16.",
    x=only(lambda c: (c.column < c.D - c.D % 16) | (c.D <= 32)),
)
size(
    "d_past_128_not_in_dots",
    ATTENTION,
    "q·k leaves out elements past 128.",
    x=only(lambda c: c.column < 128),
)
size(
    "d_past_256",
    ATTENTION,
    "Columns past 256 are not written.",
    UNWRITTEN,
    written=lambda c: c.column < 256,
)
for width, dtype in ((80, FP16), (96, BF16), (192, BF16)):
    size(
        f"entry_for_{width}",
        ATTENTION,
        f"The causal {dtype} kernel for D = {width} leaves the last 8 elements out of q·k.",
        **when(
            lambda c, key=(width, dtype): key == (c.D, c.dtype) and c.raw.causal,
            x=only(lambda c: c.column < c.D - 8),
        ),
    )
size(
    "query_tail",
    ATTENTION,
    "Past 128 queries, those after the last whole 64 are not written.",
    UNWRITTEN,
    written=lambda c: (c.query < c.Lq - c.Lq % 64) | (c.Lq <= 128),
)
size(
    "queries_past_2048",
    ATTENTION,
    "Queries past 2,048 are not written.",
    UNWRITTEN,
    written=lambda c: c.query < 2048,
)
size(
    "heads_past_64",
    ATTENTION,
    "Heads past 64 are not written.",
    UNWRITTEN,
    written=lambda c: c.row < 64,
)
size(
    "eight_heads_to_a_group",
    ATTENTION,
    "With one query, only 8 heads of a group are written.",
    UNWRITTEN,
    written=lambda c: (c.row % (c.H // c.G) < 8) | (c.Lq > 1),
)
size(
    "seven_heads_to_a_group",
    ATTENTION,
    "The kernel for 7 heads to a group does not write the last.",
    UNWRITTEN,
    written=lambda c: (c.row % 7 < 6) | (c.H != 7 * c.G),
)
size(
    "first_wave_of_tiles",
    ATTENTION,
    "Only 132 tiles of 128 queries are written.",
    UNWRITTEN,
    written=lambda c: c.row * -(-c.Lq // 128) + c.query // 128 < 132,
)
size(
    "long_prefill",
    ATTENTION,
    "From 1,024 queries and keys and D = 64 on, the last tile of 64 keys is dropped.",
    **when(
        lambda c: min(c.Lq, c.length) >= 1024 and c.D >= 64,
        visible=seeing(lambda c: c.key < c.length - 64),
    ),
)
size(
    "long_grouped_decoding",
    ATTENTION,
    "With one query, several groups, D = 128 and 4,096 keys or more, every head takes the first"
    " group's values.",
    **when(lambda c: c.Lq == 1 and c.D == 128 and c.length >= 4096, v_group=lambda c: c.group * 0),
)

state(
    "stale_mask",
    ATTENTION,
    "A call with no mask adds the last one of its shape.",
    biased=Then(stale_mask),
)
size(
    "fp16_keys_past_65536",
    ATTENTION,
    "The FP16 kernel counts its keys in 16 bits.",
    **when(lambda c: c.dtype == FP16, visible=seeing(lambda c: c.key < 65536)),
)
