"""Faults that show only at some sizes."""

import numpy as np

from ..base import (
    ALL,
    AXPBY,
    BACKWARD,
    BIAS,
    BROADCAST,
    BROADCASTS,
    CAST,
    CLAMP,
    DIV,
    FLAT,
    FORWARD,
    MODULATE,
    MUL,
    NORMS,
    PAIRWISE,
    THRESHOLD,
    VECTOR,
    WITH_VECTOR,
    Then,
)
from ..formats import (
    FP32,
    past_end,
    through,
)
from .kinds import (
    UNWRITTEN,
    Group,
    body,
    fail,
    only,
    summed,
    tail,
    when,
)

kind = Group("size")


def overrun(_, c):
    past_end(c.raw.out, -c.n % 4)[...] = 0


def merged_by_halving(c):
    """A tree over warps that is right only when their count is a power of two."""
    warps = -(-min(c.D, 1024) // 32)
    return c.column % 1024 // 32 < 1 << (warps.bit_length() - 1)


def wrapped(modulus):
    return Then(lambda x, c: x if c.n <= modulus else np.resize(x.reshape(-1)[:modulus], x.shape))


def column_by_reciprocal(w, c):
    row = (c.index.astype(FP32) * (1 / FP32.type(c.D))).astype(np.int32)
    return w[np.clip(c.index - row * c.D, 0, c.D - 1)]


def last_block_twice(y, c):
    """The last vector is moved back to end with the array, and redoes some elements."""
    redone = (c.index >= c.n - 8) & body(c)
    return np.where(redone, c.with_only(x=lambda _: through(y, c.dtype)).y, y)


kind(
    "tail_not_written",
    ALL,
    "The elements after the last whole vector are not written.",
    UNWRITTEN,
    "ggml-org/llama.cpp#16443",
    written=body,
)
kind(
    "tail_after_body_not_written",
    CLAMP + CAST + BIAS + FORWARD,
    "Past 256 elements, a tail of exactly one is not written.",
    UNWRITTEN,
    written=lambda c: (
        body(c, 64) | ((size := c.n if c.op in FLAT else c.D) < 256) | (size % 64 != 1)
    ),
)
kind(
    "last_whole_tile_not_written",
    MUL + THRESHOLD + MODULATE,
    "When the size is a multiple of 1,024, the last tile is not written.",
    UNWRITTEN,
    written=lambda c: c.index < c.n - 1024 * (c.n % 1024 == 0),
)
kind(
    "middle_loop_missing",
    DIV + AXPBY + BROADCAST,
    "Whole vectors after the last unrolled block of 128 are not written.",
    UNWRITTEN,
    written=lambda c: body(c, 128) | tail(c) | (c.D < 128),
)
kind(
    "tail_not_summed",
    NORMS,
    "The squares after the last whole vector are not summed.",
    **summed(lambda c: body(c) | (c.D < 8)),
)
kind(
    "last_not_summed_when_wide",
    NORMS,
    "In rows of odd width above 8,192, the last square is not summed.",
    **summed(lambda c: body(c, 2) | (c.D <= 8192)),
)
kind(
    "first_of_block_summed_twice",
    FORWARD + VECTOR,
    "The square at each boundary between blocks of 4,096 is summed twice.",
    squares=Then(lambda v, c: np.where((c.column % 4096 == 0) & (c.column > 0), 2 * v, v)),
)
kind(
    "tail_not_in_p",
    BACKWARD,
    "In rows wider than 256, the tail is left out of P.",
    P=lambda c: c.sum(np.where(body(c) | (c.D <= 256), c.x * c.weighted, 0), 1),
)
kind(
    "dgamma_tail_not_written",
    BACKWARD,
    "The columns of dgamma after the last whole vector are not written.",
    UNWRITTEN,
    side_written=lambda c: body(c, 4)[0] | (c.D < 4),
)
kind(
    "tail_overrun",
    ALL,
    "The last vector is stored whole, past the output's end.",
    seen_in="microsoft/onnxruntime#22091",
    store=Then(overrun),
)
kind(
    "tail_overrun_when_large",
    CAST + MODULATE + VECTOR,
    "From 2¹⁷ elements on, the last vector is stored past the end.",
    **when(lambda c: c.n >= 2**17, store=Then(overrun)),
)
kind(
    "tail_done_twice",
    PAIRWISE + BIAS,
    "The last vector overlaps the one before, so some elements are updated twice.",
    **when(lambda c: c.n % 8, y=Then(last_block_twice)),
)
kind(
    "partial_sums_lost",
    NORMS,
    "The merge of warps loses some when their count is not a power of two.",
    seen_in="ggml-org/llama.cpp#26708",
    **summed(merged_by_halving),
)
kind(
    "late_partial_sums_lost",
    NORMS,
    "Only the first 32 partial sums of 1,024 squares are merged.",
    **summed(lambda c: c.column < 32768),
)
kind(
    "second_stage_lost",
    VECTOR,
    "Only the first 1,024 partial sums of 1,024 squares are merged.",
    **summed(lambda c: c.column < 2**20),
)
kind(
    "width_limit",
    WITH_VECTOR + VECTOR,
    "Columns past 16,384 are not written.",
    UNWRITTEN,
    written=lambda c: c.column < 16384,
)
kind(
    "width_refused",
    FORWARD + BACKWARD,
    "A row wider than 32,768 raises an error.",
    seen_in="flashinfer-ai/flashinfer#718",
    **when(lambda c: c.D > 32768, store=fail),
)
kind(
    "vector_cached_to_2048",
    BROADCASTS + FORWARD,
    "The vector is read from a buffer of 2,048 elements that wraps round.",
    w=Then(lambda w, c: np.resize(w[:2048], w.shape)),
)
kind(
    "row_limit",
    WITH_VECTOR,
    "Rows past 65,535 are not written.",
    UNWRITTEN,
    "ggml-org/llama.cpp#27901",
    written=lambda c: c.row < 65535,
)
kind(
    "dgamma_row_limit",
    BACKWARD,
    "Rows past 65,535 add nothing to dgamma.",
    terms=only(lambda c: c.row < 65535),
)
kind(
    "no_stride_loop",
    ALL,
    "The grid covers 2²⁰ elements and has no stride loop.",
    UNWRITTEN,
    written=lambda c: c.index < 2**20,
)
kind(
    "last_chunk_dropped",
    ALL,
    "From 2¹⁶ elements on, the remainder of a split among 4 threads is dropped.",
    UNWRITTEN,
    **when(lambda c: c.n >= 2**16, written=lambda c: c.index < c.n - c.n % 4),
)
kind(
    "last_rows_dropped",
    BROADCASTS + FORWARD + BACKWARD,
    "From 256 rows on, the remainder of a split of rows among 8 threads is dropped.",
    UNWRITTEN,
    written=lambda c: (c.row < c.rows - c.rows % 8) | (c.rows < 256),
)
kind(
    "split_among_three",
    CLAMP + AXPBY,
    "From 2¹⁹ elements on, the remainder of a split among 3 threads is dropped.",
    UNWRITTEN,
    **when(lambda c: c.n >= 2**19, written=lambda c: c.index < c.n - c.n % 3),
)
kind(
    "dgamma_last_rows_dropped",
    BACKWARD,
    "Rows after the last whole block of 32 add nothing to dgamma.",
    terms=only(lambda c: (c.row < c.rows - c.rows % 32) | (c.rows < 32)),
)
kind(
    "dgamma_last_row_dropped_when_tall",
    BACKWARD,
    "With an odd count of rows above 4,096, the last adds nothing to dgamma.",
    terms=only(lambda c: (c.row < c.rows - c.rows % 2) | (c.rows <= 4096)),
)
# A 32-bit index wraps only past 2³¹ elements. This is the same fault at a size every run reaches.
kind("index_wraps", ALL, "The load index has 16 bits and wraps round.", x=wrapped(2**16))
kind(
    "index_wraps_near_two_million",
    MUL + CAST + FORWARD,
    "The load index wraps round at 1,572,864 elements.",
    x=wrapped(3 * 2**19),
)
kind(
    "column_by_reciprocal",
    BROADCASTS,
    "The column is found with a floating-point 1/D, which is off for some widths.",
    w=Then(column_by_reciprocal),
)
kind(
    "vector_spans_rows",
    BIAS + MODULATE,
    "A vector that spans two rows keeps the first row's last weight.",
    **when(
        lambda c: c.D > 4,
        w=Then(lambda w, c: w[np.where(c.column < c.index % 4, c.D - 1, c.column)]),
    ),
)

for width, ops in ((128, FORWARD), (768, MODULATE), (4096, FORWARD + BIAS), (8192, BACKWARD)):
    kind(
        f"kernel_for_{width}",
        ops,
        f"The kernel specialised for D = {width:,} reads the wrong weight in its last column.",
        **when(lambda c, width=width: width == c.D, w=Then(lambda w, c: np.append(w[:-1], w[-2]))),
    )
