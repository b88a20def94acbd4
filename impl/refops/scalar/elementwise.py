"""Ops on each element alone."""

import numpy as np

from refops.dtypes import FLOATS, FLOATS_AND_INT8, Array
from refops.scalar.support import f32, kernel


@kernel(FLOATS)
def clamp(y: Array, lo: float, hi: float) -> None:
    for i in np.ndindex(y.shape):
        v = f32(y[i])
        if v < f32(lo):
            v = f32(lo)
        if v > f32(hi):
            v = f32(hi)
        y[i] = v


@kernel(FLOATS)
def mul_inplace(y: Array, x: Array) -> None:
    for i in np.ndindex(y.shape):
        y[i] = f32(y[i]) * f32(x[i])


@kernel(FLOATS)
def div_inplace(y: Array, x: Array) -> None:
    for i in np.ndindex(y.shape):
        y[i] = f32(y[i]) / f32(x[i])


@kernel(FLOATS)
def axpby_inplace(y: Array, x: Array, a: float, b: float) -> None:
    for i in np.ndindex(y.shape):
        y[i] = f32(a) * f32(y[i]) + f32(b) * f32(x[i])


@kernel(FLOATS_AND_INT8)
def threshold_u8(x: Array, t: float, y: Array) -> None:
    for i in np.ndindex(x.shape):
        y[i] = 1 if f32(x[i]) > f32(t) else 0
