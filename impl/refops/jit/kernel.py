"""Turns a function on a range of elements into a kernel: compiled per dtype, and threaded."""

import functools
from collections.abc import Callable, Collection, Hashable
from typing import Any

from numba import types

from refops.dtypes import FLOATS, FP32, FP64, DType, require
from refops.jit.cache import compile_function
from refops.jit.pool import POOL, step
from refops.jit.simd import MemoryType
from refops.watched import Watched

SMALL = 1 << 14  # elements below which no op gains by preparing anything in Python
_NUMBERS = {int: types.int64, float: types.float64, Watched: types.float64}


class Kernel:
    """Calls `body(formula, start, stop, size, *args)` on parts that cover `size` elements.

    Arrays arrive as `Memory`, which loads as FP64 if any of them is FP64, else as FP32. The
    address of an empty one is 0. `cost` is the time for an element, as a multiple of a plain op's.
    """

    def __init__(
        self,
        body: Callable[..., None],
        formula: Any = None,
        dtypes: Collection[DType] = FLOATS,
        cost: int = 1,
    ) -> None:
        self._body, self._formula, self._dtypes = body, formula, dtypes
        self._cost = cost
        self._tasks: dict[Hashable, int] = {}

    def step(self, size: int, unit: int) -> int:
        """The elements in each part but the last."""
        return step(size, unit, POOL.threads, self._cost)

    def run(self, key: Hashable, unit: int, *args: Any, passes: int = 1) -> None:
        """`key` stands for the arrays' dtypes, and `args` begin with the size.

        Parts begin at multiples of `unit`. With no elements nothing is called. `run_parts` tells
        what `passes` does.
        """
        try:
            task = self._tasks[key]
        except KeyError:
            task = self._tasks[key] = self._task(*args)
        size = args[0]
        POOL.run(task, size, self.step(size, unit), args, passes)

    def _task(self, *args: Any) -> int:
        """The address of the C function for arguments of these types."""
        dtypes = [arg.dtype for arg in args if type(arg) not in _NUMBERS]
        require(self._dtypes, *dtypes)
        compute = FP64 if FP64 in dtypes else FP32
        kinds = tuple(_NUMBERS.get(type(arg)) or MemoryType(arg.dtype, compute) for arg in args)
        return int(_compiled(self._body, self._formula, kinds).address)


@functools.cache
def _compiled(body: Callable[..., None], formula: Any, kinds: tuple[Any, ...]) -> Any:
    def task(words: Any, start: int, stop: int) -> None:
        body(formula, start, stop, *words[0])

    words, word = types.CPointer(types.Tuple(kinds)), types.int64
    return compile_function(task, types.void(words, word, word), c_function=True)
