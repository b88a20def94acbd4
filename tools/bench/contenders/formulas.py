"""The ops as expressions for torch.compile and XLA to fuse."""

from collections.abc import Callable
from typing import Any

from bench.cells import SCALARS


class Values:
    """The scalars, the arrays widened to FP32 and the framework's `rsqrt`, as attributes.

    torch.compile cannot trace a SimpleNamespace.
    """

    def __init__(self, **values: Any) -> None:
        self.values = SCALARS | values

    def __getattr__(self, name: str) -> Any:
        return self.values[name]


def inverse_rms(v: Values, axis: int) -> Any:
    return v.rsqrt((v.x * v.x).mean(axis=axis, keepdims=True) + v.eps)


def backward(v: Values) -> list[Any]:
    r, scaled_dy = inverse_rms(v, 1), v.gamma * v.dy
    mean = (v.x * scaled_dy).mean(axis=1, keepdims=True)
    return [r * (scaled_dy - v.x * (r * r * mean)), v.dgamma + (v.dy * v.x * r).sum(axis=0)]


def strided(v: Values) -> list[Any]:
    r = inverse_rms(v, 1)
    return [v.x * r * v.scale[:, None] + v.bias[:, None], r[:, 0]]


# Each gives its outputs in the order of `Cell.outputs`.
FORMULAS: dict[str, Callable[[Values], list[Any]]] = {
    "clamp": lambda v: [v.y.clip(v.lo, v.hi)],
    "mul_inplace": lambda v: [v.y * v.x],
    "div_inplace": lambda v: [v.y / v.x],
    "axpby_inplace": lambda v: [v.a * v.y + v.b * v.x],
    "threshold_u8": lambda v: [v.x > v.t],
    "cast": lambda v: [v.x],
    "add_row_bias_inplace": lambda v: [v.y + v.bias],
    "modulate": lambda v: [v.x * (1 + v.scale) + v.shift],
    "broadcast_mul": lambda v: [v.x * v.v],
    "rms_norm_forward": lambda v: [v.x * inverse_rms(v, 1) * v.gamma],
    "rms_norm_backward": backward,
    "rms_norm_vector": lambda v: [v.x * (inverse_rms(v, 0) * v.gain) + v.beta],
    "rms_norm_strided": strided,
}
