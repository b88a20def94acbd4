"""Ops on each element alone."""

from refops.dtypes import FLOATS, FLOATS_AND_INT8, Array
from refops.scalar.support import f32, flat, kernel, widen


@kernel(FLOATS)
def clamp(y: Array, lo: float, hi: float) -> None:
    old, y = flat(widen(y), y)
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
    old, x, y = flat(widen(y), widen(x), y)
    for i in range(y.size):
        y[i] = old[i] * x[i]


@kernel(FLOATS)
def div_inplace(y: Array, x: Array) -> None:
    old, x, y = flat(widen(y), widen(x), y)
    for i in range(y.size):
        y[i] = old[i] / x[i]


@kernel(FLOATS)
def axpby_inplace(y: Array, x: Array, a: float, b: float) -> None:
    old, x, y = flat(widen(y), widen(x), y)
    a32, b32 = f32(a), f32(b)
    for i in range(y.size):
        y[i] = a32 * old[i] + b32 * x[i]


@kernel(FLOATS_AND_INT8)
def threshold_u8(x: Array, t: float, y: Array) -> None:
    x, y = flat(widen(x), y)
    t32 = f32(t)
    for i in range(x.size):
        y[i] = 1 if x[i] > t32 else 0
