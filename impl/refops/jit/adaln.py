"""Ops that apply a vector to every row."""

import numpy as np

from refops.dtypes import Matrix, Vector
from refops.jit.cache import inline
from refops.jit.elementwise import product
from refops.jit.kernel import SMALL, Kernel
from refops.jit.simd import Lanes
from refops.jit.sweep import map_rows

_NARROW, _TILED = 256, 2048  # rows up to the one width are joined into rows of about the other


@inline
def _biased(y: Lanes, bias: Lanes) -> Lanes:
    return y + bias


@inline
def _modulated(x: Lanes, scale: Lanes, shift: Lanes) -> Lanes:
    return x * (1 + scale) + shift


_ADD_ROW_BIAS = Kernel(map_rows, _biased)
_MODULATE = Kernel(map_rows, _modulated)
_BROADCAST_MUL = Kernel(map_rows, product)


def _tiled(v: Vector, size: int) -> Vector:
    """v, repeated if that spares many narrow rows their partly filled vectors."""
    if size < SMALL or v.size > _NARROW:
        return v
    return np.repeat(v[None], _TILED // v.size, axis=0)


def add_row_bias_inplace(y: Matrix, bias: Vector) -> None:
    bias = _tiled(bias, y.size)
    _ADD_ROW_BIAS.run((y.dtype, bias.dtype), 1, y.size, bias.size, y, y, bias)


def modulate(x: Matrix, scale: Vector, shift: Vector, y: Matrix) -> None:
    key = x.dtype, scale.dtype, shift.dtype, y.dtype
    scale, shift = _tiled(scale, x.size), _tiled(shift, x.size)
    _MODULATE.run(key, 1, x.size, scale.size, y, x, scale, shift)


def broadcast_mul(x: Matrix, v: Vector, y: Matrix) -> None:
    v = _tiled(v, x.size)
    _BROADCAST_MUL.run((x.dtype, v.dtype, y.dtype), 1, x.size, v.size, y, x, v)
