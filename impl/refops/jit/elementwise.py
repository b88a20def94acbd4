"""Ops on each element alone."""

from refops.dtypes import FLOATS_AND_INT8, Array
from refops.jit.cache import inline
from refops.jit.kernel import Kernel
from refops.jit.simd import Lanes, if_greater
from refops.jit.sweep import map_rows


@inline
def _clamped(y: Lanes, lo: float, hi: float) -> Lanes:
    y = if_greater(lo, y, lo, y)
    return if_greater(y, hi, hi, y)


@inline
def product(y: Lanes, x: Lanes) -> Lanes:
    return y * x


@inline
def quotient(y: Lanes, x: Lanes) -> Lanes:
    return y / x


@inline
def _combination(y: Lanes, x: Lanes, a: float, b: float) -> Lanes:
    return a * y + b * x


@inline
def _above(x: Lanes, t: float) -> Lanes:
    return if_greater(x, t, 1, 0)


_CLAMP = Kernel(map_rows, _clamped)
_MUL = Kernel(map_rows, product)
_DIV = Kernel(map_rows, quotient)
_AXPBY = Kernel(map_rows, _combination)
_THRESHOLD = Kernel(map_rows, _above, FLOATS_AND_INT8)


def clamp(y: Array, lo: float, hi: float) -> None:
    _CLAMP.run(y.dtype, 1, y.size, y.size, y, y, lo, hi)


def mul_inplace(y: Array, x: Array) -> None:
    _MUL.run((y.dtype, x.dtype), 1, y.size, y.size, y, y, x)


def div_inplace(y: Array, x: Array) -> None:
    _DIV.run((y.dtype, x.dtype), 1, y.size, y.size, y, y, x)


def axpby_inplace(y: Array, x: Array, a: float, b: float) -> None:
    _AXPBY.run((y.dtype, x.dtype), 1, y.size, y.size, y, y, x, a, b)


def threshold_u8(x: Array, t: float, y: Array) -> None:
    _THRESHOLD.run((x.dtype, y.dtype), 1, x.size, x.size, y, x, t)
