"""NumPy, with `out=` and as few passes as it allows. Sums are taken in FP32.

Where `out=` would save little, the op is the example port's.
"""

from functools import partial
from typing import Any

import numpy as np

from bench.cells import E4M3_MAX, FP32, Arguments, Array, Cell
from bench.check import reference
from bench.contenders import Bound, Ways, spellings


def ways(cell: Cell) -> Ways:
    return {how: partial(bind, f) for how, f in functions(cell.op).items()}


def functions(op: str) -> dict[str, Any]:
    return spellings(globals(), op) or {"example": reference()[op]}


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


def cast(src: Array, dst: Array) -> None:
    dst[...] = src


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


def softmax(x: Array, y: Array) -> None:
    x = wide(x)
    weights = np.subtract(x, x.max(1, keepdims=True), out=scratch(y))
    np.exp(weights, out=weights)
    np.multiply(weights, 1 / weights.sum(1, keepdims=True), out=y)


def log_softmax(x: Array, y: Array) -> None:
    x = wide(x)
    shifted = np.subtract(x, x.max(1, keepdims=True), out=scratch(y))
    np.subtract(shifted, np.log(np.exp(shifted).sum(1, keepdims=True)), out=y)


def layer_norm(x: Array, gamma: Array, beta: Array, eps: float, y: Array) -> None:
    x = wide(x)
    centred = np.subtract(x, x.mean(1, keepdims=True), out=scratch(y))
    centred *= inverse_rms(centred, eps)
    centred *= wide(gamma)
    np.add(centred, wide(beta), out=y)


def add_rms_norm(x: Array, residual: Array, gamma: Array, eps: float, y: Array) -> None:
    residual += x
    rms_norm_forward(residual, gamma, eps, y)


def silu_and_mul(gate: Array, up: Array, y: Array) -> None:
    gate = wide(gate)
    step = np.negative(gate, out=scratch(y))
    np.exp(step, out=step)
    step += 1
    np.multiply(np.divide(gate, step, out=step), up, out=y)


def linear(x: Array, weight: Array, bias: Array, y: Array) -> None:
    np.add(np.matmul(wide(x), wide(weight).T, out=scratch(y)), wide(bias), out=y)


def quantize_fp8(x: Array, scale: float, y: Array) -> None:
    quotient = wide(x) / scale
    y[...] = quotient.clip(-E4M3_MAX, E4M3_MAX, out=quotient)
