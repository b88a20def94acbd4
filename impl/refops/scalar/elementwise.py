"""Ops on each element alone."""

from refops.dtypes import FLOATS, FLOATS_AND_INT8, Array
from refops.scalar.support import each, f32, kernel, widen


@kernel(FLOATS)
def clamp(y: Array, lo: float, hi: float) -> None:
    old, y = widen(y).ravel(), y.ravel()  # a view, since a kernel's arrays are contiguous
    low, high = f32(lo), f32(hi)
    for i in range(y.size):
        v = old[i]
        if v < low:
            v = low
        if v > high:
            v = high
        y[i] = v


@kernel(FLOATS)
def mul_inplace(y: Array, x: Array) -> None:
    y[...] = each(lambda y, x: y * x, y, x)


@kernel(FLOATS)
def div_inplace(y: Array, x: Array) -> None:
    y[...] = each(lambda y, x: y / x, y, x)


@kernel(FLOATS)
def axpby_inplace(y: Array, x: Array, a: float, b: float) -> None:
    a32, b32 = f32(a), f32(b)
    y[...] = each(lambda y, x: a32 * y + b32 * x, y, x)


@kernel(FLOATS_AND_INT8)
def threshold_u8(x: Array, t: float, y: Array) -> None:
    t32, one, zero = f32(t), f32(1), f32(0)
    y[...] = each(lambda x: one if x > t32 else zero, x)
