"""A conforming port of every op in NumPy. Judge it with `opconform run --port FILE`.

Each function writes into its output arrays. Replace a body with a call to your own kernel, and
delete the ops you do not have. Raise NotImplementedError for a dtype you do not support.

Every op widens its inputs to FP32, and rounds once: in the assignment to `y[...]`, or through
`out=y`, which saves a temporary array.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

# Overflow, NaN and division by zero are results that the contract defines, not accidents.
quiet = np.errstate(all="ignore")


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
