"""A port that reads past the end of an allocation once, before its first clause."""

import refops.cuda
from gpu.ports import unpooled

DEVICE = "cuda"
clamp = refops.cuda.clamp


def self_check() -> None:
    unpooled.self_check()
    import cupy

    # Allocations start at multiples of 256 bytes, so the extra element belongs to none.
    short, copy = cupy.zeros(1000, "float32"), cupy.empty(1001, "float32")
    refops.cuda.cast(cupy.ndarray(copy.shape, copy.dtype, short.data), copy)
    cupy.cuda.runtime.deviceSynchronize()
