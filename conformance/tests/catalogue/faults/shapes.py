"""Faults in the paths for particular shapes, empty ones included."""

import ctypes

import numpy as np

from ..base import (
    ALL,
    BACKWARD,
    BIAS,
    BROADCAST,
    CAST,
    CLAMP,
    FORWARD,
    MODULATE,
    STRIDED,
    VECTOR,
    Then,
)
from ..formats import (
    past_end,
)
from .kinds import (
    UNWRITTEN,
    Group,
    body,
    fail,
    summed,
    when,
)

kind = Group("size")


def when_empty(role, value):
    def step(c):
        if getattr(c.raw, role) is not None:
            getattr(c.raw, role)[...] = value

    return step


kind(
    "kernel_for_5120",
    FORWARD + BACKWARD,
    "The kernel specialised for D = 5,120 sums only 4,096 squares.",
    **summed(lambda c: (c.column < 4096) | (c.D != 5120)),
)
kind(
    "gap_between_kernels",
    FORWARD + MODULATE,
    "Widths from 1,025 to 1,536 go to the kernel for 1,024.",
    UNWRITTEN,
    written=lambda c: (c.column < 1024) | (c.D > 1536),
)
kind(
    "single_column",
    BROADCAST + FORWARD + STRIDED,
    "The path for D = 1 forgets the weight.",
    **when(lambda c: c.D == 1, w=Then(lambda w, c: np.ones_like(w))),
)
kind(
    "single_wide_row",
    FORWARD,
    "A lone row of 2,048 or more is split in two, and each half uses the first half's mean.",
    **when(
        lambda c: c.rows == 1 and c.D >= 2048,
        mean=lambda c: c.squares[:, : c.D // 2].mean(1, keepdims=True),
    ),
)
kind(
    "third_leftover_row",
    FORWARD + BACKWARD,
    "Rows go four at a time, and a third leftover row gets the second's r.",
    **when(
        lambda c: c.rows % 4 == 3 and c.rows > 4,
        r=Then(lambda r, c: np.concatenate([r[:-1], r[-2:-1]])),
    ),
)
kind(
    "tall_and_wide",
    BIAS + FORWARD + BACKWARD,
    "The tiled path, for 64 rows and 512 columns or more, skips its partial corner tile.",
    UNWRITTEN,
    **when(
        lambda c: c.rows >= 64 and c.D >= 512,
        written=lambda c: body(c, 64) | (c.row < c.rows - c.rows % 16),
    ),
)
kind(
    "stride_tail_not_written",
    STRIDED,
    "Positions after the last whole 32 along the stride are not written.",
    UNWRITTEN,
    written=lambda c: np.arange(s := c.raw.x.shape[2]) < (s - s % 32 or s),
)
kind(
    "stride_limit",
    STRIDED,
    "Positions past 1,024 along the stride are not written.",
    UNWRITTEN,
    written=lambda c: np.arange(c.raw.x.shape[2]) < 1024,
)
kind(
    "inv_rms_limit",
    STRIDED,
    "Only the first 256 rows of inv_rms are written.",
    UNWRITTEN,
    side_written=lambda c: c.row[:, 0] < 256,
)

kind(
    "fails_when_empty",
    ALL,
    "A call with no elements raises an error.",
    seen_in="Dao-AILab/flash-attention#1620",
    empty=fail,
)
kind(
    "fails_without_columns",
    BIAS + FORWARD + STRIDED,
    "Rows with no columns raise an error.",
    empty=lambda c: c.rows and not c.D and fail(c),
)
kind(
    "fails_without_stride",
    STRIDED,
    "A stride of 0 raises an error.",
    empty=lambda c: c.rows and c.D and fail(c),
)
kind(
    "segfault_when_empty",
    FORWARD,
    "A call with no elements reads a null pointer.",
    crashes=True,
    empty=lambda c: ctypes.string_at(0),
)
kind(
    "dgamma_cleared_when_empty",
    BACKWARD,
    "A call with no rows clears dgamma.",
    "overwritten",
    empty=when_empty("side", 0),
)
kind(
    "inv_rms_written_when_empty",
    STRIDED,
    "A call with inner = 0 writes inv_rms.",
    empty=when_empty("side", np.nan),
)
kind(
    "one_element_when_empty",
    CLAMP + CAST + VECTOR,
    "The loop tests its end last, so a call with no elements writes one.",
    empty=lambda c: past_end(c.raw.out, 1).fill(0),
)
