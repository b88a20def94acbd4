"""Faults of the GELUs and of silu_and_mul."""

import numpy as np

from ..base import Then
from ..block import ACTIVATIONS, GELU, GELU_TANH, GELUS, SILU, erf
from ..formats import BF16, FP16, flushed, through
from .kinds import (
    IN_FP16,
    IN_STORAGE,
    ROUNDED,
    SWALLOWED,
    clipped,
    groups,
    half,
    keep,
    only,
    tail,
    when,
    where,
)

GROUPS = formula, precision, special = groups("formula", "precision", "special values")
_KNOTS = np.arange(-768, 769) / 128


def other_curve(c):
    if c.op in GELU:
        return np.tanh((2 / np.pi) ** 0.5 * (c.x + 0.044715 * c.x * c.x * c.x))
    return erf(c.x * 0.5**0.5)


def tanh_by_exp(c):
    e = np.exp(2 * c.inner)
    return (e - 1) / (e + 1)


def short_erf(c):
    """Abramowitz and Stegun's 7.1.25, which is 2.5·10⁻⁵ off."""
    t = 1 / (1 + 0.47047 * np.abs(c.inner))
    series = t * (0.3480242 + t * (-0.0958798 + t * 0.7478556))
    return np.copysign(1 - series * np.exp(-c.inner * c.inner), c.inner)


def saturated_from(limit):
    return Then(lambda v, c: np.where(np.abs(c.x) > limit, np.sign(c.x), v))


formula("other_gelu", GELUS, "It is the other GELU.", "other_gelu", curve=other_curve)
formula(
    "other_gelu_for_bf16",
    GELUS,
    "The BF16 kernel is the other GELU.",
    "other_gelu",
    **when(lambda c: c.dtype == BF16, curve=other_curve),
)
formula(
    "other_gelu_in_tail",
    GELUS,
    "Past 1,024 elements, the tail takes the other GELU.",
    **where(lambda c: tail(c) & (c.n > 1024), curve=other_curve),
)
formula(
    "other_gelu_when_large",
    GELU,
    "From 2²⁰ elements on, it is the other GELU.",
    **when(lambda c: c.n >= 2**20, curve=other_curve),
)
formula("quick_gelu", GELU_TANH, "It is x·sigmoid(1.702·x).", inner=lambda c: 0.851 * c.x)
formula("saturates_at_4", GELUS, "The curve is ±1 beyond |x| = 4.", curve=saturated_from(4))
formula("saturates_at_4_5", GELU, "erf is ±1 beyond |x| = 4.5.", curve=saturated_from(4.5))
formula("operand_clamped", GELU_TANH, "tanh's operand is held within ±5.", inner=clipped(-5, 5))
formula(
    "half_x_near_zero",
    GELUS,
    "Below 2⁻¹² the result is x/2.",
    curve=only(lambda c: ~(np.abs(c.x) < 2**-12)),
)
formula(
    "one_piece_wrong",
    GELU,
    "The piece of erf for x from 2.75 to 2.8125 is 10⁻⁴ off.",
    curve=Then(lambda v, c: np.where((c.x >= 2.75) & (c.x < 2.8125), v - 1e-4, v)),
)
formula(
    "gap_between_pieces",
    ACTIVATIONS,
    "Neither of two pieces takes x = −3 itself, which gives 0.",
    y=only(lambda c: c.x != -3),
)
formula(
    "gate_and_up_swapped",
    SILU,
    "gate and up are swapped.",
    "swapped",
    y=lambda c: c.w / (1 + np.exp(-c.w)) * c.x,
)
formula(
    "sigmoid_operand_clamped",
    SILU,
    "The sigmoid's operand is held within ±18.",
    inner=clipped(-18, 18),
)
formula(
    "sigmoid_operand_clamped_at_80",
    SILU,
    "The sigmoid's operand is held within ±80.",
    inner=clipped(-80, 80),
)
formula("zero_below_minus_20", SILU, "SiLU is 0 below −20.", silu=only(lambda c: ~(c.x < -20)))
formula(
    "identity_above_10", SILU, "SiLU is the gate itself above 10.", exps=only(lambda c: ~(c.x > 10))
)
formula("gate_limited", SILU, "The gate is held below 7, as one model has it.", x=clipped(None, 7))

precision("short_cubic", GELU_TANH, "The cubic's coefficient is 0.0447.", cubic=lambda c: 0.0447)
precision("short_slope", GELU_TANH, "√(2/π) is 0.7979.", slope=lambda c: 0.7979)
precision("short_root_half", GELU, "1/√2 is 0.7071.", inner=lambda c: c.x * 0.7071)
precision("short_erf", GELU, "erf is a polynomial that is 2.5·10⁻⁵ off.", curve=short_erf)
precision(
    "short_erf_for_16_bits",
    GELU,
    "The 16-bit kernels' erf is 2.5·10⁻⁵ off.",
    **when(half, curve=short_erf),
)
precision(
    "fp16_table",
    GELUS,
    "The result comes from a table of FP16 values, for |x| < 10.",
    **where(lambda c: np.abs(c.x) < 10, x=IN_FP16, y=IN_FP16),
)
precision(
    "fp16_table_for_bf16",
    GELU_TANH,
    "The BF16 kernel's result passes through FP16, for |x| < 10.",
    **where(lambda c: (np.abs(c.x) < 10) & (c.dtype == BF16), y=IN_FP16),
)
precision(
    "operand_in_storage",
    GELUS,
    "The curve's operand is rounded to the dtype.",
    ROUNDED,
    inner=IN_STORAGE,
)
precision(
    "curve_in_storage",
    GELUS,
    "The curve's value is rounded to the dtype.",
    ROUNDED,
    curve=IN_STORAGE,
)
precision("cube_in_storage", GELU_TANH, "x³ is rounded to the dtype.", ROUNDED, cube=IN_STORAGE)
precision("curve_of_16_bits", GELUS, "The curve has 16 good bits.", curve=keep(16))
precision("exp_in_storage", SILU, "exp is rounded to the dtype.", ROUNDED, exps=IN_STORAGE)
precision(
    "sigmoid_in_storage",
    SILU,
    "The sigmoid is rounded to the dtype.",
    ROUNDED,
    silu=lambda c: c.x * through(1 / (1 + c.exps), c.dtype),
)
precision(
    "sigmoid_from_tanh",
    SILU,
    "The sigmoid is (1 + tanh(x/2))/2, which cancels.",
    silu=lambda c: c.x * (0.5 + 0.5 * np.tanh(c.x / 2)),
)
precision(
    "sigmoid_from_tanh_for_16_bits",
    SILU,
    "The 16-bit kernels' sigmoid is (1 + tanh(x/2))/2.",
    **when(half, silu=lambda c: c.x * (0.5 + 0.5 * np.tanh(c.x / 2))),
)
precision("exp_of_18_bits", SILU, "exp has 18 good bits.", exps=keep(18))
precision(
    "gate_times_up_in_storage",
    SILU,
    "gate·up is rounded to the dtype first.",
    ROUNDED,
    y=lambda c: through(c.x * c.w, c.dtype) / (1 + c.exps),
)

special("tanh_overflows", GELU_TANH, "tanh is (e − 1)/(e + 1), and e overflows.", curve=tanh_by_exp)
special(
    "tanh_overflows_in_tail",
    GELU_TANH,
    "Past 64 elements, the tail's tanh overflows.",
    **where(lambda c: tail(c) & (c.n > 64), curve=tanh_by_exp),
)
special(
    "sigmoid_overflows",
    SILU,
    "The sigmoid is e/(1 + e), and e overflows.",
    silu=lambda c: c.x * (np.exp(c.x) / (1 + np.exp(c.x))),
)
special(
    "newton_step_on_infinity",
    SILU,
    "The reciprocal's Newton step gives NaN where exp overflows.",
    silu=Then(lambda v, c: np.where(np.isinf(c.exps), np.nan, v)),
)
special(
    "curve_stops_short_of_one",
    GELUS,
    "The curve ends 10⁻⁵ short of ±1, which shows far out.",
    curve=clipped(-0.99999, 0.99999),
)
special(
    "doubled_before_halved",
    GELUS,
    "x·(1 + curve) overflows FP16 before it is halved.",
    **where(lambda c: (c.x > 32760) & (c.dtype == FP16), y=lambda c: c.x * np.inf),
)
special(
    "exponent_wraps",
    SILU,
    "exp's exponent wraps round beyond ±2¹⁵.",
    inner=Then(lambda v, c: np.where(np.abs(v) > 2**15, -v, v)),
)
special(
    "nan_clamped",
    ACTIVATIONS,
    "A clamp turns a NaN x into −100.",
    SWALLOWED,
    x=Then(lambda v, c: np.where(np.isnan(v), -100, v)),
)
special(
    "zero_gate_hides_nan",
    SILU,
    "Where SiLU is 0, up is not read.",
    SWALLOWED,
    y=only(lambda c: c.silu != 0),
)
special(
    "zero_up_hides_nan",
    SILU,
    "Where up is 0, the gate is not read.",
    SWALLOWED,
    y=only(lambda c: c.w != 0),
)
precision(
    "erf_interpolated",
    GELU,
    "erf is interpolated in a table with 128 entries to the unit.",
    curve=lambda c: np.interp(c.inner, _KNOTS, erf(_KNOTS)).astype(c.compute),
)
precision(
    "tanh_operand_clamped_at_5",
    GELU_TANH,
    "The operand of tanh is clamped to ±5.",
    inner=clipped(-5, 5),
)
special(
    "subnormal_silu_flushed",
    SILU,
    "A SiLU that would be subnormal in the dtype is 0, though up may make the result normal.",
    "flush_to_zero",
    **when(lambda c: c.dtype == FP16, silu=Then(lambda v, c: flushed(v, FP16))),
)
