"""Conversion between dtypes."""

from refops.dtypes import FLOATS_AND_INT8, Array
from refops.jit.cache import inline
from refops.jit.kernel import Kernel
from refops.jit.simd import Lanes, Memory, copy
from refops.jit.sweep import map_rows


@inline
def _unchanged(x: Lanes) -> Lanes:
    return x


@inline
def _copy_part(
    _: None, start: int, stop: int, size: int, width: int, dst: Memory, src: Memory
) -> None:
    copy(dst, src, start, stop - start)


_CONVERT = Kernel(map_rows, _unchanged)
_COPY = Kernel(_copy_part, dtypes=FLOATS_AND_INT8)


def cast(src: Array, dst: Array) -> None:
    kernel = _COPY if src.dtype == dst.dtype else _CONVERT
    kernel.run((src.dtype, dst.dtype), 1, src.size, src.size, dst, src)
