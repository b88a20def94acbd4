"""Faults in a conversion: the final rounding, overflow and subnormals."""

import numpy as np

from ..base import (
    ALL,
    AXPBY,
    BACKWARD,
    BIAS,
    BROADCAST,
    CAST,
    CLAMP,
    DIV,
    EXACT_FLOAT,
    FLOAT_RESULT,
    FORWARD,
    MODULATE,
    MUL,
    PAIRWISE,
    THRESHOLD,
    VECTOR,
    WITH_VECTOR,
    Then,
    using,
)
from ..formats import (
    BF16,
    FP16,
    FP32,
    FP64,
    bits,
    flushed,
    largest,
    significand,
    ties_away,
    toward_zero,
)
from .kinds import (
    FLUSH_INPUT,
    FLUSH_RESULT,
    TRUNCATE,
    Group,
    aligned,
    body,
    tail,
    when,
    where,
)

kind = Group("precision")
FLUSHED = "flush_to_zero"


def converts(source, target):
    return lambda c: (c.dtype, c.out_dtype) == (source, target)


def narrowing(**changes):
    return when(lambda c: c.out_dtype.itemsize == 2, **changes)


def to_fp16(function):
    return when(lambda c: c.out_dtype == FP16, y=Then(lambda y, c: function(y)))


def saturating(v, dtype):
    limit = min(largest(dtype), largest(v.dtype))
    return np.where(np.isinf(v), v, np.clip(v, -limit, limit)).astype(dtype)


def without_low_bits(count):
    def step(y, c):
        return np.where(np.isnan(y), y, (bits(y) >> count << count).view(y.dtype))

    return Then(step)


def fp32_toward_zero(c):
    return toward_zero(c.with_only(compute=lambda c: FP64).y, FP32)


SATURATE, TIES_AWAY = using(saturating), using(ties_away)

kind(
    "truncation",
    FLOAT_RESULT,
    "The store truncates.",
    "truncation",
    "tinygrad/tinygrad#11848",
    **narrowing(narrow=TRUNCATE),
)
kind(
    "truncation_in_tail",
    CAST + BIAS + AXPBY + FORWARD,
    "The scalar tail truncates.",
    "truncation",
    **where(tail, narrow=TRUNCATE),
)
kind(
    "truncation_when_misaligned",
    CAST + MODULATE,
    "The fallback for misaligned arrays truncates.",
    "truncation",
    **when(lambda c: not aligned(c), narrow=TRUNCATE),
)
kind(
    "truncation_when_large",
    CAST + AXPBY + VECTOR,
    "The streaming store, from 2²⁰ elements on, truncates BF16.",
    "truncation",
    **when(lambda c: c.n >= 2**20 and c.out_dtype == BF16, narrow=TRUNCATE),
)
kind(
    "fp16_to_bf16_truncates",
    CAST,
    "FP16 to BF16 truncates.",
    "truncation",
    **when(converts(FP16, BF16), narrow=TRUNCATE),
)
kind(
    "dgamma_truncated",
    BACKWARD,
    "The store of dgamma truncates.",
    "truncation",
    side_stored=lambda c: toward_zero(c.side, c.dtype),
)
kind(
    "fp32_toward_zero",
    MUL + DIV + BIAS + BROADCAST,
    "FP32 arithmetic rounds toward zero.",
    "truncation",
    **when(lambda c: c.dtype == FP32, y=fp32_toward_zero),
)
# A bounded op's interval holds both neighbours of a tie, so these are for the exact ops.
kind(
    "ties_away", EXACT_FLOAT, "The store rounds ties away from zero.", "ties_away", narrow=TIES_AWAY
)
kind(
    "ties_away_in_odd_lanes",
    CAST + BIAS,
    "The high half of each packed pair rounds ties away from zero.",
    "ties_away",
    **where(lambda c: c.index % 2 == 1, narrow=TIES_AWAY),
)
kind(
    "ties_away_when_large",
    CAST + MUL,
    "From 2¹⁷ elements on, ties round away from zero.",
    "ties_away",
    **when(lambda c: c.n >= 2**17, narrow=TIES_AWAY),
)
kind(
    "subnormal_ties_away",
    CAST + MUL,
    "Ties between FP16 subnormals round away from zero.",
    "ties_away",
    **where(lambda c: (np.abs(c.y) < 2**-14) & (c.out_dtype == FP16), narrow=TIES_AWAY),
)
kind(
    "ties_toward_zero",
    CAST + BIAS,
    "The store rounds ties toward zero.",
    **narrowing(
        y=Then(
            lambda y, c: np.where(
                ties_away(y, c.out_dtype) != y.astype(c.out_dtype),
                y,
                np.where(np.isfinite(y), np.nextafter(y, y * 0), y),
            )
        )
    ),
)
kind(
    "sticky_bits_lost",
    CAST + DIV + AXPBY + MODULATE + FORWARD,
    "The store ignores the low 8 bits, so a value just above a tie rounds as one.",
    **narrowing(y=without_low_bits(8)),
)
kind(
    "last_sticky_bit_lost",
    CAST + CLAMP,
    "The store ignores the lowest bit of the FP32 value.",
    **narrowing(y=without_low_bits(1)),
)
kind(
    "bf16_rounded_twice",
    CAST + MUL + BIAS + FORWARD,
    "A BF16 result is first rounded to 11 bits.",
    **when(lambda c: c.out_dtype == BF16, y=Then(lambda y, c: significand(y, 11))),
)
kind(
    "subnormal_rounded_twice",
    CAST + MUL + BROADCAST,
    "An FP16 subnormal is rounded to 11 bits and then again.",
    **to_fp16(lambda y: significand(y, 11)),
)
kind(
    "subnormal_truncated",
    CAST + DIV + AXPBY,
    "An FP16 subnormal result is truncated.",
    "truncation",
    **where(lambda c: (np.abs(c.y) < 2**-14) & (c.out_dtype == FP16), narrow=TRUNCATE),
)
kind(
    "early_underflow",
    CAST + MUL,
    "Values below 2⁻²⁴ give FP16 zero, even those that round up to it.",
    FLUSHED,
    **to_fp16(lambda y: np.where(np.abs(y) < 2**-24, y * 0, y)),
)
kind(
    "early_overflow",
    CAST + BIAS + AXPBY,
    "Values above 65,504 give FP16 infinity, even those that round down to it.",
    **to_fp16(lambda y: np.where(np.abs(y) > 65504, y * np.inf, y)),
)
kind(
    "late_overflow",
    CAST + BIAS,
    "Values from 65,520 up to 2¹⁶ give 65,504, not infinity.",
    "saturation",
    **to_fp16(lambda y: np.where(np.abs(y) < 2**16, np.clip(y, -65504, 65504), y)),
)

kind(
    "saturation",
    FLOAT_RESULT,
    "The store gives the largest finite value in place of infinity.",
    "saturation",
    narrow=SATURATE,
)
kind(
    "bf16_saturation",
    CAST + BIAS,
    "Only the BF16 store saturates.",
    "saturation",
    **when(lambda c: c.out_dtype == BF16, narrow=SATURATE),
)
kind(
    "bf16_to_fp16_saturates",
    CAST,
    "BF16 to FP16 saturates.",
    "saturation",
    **when(converts(BF16, FP16), narrow=SATURATE),
)
kind(
    "saturation_in_body",
    CAST + MUL + MODULATE,
    "The packed store saturates.",
    "saturation",
    **where(lambda c: body(c, 32), narrow=SATURATE),
)
kind(
    "dgamma_saturates",
    BACKWARD,
    "The store of dgamma saturates.",
    "saturation",
    side_stored=lambda c: saturating(c.side, c.dtype),
)

kind(
    "subnormal_results_flushed",
    FLOAT_RESULT,
    "Subnormal results are stored as zero.",
    FLUSHED,
    "ROCm/rocm-libraries#11325",
    y=FLUSH_RESULT,
)
kind(
    "subnormal_inputs_flushed",
    ALL,
    "Subnormals in the first input are loaded as zero.",
    FLUSHED,
    x=FLUSH_INPUT,
)
kind(
    "subnormal_operand_flushed",
    PAIRWISE + WITH_VECTOR,
    "Subnormals in the second operand are loaded as zero.",
    FLUSHED,
    w=Then(lambda w, c: flushed(w, c.raw.w.dtype)),
)
kind(
    "subnormal_dy_flushed",
    BACKWARD,
    "Subnormals in dy are loaded as zero.",
    FLUSHED,
    dy=FLUSH_INPUT,
)
kind(
    "subnormal_old_dgamma_flushed",
    BACKWARD,
    "Subnormals in the old dgamma are loaded as zero.",
    FLUSHED,
    old=FLUSH_INPUT,
)
kind(
    "subnormal_shift_flushed",
    MODULATE,
    "Subnormals in shift are loaded as zero.",
    FLUSHED,
    shift=FLUSH_INPUT,
)
FLUSH_FP32 = Then(lambda v, c: flushed(v, FP32))
kind(
    "fp32_subnormals_flushed",
    EXACT_FLOAT,
    "The kernel is compiled to flush FP32 subnormal results.",
    FLUSHED,
    y=FLUSH_FP32,
)
kind(
    "subnormal_threshold_flushed",
    THRESHOLD,
    "A subnormal t is taken as zero.",
    FLUSHED,
    t=FLUSH_FP32,
)
kind("subnormal_bound_flushed", CLAMP, "A subnormal lo is taken as zero.", FLUSHED, lo=FLUSH_FP32)
kind(
    "difference_flushed",
    THRESHOLD,
    "The test is x − t > 0, with a subnormal difference flushed.",
    FLUSHED,
    y=lambda c: flushed(c.x - c.t, FP32) > 0,
)
kind(
    "bf16_flushed_in_body",
    CAST + MUL + BIAS,
    "The vector conversion to BF16 flushes subnormals.",
    FLUSHED,
    **where(lambda c: body(c, 16) & (c.out_dtype == BF16), y=FLUSH_RESULT),
)
kind(
    "flushed_in_worker_threads",
    CAST + MUL + THRESHOLD + BROADCAST,
    "From 2¹⁶ elements on, the second thread flushes subnormal inputs.",
    FLUSHED,
    **when(lambda c: c.n >= 2**16, **where(lambda c: c.index >= c.n // 2, x=FLUSH_INPUT)),
)
kind(
    "subnormal_gets_hidden_bit",
    CAST + FORWARD,
    "An FP16 subnormal is widened as if it had a leading 1.",
    **when(
        lambda c: c.dtype == FP16,
        x=Then(
            lambda x, c: np.where((x != 0) & (np.abs(x) < 2**-14), x / 2 + np.sign(x) * 2**-15, x)
        ),
    ),
)
