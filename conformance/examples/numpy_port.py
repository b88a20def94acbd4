"""A conforming port of every op in NumPy. Judge it with `opconform run --port FILE`.

Each function writes into its output arrays. Replace a body with a call to your own kernel, and
delete the ops you do not have. Raise NotImplementedError for a dtype you do not support.

Every op widens its inputs to FP32, and rounds once: in the assignment to `y[...]`, or through
`out=y`, which saves a temporary array.
"""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import ThreadpoolController

Array = NDArray[Any]

# Overflow, NaN and division by zero are results that the contract defines, not accidents.
quiet = np.errstate(all="ignore")
# The suite has a job on every core, where the threads of a matrix product would only spin.
one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


def widen(a: Array, compute: DTypeLike = np.float32) -> Array:
    return a.astype(compute, copy=False)


def inverse_rms(x: Array, eps: float, axis: int) -> Array:
    """r = 1/√(Σx²/D + eps) along an axis, which is kept with length 1."""
    mean_square: Array = np.sum(x * x, axis, keepdims=True) / x.shape[axis]
    return 1 / np.sqrt(mean_square + eps)


@quiet
def clamp(y: Array, lo: float, hi: float) -> None:
    # Not np.clip, which spreads a NaN bound to every element.
    v = widen(y)
    v = np.where(v < lo, lo, v)
    y[...] = np.where(v > hi, hi, v)


@quiet
def mul_inplace(y: Array, x: Array) -> None:
    np.multiply(widen(y), widen(x), out=y)


@quiet
def div_inplace(y: Array, x: Array) -> None:
    np.divide(widen(y), widen(x), out=y)


@quiet
def axpby_inplace(y: Array, x: Array, a: float, b: float) -> None:
    np.add(a * widen(y), b * widen(x), out=y)


@quiet
def threshold_u8(x: Array, t: float, y: Array) -> None:
    y[...] = widen(x) > t


@quiet
def cast(src: Array, dst: Array) -> None:
    dst[...] = src if src.dtype == dst.dtype else widen(src)


@quiet
def add_row_bias_inplace(y: Array, bias: Array) -> None:
    np.add(widen(y), widen(bias), out=y)


@quiet
def modulate(x: Array, scale: Array, shift: Array, y: Array) -> None:
    np.add(widen(x) * (1 + widen(scale)), widen(shift), out=y)


@quiet
def broadcast_mul(x: Array, v: Array, y: Array) -> None:
    np.multiply(widen(x), widen(v), out=y)


@quiet
def rms_norm_forward(x: Array, gamma: Array, eps: float, y: Array) -> None:
    x = widen(x)
    np.multiply(x * inverse_rms(x, eps, axis=1), widen(gamma), out=y)


@quiet
def rms_norm_backward(
    x: Array, gamma: Array, dy: Array, eps: float, dx: Array, dgamma: Array
) -> None:
    if x.size == 0:
        return  # Even adding an empty sum would change dgamma: −0 + 0 is +0.
    x, dy = widen(x), widen(dy)
    r = inverse_rms(x, eps, axis=1)
    scaled_dy = widen(gamma) * dy
    p = np.sum(x * scaled_dy, axis=1, keepdims=True)
    scaled_dy -= x * (r * r * p / x.shape[1])
    np.multiply(r, scaled_dy, out=dx)
    dgamma[...] = widen(dgamma) + np.sum(dy * x * r, axis=0)


@quiet
def rms_norm_vector(x: Array, gamma: float, beta: float, eps: float, y: Array) -> None:
    x = widen(x)
    y[...] = x * inverse_rms(x, eps, axis=0) * gamma + beta


@quiet
def rms_norm_strided(
    x: Array,
    scale: Array,
    bias: Array | None,
    eps: float,
    y: Array,
    inv_rms: Array | None,
    compute: DTypeLike,
) -> None:
    if x.size == 0:
        return  # inv_rms has elements when only the inner axis is empty, and must keep them.
    x = widen(x, compute)
    r = inverse_rms(x, eps, axis=1)
    scaled = x * r * widen(scale, compute)[:, None]
    y[...] = scaled if bias is None else scaled + widen(bias, compute)[:, None]
    if inv_rms is not None:
        inv_rms[...] = r[:, 0]


def below_max(x: Array) -> Array:
    """x − max along the last axis, so that no exp can overflow."""
    shifted: Array = x - np.max(x, axis=-1, keepdims=True, initial=-np.inf)
    return shifted


@quiet
def softmax(x: Array, y: Array) -> None:
    weights = np.exp(below_max(widen(x)))
    y[...] = weights / np.sum(weights, axis=1, keepdims=True)


@quiet
def log_softmax(x: Array, y: Array) -> None:
    shifted = below_max(widen(x))
    y[...] = shifted - np.log(np.sum(np.exp(shifted), axis=1, keepdims=True))


@quiet
def layer_norm(x: Array, gamma: Array, beta: Array, eps: float, y: Array) -> None:
    x = widen(x)
    centred = x - np.sum(x, axis=1, keepdims=True) / x.shape[1]
    y[...] = centred * inverse_rms(centred, eps, axis=1) * widen(gamma) + widen(beta)


@quiet
def add_rms_norm(x: Array, residual: Array, gamma: Array, eps: float, y: Array) -> None:
    s = widen(x) + widen(residual)
    residual[...] = s
    y[...] = s * inverse_rms(s, eps, axis=1) * widen(gamma)


def erf(x: Array) -> Array:
    """NumPy has none. This is Abramowitz and Stegun's formula 7.1.26, which is 1.5e-7 off."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    tail = 1.061405429 * t
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        tail += coefficient
        tail *= t
    tail *= np.exp(-x * x)
    signed: Array = np.copysign(1 - tail, x)
    return signed


@quiet
def gelu(x: Array, y: Array) -> None:
    x = widen(x)
    y[...] = x / 2 * (1 + erf(x / math.sqrt(2)))


@quiet
def gelu_tanh(x: Array, y: Array) -> None:
    x = widen(x)
    y[...] = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@quiet
def silu_and_mul(gate: Array, up: Array, y: Array) -> None:
    gate = widen(gate)
    y[...] = gate / (1 + np.exp(-gate)) * widen(up)


@quiet
def rope(x: Array, cos: Array, sin: Array, positions: Array, interleaved: bool, y: Array) -> None:
    if x.size == 0:
        return
    half, end = cos.shape[1], 2 * cos.shape[1]
    first = np.s_[..., 0:end:2] if interleaved else np.s_[..., :half]
    second = np.s_[..., 1:end:2] if interleaved else np.s_[..., half:end]
    a, b, c, s = widen(x[first]), widen(x[second]), cos[positions, None], sin[positions, None]
    y[first], y[second] = a * c - b * s, b * c + a * s  # both before either store: y may be x
    y[..., end:] = x[..., end:]


@quiet
@one_thread
def linear(x: Array, weight: Array, bias: Array | None, y: Array) -> None:
    if x.size == 0:
        return
    product = widen(x) @ widen(weight).T
    y[...] = product if bias is None else product + widen(bias)


@quiet
@one_thread
def attention(
    q: Array, k: Array, v: Array, mask: Array | None, scale: float, causal: bool, y: Array
) -> None:
    if q.size == 0 or k.size == 0:
        return
    (_, queries, width), (groups, keys, _) = q.shape, k.shape
    grouped = widen(q).reshape(groups, -1, width)  # the queries of all the heads of a group
    scores = (grouped @ widen(k).mT).reshape(groups, -1, queries, keys)
    scores *= scale
    hidden = np.zeros((queries, keys), bool)
    if mask is not None:
        scores += widen(mask)
        hidden |= widen(mask) == -np.inf
    if causal:
        hidden |= ~np.tri(queries, keys, keys - queries, dtype=bool)
    np.copyto(scores, -np.inf, where=hidden)
    weights = np.exp(below_max(scores)).reshape(groups, -1, keys)
    y[...] = (weights @ widen(v) / np.sum(weights, axis=2, keepdims=True)).reshape(y.shape)
    y[:, hidden.all(axis=1)] = 0  # a query that sees no key


@quiet
def quantize_fp8(x: Array, scale: float, y: Array) -> None:
    greatest = float(ml_dtypes.finfo(y.dtype).max)
    y[...] = np.clip(widen(x) / scale, -greatest, greatest)
