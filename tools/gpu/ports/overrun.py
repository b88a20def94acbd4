"""A port that reads past the end of an allocation once, before its first clause."""

import refops.cuda
from gpu.ports import unpooled

DEVICE = "cuda"
clamp = refops.cuda.clamp


def self_check() -> None:
    unpooled.self_check()
    import cupy

    short, copy = cupy.zeros(1024, "float32"), cupy.empty(1025, "float32")
    refops.cuda.cast(cupy.ndarray(copy.shape, copy.dtype, short.data), copy)
    cupy.cuda.runtime.deviceSynchronize()
