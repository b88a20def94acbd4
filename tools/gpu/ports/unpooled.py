"""`refops.cuda` without CuPy's memory pool, in which compute-sanitizer sees one written block."""

import refops.cuda
from refops.cuda import *  # noqa: F403

DEVICE = "cuda"


def self_check() -> None:
    refops.cuda.self_check()
    import cupy

    cupy.cuda.set_allocator(None)
