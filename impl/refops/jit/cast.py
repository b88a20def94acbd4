"""Conversion between dtypes."""

from refops.dtypes import FLOATS, FLOATS_AND_INT8, FP8, Array, require
from refops.jit.cache import inline
from refops.jit.elementwise import quotient
from refops.jit.kernel import Kernel
from refops.jit.simd import Memory, copy
from refops.jit.sweep import itself, map_rows


@inline
def _copy_part(
    _: None, start: int, stop: int, size: int, width: int, dst: Memory, src: Memory
) -> None:
    copy(dst, src, start, stop - start)


_CONVERT = Kernel(map_rows, itself)
_COPY = Kernel(_copy_part, dtypes=FLOATS_AND_INT8)
_QUANTIZE = Kernel(map_rows, quotient, FLOATS | FP8, cost=3)


def cast(src: Array, dst: Array) -> None:
    kernel = _COPY if src.dtype == dst.dtype else _CONVERT
    kernel.run((src.dtype, dst.dtype), 1, src.size, src.size, dst, src)


def quantize_fp8(x: Array, scale: float, y: Array) -> None:
    require(FLOATS, x.dtype)
    require(FP8, y.dtype)
    _QUANTIZE.run((x.dtype, y.dtype), 1, x.size, x.size, y, x, scale)
