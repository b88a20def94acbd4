"""The reference kernels: plain loops, one element at a time."""

from refops.kernel_checks import checked
from refops.prototypes import PARAMETERS
from refops.scalar import adaln, elementwise, rms_norm
from refops.scalar.cast import cast as _cast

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

SLOW = True
