"""Thirteen tensor ops behind one front, with scalar, JIT and CUDA back ends."""

from refops.front import (
    add_row_bias_inplace,
    axpby_inplace,
    broadcast_mul,
    cast,
    clamp,
    div_inplace,
    modulate,
    mul_inplace,
    rms_norm_backward,
    rms_norm_forward,
    rms_norm_strided,
    rms_norm_vector,
    threshold_u8,
)
from refops.tensor import Error, Tensor

__all__ = [
    "Error",
    "Tensor",
    "add_row_bias_inplace",
    "axpby_inplace",
    "broadcast_mul",
    "cast",
    "clamp",
    "div_inplace",
    "modulate",
    "mul_inplace",
    "rms_norm_backward",
    "rms_norm_forward",
    "rms_norm_strided",
    "rms_norm_vector",
    "threshold_u8",
]

# These make the package a library port.
TENSOR = Tensor
ERROR = Error
