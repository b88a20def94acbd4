"""GELU in its two forms, and the gated SiLU."""

import math

from refops.dtypes import FLOATS, Array
from refops.scalar.support import each, exp, f32, kernel

_SQRT_2, _SQRT_2_OVER_PI, _CUBIC = f32(math.sqrt(2)), f32(math.sqrt(2 / math.pi)), f32(0.044715)


@kernel(FLOATS)
def gelu(x: Array, y: Array) -> None:
    y[...] = each(lambda v: v / 2 * (1 + f32(math.erf(v / _SQRT_2))), x)


@kernel(FLOATS)
def gelu_tanh(x: Array, y: Array) -> None:
    def formula(v: f32) -> f32:
        return v / 2 * (1 + f32(math.tanh(_SQRT_2_OVER_PI * (v + _CUBIC * v * v * v))))

    y[...] = each(formula, x)


@kernel(FLOATS)
def silu_and_mul(gate: Array, up: Array, y: Array) -> None:
    y[...] = each(lambda g, u: g / (1 + exp(-g)) * u, gate, up)
