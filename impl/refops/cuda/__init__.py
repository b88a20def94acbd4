"""The CUDA kernels as a kernel port on CuPy arrays. `refops.cuda.emulated` needs no GPU."""

from refops.cuda.gpu import Gpu
from refops.cuda.ops import Ops
from refops.kernel_checks import checked
from refops.prototypes import PARAMETERS

__all__ = list(PARAMETERS)

DEVICE = "cuda"

_gpu = Gpu()
_ops = Ops(_gpu)

self_check = _gpu.self_check
clamp = checked(_ops.clamp, _gpu.address)
mul_inplace = checked(_ops.mul_inplace, _gpu.address)
div_inplace = checked(_ops.div_inplace, _gpu.address)
axpby_inplace = checked(_ops.axpby_inplace, _gpu.address)
threshold_u8 = checked(_ops.threshold_u8, _gpu.address)
cast = checked(_ops.cast, _gpu.address)
add_row_bias_inplace = checked(_ops.add_row_bias_inplace, _gpu.address)
modulate = checked(_ops.modulate, _gpu.address)
broadcast_mul = checked(_ops.broadcast_mul, _gpu.address)
rms_norm_forward = checked(_ops.rms_norm_forward, _gpu.address)
rms_norm_backward = checked(_ops.rms_norm_backward, _gpu.address)
rms_norm_vector = checked(_ops.rms_norm_vector, _gpu.address)
rms_norm_strided = checked(_ops.rms_norm_strided, _gpu.address)
softmax = checked(_ops.softmax, _gpu.address)
log_softmax = checked(_ops.log_softmax, _gpu.address)
layer_norm = checked(_ops.layer_norm, _gpu.address)
add_rms_norm = checked(_ops.add_rms_norm, _gpu.address)
gelu = checked(_ops.gelu, _gpu.address)
gelu_tanh = checked(_ops.gelu_tanh, _gpu.address)
silu_and_mul = checked(_ops.silu_and_mul, _gpu.address)
rope = checked(_ops.rope, _gpu.address)
linear = checked(_ops.linear, _gpu.address)
attention = checked(_ops.attention, _gpu.address)
quantize_fp8 = checked(_ops.quantize_fp8, _gpu.address)
