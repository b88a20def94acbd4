"""Conversion between dtypes."""

import ml_dtypes
import numpy as np

from refops.dtypes import FLOATS, FLOATS_AND_INT8, FP8, Array, require
from refops.scalar.support import f32, kernel


@kernel(FLOATS_AND_INT8)
def cast(src: Array, dst: Array) -> None:
    if src.dtype == dst.dtype:
        np.copyto(dst, src)  # the bytes, so a NaN keeps its bits
    else:
        require(FLOATS, src.dtype, dst.dtype)
        for i in np.ndindex(src.shape):
            dst[i] = f32(src[i])


@kernel(FLOATS, y=FP8)
def quantize_fp8(x: Array, scale: float, y: Array) -> None:
    greatest, divisor = f32(ml_dtypes.finfo(y.dtype).max), f32(scale)
    for i in np.ndindex(x.shape):
        v = f32(x[i]) / divisor
        y[i] = np.copysign(greatest, v) if abs(v) > greatest else v
