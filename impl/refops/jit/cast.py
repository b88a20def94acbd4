"""Conversion between dtypes."""

from refops.dtypes import FLOATS_AND_INT8, Array
from refops.jit.cache import inline
from refops.jit.kernel import kernel
from refops.jit.simd import Lanes, Memory, copy
from refops.jit.sweep import map_rows


@inline
def _unchanged(x: Lanes) -> Lanes:
    return x


@inline
def _copy_part(_: None, start: int, stop: int, dst: Memory, src: Memory) -> None:
    copy(dst, src, start, stop - start)


_convert = kernel(map_rows, _unchanged)
_copy = kernel(_copy_part, dtypes=FLOATS_AND_INT8)


def cast(src: Array, dst: Array) -> None:
    if src.dtype == dst.dtype:
        _copy(src.dtype, src.size, 1, dst, src)
    else:
        _convert((src.dtype, dst.dtype), src.size, 1, src.size, dst.nbytes, dst, src)
