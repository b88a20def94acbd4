"""Faults with NaN, infinity and signed zero."""

import numpy as np

from ..base import (
    AXPBY,
    BIAS,
    BROADCAST,
    BROADCASTS,
    CAST,
    CLAMP,
    DIV,
    EXACT_FLOAT,
    FORWARD,
    FORWARDS,
    MODULATE,
    MUL,
    NORMS,
    PAIRWISE,
    THRESHOLD,
    Then,
)
from ..formats import (
    BF16,
    FP16,
    FP32,
    INT8,
    bits,
    largest,
)
from .kinds import (
    NAN_TO_ZERO,
    SWALLOWED,
    Group,
    body,
    only,
    when,
    where,
)

kind = Group("special values")


def carried_to_bf16(c):
    word = bits(np.ascontiguousarray(c.y))
    return ((word + 0x7FFF + (word >> 16 & 1)) >> 16).astype(np.uint16).view(BF16)


def payload_cut(stored, c):
    lost = np.isnan(c.x) & (bits(c.x) & 0x7F0000 == 0)
    return np.where(lost, np.where(np.signbit(c.x), -np.inf, np.inf).astype(stored.dtype), stored)


def quieted(v, c):
    quiet = bits(np.array(np.nan, v.dtype))
    return np.where(np.isnan(v), bits(v) | quiet, bits(v)).view(v.dtype)


def ordered(v):
    """Integers that sort as the floats do, with −0 below +0."""
    word = v.view(np.int32)
    return np.where(word < 0, word ^ 0x7FFFFFFF, word)


def floats(**changes):
    return when(lambda c: c.dtype != INT8, **changes)


PLUS_ZERO = Then(lambda v, c: v + 0)
CLIP = Then(lambda y, c: np.clip(y, -largest(c.out_dtype), largest(c.out_dtype)))
FMAX = {"y": Then(lambda y, c: np.where(np.isnan(y), np.fmin(c.lo, c.hi), y))}
NOT_AT_MOST = {"y": lambda c: ~(c.x <= c.t)}

kind(
    "nan_swallowed",
    CLAMP,
    "A NaN value becomes the lower bound.",
    SWALLOWED,
    "pytorch/pytorch#121381",
    **FMAX,
)
kind(
    "nan_swallowed_in_body",
    CLAMP,
    "The vector loop turns a NaN into the lower bound.",
    SWALLOWED,
    **where(lambda c: body(c, 16), **FMAX),
)
kind(
    "nan_swallowed_when_large",
    CLAMP,
    "From 2¹⁶ elements on, a NaN becomes the lower bound.",
    SWALLOWED,
    **when(lambda c: c.n >= 2**16, **FMAX),
)
kind(
    "equal_bounds_fill",
    CLAMP,
    "Equal bounds fill the array, NaNs included.",
    f"{SWALLOWED} zero_sign",
    **when(lambda c: c.lo == c.hi, y=lambda c: np.full_like(c.x, c.hi)),
)
kind(
    "nan_lower_bound_spreads",
    CLAMP,
    "A NaN lo makes every value NaN.",
    y=Then(lambda y, c: np.where(np.isnan(c.lo), c.lo, y)),
)
kind(
    "nan_upper_bound_spreads",
    CLAMP,
    "A NaN hi makes every value NaN.",
    y=Then(lambda y, c: np.where(np.isnan(c.hi), c.hi, y)),
)
kind(
    "nan_bound_disables_both",
    CLAMP,
    "One NaN bound turns the other off.",
    "never_written",
    written=lambda c: not np.isnan([c.lo, c.hi]).any(),
)
kind(
    "infinite_bound_is_finite",
    CLAMP,
    "An infinite hi is replaced by the largest finite value.",
    "saturation",
    hi=Then(lambda hi, c: np.where(hi == np.inf, largest(c.dtype), hi)),
)
kind(
    "zero_sign_lost",
    EXACT_FLOAT,
    "−0 is stored as +0.",
    "zero_sign",
    "pytorch/pytorch#114569",
    y=PLUS_ZERO,
)
kind(
    "zero_sign_lost_in_body",
    CLAMP + MUL + BROADCAST,
    "The vector loop stores −0 as +0.",
    "zero_sign",
    **where(lambda c: body(c, 32), y=PLUS_ZERO),
)
kind(
    "zero_sign_lost_when_large",
    CAST + BROADCAST,
    "From 2¹⁸ elements on, −0 is stored as +0.",
    "zero_sign",
    **when(lambda c: c.n >= 2**18, y=PLUS_ZERO),
)
kind(
    "equal_takes_lower_bound",
    CLAMP,
    "A value equal to lo is replaced by it, so −0 becomes +0.",
    "zero_sign not_strict",
    raised=lambda c: np.where(c.x <= c.lo, c.lo, c.x),
)
kind(
    "equal_takes_upper_bound",
    CLAMP,
    "A value equal to hi is replaced by it, so a zero changes sign.",
    "zero_sign not_strict",
    y=lambda c: np.where(c.raised >= c.hi, c.hi, c.raised),
)
kind(
    "underflow_loses_sign",
    CAST + MUL + DIV,
    "A negative result that underflows is stored as +0.",
    "zero_sign",
    stored=Then(lambda v, c: np.where((v == 0) & (c.x != 0), np.zeros_like(v), v)),
)
kind(
    "zero_bias_skipped",
    BIAS,
    "A zero bias is skipped, so −0 + 0 stays −0.",
    "zero_sign never_written",
    written=lambda c: c.w != 0,
)

kind(
    "not_at_most",
    THRESHOLD,
    "The test is not (x <= t), so a NaN gives 1.",
    **NOT_AT_MOST,
)
kind(
    "not_at_most_in_body",
    THRESHOLD,
    "The vector loop's comparison is true for a NaN.",
    **where(lambda c: body(c, 16), **NOT_AT_MOST),
)
kind(
    "not_at_most_when_large",
    THRESHOLD,
    "From 2¹⁷ elements on, a NaN gives 1.",
    **when(lambda c: c.n >= 2**17, **NOT_AT_MOST),
)
kind(
    "nan_threshold_passes_all",
    THRESHOLD,
    "A NaN t gives 1.",
    y=Then(lambda y, c: y | np.isnan(c.t)),
)
kind(
    "zeros_ordered",
    THRESHOLD,
    "Values are compared by their bits, so +0 is above −0.",
    "zero_sign",
    y=lambda c: (ordered(c.x) > ordered(c.t)) & (c.x >= c.t),
)
kind(
    "equal_infinities",
    THRESHOLD,
    "The test is not (x − t <= 0), so ∞ is above ∞.",
    y=lambda c: ~(c.x - c.t <= 0) & (c.x >= c.t),
)

kind(
    "carry_out_of_nan",
    CAST,
    "Rounding to BF16 carries out of a NaN.",
    SWALLOWED,
    "tile-ai/tilelang#2481",
    **when(lambda c: c.out_dtype == BF16 != c.dtype, stored=carried_to_bf16),
)
kind(
    "carry_out_of_nan_in_body",
    CAST,
    "The vector loop's rounding to BF16 carries out of a NaN.",
    SWALLOWED,
    **when(
        lambda c: c.out_dtype == BF16 != c.dtype,
        **where(lambda c: body(c, 16), stored=carried_to_bf16),
    ),
)
kind(
    "nan_payload_cut",
    CAST,
    "An FP32 NaN whose payload is all in the low bits becomes infinity.",
    SWALLOWED,
    **when(lambda c: c.dtype == FP32 != c.out_dtype, stored=Then(payload_cut)),
)
kind(
    "copy_quiets_nan",
    CAST,
    "The same-dtype copy quiets signalling NaNs.",
    **floats(copied=Then(quieted)),
)
kind(
    "copy_replaces_nan",
    CAST,
    "The 16-bit same-dtype copy gives one NaN for all.",
    **when(
        lambda c: c.dtype.itemsize == 2,
        copied=Then(lambda v, c: np.where(np.isnan(v), np.array(np.nan, v.dtype), v)),
    ),
)
kind(
    "int8_symmetric",
    CAST,
    "The INT8 copy turns −128 into −127.",
    "saturation",
    **when(lambda c: c.dtype == INT8, copied=Then(lambda v, c: np.maximum(v, -127))),
)
kind(
    "fp16_infinity_widened_as_finite",
    CAST + MUL,
    "FP16 infinity is widened to 65,536.",
    **when(lambda c: c.dtype == FP16, x=Then(lambda x, c: np.clip(x, -65536, 65536))),
)

kind(
    "nan_stored_as_zero",
    PAIRWISE + CAST + BROADCASTS + NORMS,
    "A NaN result is stored as 0.",
    SWALLOWED,
    y=NAN_TO_ZERO,
)
kind(
    "nan_stored_as_zero_when_large",
    AXPBY + MODULATE + FORWARD,
    "From 2¹⁸ elements on, a NaN result is stored as 0.",
    SWALLOWED,
    **when(lambda c: c.n >= 2**18, y=NAN_TO_ZERO),
)
kind(
    "infinity_clipped",
    MUL + DIV + AXPBY + CAST + BIAS + MODULATE,
    "The FP32 kernel stores infinity as the largest finite value.",
    "saturation",
    **when(lambda c: c.out_dtype == FP32, y=CLIP),
)
kind(
    "zero_operand_hides_nan",
    MUL + BROADCAST + FORWARDS,
    "A zero factor gives zero without a look at the other.",
    SWALLOWED,
    y=Then(lambda y, c: np.where((c.w == 0) & np.isnan(y), c.shift, y)),
)
kind(
    "zero_input_hides_nan",
    MUL + DIV + MODULATE + BROADCAST + FORWARD,
    "A zero input is passed over, even where the result is NaN.",
    SWALLOWED,
    y=Then(lambda y, c: np.where((c.x == 0) & np.isnan(y), c.shift, y)),
)
kind(
    "zero_a_hides_nan",
    AXPBY,
    "With a = 0, y is not read.",
    SWALLOWED,
    **when(lambda c: c.a == 0, y=lambda c: c.addend),
)
kind(
    "zero_b_hides_nan",
    AXPBY,
    "With b = 0, x is not read.",
    SWALLOWED,
    **when(lambda c: c.b == 0, y=lambda c: c.product),
)
kind(
    "identity_hides_nan",
    AXPBY,
    "With a = 1 and b = 0 the call returns at once.",
    f"{SWALLOWED} never_written",
    written=lambda c: not (c.a == 1 and c.b == 0),
)
kind(
    "both_zero_hides_nan",
    AXPBY,
    "With a = b = 0, y is filled with zeros.",
    SWALLOWED,
    **when(lambda c: c.a == c.b == 0, y=lambda c: np.zeros_like(c.x)),
)
kind(
    "zero_divisor_gives_zero",
    DIV,
    "Division by zero gives 0.",
    SWALLOWED,
    y=only(lambda c: c.w != 0),
)
kind("zero_divisor_sign_ignored", DIV, "A divisor of −0 is taken as +0.", "zero_sign", w=PLUS_ZERO)
kind(
    "equal_operands_give_one",
    DIV,
    "Equal operands give 1, even zeros and infinities.",
    SWALLOWED,
    y=Then(lambda y, c: np.where(c.x == c.w, 1, y)),
)
kind(
    "infinite_divisor_gives_nan",
    DIV,
    "A refinement step turns a division by infinity into NaN.",
    y=Then(lambda y, c: np.where(np.isinf(c.w), np.nan, y)),
)
