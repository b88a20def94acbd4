"""The time of one call."""

import math
import timeit
from collections.abc import Callable

Run = Callable[[], object]

TURN = 10e-3
BATCH = 0.5e-3


def cpu_seconds(run: Run, calls: int) -> float:
    return timeit.Timer(run).timeit(calls)


def cuda_seconds(run: Run, calls: int) -> float:
    import cupy

    # CuPy and PyTorch both launch on CUDA's default stream.
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    cupy.cuda.Device().synchronize()
    start.record()
    cpu_seconds(run, calls)
    end.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3


def turn(run: Run, device: str = "cpu") -> float:
    """The best batch's mean. A batch doubles until it is long enough for the clock."""
    seconds = cuda_seconds if device == "cuda" else cpu_seconds
    best, spent, calls = math.inf, 0.0, 1
    while spent < TURN:
        elapsed = seconds(run, calls)
        best, spent = min(best, elapsed / calls), spent + elapsed
        calls *= 2 if elapsed < BATCH else 1
    return best
