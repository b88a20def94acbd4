"""The time of one call, and arrays to take it on."""

import importlib
import math
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.numerics.formats import Array

Run = Callable[[], object]

TURN = 10e-3
BATCH = 0.5e-3
PAGE = 4096


def turn(run: Run, wait: Run = lambda: None) -> float:
    """The best batch's mean. A batch doubles until it is long enough for the clock.

    `wait` returns once a device has done the work that `run` has queued.
    """
    timer, best, spent, calls = timeit.Timer(run), math.inf, 0.0, 1
    wait()
    while spent < TURN:
        queued = timer.timeit(calls)
        start = time.perf_counter()
        wait()
        elapsed = queued + time.perf_counter() - start
        best, spent = min(best, elapsed / calls), spent + elapsed
        calls *= 2 if elapsed < BATCH else 1
    return best


def best_turn(run: Run, wait: Run, turns: int = 5) -> float:
    return min(turn(run, wait) for _ in range(turns))


def wait_for(device: str) -> Run:
    if device == "cpu":
        return lambda: None
    wait: Run = importlib.import_module("cupy").cuda.runtime.deviceSynchronize
    return wait


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array at the start of a page, so that no contender is lucky with its addresses."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + PAGE, np.uint8)
    start = -memory.ctypes.data % PAGE
    return memory[start : start + size].view(dtype).reshape(shape)
