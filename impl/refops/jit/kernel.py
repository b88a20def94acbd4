"""Turns a function on a range of elements into a kernel: compiled per dtype, and threaded."""

import functools
from collections.abc import Callable, Collection, Hashable
from typing import Any

from numba import types

from refops.dtypes import FLOATS, FP32, FP64, DType, require
from refops.jit.cache import compile_function
from refops.jit.native import ARGUMENTS, address_of, call
from refops.jit.pool import POOL
from refops.jit.simd import MemoryType

THREADED = 1 << 16  # elements from which threads pay
_PARTS_PER_THREAD = 4  # so that the others can take over from one that is late
_NUMBERS = {int: types.int64, float: types.float64}

Kernel = Callable[..., None]


def kernel(
    body: Callable[..., None], formula: Any = None, dtypes: Collection[DType] = FLOATS
) -> Kernel:
    """Gives `run(key, size, unit, *args)`, which calls `body(formula, start, stop, *args)`.

    The parts cover `size` elements, and begin at multiples of `unit`. Arrays arrive as `Memory`,
    which loads as FP64 if any of them is FP64, else as FP32. `key` stands for the arrays' dtypes.
    With no elements nothing is called.
    """
    tasks: dict[Hashable, tuple[int, Callable[..., None]]] = {}

    def run(key: Hashable, size: int, unit: int, *args: Any) -> None:
        try:
            task, alone = tasks[key]
        except KeyError:
            task, alone = tasks[key] = _task(body, formula, _types(args, dtypes)).address, _alone()
        if size >= THREADED:
            POOL.run(task, size, step(size, unit), args)
        elif size:
            alone(task, size, args)

    return run


def step(size: int, unit: int) -> int:
    """The elements in each part but the last."""
    parts = min(POOL.threads * _PARTS_PER_THREAD, max(1, 2 * (size // THREADED)))
    return -(-size // (parts * unit)) * unit


def _types(args: tuple[Any, ...], supported: Collection[DType]) -> tuple[Any, ...]:
    dtypes = [arg.dtype for arg in args if type(arg) not in _NUMBERS]
    require(supported, *dtypes)
    compute = FP64 if FP64 in dtypes else FP32
    return tuple(_NUMBERS.get(type(arg)) or MemoryType(arg.dtype, compute) for arg in args)


@functools.cache
def _task(body: Callable[..., None], formula: Any, kinds: tuple[Any, ...]) -> Any:
    def task(words: Any, start: int, stop: int) -> None:
        body(formula, start, stop, *words[0])

    words, word = types.CPointer(types.Tuple(kinds)), types.int64
    return compile_function(task, types.void(words, word, word), c_function=True)


@functools.cache
def _alone() -> Any:
    def alone(task: int, size: int, arguments: Any) -> None:
        call(task, address_of(arguments), 0, size)

    return compile_function(alone, (types.int64, types.int64, ARGUMENTS))
