"""GELU in its two forms, and the gated SiLU."""

import math

import numpy as np

from refops.dtypes import FLOATS, Array
from refops.scalar.support import exp, f32, kernel, widen

_SQRT_2, _SQRT_2_OVER_PI, _CUBIC = f32(math.sqrt(2)), f32(math.sqrt(2 / math.pi)), f32(0.044715)


@kernel(FLOATS)
def gelu(x: Array, y: Array) -> None:
    for i, v in np.ndenumerate(widen(x)):
        y[i] = v / 2 * (1 + f32(math.erf(v / _SQRT_2)))


@kernel(FLOATS)
def gelu_tanh(x: Array, y: Array) -> None:
    for i, v in np.ndenumerate(widen(x)):
        y[i] = v / 2 * (1 + f32(math.tanh(_SQRT_2_OVER_PI * (v + _CUBIC * v * v * v))))


@kernel(FLOATS)
def silu_and_mul(gate: Array, up: Array, y: Array) -> None:
    up = widen(up)
    for i, v in np.ndenumerate(widen(gate)):
        y[i] = v / (1 + exp(-v)) * up[i]
