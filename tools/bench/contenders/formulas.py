"""The ops as expressions for torch.compile and XLA to fuse."""

from collections.abc import Callable
from typing import Any

from bench.cells import E4M3_MAX


class Values:
    """The scalars, the arrays widened to FP32 and the framework's functions, as attributes.

    torch.compile cannot trace a SimpleNamespace.
    """

    def __init__(self, **values: Any) -> None:
        self.values = values

    def __getattr__(self, name: str) -> Any:
        return self.values[name]


def inverse_rms(v: Values, x: Any, axis: int) -> Any:
    return v.rsqrt((x * x).mean(axis=axis, keepdims=True) + v.eps)


def backward(v: Values) -> list[Any]:
    r, scaled_dy = inverse_rms(v, v.x, 1), v.gamma * v.dy
    mean = (v.x * scaled_dy).mean(axis=1, keepdims=True)
    return [r * (scaled_dy - v.x * (r * r * mean)), v.dgamma + (v.dy * v.x * r).sum(axis=0)]


def strided(v: Values) -> list[Any]:
    r = inverse_rms(v, v.x, 1)
    return [v.x * r * v.scale[:, None] + v.bias[:, None], r[:, 0]]


def layer_norm(v: Values) -> list[Any]:
    centred = v.x - v.x.mean(axis=1, keepdims=True)
    return [centred * inverse_rms(v, centred, 1) * v.gamma + v.beta]


def add_rms_norm(v: Values) -> list[Any]:
    s = v.x + v.residual
    return [s, s * inverse_rms(v, s, 1) * v.gamma]


def rope(v: Values) -> list[Any]:
    cos, sin, half = v.cos[v.positions][:, None], v.sin[v.positions][:, None], v.cos.shape[1]
    turned, rest = v.x[..., : 2 * half], v.x[..., 2 * half :]
    if v.interleaved:
        a, b = turned[..., ::2], turned[..., 1::2]
        parts = [v.xp.stack([a * cos - b * sin, b * cos + a * sin], -1).reshape(turned.shape)]
    else:
        a, b = turned[..., :half], turned[..., half:]
        parts = [a * cos - b * sin, b * cos + a * sin]
    return [v.xp.concatenate([*parts, rest], -1)]


# Each gives its outputs in the order of `Cell.outputs`.
FORMULAS: dict[str, Callable[[Values], list[Any]]] = {
    "clamp": lambda v: [v.y.clip(v.lo, v.hi)],
    "mul_inplace": lambda v: [v.y * v.x],
    "div_inplace": lambda v: [v.y / v.x],
    "axpby_inplace": lambda v: [v.a * v.y + v.b * v.x],
    "threshold_u8": lambda v: [v.x > v.t],
    "cast": lambda v: [v.src],
    "add_row_bias_inplace": lambda v: [v.y + v.bias],
    "modulate": lambda v: [v.x * (1 + v.scale) + v.shift],
    "broadcast_mul": lambda v: [v.x * v.v],
    "rms_norm_forward": lambda v: [v.x * inverse_rms(v, v.x, 1) * v.gamma],
    "rms_norm_backward": backward,
    "rms_norm_vector": lambda v: [v.x * (inverse_rms(v, v.x, 0) * v.gamma) + v.beta],
    "rms_norm_strided": strided,
    "softmax": lambda v: [v.nn.softmax(v.x, -1)],
    "log_softmax": lambda v: [v.nn.log_softmax(v.x, -1)],
    "layer_norm": layer_norm,
    "add_rms_norm": add_rms_norm,
    "gelu": lambda v: [v.gelu(v.x)],
    "gelu_tanh": lambda v: [v.gelu_tanh(v.x)],
    "silu_and_mul": lambda v: [v.nn.silu(v.gate) * v.up],
    "rope": rope,
    "quantize_fp8": lambda v: [(v.x / v.scale).clip(-E4M3_MAX, E4M3_MAX)],
}
