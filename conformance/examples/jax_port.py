"""JAX under `jit`, written as a model would write it.

The elementwise ops run in the storage dtype. JAX has no RMSNorm of its own, so that one is the
usual formula in FP32. JAX does not promise this contract, so a failed clause is a difference, not
a verdict on it. XLA compiles once per shape, which is most of a run's time.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

Array = NDArray[Any]

# Otherwise FP64 arrays silently become FP32.
jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]


@partial(jax.jit, static_argnames=("dtype", "compute"))
def normalise(
    x: Array | jax.Array,
    scale: ArrayLike,
    bias: ArrayLike | None,
    eps: float,
    dtype: DTypeLike,
    compute: DTypeLike = np.float32,
) -> tuple[jax.Array, jax.Array]:
    """y in `dtype` and r in `compute`, over axis 1 of x, or over all of a 1-D x."""
    wide = jnp.asarray(x, compute)
    r = jax.lax.rsqrt(jnp.mean(wide * wide, min(1, x.ndim - 1), keepdims=True) + eps)
    y = wide * r * jnp.asarray(scale, compute)
    return (y if bias is None else y + jnp.asarray(bias, compute)).astype(dtype), r


@jax.jit
def gradients(
    x: Array, gamma: Array, dy: Array, eps: float, dgamma: Array
) -> tuple[jax.Array, jax.Array]:
    _, pullback = jax.vjp(lambda x, gamma: normalise(x, gamma, None, eps, x.dtype)[0], x, gamma)
    dx, step = pullback(dy)
    return dx, dgamma + step


axpby = jax.jit(lambda y, x, a, b: a * y + b * x)
scale_and_shift = jax.jit(lambda x, scale, shift: x * (1 + scale) + shift)


def clamp(y: Array, lo: float, hi: float) -> None:
    y[...] = jnp.clip(y, lo, hi)


def mul_inplace(y: Array, x: Array) -> None:
    y[...] = jnp.multiply(y, x)


def div_inplace(y: Array, x: Array) -> None:
    y[...] = jnp.divide(y, x)


def axpby_inplace(y: Array, x: Array, a: float, b: float) -> None:
    y[...] = axpby(y, x, a, b)


def threshold_u8(x: Array, t: float, y: Array) -> None:
    y[...] = jnp.greater(x, t)


def cast(src: Array, dst: Array) -> None:
    dst[...] = jax.device_put(src).astype(dst.dtype)  # On a NumPy array, NumPy would convert.


def add_row_bias_inplace(y: Array, bias: Array) -> None:
    y[...] = jnp.add(y, bias)


def modulate(x: Array, scale: Array, shift: Array, y: Array) -> None:
    y[...] = scale_and_shift(x, scale, shift)


def broadcast_mul(x: Array, v: Array, y: Array) -> None:
    y[...] = jnp.multiply(x, v)


def rms_norm_forward(x: Array, gamma: Array, eps: float, y: Array) -> None:
    y[...], _ = normalise(x, gamma, None, eps, y.dtype)


def rms_norm_backward(
    x: Array, gamma: Array, dy: Array, eps: float, dx: Array, dgamma: Array
) -> None:
    if x.size:  # Even adding a zero gradient would change dgamma: −0 + 0 is +0.
        dx[...], dgamma[...] = gradients(x, gamma, dy, eps, dgamma)


def rms_norm_vector(x: Array, gamma: float, beta: float, eps: float, y: Array) -> None:
    y[...], _ = normalise(x, gamma, beta, eps, y.dtype)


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
        return
    column = None if bias is None else bias[:, None]
    y[...], r = normalise(x, scale[:, None], column, eps, y.dtype, compute)
    if inv_rms is not None:
        inv_rms[...] = np.asarray(r)[:, 0]
