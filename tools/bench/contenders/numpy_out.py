"""NumPy, with `out=` and as few passes as it allows. Sums are taken in FP32."""

from functools import partial
from typing import Any

import numpy as np

from bench.cells import FP32, Arguments, Array, Cell
from bench.contenders import Bound, Ways, spellings


def ways(cell: Cell) -> Ways:
    return {how: partial(bind, f) for how, f in spellings(globals(), cell.op).items()}


def bind(function: Any, arguments: Arguments) -> Bound:
    return Bound(partial(function, *arguments.values()), arguments.__getitem__)


def wide(a: Array) -> Array:
    return a.astype(FP32, copy=False)


def scratch(y: Array) -> Array | None:
    """y, if it can hold an FP32 intermediate."""
    return y if y.dtype == FP32 else None


def inverse_rms(x: Array, eps: float) -> Any:
    return (np.vecdot(x, x) / x.shape[-1] + eps)[..., None] ** -0.5


def clamp(y: Array, lo: float, hi: float) -> None:
    y.clip(lo, hi, out=y)


def mul_inplace(y: Array, x: Array) -> None:
    y *= x


def div_inplace(y: Array, x: Array) -> None:
    y /= x


def axpby_inplace(y: Array, x: Array, a: float, b: float) -> None:
    np.add(np.multiply(wide(y), a, out=scratch(y)), b * wide(x), out=y)


def threshold_u8(x: Array, t: float, y: Array) -> None:
    np.greater(x, t, out=y.view(np.bool_))


def cast(x: Array, y: Array) -> None:
    y[...] = x


def add_row_bias_inplace(y: Array, bias: Array) -> None:
    y += bias


def modulate(x: Array, scale: Array, shift: Array, y: Array) -> None:
    np.add(np.multiply(x, 1 + wide(scale), out=scratch(y)), wide(shift), out=y)


def broadcast_mul(x: Array, v: Array, y: Array) -> None:
    np.multiply(x, v, out=y)


def rms_norm_forward(x: Array, gamma: Array, eps: float, y: Array) -> None:
    x = wide(x)
    np.multiply(np.multiply(x, inverse_rms(x, eps), out=scratch(y)), wide(gamma), out=y)


def rms_norm_backward(
    x: Array, gamma: Array, dy: Array, eps: float, dx: Array, dgamma: Array
) -> None:
    x, gamma = wide(x), wide(gamma)
    r = inverse_rms(x, eps)
    step = np.multiply(dy, r, out=scratch(dx))
    dgamma[...] = dgamma + np.einsum("ij,ij->j", step, x)
    step *= gamma
    np.subtract(step, x * (np.vecdot(step, x)[:, None] * r * r / x.shape[1]), out=dx)


def rms_norm_vector(x: Array, gain: float, beta: float, eps: float, y: Array) -> None:
    x = wide(x)
    np.add(np.multiply(x, gain * inverse_rms(x, eps), out=scratch(y)), beta, out=y)


def rms_norm_strided(
    x: Array, scale: Array, bias: Array, eps: float, y: Array, inv_rms: Array
) -> None:
    x = wide(x)
    np.power(np.einsum("ois,ois->os", x, x) / x.shape[1] + eps, -0.5, out=inv_rms)
    scaled = np.multiply(x, inv_rms[:, None], out=scratch(y))
    scaled *= wide(scale)[:, None]
    np.add(scaled, wide(bias)[:, None], out=y)
