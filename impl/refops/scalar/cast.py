"""Conversion between dtypes."""

import numpy as np

from refops.dtypes import FLOATS, FLOATS_AND_INT8, Array, require
from refops.scalar.support import flat, kernel, widened


@kernel(FLOATS_AND_INT8)
def cast(src: Array, dst: Array) -> None:
    if src.dtype == dst.dtype:
        np.copyto(dst, src)  # the bytes, so a NaN keeps its bits
    else:
        require(FLOATS, src.dtype, dst.dtype)
        src, dst = flat(*widened(src), dst)
        for i in range(src.size):
            dst[i] = src[i]
