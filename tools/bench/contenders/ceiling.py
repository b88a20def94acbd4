"""A plain copy with the op's traffic: half of its bytes are read, and half written."""

from functools import partial
from typing import Any

import numba
import numpy as np

from bench.cells import Arguments, Array, Cell, aligned
from bench.contenders import Bound, Ways

memcpy: Any = numba.types.ExternalFunction("memcpy", numba.intp(*[numba.intp] * 3))


@numba.njit(parallel=True)
def threaded_memcpy(src: Array, dst: Array) -> None:
    threads = numba.get_num_threads()
    for thread in numba.prange(threads):
        start, end = src.size * thread // threads, src.size * (thread + 1) // threads
        memcpy(dst[start:].ctypes.data, src[start:].ctypes.data, end - start)


@numba.njit(parallel=True)
def threaded_loop(src: Array, dst: Array) -> None:
    for i in numba.prange(src.size):
        dst[i] = src[i]


def unthreaded(src: Array, dst: Array) -> None:
    dst[...] = src


def ways(cell: Cell) -> Ways:
    size = cell.traffic // 2
    if cell.device == "cuda":
        return {"device to device": partial(on_gpu, size)}
    copies = {"memcpy": threaded_memcpy, "loop": threaded_loop, "one thread": unthreaded}
    return {name: partial(on_cpu, copy, size) for name, copy in copies.items()}


def on_cpu(copy: Any, size: int, _: Arguments) -> Bound:
    src, dst = (aligned((size,), np.dtype(np.uint8)) for _ in range(2))
    src.fill(1)  # Untouched pages would all read as one page of zeros.
    return Bound(partial(copy, src, dst), {"src": src, "dst": dst}.__getitem__)


def on_gpu(size: int, _: Arguments) -> Bound:
    import cupy

    arrays = {name: cupy.ones(size, "uint8") for name in ("src", "dst")}
    copy = partial(arrays["dst"].data.copy_from_device_async, arrays["src"].data, size)
    return Bound(copy, lambda name: arrays[name].get())
