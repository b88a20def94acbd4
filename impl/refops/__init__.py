"""Tensor ops behind one front, with scalar, JIT and CUDA back ends."""

from refops.front import (
    add_rms_norm,
    add_row_bias_inplace,
    attention,
    axpby_inplace,
    broadcast_mul,
    cast,
    clamp,
    div_inplace,
    gelu,
    gelu_tanh,
    layer_norm,
    linear,
    log_softmax,
    modulate,
    mul_inplace,
    quantize_fp8,
    rms_norm_backward,
    rms_norm_forward,
    rms_norm_strided,
    rms_norm_vector,
    rope,
    silu_and_mul,
    softmax,
    threshold_u8,
)
from refops.tensor import Error, Tensor

__all__ = [
    "Error",
    "Tensor",
    "add_rms_norm",
    "add_row_bias_inplace",
    "attention",
    "axpby_inplace",
    "broadcast_mul",
    "cast",
    "clamp",
    "div_inplace",
    "gelu",
    "gelu_tanh",
    "layer_norm",
    "linear",
    "log_softmax",
    "modulate",
    "mul_inplace",
    "quantize_fp8",
    "rms_norm_backward",
    "rms_norm_forward",
    "rms_norm_strided",
    "rms_norm_vector",
    "rope",
    "silu_and_mul",
    "softmax",
    "threshold_u8",
]

# These make the package a library port.
TENSOR = Tensor
ERROR = Error
