"""The fast CPU kernels: vectorised, threaded, and compiled by Numba on first use."""

import numba

from refops.jit.adaln import add_row_bias_inplace, broadcast_mul, modulate
from refops.jit.cast import cast
from refops.jit.elementwise import axpby_inplace, clamp, div_inplace, mul_inplace, threshold_u8
from refops.jit.rms_norm import (
    rms_norm_backward,
    rms_norm_forward,
    rms_norm_strided,
    rms_norm_vector,
)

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


def self_check() -> None:
    """Raises if the kernels cannot run here."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set, and these kernels exist only compiled")
