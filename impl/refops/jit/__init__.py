"""The fast CPU kernels: vectorised, threaded, and compiled by Numba on first use."""

from collections.abc import Callable
from typing import ParamSpec

import numba

from refops.jit import activations, adaln, elementwise, rms_norm
from refops.jit.add_rms_norm import add_rms_norm as _add_rms_norm
from refops.jit.attention import attention as _attention
from refops.jit.cast import cast as _cast
from refops.jit.cast import quantize_fp8 as _quantize_fp8
from refops.jit.layer_norm import layer_norm as _layer_norm
from refops.jit.linear import linear as _linear
from refops.jit.rope import rope as _rope
from refops.jit.shortcut import Shortcut
from refops.jit.softmax import log_softmax as _log_softmax
from refops.jit.softmax import softmax as _softmax
from refops.kernel_checks import checked
from refops.prototypes import PARAMETERS
from refops.shortcut import with_shortcut

__all__ = list(PARAMETERS)

_P = ParamSpec("_P")


def _public(kernel: Callable[_P, None]) -> Callable[_P, None]:
    return with_shortcut(checked(kernel), Shortcut)


clamp = _public(elementwise.clamp)
mul_inplace = _public(elementwise.mul_inplace)
div_inplace = _public(elementwise.div_inplace)
axpby_inplace = _public(elementwise.axpby_inplace)
threshold_u8 = _public(elementwise.threshold_u8)
cast = _public(_cast)
add_row_bias_inplace = _public(adaln.add_row_bias_inplace)
modulate = _public(adaln.modulate)
broadcast_mul = _public(adaln.broadcast_mul)
rms_norm_forward = _public(rms_norm.rms_norm_forward)
rms_norm_backward = _public(rms_norm.rms_norm_backward)
rms_norm_vector = _public(rms_norm.rms_norm_vector)
rms_norm_strided = _public(rms_norm.rms_norm_strided)
softmax = _public(_softmax)
log_softmax = _public(_log_softmax)
layer_norm = _public(_layer_norm)
add_rms_norm = _public(_add_rms_norm)
gelu = _public(activations.gelu)
gelu_tanh = _public(activations.gelu_tanh)
silu_and_mul = _public(activations.silu_and_mul)
rope = _public(_rope)
linear = _public(_linear)
attention = _public(_attention)
quantize_fp8 = _public(_quantize_fp8)


def self_check() -> None:
    """Raises if the kernels cannot run here."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set, and these kernels exist only compiled")
