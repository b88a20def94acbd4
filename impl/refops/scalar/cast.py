"""Conversion between dtypes."""

import ml_dtypes
import numpy as np

from refops.dtypes import FLOATS, FLOATS_AND_INT8, FP8, Array, require
from refops.scalar.support import each, f32, kernel, widen


@kernel(FLOATS_AND_INT8)
def cast(src: Array, dst: Array) -> None:
    if src.dtype == dst.dtype:
        np.copyto(dst, src)  # the bytes, so a NaN keeps its bits
    else:
        require(FLOATS, src.dtype, dst.dtype)
        dst[...] = widen(src)


@kernel(FLOATS, y=FP8)
def quantize_fp8(x: Array, scale: float, y: Array) -> None:
    greatest = f32(ml_dtypes.finfo(y.dtype).max)

    def saturated(v: f32) -> f32:
        return greatest if v > greatest else -greatest if v < -greatest else v

    y[...] = each(saturated, widen(x) / f32(scale))
