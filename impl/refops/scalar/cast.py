"""Conversion between dtypes."""

import numpy as np

from refops.dtypes import FLOATS, FLOATS_AND_INT8, Array, require
from refops.scalar.support import f32, kernel


@kernel(FLOATS_AND_INT8)
def cast(src: Array, dst: Array) -> None:
    if src.dtype == dst.dtype:
        np.copyto(dst, src)  # the bytes, so a NaN keeps its bits
    else:
        require(FLOATS, src.dtype, dst.dtype)
        for i in np.ndindex(src.shape):
            dst[i] = f32(src[i])
