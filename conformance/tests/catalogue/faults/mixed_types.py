"""Faults in the strided op's mix of storage and compute types."""

from ..base import (
    STRIDED,
    Then,
)
from ..formats import (
    FP32,
    FP64,
    through,
)
from .kinds import (
    IN_STORAGE,
    ROUNDED,
    Group,
    keep,
)

kind = Group("precision")
IN_FP32 = Then(lambda v, c: through(v, FP32))
IN_OUTPUT_DTYPE = Then(lambda v, c: through(v, c.out_dtype))


kind("scale_in_x_dtype", STRIDED, "scale is rounded to x's dtype.", ROUNDED, w=IN_STORAGE)
kind("bias_in_y_dtype", STRIDED, "bias is rounded to y's dtype.", ROUNDED, shift=IN_OUTPUT_DTYPE)
kind("x_in_y_dtype", STRIDED, "x is converted to y's dtype first.", ROUNDED, x=IN_OUTPUT_DTYPE)
kind(
    "normed_in_scale_dtype",
    STRIDED,
    "x·r is rounded to scale's dtype.",
    ROUNDED,
    normed=Then(lambda v, c: through(v, c.raw.w.dtype)),
)
kind("y_through_x_dtype", STRIDED, "The result passes through x's dtype.", ROUNDED, y=IN_STORAGE)
kind(
    "inv_rms_through_x_dtype",
    STRIDED,
    "inv_rms passes through x's dtype.",
    ROUNDED,
    side=IN_STORAGE,
)
kind(
    "fp64_compute_in_fp32",
    STRIDED,
    "FP64 compute is done in FP32.",
    ROUNDED,
    compute=lambda c: FP32,
)
kind(
    "compute_follows_inputs",
    STRIDED,
    "FP64 compute is used only when an input is FP64.",
    ROUNDED,
    compute=lambda c: FP64 if FP64 in (c.dtype, c.raw.w.dtype) else FP32,
)
kind(
    "fp64_sum_in_fp32",
    STRIDED,
    "Under FP64 compute the sum passes through FP32.",
    ROUNDED,
    total=IN_FP32,
)
kind(
    "fp64_rsqrt_in_fp32",
    STRIDED,
    "Under FP64 compute r comes from the FP32 rsqrt.",
    ROUNDED,
    r=IN_FP32,
)
kind(
    "fp64_rsqrt_of_44_bits",
    STRIDED,
    "Under FP64 compute r is an FP32 estimate after one Newton step.",
    r=keep(44),
)
kind(
    "fp64_inverse_width_in_fp32",
    STRIDED,
    "Under FP64 compute 1/D is an FP32 constant.",
    mean=lambda c: c.total * (1 / FP32.type(c.D)),
)
kind("fp64_bias_in_fp32", STRIDED, "An FP64 bias is loaded as FP32.", shift=IN_FP32)
kind("fp64_result_through_fp32", STRIDED, "An FP64 y passes through FP32.", y=IN_FP32)
