"""Repeats a launch that the front has made before, without a step in Python.

It knows no op and none of the front's rules. It reads each call's *signature* from the arguments
themselves: every array's dtype, layout and shape, and which arrays are the same. That is all that
the front's checks and a kernel port's launch depend on. So if a signature has led to one launch on
the arguments alone, it leads to that launch again, with the new addresses and scalars.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from refops.jit import native
from refops.jit.cache import compile_function, inline
from refops.jit.native import DATA, MOST_WORDS, OBJECT, Words, elements, new_words, words_at
from refops.jit.pool import POOL, Launch, is_ready, recording, run_parts
from refops.shortcut import DECLINED, DONE, UNKNOWN
from refops.tensor import Tensor

MOST_SIGNATURES = 128
"""For each op. The oldest makes way."""
_MOST_ARGUMENTS = 8
_FLOAT, _CONSTANT = 1, -1

# An entry: a signature, then its launch. Each word of that is a constant or comes from an argument.
_TASK, _SIZE, _STEP, _COUNT, _SOURCES = range(MOST_WORDS, MOST_WORDS + 5)
_CONSTANTS = _SOURCES + MOST_WORDS
_ENTRY = _CONSTANTS + MOST_WORDS
# A plan: the pool's board, the entries in use, a hash of each one's signature, and the entries.
_BOARD, _USED, _HASHES = range(3)
_ENTRIES = _HASHES + MOST_SIGNATURES


@inline
def _read(arguments: Any, signature: Words, values: Words, arrays: Words) -> int:
    """Fills the three in, and gives a hash of the signature, or 0 if it cannot tell the call."""
    items, ends, length = words_at(arguments), new_words(), 1
    signature[0] = count = items[native.LENGTH]
    if count > _MOST_ARGUMENTS:
        return 0
    for k in range(count):
        item = words_at(items[native.ITEMS + k])
        array = native.array_in(item)
        rank = words_at(array)[native.RANK] & native.C_INT if array else 0
        if length + 2 + rank > MOST_WORDS:
            return 0
        if array:
            arrays[k], words = array, words_at(array)
            dtype, values[k] = words_at(words[native.DTYPE]), words[DATA]
            ends[k], same = values[k] + elements(words) * dtype[native.ITEM_SIZE], 0
            for j in range(k):
                if values[k] < ends[j] and values[j] < ends[k]:
                    if values[j] != values[k]:
                        return 0
                    same |= 1 << j
            signature[length] = dtype[native.DTYPE_CODE]
            signature[length + 1] = words[native.FLAGS] & native.WRITABLE | same << 16 | rank << 32
            for axis in range(rank):
                signature[length + 2 + axis] = words_at(words[native.SHAPE])[axis]
            length += 1 + rank
        elif native.is_tensor(item):
            return 0
        elif native.is_float(item):
            signature[length], values[k] = _FLOAT, native.round_to_fp32(item[native.VALUE])
        else:
            signature[length] = native.address_of(item)
        length += 1
    mixed = 0
    for k in range(length):
        mixed = mixed * 1_000_003 + signature[k]
    return mixed | 1


@inline
def _find(plan: Words, signature: Words, mixed: int) -> int:
    """Where the signature's entry begins, or 0."""
    for number in range(plan[_USED]):
        entry, k = _ENTRIES + number * _ENTRY, 0
        if plan[_HASHES + number] == mixed:
            while k < MOST_WORDS and plan[entry + k] == signature[k]:
                k += 1
        if k == MOST_WORDS:
            return int(entry)
    return 0


def _attempt(plan_array: Any, arguments: Any) -> int:
    plan = words_at(words_at(plan_array)[DATA])
    signature, values, arrays, words = new_words(), new_words(), new_words(), new_words()
    mixed = _read(arguments, signature, values, arrays)
    if not mixed:
        return DECLINED
    entry = _find(plan, signature, mixed)
    if not entry:
        return UNKNOWN
    board, task = words_at(plan[_BOARD]), plan[entry + _TASK]
    size, step = plan[entry + _SIZE], plan[entry + _STEP]
    if not task or not is_ready(board, size, step):
        return DECLINED  # the kernel port prepares the call, or wakes the helpers
    for k in range(plan[entry + _COUNT]):
        source = plan[entry + _SOURCES + k]
        words[k] = plan[entry + _CONSTANTS + k] if source == _CONSTANT else values[source]
    for k in range(signature[0]):
        native.hold(arrays[k])  # without the GIL, another thread may give a tensor a new array
    run_parts(board, task, words, size, step)
    for k in range(signature[0]):
        native.let_go(arrays[k])
    return DONE


def _sign(entry: Any, arguments: Any) -> int:
    return int(_read(arguments, words_at(words_at(entry)[DATA]), new_words(), new_words()))


@functools.cache
def _compiled(function: Callable[..., int]) -> Any:
    return compile_function(function, (OBJECT, OBJECT))


def _sources(launch: Launch, args: tuple[Any, ...]) -> list[tuple[int, int]] | None:
    """Each word's argument and constant, or None if the launch used something made for it."""
    starts = {arg._start: k for k, arg in enumerate(args) if isinstance(arg, Tensor)}
    scalars = (k for k, arg in enumerate(args) if isinstance(arg, float))  # passed on in order
    found: list[tuple[Any, int]] = []
    for word in launch.arguments:
        if isinstance(word, int):
            found.append((_CONSTANT, word))
        elif isinstance(word, float):
            found.append((next(scalars, None), 0))
        else:
            found.append((starts.get(word.ctypes.data) if word.size else _CONSTANT, 0))
    return None if any(source is None for source, _ in found) else found


class Shortcut:
    """One op's signatures."""

    def __init__(self) -> None:
        self._plan = np.zeros(_ENTRIES + MOST_SIGNATURES * _ENTRY, np.int64)
        self._plan[_BOARD] = POOL.board
        self._entries = self._plan[_ENTRIES:].reshape(MOST_SIGNATURES, _ENTRY)
        self._numbers = itertools.count()
        self._known_by_address: dict[int, list[Any]] = {}  # kept, so that nothing else gets one
        self.attempt = functools.partial(_compiled(_attempt), self._plan)

    def learn(self, op: Callable[..., None], args: tuple[Any, ...]) -> None:
        """Makes the call through the front, and notes what came of it."""
        with recording() as launches:
            op(*args)
        entry = np.zeros(_ENTRY, np.int64)
        mixed = _compiled(_sign)(entry, args)  # now that any output has been resized
        if len(launches) == 1 and (sources := _sources(launches[0], args)):
            entry[_TASK:_SOURCES] = *launches[0][:3], len(sources)
            entry[_SOURCES:].reshape(2, -1)[:, : len(sources)] = np.transpose(sources)
        number = next(self._numbers) % MOST_SIGNATURES
        self._entries[number], self._plan[_HASHES + number] = entry, mixed
        self._known_by_address[number] = [arg for arg in args if not isinstance(arg, Tensor)]
        self._plan[_USED] = max(self._plan[_USED], number + 1)
