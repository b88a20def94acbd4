"""The CUDA kernels, run on the CPU, as a kernel port on NumPy arrays."""

from refops.cuda.host import Host
from refops.cuda.ops import Ops
from refops.kernel_checks import checked
from refops.prototypes import PARAMETERS

__all__ = list(PARAMETERS)

EMULATED = True
SLOW = True

host = Host()
_ops = Ops(host)

self_check = host.self_check
clamp = checked(_ops.clamp, host.address)
mul_inplace = checked(_ops.mul_inplace, host.address)
div_inplace = checked(_ops.div_inplace, host.address)
axpby_inplace = checked(_ops.axpby_inplace, host.address)
threshold_u8 = checked(_ops.threshold_u8, host.address)
cast = checked(_ops.cast, host.address)
add_row_bias_inplace = checked(_ops.add_row_bias_inplace, host.address)
modulate = checked(_ops.modulate, host.address)
broadcast_mul = checked(_ops.broadcast_mul, host.address)
rms_norm_forward = checked(_ops.rms_norm_forward, host.address)
rms_norm_backward = checked(_ops.rms_norm_backward, host.address)
rms_norm_vector = checked(_ops.rms_norm_vector, host.address)
rms_norm_strided = checked(_ops.rms_norm_strided, host.address)
softmax = checked(_ops.softmax, host.address)
log_softmax = checked(_ops.log_softmax, host.address)
layer_norm = checked(_ops.layer_norm, host.address)
add_rms_norm = checked(_ops.add_rms_norm, host.address)
gelu = checked(_ops.gelu, host.address)
gelu_tanh = checked(_ops.gelu_tanh, host.address)
silu_and_mul = checked(_ops.silu_and_mul, host.address)
rope = checked(_ops.rope, host.address)
linear = checked(_ops.linear, host.address)
attention = checked(_ops.attention, host.address)
quantize_fp8 = checked(_ops.quantize_fp8, host.address)
