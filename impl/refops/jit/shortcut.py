"""Repeats a launch that an op has made before, without a step in Python.

It knows none of the rules for arguments, but that indices lie in their axis. It reads each call's
*signature* from the arguments themselves: every array's dtype, layout and shape, and which arrays
are the same. If a signature has led to one launch on the arguments alone, and no Python code read a
scalar on the way, it leads to that launch again, with the new addresses and scalars.

So an op's Python code must neither read nor write the arrays' elements, nor go by their addresses.
"""

import functools
import itertools
import sysconfig
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from refops.dtypes import Array
from refops.jit import layouts, native
from refops.jit.cache import compile_function, inline
from refops.jit.native import DATA, MOST_WORDS, OBJECT, Words, elements, new_words, words_at
from refops.jit.pool import POOL, Launch, as_word, is_ready, recording, run_parts
from refops.prototypes import PARAMETERS
from refops.shortcut import DECLINED, DONE, UNKNOWN
from refops.tensor import Tensor
from refops.watched import Watched

MOST_SIGNATURES = 128
"""For each op. A new one replaces the oldest."""
_MOST_ARGUMENTS = 8
_FLOAT, _CONSTANT = 1, -1
# A signature has only the address of what is no array or float, so its value must not change.
_IMMUTABLE = (type(None), int, str, type, np.dtype)

# An entry: a signature, then its launch. Each word of that is a constant or comes from an argument.
# Between them stand an argument that holds indices, how many it has, and the size of their axis.
_INDICES, _INDEX_COUNT, _AXIS = range(MOST_WORDS, MOST_WORDS + 3)
_TASK, _SIZE, _STEP, _PASSES, _COUNT, _SOURCES = range(_AXIS + 1, _AXIS + 7)
_CONSTANTS = _SOURCES + MOST_WORDS
_ENTRY = _CONSTANTS + MOST_WORDS
# A plan: the pool's shared state, the entries in use, their signatures' hashes, and the entries.
_SHARED_STATE, _USED, _HASHES = range(3)
_ENTRIES = _HASHES + MOST_SIGNATURES


@inline
def _read(arguments: Any, signature: Words, values: Words, arrays: Words) -> int:
    """Fills in the last three, and gives the signature's hash, or 0 if the call has none."""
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
            layout, bare = words[native.FLAGS] & native.WRITABLE, array == native.address_of(item)
            signature[length + 1] = layout | same << 16 | bare << 24 | rank << 32
            for axis in range(rank):
                signature[length + 2 + axis] = words_at(words[native.SHAPE])[axis]
            length += 1 + rank
        elif native.is_tensor(item):
            return 0
        elif native.is_float(item):
            signature[length], values[k] = _FLOAT, native.round_to_fp32(item[native.VALUE])
        elif native.is_numpy_scalar(item):  # most are new objects, and each would be learned
            return 0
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
    shared_state, task = words_at(plan[_SHARED_STATE]), plan[entry + _TASK]
    size, step = plan[entry + _SIZE], plan[entry + _STEP]
    if not task or not is_ready(shared_state, size, step):
        return DECLINED  # Python prepares the call, or wakes the helpers
    for k in range(plan[entry + _INDEX_COUNT]):
        if not 0 <= words_at(values[plan[entry + _INDICES]])[k] < plan[entry + _AXIS]:
            return DECLINED  # Python refuses the call
    for k in range(plan[entry + _COUNT]):
        source = plan[entry + _SOURCES + k]
        words[k] = plan[entry + _CONSTANTS + k] if source == _CONSTANT else values[source]
    for k in range(signature[0]):
        native.incref(arrays[k])  # without the GIL, another thread may give a tensor a new array
    run_parts(shared_state, task, words, size, step, plan[entry + _PASSES])
    for k in range(signature[0]):
        native.decref(arrays[k])
    return DONE


def _sign(entry: Any, arguments: Any) -> int:
    return int(_read(arguments, words_at(words_at(entry)[DATA]), new_words(), new_words()))


@functools.cache
def _compiled(function: Callable[..., int]) -> Any:
    return compile_function(function, (OBJECT, OBJECT))


def _source(word: Any, starts: dict[int, int]) -> int | None:
    """The argument that a launch's word comes from, or None if it was made for that launch."""
    if type(word) is Watched:
        return word.position if word.is_fp32 else None
    if isinstance(word, int | float) or not word.size:
        return _CONSTANT
    return starts.get(word.ctypes.data)


def _describe(launch: Launch, arrays: dict[int, Array], entry: Array) -> None:
    """Writes the launch into the entry, if each of its words is a constant or an argument."""
    starts = {as_word(array): position for position, array in arrays.items()}
    sources = [_source(word, starts) for word in launch.arguments]
    if launch.size and None not in sources:
        entry[_TASK:_SOURCES] = launch.task, launch.size, launch.step, launch.passes, len(sources)
        entry[_SOURCES:_CONSTANTS][: len(sources)] = sources
        entry[_CONSTANTS:][: len(sources)] = [as_word(word) for word in launch.arguments]


def _describe_indices(op: Any, arrays: dict[int, Array], entry: Array) -> None:
    """An op has at most one array of indices."""
    parameters = PARAMETERS.get(getattr(op, "func", op).__name__, ())  # a partial sets options
    for position, indices in enumerate(parameters):
        for k, indexed in enumerate(parameters):
            if indices.below in indexed.axes:
                axis = arrays[k].shape[indexed.axes.index(indices.below)]
                entry[_INDICES:_TASK] = position, arrays[position].size, axis


def _private(arg: Any) -> Any:
    """A view for an array or tensor, so that no other thread can change a call's signature."""
    if isinstance(arg, Tensor):
        return Tensor(arg._array.view())
    return np.asarray(arg).view() if isinstance(arg, np.ndarray) else arg


def _arrays(private: list[Any]) -> dict[int, Array]:
    """By position. `isinstance` would count as reading a watched scalar."""
    bare = (arg._array if type(arg) is Tensor else arg for arg in private)
    return {k: arg for k, arg in enumerate(bare) if type(arg) is np.ndarray}


class Shortcut:
    """One op's signatures."""

    attempt: Callable[[tuple[Any, ...]], int]

    def __init__(self) -> None:
        self._plan = np.zeros(_ENTRIES + MOST_SIGNATURES * _ENTRY, np.int64)
        self._plan[_SHARED_STATE] = POOL.shared_state
        self._entries = self._plan[_ENTRIES:].reshape(MOST_SIGNATURES, _ENTRY)
        self._numbers = itertools.count()
        self._known_by_address: dict[int, list[Any]] = {}  # kept, so that no address is reused
        self._storing = threading.Lock()
        # Only the GIL keeps the plan and the tensors from changing while `_attempt` reads them.
        if sysconfig.get_config_var("Py_GIL_DISABLED") or not layouts.verified():
            self.attempt = lambda args: DECLINED
        else:
            self.attempt = functools.partial(_compiled(_attempt), self._plan)

    def learn(self, op: Callable[..., None], args: tuple[Any, ...]) -> None:
        """Makes the call in Python, and notes its launch if that can be repeated."""
        private = {id(arg): _private(arg) for arg in args}
        given = [private[id(arg)] for arg in args]
        arrays, entry = _arrays(given), np.zeros(_ENTRY, np.int64)
        mixed = _compiled(_sign)(entry, tuple(given))

        reads: list[int] = []
        for k, arg in enumerate(args):
            if isinstance(arg, float):
                given[k] = Watched(float.__float__(arg), k, reads)
        with recording() as launches:
            op(*given)
        resized = [k for k, array in _arrays(given).items() if array is not arrays[k]]
        for k in resized:
            args[k].array = given[k].array

        others = [arg for k, arg in enumerate(args) if k not in arrays and arg is given[k]]
        constant = all(isinstance(arg, _IMMUTABLE) for arg in others)
        if len(launches) == 1 and constant and not reads and not resized:
            _describe(launches[0], arrays, entry)
            _describe_indices(op, arrays, entry)
        self._store(entry, mixed, others)

    def _store(self, entry: Array, mixed: int, known_by_address: list[Any]) -> None:
        # It never waits, since the lock's owner may have been interrupted, or lost in a fork.
        if not self._storing.acquire(blocking=False):
            return
        try:
            number = next(self._numbers) % MOST_SIGNATURES
            self._plan[_HASHES + number] = 0  # no call matches the entry until it is whole
            self._entries[number], self._known_by_address[number] = entry, known_by_address
            self._plan[_HASHES + number] = mixed
            self._plan[_USED] = max(self._plan[_USED], number + 1)
        finally:
            self._storing.release()
