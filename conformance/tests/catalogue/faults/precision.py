"""Faults that hold an operand or an intermediate in too few bits."""

import numpy as np

from ..base import (
    AXPBY,
    BACKWARD,
    BIAS,
    BROADCAST,
    CLAMP,
    DIV,
    FORWARD,
    FORWARDS,
    MODULATE,
    MUL,
    NORMS,
    STRIDED,
    THRESHOLD,
    VECTOR,
    Then,
    blocks,
    sequential,
)
from ..formats import (
    BF16,
    FP16,
    FP32,
    FP64,
    significand,
    through,
    toward_zero,
)
from .kinds import (
    IN_STORAGE,
    ROUNDED,
    SCALAR,
    Group,
    aligned,
    body,
    keep,
    tail,
    when,
    where,
)

kind = Group("precision")


def sum_in_storage(c, v, axis):
    return sequential(v.astype(c.dtype), axis).astype(c.compute)


def partials_in_storage(c, v, axis, size):
    if v.shape[axis] <= size:
        return c.sum(v, axis)
    return c.sum(through(blocks(v, axis, size).sum(axis + 1), c.dtype), axis)


kind(
    "squares_in_storage",
    NORMS,
    "The squares are taken in 16 bits.",
    ROUNDED,
    "pytorch/pytorch#134106",
    squares=IN_STORAGE,
)
kind(
    "sum_in_storage",
    NORMS,
    "The sum of squares is held in 16 bits.",
    ROUNDED,
    total=IN_STORAGE,
)
kind("r_in_storage", NORMS, "r is held in 16 bits.", ROUNDED, "pytorch/helion#2273", r=IN_STORAGE)
kind("mean_in_storage", FORWARD, "The mean square is held in 16 bits.", ROUNDED, mean=IN_STORAGE)
kind(
    "partial_sums_in_storage",
    FORWARD + VECTOR,
    "Partial sums of 256 squares pass through 16 bits.",
    ROUNDED,
    total=lambda c: partials_in_storage(c, c.squares, 1, 256),
)
kind(
    "width_in_storage",
    FORWARD + BACKWARD,
    "D is converted to the storage dtype before it divides.",
    ROUNDED,
    mean=lambda c: c.total / through(FP32.type(c.D), c.dtype),
)
kind(
    "rounded_before_gamma",
    FORWARDS,
    "x·r is rounded to 16 bits before gamma multiplies it.",
    ROUNDED,
    "vllm-project/vllm-xpu-kernels#534",
    normed=IN_STORAGE,
)
kind(
    "rounded_before_gamma_in_tail",
    FORWARD,
    "The scalar tail rounds x·r to 16 bits.",
    ROUNDED,
    **where(tail, normed=IN_STORAGE),
)
kind(
    "rounded_before_gamma_when_aligned",
    FORWARD,
    "The aligned fast path rounds x·r to 16 bits.",
    ROUNDED,
    **when(lambda c: aligned(c) and c.D % 8 == 0, normed=IN_STORAGE),
)
kind(
    "rounded_before_gamma_in_wide_fp16",
    FORWARD,
    "The FP16 kernel for rows wider than 8,192 rounds x·r.",
    ROUNDED,
    **when(lambda c: c.dtype == FP16 and c.D > 8192, normed=IN_STORAGE),
)
kind(
    "rounded_before_bias",
    MODULATE + VECTOR + STRIDED,
    "The product is rounded to 16 bits before the addition.",
    ROUNDED,
    product=IN_STORAGE,
)
kind(
    "eps_in_storage",
    NORMS,
    "eps is rounded to the storage dtype.",
    SCALAR,
    "huggingface/diffusers#13316",
    eps=IN_STORAGE,
)
kind(
    "eps_in_bf16_storage",
    FORWARD,
    "The BF16 kernel rounds eps to BF16.",
    SCALAR,
    **when(lambda c: c.dtype == BF16, eps=IN_STORAGE),
)
kind(
    "gamma_in_storage",
    VECTOR,
    "The scalar gamma is rounded to the storage dtype.",
    SCALAR,
    w=IN_STORAGE,
)
kind(
    "beta_in_storage",
    VECTOR,
    "The scalar beta is rounded to the storage dtype.",
    SCALAR,
    shift=IN_STORAGE,
)
kind(
    "squares_scaled_before_sum",
    FORWARD + VECTOR,
    "Each square is divided by D before a sequential sum.",
    mean=lambda c: sequential(c.squares / c.D, 1),
)
kind("rsqrt_of_12_bits", NORMS, "r is a 12-bit estimate.", r=keep(12))
kind(
    "rsqrt_of_19_bits",
    NORMS,
    "r has 19 good bits, as after one Newton step from a rough estimate.",
    r=keep(19),
)
kind(
    "rsqrt_of_19_bits_when_wide",
    FORWARD + VECTOR,
    "Rows wider than 4,096 get an r with 19 good bits.",
    **when(lambda c: c.D > 4096, r=keep(19)),
)
kind(
    "squares_in_tf32",
    FORWARD + BACKWARD,
    "The squares come from a matrix unit that keeps 11 bits of x.",
    squares=lambda c: significand(c.x, 11) ** 2,
)
kind(
    "squares_in_tf32_when_wide",
    FORWARD + VECTOR,
    "From 1,024 columns on, the squares keep 11 bits of x.",
    **when(lambda c: c.D >= 1024, squares=lambda c: significand(c.x, 11) ** 2),
)
kind(
    "operand_in_tf32",
    MUL + AXPBY + MODULATE + BROADCAST,
    "The second operand keeps only 11 bits.",
    w=keep(11),
)
kind(
    "operand_as_two_bf16",
    AXPBY + MODULATE + FORWARD,
    "x is split into two BF16 values, which keep about 17 bits.",
    x=keep(17),
)
kind(
    "bf16_through_fp16",
    BIAS + MODULATE + FORWARD,
    "BF16 input is converted to FP16 first, and loses its range.",
    **when(lambda c: c.dtype == BF16, x=Then(lambda x, c: through(x, FP16))),
)
kind(
    "sum_in_fixed_point",
    VECTOR,
    "The squares are summed in fixed point with 48 fraction bits.",
    squares=Then(lambda v, c: np.rint(v.astype(FP64) * 2.0**48).astype(FP32) / 2**48),
)

kind(
    "dgamma_summed_in_storage",
    BACKWARD,
    "dgamma is summed in 16 bits.",
    ROUNDED,
    side=lambda c: sum_in_storage(c, np.vstack([c.old, c.terms]), 0),
)
kind(
    "dgamma_rounded_twice",
    BACKWARD,
    "The sum over rows is rounded before the old dgamma is added.",
    ROUNDED,
    gradient=IN_STORAGE,
)
kind(
    "dgamma_terms_in_storage",
    BACKWARD,
    "Each term of dgamma is rounded to 16 bits.",
    ROUNDED,
    terms=IN_STORAGE,
)
kind(
    "dgamma_partials_in_storage",
    BACKWARD,
    "Partial sums of 64 rows pass through 16 bits.",
    ROUNDED,
    gradient=lambda c: partials_in_storage(c, c.terms, 0, 64)[0],
)
kind(
    "normed_in_storage",
    BACKWARD,
    "dgamma is built from x·r rounded to 16 bits.",
    ROUNDED,
    normed=IN_STORAGE,
)
kind(
    "weighted_dy_in_storage",
    BACKWARD,
    "gamma·dy is rounded to 16 bits.",
    ROUNDED,
    weighted=IN_STORAGE,
)
kind("p_in_storage", BACKWARD, "P is held in 16 bits.", ROUNDED, P=IN_STORAGE)
kind("p_in_tf32", BACKWARD, "P keeps only 11 bits.", ROUNDED, P=keep(11))

kind(
    "factor_in_storage",
    MODULATE,
    "1 + scale is computed in 16 bits.",
    ROUNDED,
    "NVIDIA/TransformerEngine#1690",
    factor=IN_STORAGE,
)
kind(
    "factor_in_storage_in_pairs",
    MODULATE,
    "The packed FP16 loop computes 1 + scale in 16 bits.",
    ROUNDED,
    **where(lambda c: body(c, 16) & (c.dtype == FP16), factor=IN_STORAGE),
)
kind(
    "coefficients_in_storage",
    AXPBY,
    "a and b are rounded to the storage dtype.",
    SCALAR,
    "pytorch/pytorch#60227",
    a=IN_STORAGE,
    b=IN_STORAGE,
)
kind("b_in_storage", AXPBY, "b alone is rounded to the storage dtype.", SCALAR, b=IN_STORAGE)
kind(
    "products_in_storage",
    AXPBY,
    "Both products are rounded to 16 bits.",
    ROUNDED,
    product=IN_STORAGE,
    addend=IN_STORAGE,
)
kind(
    "scaled_then_added",
    AXPBY,
    "y is scaled and stored before b·x is added.",
    ROUNDED,
    product=IN_STORAGE,
)
kind(
    "unit_a_in_storage",
    AXPBY,
    "The shortcut for a = 1 rounds b·x to 16 bits.",
    ROUNDED,
    **when(lambda c: c.a == 1, addend=IN_STORAGE),
)
kind(
    "threshold_in_storage",
    THRESHOLD,
    "t is rounded to the storage dtype.",
    SCALAR,
    t=IN_STORAGE,
)
kind(
    "threshold_in_storage_in_body",
    THRESHOLD,
    "The vector loop compares with t rounded to 16 bits.",
    SCALAR,
    **where(lambda c: body(c, 32), t=IN_STORAGE),
)
kind(
    "threshold_truncated",
    THRESHOLD,
    "t is truncated to the storage dtype, which is wrong when it is negative.",
    f"{SCALAR} truncation",
    t=Then(lambda t, c: toward_zero(t.reshape(1), c.dtype).astype(FP32)),
)
kind(
    "bounds_in_storage",
    CLAMP,
    "The bounds are rounded before the comparison, so a tiny one leaves the wrong zero.",
    f"{SCALAR} zero_sign",
    lo=IN_STORAGE,
    hi=IN_STORAGE,
)

RECIPROCAL = {"y": lambda c: c.x * (1 / c.w)}
kind("reciprocal", DIV, "y is multiplied by 1/x.", "reciprocal", **RECIPROCAL)
kind(
    "reciprocal_in_body",
    DIV,
    "The vector loop multiplies by 1/x.",
    "reciprocal",
    **where(lambda c: body(c, 16), **RECIPROCAL),
)
kind(
    "reciprocal_when_large",
    DIV,
    "From 2¹⁸ elements on, y is multiplied by 1/x.",
    "reciprocal",
    **when(lambda c: c.n >= 2**18, **RECIPROCAL),
)
kind(
    "reciprocal_in_storage",
    DIV,
    "The 16-bit kernels multiply by a 16-bit 1/x.",
    f"reciprocal {ROUNDED}",
    **when(lambda c: c.dtype != FP32, y=lambda c: c.x * through(1 / c.w, c.dtype)),
)
kind(
    "huge_divisor_gives_zero",
    DIV,
    "A divisor above 2¹²⁶ gives zero, as a fast division does.",
    "reciprocal flush_to_zero",
    y=Then(lambda y, c: np.where(np.abs(c.w) > 2.0**126, y * 0, y)),
)
