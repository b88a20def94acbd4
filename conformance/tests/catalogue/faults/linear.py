"""Faults of linear."""

import numpy as np

from ..base import Then, sequential
from ..block import LINEAR, partial_products
from ..formats import BF16, FP16, FP32, flushed, significand, through, toward_zero
from .kinds import (
    IN_STORAGE,
    ROUNDED,
    SWALLOWED,
    UNWRITTEN,
    clipped,
    groups,
    keep,
    only,
    when,
    where,
)

GROUPS = groups("formula", "precision", "special values", "size", "state")
formula, precision, special, size, state = GROUPS


def splits(c, count):
    return partial_products(c, c.x, c.w.T, -(-c.K // count))


def splits_in_storage(c):
    return through(splits(c, 4), c.dtype).sum(0)


def over_k(mask):
    return {"x": only(mask), "w": only(mask)}


def operands(change):
    return {"x": change, "w": change}


def two_terms(c):
    """Each operand as the sum of two BF16 values, without the product of the small ones."""
    x, w = through(c.x, BF16), through(c.w, BF16)
    return x @ w.T + (through(c.x - x, BF16) @ w.T + x @ through(c.w - w, BF16).T)


def leaks(name, axis):
    """The load of K's tail runs on into the next row, and is multiplied by zero."""

    def step(v, c):
        following = np.roll(getattr(c, name), -1, 0)[:, : -c.K % 8]
        return v + np.expand_dims((following * 0).sum(1), axis)

    return Then(step)


def nan_beside_zero_lost(zero, other):
    def step(v, c):
        pair = {zero: getattr(c, zero) != 0, other: np.isnan(getattr(c, other))}
        met = pair["x"].astype(FP32) @ pair["w"].T.astype(FP32) > 0
        clean = {zero: getattr(c, zero), other: np.nan_to_num(getattr(c, other))}
        return np.where(met, np.nan, clean["x"] @ clean["w"].T)

    return Then(step)


def stale_workspace(v, c):
    last, c.state["last"] = c.state.get("last", v[:0]), v
    return v + last if last.shape == v.shape else v


def edge_tile(c):
    return (c.row >= c.M - c.M % 64) & (c.column >= c.N - c.N % 64) & (min(c.M, c.N) > 64)


formula(
    "weight_not_transposed",
    LINEAR,
    "A square weight is not transposed.",
    **when(lambda c: c.N == c.K, w=Then(lambda w, c: w.T)),
)
formula(
    "bias_down_rows",
    LINEAR,
    "The bias runs down the rows of a square output.",
    **when(lambda c: c.M == c.N and c.raw.shift is not None, shift=Then(lambda v, c: v[:, None])),
)
formula(
    "bias_in_every_split",
    LINEAR,
    "From K = 4,096 on, each of two splits adds the bias.",
    **when(lambda c: c.K >= 4096, shift=Then(lambda v, c: 2 * v)),
)
formula(
    "no_bias_for_one_row",
    LINEAR,
    "The kernel for one row and 1,024 columns or more adds no bias.",
    **when(lambda c: c.M == 1 and c.N >= 1024, y=lambda c: c.product),
)
formula(
    "output_kept_without_bias",
    LINEAR,
    "With no bias, the output is not cleared before splits of a K from 2,048 add to it.",
    "accumulated",
    **when(lambda c: c.raw.shift is None and c.K >= 2048, shift=lambda c: c.raw.out.astype(FP32)),
)
formula(
    "no_bias_in_corner_tile",
    LINEAR,
    "The tile of 64 that is ragged both ways adds no bias.",
    **where(edge_tile, y=lambda c: c.product),
)

precision(
    "splits_in_storage",
    LINEAR,
    "From K = 1,024 on, four partial sums are rounded to the dtype.",
    ROUNDED,
    **when(lambda c: c.K >= 1024, product=splits_in_storage),
)
precision(
    "splits_in_storage_when_decoding",
    LINEAR,
    "With at most 16 rows, N from 1,024 and K from 4,096, partial sums are rounded to the dtype.",
    ROUNDED,
    **when(lambda c: c.M <= 16 and c.N >= 1024 and c.K >= 4096, product=splits_in_storage),
)
precision(
    "splits_in_storage_when_deep",
    LINEAR,
    "Above K = 16,384, partial sums are rounded to the dtype.",
    ROUNDED,
    **when(lambda c: c.K > 16384, product=splits_in_storage),
)
precision(
    "accumulator_in_storage",
    LINEAR,
    "The sum is kept in the dtype between eight stretches of K.",
    ROUNDED,
    product=lambda c: sequential(splits(c, 8).astype(c.dtype), 0)[0].astype(FP32),
)
precision(
    "rounded_before_bias",
    LINEAR,
    "The product is rounded to the dtype before the bias.",
    ROUNDED,
    product=IN_STORAGE,
)
precision(
    "rounded_before_bias_when_large",
    LINEAR,
    "With every size from 128 on, the product is rounded before the bias.",
    ROUNDED,
    **when(lambda c: min(c.M, c.N, c.K) >= 128, product=IN_STORAGE),
)
precision(
    "products_in_storage_in_tail",
    LINEAR,
    "The last product of an odd K is rounded to the dtype.",
    ROUNDED,
    **when(
        lambda c: c.K % 2 and c.K > 32,
        product=lambda c: c.x[:, :-1] @ c.w[:, :-1].T + through(c.x[:, -1:] * c.w[:, -1], c.dtype),
    ),
)
precision(
    "tf32_when_large",
    LINEAR,
    "With every size from 256 on, operands have 11 bits.",
    **when(lambda c: min(c.M, c.N, c.K) >= 256, **operands(keep(11))),
)
precision(
    "tf32_when_deep",
    LINEAR,
    "From K = 8,192 on, operands have 11 bits.",
    **when(lambda c: c.K >= 8192, **operands(keep(11))),
)
precision(
    "tf32_when_aligned",
    LINEAR,
    "When every size is a multiple of 16, operands have 11 bits.",
    **when(lambda c: not (c.M % 16 or c.N % 16 or c.K % 16), **operands(keep(11))),
)
precision(
    "three_bf16_products",
    LINEAR,
    "From K = 64 on, FP32 is made of three BF16 products.",
    **when(
        lambda c: (
            c.dtype == FP32 and c.K >= 64 and np.isfinite(c.x).all() and np.isfinite(c.w).all()
        ),
        product=two_terms,
    ),
)
precision(
    "fp16_through_bf16",
    LINEAR,
    "From 32 rows on, FP16 weights are packed as BF16.",
    **when(lambda c: c.dtype == FP16 and c.M >= 32, w=keep(8)),
)
precision(
    "accumulator_of_14_bits",
    LINEAR,
    "From K = 512 on, the sum keeps 14 bits, as on a matrix unit for FP8.",
    **when(lambda c: c.K >= 512, product=Then(lambda v, c: significand(v, 14, np.trunc))),
)
precision(
    "store_truncates_in_edge_tile",
    LINEAR,
    "The tile of 64 that is ragged both ways truncates.",
    "truncation",
    stored=Then(lambda v, c: np.where(edge_tile(c), toward_zero(c.y, c.dtype), v)),
)

special(
    "bf16_through_fp16",
    LINEAR,
    "BF16 operands pass through FP16, and lose their range.",
    **when(lambda c: c.dtype == BF16, **operands(Then(lambda v, c: through(v, FP16)))),
)
special(
    "partial_sums_saturate",
    LINEAR,
    "In FP16, two partial sums stop at ±65,504.",
    "saturation",
    **when(
        lambda c: c.dtype == FP16, product=lambda c: np.clip(splits(c, 2), -65504, 65504).sum(0)
    ),
)
special(
    "product_saturates_before_bias",
    LINEAR,
    "In FP16, the product stops at ±65,504 before the bias.",
    "saturation",
    **when(lambda c: c.dtype == FP16 and c.raw.shift is not None, product=clipped(-65504, 65504)),
)
special(
    "subnormal_weights_flushed",
    LINEAR,
    "From K = 16 and 16 rows on, subnormal FP16 weights are zero.",
    "flush_to_zero",
    **when(
        lambda c: c.dtype == FP16 and min(c.M, c.K) >= 16, w=Then(lambda v, c: flushed(v, FP16))
    ),
)
special(
    "nan_leaks_across_rows",
    LINEAR,
    "K's tail takes in the next row of x, times zero.",
    product=leaks("x", 1),
)
special(
    "nan_leaks_across_columns",
    LINEAR,
    "K's tail takes in the next row of the weight, times zero.",
    product=leaks("w", 0),
)
special(
    "nan_leaks_when_deep",
    LINEAR,
    "Above K = 256, K's tail takes in the next row of x, times zero.",
    **when(lambda c: c.K > 256, product=leaks("x", 1)),
)
special(
    "zero_x_skipped",
    LINEAR,
    "A zero in x is skipped, and hides a NaN weight.",
    SWALLOWED,
    product=nan_beside_zero_lost("x", "w"),
)
special(
    "zero_weight_skipped",
    LINEAR,
    "A zero weight is skipped, and hides a NaN in x.",
    SWALLOWED,
    product=nan_beside_zero_lost("w", "x"),
)

size(
    "k_tail_dropped",
    LINEAR,
    "Terms after the last whole 8 are dropped.",
    **over_k(lambda c: (c.k < c.K - c.K % 8) | (c.K < 8)),
)
size(
    "k_tail_dropped_when_tiled",
    LINEAR,
    "With M and N from 128 on, terms after the last whole 32 are dropped.",
    **when(lambda c: min(c.M, c.N) >= 128 and c.K > 32, **over_k(lambda c: c.k < c.K - c.K % 32)),
)
size(
    "split_remainder_dropped",
    LINEAR,
    "From K = 8,192 on, the remainder of a split in 8 is dropped.",
    **when(lambda c: c.K >= 8192, **over_k(lambda c: c.k < c.K - c.K % 8)),
)
size(
    "split_tiles_dropped",
    LINEAR,
    "From K = 4,096 on, tiles of 64 that a split in 8 leaves over are dropped.",
    **when(lambda c: c.K >= 4096 and c.K % 64 == 0, **over_k(lambda c: c.k < c.K - c.K % 512)),
)
size(
    "split_boundary_twice",
    LINEAR,
    "The term at each multiple of 4,096 is summed twice.",
    x=Then(lambda v, c: np.where((c.k % 4096 == 0) & (c.k > 0), 2 * v, v)),
)
size(
    "odd_stage_dropped",
    LINEAR,
    "A pipeline of two stages drops the last of an odd count of whole tiles of 64.",
    **when(lambda c: c.K % 128 == 64 and c.K > 128, **over_k(lambda c: c.k < c.K - 64)),
)
size(
    "short_k_in_large_tiles",
    LINEAR,
    "With M and N from 128 on, a K below 16 gives no product.",
    **when(lambda c: min(c.M, c.N) >= 128 and c.K < 16, product=only(lambda c: False)),
)
size("k_past_32768", LINEAR, "Terms past 32,768 are dropped.", **over_k(lambda c: c.k < 32768))
size(
    "row_tail",
    LINEAR,
    "Past 128 rows, those after the last whole 16 are not written.",
    UNWRITTEN,
    written=lambda c: (c.row < c.M - c.M % 16) | (c.M <= 128),
)
size(
    "swizzle_drops_last_group",
    LINEAR,
    "Past 1,024 rows, a last group of under 8 tiles of 128 writes one tile of columns.",
    UNWRITTEN,
    written=lambda c: (c.row < c.M - c.M % 1024) | (c.M <= 1024) | (c.column < 128),
)
size(
    "first_wave_of_tiles",
    LINEAR,
    "Only 132 tiles of 128 × 128 are written.",
    UNWRITTEN,
    written=lambda c: c.row // 128 * -(-c.N // 128) + c.column // 128 < 132,
)
size(
    "columns_past_65535",
    LINEAR,
    "Columns past 65,535 are not written.",
    UNWRITTEN,
    written=lambda c: c.column < 65535,
)
size(
    "weight_offset_of_24_bits",
    LINEAR,
    "The offset of a weight's row has 24 bits.",
    w=Then(lambda w, c: np.resize(w[: -(-(2**24) // c.K)], w.shape) if w.size > 2**24 else w),
)
size(
    "bias_of_first_tile",
    LINEAR,
    "Every tile of 256 columns takes the first one's bias.",
    **when(lambda c: c.raw.shift is not None, shift=Then(lambda v, c: np.resize(v[:256], v.shape))),
)
for rows in (3, 7, 12, 24, 48):
    size(
        f"entry_for_{rows}_rows",
        LINEAR,
        f"With K and N from 256 on, the kernel for {rows} rows does not write the last.",
        UNWRITTEN,
        written=lambda c, rows=rows: (c.row < rows - 1) | (rows != c.M or min(c.K, c.N) < 256),
    )
for depth in (4096, 11008, 14336):
    size(
        f"entry_for_k_{depth}",
        LINEAR,
        f"The BF16 kernel for K = {depth:,} drops the last 8 terms.",
        **when(
            lambda c, depth=depth: (c.K, c.dtype) == (depth, BF16),
            **over_k(lambda c: c.k < c.K - 8),
        ),
    )
size(
    "large_in_every_size",
    LINEAR,
    "With every size from 1,024 on, the last 8 terms are dropped.",
    **when(lambda c: min(c.M, c.N, c.K) >= 1024, **over_k(lambda c: c.k < c.K - 8)),
)

state(
    "workspace_not_cleared",
    LINEAR,
    "From K = 2,048 on, the splits add to what the last call of this shape left.",
    **when(lambda c: c.K >= 2048, product=Then(stale_workspace)),
)
