"""Faults of quantize_fp8."""

import ml_dtypes
import numpy as np

from ..base import Then, using
from ..block import QUANTIZE
from ..formats import BF16, E4M3, E5M2, FP16, FP32, bits, flushed, largest, significand, through
from .kinds import (
    IN_FP16,
    IN_STORAGE,
    NAN_TO_ZERO,
    ROUNDED,
    SCALAR,
    SWALLOWED,
    clipped,
    groups,
    keep,
    tail,
    when,
    where,
)

GROUPS = precision, special = groups("precision", "special values")


def rounding(to_integer):
    def narrow(v, dtype):
        info = ml_dtypes.finfo(dtype)
        exponent = np.maximum(np.frexp(v)[1] - 1, info.minexp) - info.nmant
        return np.ldexp(to_integer(np.ldexp(v.astype(float), -exponent)), exponent).astype(dtype)

    return using(narrow)


def away(v):
    return np.copysign(np.floor(np.abs(v) + 0.5), v)


def by_reciprocal(c):
    return c.x * (1 / c.scale)


def subnormal(c):
    return np.abs(c.y) < float(ml_dtypes.finfo(c.out_dtype).smallest_normal)


def unrounded_quotient(c):
    """The exact quotient, rounded to odd so that the store is its only rounding."""
    exact = c.x.astype(float) / float(c.scale)
    near = exact.astype(FP32)
    moved = np.nextafter(near, np.where(exact > near, np.inf, -np.inf).astype(FP32))
    return np.where(np.isfinite(near) & (near != exact) & (bits(near) % 2 == 0), moved, near)


precision("ties_away", QUANTIZE, "Ties round away from zero.", "ties_away", narrow=rounding(away))
precision(
    "ties_away_in_tail",
    QUANTIZE,
    "Past 64 elements, the tail rounds ties away.",
    "ties_away",
    **where(lambda c: tail(c) & (c.n > 64), narrow=rounding(away)),
)
precision(
    "subnormal_ties_away",
    QUANTIZE,
    "Subnormal ties round away from zero.",
    "ties_away",
    **where(subnormal, narrow=rounding(away)),
)
precision("truncation", QUANTIZE, "The store truncates.", "truncation", narrow=rounding(np.trunc))
precision("through_fp16", QUANTIZE, "The quotient is rounded to FP16 first.", ROUNDED, y=IN_FP16)
precision(
    "through_fp16_for_bf16",
    QUANTIZE,
    "From BF16 to E5M2, the quotient is rounded to FP16 first.",
    **when(lambda c: (c.dtype, c.out_dtype) == (BF16, E5M2), y=IN_FP16),
)
precision(
    "quotient_in_storage",
    QUANTIZE,
    "The quotient is rounded to x's dtype first.",
    ROUNDED,
    y=IN_STORAGE,
)
precision(
    "sticky_bit_lost",
    QUANTIZE,
    "The quotient's last 4 bits are cut before it is rounded.",
    y=Then(lambda v, c: significand(v, 20, np.trunc)),
)
precision(
    "subnormals_rounded_twice",
    QUANTIZE,
    "The significand is rounded before a subnormal is shifted.",
    y=Then(lambda v, c: significand(v, ml_dtypes.finfo(c.out_dtype).nmant + 1)),
)
precision(
    "quotient_not_rounded",
    QUANTIZE,
    "The exact quotient is stored, not the FP32 one.",
    quotient=unrounded_quotient,
)
precision(
    "scale_in_storage", QUANTIZE, "The scale is rounded to x's dtype.", SCALAR, scale=IN_STORAGE
)
precision("scale_of_22_bits", QUANTIZE, "The scale keeps 22 bits.", scale=keep(22))
precision(
    "reciprocal_for_16_bits",
    QUANTIZE,
    "The BF16 kernel multiplies by 1/scale.",
    **when(lambda c: c.dtype == BF16, quotient=by_reciprocal),
)
precision(
    "reciprocal_when_large",
    QUANTIZE,
    "From 2¹⁶ elements on, x is multiplied by 1/scale.",
    **when(lambda c: c.n >= 2**16, quotient=by_reciprocal),
)
precision(
    "multiplied_by_scale",
    QUANTIZE,
    "x is multiplied by the scale.",
    quotient=lambda c: c.x * c.scale,
)

special(
    "nan_saturated",
    QUANTIZE,
    "NaN becomes the greatest value.",
    SWALLOWED,
    y=Then(lambda v, c: np.fmin(v, largest(c.out_dtype))),
)
special(
    "nan_zeroed_in_tail",
    QUANTIZE,
    "Past 64 elements, a NaN in the tail becomes 0.",
    SWALLOWED,
    **where(lambda c: tail(c) & (c.n > 64), y=NAN_TO_ZERO),
)
special(
    "infinity_kept",
    QUANTIZE,
    "An infinite input is not saturated.",
    y=Then(lambda v, c: np.where(np.isinf(c.x), c.x, v)),
)
special(
    "overflowed_quotient_kept",
    QUANTIZE,
    "A quotient that overflows FP32 is not saturated.",
    y=Then(lambda v, c: np.where(np.isinf(c.quotient) & np.isfinite(c.x), c.quotient, v)),
)
special(
    "saturates_upwards_only",
    QUANTIZE,
    "Negative values are not saturated.",
    y=lambda c: np.minimum(c.quotient, largest(c.out_dtype)),
)
special(
    "saturates_at_240",
    QUANTIZE,
    "E4M3 saturates at 240, as its FNUZ form does.",
    **when(lambda c: c.out_dtype == E4M3, y=clipped(-240, 240)),
)
special("e5m2_saturates_at_448", QUANTIZE, "E5M2 saturates at 448 too.", y=clipped(-448, 448))
special(
    "gap_before_saturation",
    QUANTIZE,
    "Only values from 480 on are saturated in E4M3, so 470 gives NaN.",
    **where(lambda c: (c.out_dtype == E4M3) & (np.abs(c.quotient) < 480), y=lambda c: c.quotient),
)
special(
    "saturated_before_scale",
    QUANTIZE,
    "x is saturated before the division too.",
    x=Then(lambda v, c: np.clip(v, -largest(c.out_dtype), largest(c.out_dtype))),
)
special(
    "subnormal_results_flushed",
    QUANTIZE,
    "Subnormal results are zero.",
    "flush_to_zero",
    y=Then(lambda v, c: flushed(v, c.out_dtype)),
)
special(
    "below_least_subnormal_zeroed",
    QUANTIZE,
    "What lies below the least subnormal is zero, even above half of it.",
    "flush_to_zero truncation",
    y=Then(
        lambda v, c: np.where(
            np.abs(v) < float(ml_dtypes.finfo(c.out_dtype).smallest_subnormal), v * 0, v
        )
    ),
)
special(
    "subnormal_inputs_flushed",
    QUANTIZE,
    "Subnormal FP32 and BF16 inputs are zero.",
    "flush_to_zero",
    x=Then(lambda v, c: flushed(v, FP32)),
)
special(
    "fp16_subnormal_inputs_flushed",
    QUANTIZE,
    "Subnormal FP16 inputs are zero.",
    "flush_to_zero",
    **when(lambda c: c.dtype == FP16, x=Then(lambda v, c: flushed(v, FP16))),
)
special(
    "negative_zero_lost",
    QUANTIZE,
    "−0 is stored as +0.",
    "zero_sign",
    stored=Then(lambda v, c: np.where(bits(v) == 128, 0, bits(v)).view(v.dtype)),
)
special(
    "underflow_loses_sign",
    QUANTIZE,
    "A negative value that underflows gives +0.",
    "zero_sign",
    y=Then(lambda v, c: np.where((through(v, c.out_dtype) == 0) & (c.x != 0), 0, v)),
)
special(
    "scale_has_floor",
    QUANTIZE,
    "The scale is raised to 10⁻¹⁰.",
    scale=clipped(FP32.type(1e-10), None),
)
special(
    "subnormal_scale_flushed",
    QUANTIZE,
    "A subnormal scale is read as 0.",
    "flush_to_zero",
    scale=Then(lambda v, c: flushed(v, FP32)),
)
