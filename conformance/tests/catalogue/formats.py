"""The dtypes, and ways of rounding and of looking at memory that the ports share."""

import ctypes

import ml_dtypes
import numpy as np

FP64, FP32, FP16, BF16, INT8 = map(
    np.dtype, (np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.int8)
)
E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)


def bits(v):
    return v.view(f"u{v.itemsize}")


def narrowed(v, dtype):
    """`v.astype(dtype)`. NumPy takes 40 times as long over an inexact FP16 subnormal, for which it
    raises a flag, so those are rounded beforehand."""
    if dtype == FP16 and v.size > 1024 and v.dtype in (FP32, FP64):
        size = np.abs(v)
        if np.count_nonzero(tiny := size < 2.0**-14) > v.size // 32:
            spaced = 2.0 ** (np.finfo(v.dtype).nmant - 24)
            v = np.where(tiny, np.copysign(size + spaced - spaced, v), v)
    return v.astype(dtype)


def through(v, dtype):
    """`v` rounded to `dtype` and widened again."""
    return narrowed(v, dtype).astype(v.dtype)


def significand(v, width, rounding=np.rint):
    """`v` rounded to `width` significant bits, with no limit on the exponent."""
    fraction, exponent = np.frexp(v)
    return np.ldexp(rounding(fraction * 2**width), exponent - width)


def flushed(v, dtype):
    """`v` with a signed zero wherever `dtype` would need a subnormal."""
    return np.where(np.abs(v) < float(ml_dtypes.finfo(dtype).smallest_normal), v * 0, v)


def largest(dtype):
    return float(ml_dtypes.finfo(dtype).max)


def toward_zero(v, dtype):
    nearest = narrowed(v, dtype)
    too_far = np.abs(nearest.astype(v.dtype)) > np.abs(v)
    return (bits(nearest) - too_far).view(dtype)


def ties_away(v, dtype):
    inner = toward_zero(v, dtype)
    outer = (bits(inner) + 1).view(dtype)
    tie = (inner.astype(FP64) + outer.astype(FP64)) / 2 == v
    return np.where(tie & np.isfinite(v), outer, v.astype(dtype))


def address(array):
    return array.ctypes.data


def memory(start, count, dtype):
    """`count` elements at a raw address, as a kernel with a wrong index would see them."""
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(start), dtype)


def past_end(array, count):
    return memory(address(array) + array.nbytes, count, array.dtype)
