"""Loads and stores of part of a vector. LLVM compiles both kinds for any CPU."""

import ctypes
import mmap

import numba
import numpy as np
import pytest
from numba.extending import intrinsic

from refops.jit.formats import F32, I16, LANES
from refops.jit.masked import access_for

AVX512 = "+avx,+avx512f,+avx512vl"


def mover(access, vector, size):
    """Loads `count` elements, and stores all the lanes to `whole` and `count` to `target`."""

    @intrinsic
    def move(typing, source, whole, target, count):
        def emit(context, b, signature, args):
            source, whole, target = (b.inttoptr(arg, vector.as_pointer()) for arg in args[:3])
            v = access.load(b, source, args[3], size)
            b.store(v, whole, align=size)
            access.store(b, target, args[3], size, v)

        return numba.void(source, whole, target, count), emit

    return numba.njit(lambda source, whole, target, count: move(source, whole, target, count))


@pytest.mark.parametrize("features", ["", f"{AVX512},+avx512bw"], ids=["pieces", "masks"])
@pytest.mark.parametrize(("vector", "dtype"), [(I16, np.int16), (F32, np.float32)], ids=str)
def test_only_the_first_lanes_are_touched(features, vector, dtype):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype).reshape(2, -1)
    pages[0] = np.arange(1, pages[0].size + 1)
    guard = pages[1].ctypes.data
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0) == 0
    move = mover(access_for(features), vector, pages.itemsize)
    for count in range(-LANES, LANES):
        kept = pages[0, pages[0].size - max(count, 0) :].tolist()
        whole, target = np.full((2, LANES), -1, dtype)
        move(guard - len(kept) * pages.itemsize, whole.ctypes.data, target.ctypes.data, count)
        assert whole.tolist() == kept + [0] * (LANES - len(kept))
        assert target.tolist() == kept + [-1] * (LANES - len(kept))


def test_masks_on_16_bits_are_used_only_where_they_exist():
    assert access_for(f"{AVX512},-avx512bw") == access_for("") != access_for(f"{AVX512},+avx512bw")
