"""JAX under `jit`, written as a model would write it.

Its own functions run in the storage dtype. JAX has no RMSNorm, so that one is the usual formula in
FP32. JAX does not promise this contract, so a failed clause is a difference, not a verdict on it.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

Array = NDArray[Any]

CONVENTIONS = {
    "add_rms_norm": ["round_residual"],
    "attention": ["top_left"],
    "quantize_fp8": ["reciprocal_scale"],  # XLA rewrites a division by a scalar.
}

# XLA compiles for each shape, in 40 to 300 ms, and the suite has hundreds for each op and dtype.
# So most ops get only a few. Delete LIMITS to judge them all, which takes about an hour.
WIDTHS = [1, 4, 33, 256, 1031, 4096, 32769]
MATRIX_OPS = ["add_row_bias_inplace", "axpby_inplace", "broadcast_mul", "cast", "clamp"]
MATRIX_OPS += ["div_inplace", "modulate", "mul_inplace", "quantize_fp8"]
MATRIX_OPS += ["add_rms_norm", "rms_norm_backward", "rms_norm_forward"]
SIZES = {op: {"rows": [1, 3, 256], "D": WIDTHS} for op in MATRIX_OPS} | {
    "rms_norm_vector": {"D": [*WIDTHS, 2**20 + 37]},
    "rms_norm_strided": {"outer": [1, 3], "inner": [2, 33, 1031, 32769], "stride": [1, 17]},
    "rope": {"tokens": [1, 131], "heads": [3], "D": [4, 33, 128], "P": [7, 2100], "H": [2, 16, 64]},
    "linear": {"M": [1, 5, 130], "K": [3, 32, 1024, 4096], "N": [1, 7, 256]},
    "attention": {"H": [4], "G": [2], "Lq": [1, 3, 128], "Lk": [2, 19, 128, 1027], "D": [4, 64]},
}
LIMITS = {f"{op}.{axis}": sizes for op in SIZES for axis, sizes in SIZES[op].items()}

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


@jax.jit
def add_and_normalise(
    x: Array, residual: Array, gamma: Array, eps: float
) -> tuple[jax.Array, jax.Array]:
    total = jnp.add(x, residual)
    return total, normalise(total, gamma, None, eps, x.dtype)[0]


@partial(jax.jit, static_argnames="interleaved")
def rotate(x: Array, cos: Array, sin: Array, positions: Array, interleaved: bool) -> jax.Array:
    """The FP32 tables make the products FP32."""
    half, end = cos.shape[1], 2 * cos.shape[1]
    first = np.s_[..., 0:end:2] if interleaved else np.s_[..., :half]
    second = np.s_[..., 1:end:2] if interleaved else np.s_[..., half:end]
    a, b, c, s = x[first], x[second], cos[positions, None], sin[positions, None]
    pairs = jnp.stack([a * c - b * s, b * c + a * s], -1 if interleaved else -2).astype(x.dtype)
    return jnp.concatenate([pairs.reshape(*x.shape[:2], end), x[..., end:]], -1)


@partial(jax.jit, static_argnames="causal")
def attend(
    q: Array, k: Array, v: Array, mask: Array | None, scale: float, causal: bool
) -> jax.Array:
    q, k, v = (each.swapaxes(0, 1) for each in (q, k, v))  # JAX has the heads after the tokens.
    return jax.nn.dot_product_attention(q, k, v, mask, scale=scale, is_causal=causal).swapaxes(0, 1)


@partial(jax.jit, static_argnames="dtype")
def quantize(x: Array, scale: float, dtype: DTypeLike) -> jax.Array:
    greatest = float(jnp.finfo(dtype).max)  # `astype` does not saturate.
    return jnp.clip(x.astype(np.float32) / scale, -greatest, greatest).astype(dtype)


axpby = jax.jit(lambda y, x, a, b: a * y + b * x)
scale_and_shift = jax.jit(lambda x, scale, shift: x * (1 + scale) + shift)
probabilities = jax.jit(jax.nn.softmax)
standardise = jax.jit(lambda x, gamma, beta, eps: jax.nn.standardize(x, epsilon=eps) * gamma + beta)
activate = jax.jit(jax.nn.gelu, static_argnames="approximate")
gated = jax.jit(lambda gate, up: jax.nn.silu(gate) * up)
project = jax.jit(lambda x, weight, bias: x @ weight.T if bias is None else x @ weight.T + bias)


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


def softmax(x: Array, y: Array) -> None:
    y[...] = probabilities(x)


def log_softmax(x: Array, y: Array) -> None:
    y[...] = jax.nn.log_softmax(x)


def layer_norm(x: Array, gamma: Array, beta: Array, eps: float, y: Array) -> None:
    y[...] = standardise(x, gamma, beta, eps)


def add_rms_norm(x: Array, residual: Array, gamma: Array, eps: float, y: Array) -> None:
    residual[...], y[...] = add_and_normalise(x, residual, gamma, eps)


def gelu(x: Array, y: Array) -> None:
    y[...] = activate(x, approximate=False)


def gelu_tanh(x: Array, y: Array) -> None:
    y[...] = activate(x, approximate=True)


def silu_and_mul(gate: Array, up: Array, y: Array) -> None:
    y[...] = gated(gate, up)


def rope(x: Array, cos: Array, sin: Array, positions: Array, interleaved: bool, y: Array) -> None:
    y[...] = rotate(x, cos, sin, positions, interleaved)


def linear(x: Array, weight: Array, bias: Array | None, y: Array) -> None:
    y[...] = project(x, weight, bias)


def attention(
    q: Array, k: Array, v: Array, mask: Array | None, scale: float, causal: bool, y: Array
) -> None:
    y[...] = attend(q, k, v, mask, scale, causal)


def quantize_fp8(x: Array, scale: float, y: Array) -> None:
    y[...] = quantize(x, scale, y.dtype)
