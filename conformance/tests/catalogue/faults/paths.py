"""Faults that need two things at once: a path taken at some size, and certain values or places."""

import numpy as np

from ..base import AXPBY, BROADCAST, CLAMP, FORWARD, MODULATE, STRIDED, THRESHOLD, Then
from ..formats import FP32, address, through
from .kinds import NAN_TO_ZERO, SWALLOWED, UNWRITTEN, Group, when

kind = Group("special values")

for path, taken in {"wide": lambda c: c.D > 8192, "tall": lambda c: c.rows >= 256}.items():
    kind(
        f"nan_stored_as_zero_when_{path}",
        FORWARD + MODULATE,
        f"On the path for {path} inputs, a NaN result is stored as 0.",
        SWALLOWED,
        **when(taken, y=NAN_TO_ZERO),
    )
    kind(
        f"old_output_read_when_{path}",
        FORWARD + BROADCAST,
        f"On the path for {path} inputs, an old NaN in the output survives.",
        UNWRITTEN,
        **when(taken, y=Then(lambda v, c: np.where(np.isnan(c.raw.out), np.nan, v))),
    )
kind(
    "streaming_store_assumes_alignment",
    BROADCAST,
    "From 2¹⁶ elements on, an aligned x is taken to mean an aligned y.",
    UNWRITTEN,
    written=lambda c: c.n < 2**16 or address(c.raw.x) % 16 > 0 or address(c.raw.out) % 16 == 0,
)
kind(
    "zero_eps_replaced_when_large",
    FORWARD,
    "From 2¹⁶ elements on, an eps of 0 becomes 1e-6.",
    eps=Then(lambda v, c: FP32.type(1e-6) if c.n >= 2**16 and v == 0 else v),
)
kind(
    "b_dropped_when_large",
    AXPBY,
    "From 2¹⁶ elements on, the shortcut for a = 1 forgets b.",
    **when(lambda c: c.n >= 2**16 and c.a == 1, y=lambda c: c.x + c.w),
)
kind(
    "zero_row_hides_nan_scale",
    MODULATE,
    "A row of zeros gives shift, even where scale is NaN.",
    SWALLOWED,
    y=Then(lambda v, c: np.where(c.x.any(1, keepdims=True), v, c.shift)),
)
kind(
    "infinity_beats_nan",
    FORWARD,
    "A row with an infinity gets r = 0, even if it also has a NaN.",
    SWALLOWED,
    r=Then(lambda v, c: np.where(np.isinf(c.x).any(1, keepdims=True), 0, v)),
)
kind(
    "nan_bound_as_greatest",
    CLAMP,
    "A NaN hi becomes the greatest FP32 value.",
    "saturation",
    hi=Then(lambda v, c: np.where(np.isnan(v), np.finfo(FP32).max, v)),
)
kind(
    "old_output_as_mask",
    THRESHOLD,
    "The result is ANDed with the output's old contents.",
    UNWRITTEN,
    y=Then(lambda v, c: v & c.raw.out),
)
kind(
    "rounded_through_the_inputs_type",
    STRIDED,
    "Where x and scale share a dtype, y is rounded to it on the way to its own.",
    "intermediate_rounded",
    y=Then(lambda v, c: through(v, c.dtype) if c.dtype == c.raw.w.dtype else v),
)
