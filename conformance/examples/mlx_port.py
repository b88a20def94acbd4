"""MLX's own operators on the CPU, called in the storage dtype as a model would call them.

On the CPU an operator of `mlx.core.fast` runs as a series of plain ones, so these results say
nothing of its Metal or CUDA kernel. MLX compiles the activations of `mlx.nn` with g++.

MLX does not promise this contract, so a failed clause is a difference, not a verdict on it.
"""

from typing import Any

import ml_dtypes
import mlx.core as mx
import numpy as np
from mlx.nn.layers import activations
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

CONVENTIONS = {
    "rms_norm_forward": ["round_before_gamma"],
    "layer_norm": ["round_before_gamma"],
    "add_rms_norm": ["round_residual", "round_before_gamma"],
    "silu_and_mul": ["round_activation"],
    "attention": ["round_scores"],
}

mx.set_default_device(mx.Device(mx.cpu))


def mlx_dtype(dtype: DTypeLike) -> Any:
    return getattr(mx, np.dtype(dtype).name)


def load(a: Array) -> mx.array:
    """A copy in MLX. Unless it is given the dtype, MLX makes FP64 into FP32."""
    return mx.array(a, mlx_dtype(a.dtype))


def store(out: Array, result: mx.array) -> None:
    """MLX rounds, and NumPy gets the bits, because MLX cannot hand it a BF16 array."""
    bits = np.dtype(f"uint{8 * out.itemsize}")
    rounded = result.astype(mlx_dtype(out.dtype)).reshape(out.shape)
    out.view(bits)[...] = rounded.view(mlx_dtype(bits))


def clamp(y: Array, lo: float, hi: float) -> None:
    store(y, mx.clip(load(y), lo, hi))


def mul_inplace(y: Array, x: Array) -> None:
    store(y, load(y) * load(x))


def div_inplace(y: Array, x: Array) -> None:
    store(y, load(y) / load(x))


def axpby_inplace(y: Array, x: Array, a: float, b: float) -> None:
    store(y, a * load(y) + b * load(x))


def threshold_u8(x: Array, t: float, y: Array) -> None:
    store(y, load(x) > t)


def cast(src: Array, dst: Array) -> None:
    store(dst, load(src))


def add_row_bias_inplace(y: Array, bias: Array) -> None:
    store(y, load(y) + load(bias))


def modulate(x: Array, scale: Array, shift: Array, y: Array) -> None:
    store(y, load(x) * (1 + load(scale)) + load(shift))


def broadcast_mul(x: Array, v: Array, y: Array) -> None:
    store(y, load(x) * load(v))


def rms_norm_forward(x: Array, gamma: Array, eps: float, y: Array) -> None:
    store(y, mx.fast.rms_norm(load(x), load(gamma), eps))


def rms_norm_backward(
    x: Array, gamma: Array, dy: Array, eps: float, dx: Array, dgamma: Array
) -> None:
    if x.size == 0:
        return  # Even adding a zero gradient would change dgamma: −0 + 0 is +0.
    _, (by_x, by_gamma) = mx.vjp(
        lambda x, gamma: mx.fast.rms_norm(x, gamma, eps), [load(x), load(gamma)], [load(dy)]
    )
    store(dx, by_x)
    store(dgamma, load(dgamma) + by_gamma)


def rms_norm_vector(x: Array, gamma: float, beta: float, eps: float, y: Array) -> None:
    store(y, mx.fast.rms_norm(load(x), None, eps) * gamma + beta)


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
    # MLX normalises the last axis, has no compute type, and does not return r.
    rows = load(x).astype(mlx_dtype(compute)).swapaxes(1, 2)
    scaled = mx.fast.rms_norm(rows, load(scale), eps)
    store(y, (scaled if bias is None else scaled + load(bias)).swapaxes(1, 2))
    if inv_rms is not None:
        store(inv_rms, mx.rsqrt(rows.square().mean(-1) + eps))


def softmax(x: Array, y: Array) -> None:
    store(y, mx.softmax(load(x), axis=-1))


def log_softmax(x: Array, y: Array) -> None:
    store(y, activations.log_softmax(load(x)))


def layer_norm(x: Array, gamma: Array, beta: Array, eps: float, y: Array) -> None:
    store(y, mx.fast.layer_norm(load(x), load(gamma), load(beta), eps))


def add_rms_norm(x: Array, residual: Array, gamma: Array, eps: float, y: Array) -> None:
    total = load(x) + load(residual)
    store(residual, total)
    store(y, mx.fast.rms_norm(total, load(gamma), eps))


def gelu(x: Array, y: Array) -> None:
    store(y, activations.gelu(load(x)))


def gelu_tanh(x: Array, y: Array) -> None:
    store(y, activations.gelu_approx(load(x)))


def silu_and_mul(gate: Array, up: Array, y: Array) -> None:
    store(y, activations.silu(load(gate)) * load(up))


def rope(x: Array, cos: Array, sin: Array, positions: Array, interleaved: bool, y: Array) -> None:
    if x.size == 0:
        return
    # mx.fast.rope takes frequencies, not tables. The FP32 tables make the products FP32.
    half, end = cos.shape[1], 2 * cos.shape[1]
    first = np.s_[..., 0:end:2] if interleaved else np.s_[..., :half]
    second = np.s_[..., 1:end:2] if interleaved else np.s_[..., half:end]
    heads = load(x)
    a, b = heads[first], heads[second]
    c, s = (load(table)[load(positions), None] for table in (cos, sin))
    heads[first], heads[second] = a * c - b * s, b * c + a * s
    store(y, heads)


def linear(x: Array, weight: Array, bias: Array | None, y: Array) -> None:
    if x.size == 0:
        return
    a, b = load(x), load(weight).T
    store(y, a @ b if bias is None else mx.addmm(load(bias), a, b))  # as nn.Linear does


def attention(
    q: Array, k: Array, v: Array, mask: Array | None, scale: float, causal: bool, y: Array
) -> None:
    if q.size == 0:
        return
    masking: mx.array | str | None = "causal" if causal else None
    if mask is not None:  # MLX takes one or the other
        queries, keys = mask.shape
        seen = mx.tri(queries, keys, keys - queries if causal else keys, mx.bool_)
        masking = mx.where(seen, load(mask), -mx.inf)
    batch = (load(each)[None] for each in (q, k, v))
    store(y, mx.fast.scaled_dot_product_attention(*batch, scale=scale, mask=masking)[0])


def quantize_fp8(x: Array, scale: float, y: Array) -> None:
    if y.dtype != ml_dtypes.float8_e4m3fn:
        raise NotImplementedError("MLX has no E5M2")
    store(y.view(np.uint8), mx.to_fp8(load(x).astype(mx.float32) / scale))
