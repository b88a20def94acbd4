"""The two GELUs and gated SiLU."""

import math

from refops.dtypes import Array
from refops.jit.cache import inline
from refops.jit.kernel import Kernel
from refops.jit.math import EXP_COST, magnitude, normal_tail, times_sigmoid
from refops.jit.simd import Lanes, maximum
from refops.jit.sweep import map_rows

_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715


@inline
def _gelu(x: Lanes) -> Lanes:
    """(1 + erf(x/√2))/2 is the tail beyond |x| where x is negative, and elsewhere 1 less that."""
    size = magnitude(x)
    return maximum(x, 0) - size * normal_tail(size)


@inline
def _gelu_tanh(x: Lanes) -> Lanes:
    """(1 + tanh z)/2 is the sigmoid of 2z."""
    return times_sigmoid(x, x * (x * x * _CUBIC + _LINEAR))


@inline
def _gated(gate: Lanes, up: Lanes) -> Lanes:
    return times_sigmoid(gate, gate) * up


_GELU = Kernel(map_rows, _gelu, cost=EXP_COST)
_GELU_TANH = Kernel(map_rows, _gelu_tanh, cost=EXP_COST)
_SILU_AND_MUL = Kernel(map_rows, _gated, cost=EXP_COST)


def gelu(x: Array, y: Array) -> None:
    _GELU.run((x.dtype, y.dtype), 1, x.size, x.size, y, x)


def gelu_tanh(x: Array, y: Array) -> None:
    _GELU_TANH.run((x.dtype, y.dtype), 1, x.size, x.size, y, x)


def silu_and_mul(gate: Array, up: Array, y: Array) -> None:
    _SILU_AND_MUL.run((gate.dtype, up.dtype, y.dtype), 1, y.size, y.size, y, gate, up)
