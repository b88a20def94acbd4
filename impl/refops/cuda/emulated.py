"""The CUDA kernels, run on the CPU, as a kernel port on NumPy arrays."""

from refops.cuda.host import Host
from refops.cuda.ops import Ops

__all__ = [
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

EMULATED = True
SLOW = True

host = Host()
_ops = Ops(host)

self_check = host.self_check
clamp = _ops.clamp
mul_inplace = _ops.mul_inplace
div_inplace = _ops.div_inplace
axpby_inplace = _ops.axpby_inplace
threshold_u8 = _ops.threshold_u8
cast = _ops.cast
add_row_bias_inplace = _ops.add_row_bias_inplace
modulate = _ops.modulate
broadcast_mul = _ops.broadcast_mul
rms_norm_forward = _ops.rms_norm_forward
rms_norm_backward = _ops.rms_norm_backward
rms_norm_vector = _ops.rms_norm_vector
rms_norm_strided = _ops.rms_norm_strided
