"""The reference kernels: the formulas step by step in FP32, with each sum taken in order."""

from refops.kernel_checks import checked
from refops.prototypes import PARAMETERS
from refops.scalar import activations, adaln, elementwise, matmul, rms_norm, rotary, rows
from refops.scalar.cast import cast as _cast
from refops.scalar.cast import quantize_fp8 as _quantize_fp8

__all__ = list(PARAMETERS)

clamp = checked(elementwise.clamp)
mul_inplace = checked(elementwise.mul_inplace)
div_inplace = checked(elementwise.div_inplace)
axpby_inplace = checked(elementwise.axpby_inplace)
threshold_u8 = checked(elementwise.threshold_u8)
cast = checked(_cast)
add_row_bias_inplace = checked(adaln.add_row_bias_inplace)
modulate = checked(adaln.modulate)
broadcast_mul = checked(adaln.broadcast_mul)
rms_norm_forward = checked(rms_norm.rms_norm_forward)
rms_norm_backward = checked(rms_norm.rms_norm_backward)
rms_norm_vector = checked(rms_norm.rms_norm_vector)
rms_norm_strided = checked(rms_norm.rms_norm_strided)
softmax = checked(rows.softmax)
log_softmax = checked(rows.log_softmax)
layer_norm = checked(rows.layer_norm)
add_rms_norm = checked(rms_norm.add_rms_norm)
gelu = checked(activations.gelu)
gelu_tanh = checked(activations.gelu_tanh)
silu_and_mul = checked(activations.silu_and_mul)
rope = checked(rotary.rope)
linear = checked(matmul.linear)
attention = checked(matmul.attention)
quantize_fp8 = checked(_quantize_fp8)

SLOW = True
