"""Plain copies with an op's traffic: half of its bytes are read, and half written."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from opconform.numerics.formats import Array
from opconform.ports.timing import Run, aligned

memcpy: Any = numba.types.ExternalFunction("memcpy", numba.intp(*[numba.intp] * 3))


@numba.njit(parallel=True)
def _threaded_memcpy(src: Array, dst: Array) -> None:
    threads = numba.get_num_threads()
    for thread in numba.prange(threads):
        start, end = src.size * thread // threads, src.size * (thread + 1) // threads
        memcpy(dst[start:].ctypes.data, src[start:].ctypes.data, end - start)


@numba.njit(parallel=True)
def _threaded_loop(src: Array, dst: Array) -> None:
    for i in numba.prange(src.size):
        dst[i] = src[i]


def _unthreaded(src: Array, dst: Array) -> None:
    dst[...] = src


def copies(traffic: int, device: str) -> dict[str, Callable[[], Run]]:
    """What sets up each way to copy. The fastest way is the ceiling."""
    if device == "cuda":
        return {"device to device": partial(_on_gpu, traffic // 2)}
    ways = {"memcpy": _threaded_memcpy, "loop": _threaded_loop, "one thread": _unthreaded}
    return {name: partial(_on_cpu, copy, traffic // 2) for name, copy in ways.items()}


def _on_cpu(copy: Any, size: int) -> Run:
    src, dst = (aligned((size,), np.dtype(np.uint8)) for _ in range(2))
    src.fill(1)  # Untouched pages would all read as one page of zeros.
    copy(src, dst)  # compiles it
    return partial(copy, src, dst)


def _on_gpu(size: int) -> Run:
    import cupy

    src, dst = (cupy.ones(size, "uint8") for _ in range(2))
    return partial(dst.data.copy_from_device_async, src.data, size)
