"""The threads that share a task's parts.

Numba's own layers abort after a fork (OpenMP) or on concurrent use (workqueue), and wait for every
thread, even one that the system has set aside. Here the caller works too and takes any part that
nobody has begun, so it never waits for a helper to wake, and finishes alone if none does.
"""

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from refops.jit import layouts, native
from refops.jit.cache import compile_function, inline
from refops.jit.native import (
    OBJECT,
    Words,
    address_of,
    atomic_add,
    atomic_load,
    call,
    elements,
    fence,
    sched_yield,
    words_at,
)
from refops.watched import Watched

THREADED = 1 << 16  # elements from which threads pay
_PARTS_PER_THREAD = 4  # so that the others can take over from one that is late

# The words of the threads' shared state, in groups of one cache line.
_LINE = 8
_GATE = 0  # twice the helpers at work, plus 1 while more may join
_ROUND, _TASK, _WORDS, _SIZE, _STEP, THREADS = range(_LINE, _LINE + 6)
_CALLERS, _AWAKE = 2 * _LINE, 2 * _LINE + 1  # how many callers, and helpers that are not asleep
_NEXT = 3 * _LINE  # a line per thread: where the next part of its share begins

# The notes of a launch in several passes: two words, and from element NOTES on, the parts' own.
PASS, STEP, NOTES = 0, 1, 4
MOST_PARTS, _MOST_PASSES = 512, 3
_room_for_notes = native.room_for(NOTES + (_MOST_PASSES - 1) * MOST_PARTS)

_IDLE_YIELDS = 1000  # about 0.2 ms, after which a helper sleeps
_SPINS_BEFORE_YIELD = 200_000  # about 0.1 ms, after which the caller yields its core


def step(size: int, unit: int, threads: int, cost: int = 1) -> int:
    """The elements in each part but the last."""
    if size * cost < THREADED:
        return size
    parts = min(threads * _PARTS_PER_THREAD, 2 * (size * cost // THREADED), MOST_PARTS)
    return -(-size // (parts * unit)) * unit


@inline
def is_ready(shared_state: Words, size: int, step: int) -> bool:
    """Whether as many helpers are awake as these parts can use."""
    useful = min(shared_state[THREADS] - 1, (size - 1) // step)
    return bool(atomic_load(shared_state, _AWAKE) >= useful)


@inline
def _work(shared_state: Words, me: int) -> None:
    """Runs this thread's share, which its cache may still hold, and then what is left of others."""
    size, step, threads = shared_state[_SIZE], shared_state[_STEP], shared_state[THREADS]
    share = -(-size // (step * threads)) * step
    for k in range(threads):
        owner = (me + k) % threads
        counter, end = _NEXT + owner * _LINE, min(size, (owner + 1) * share)
        start = owner * share + atomic_add(shared_state, counter, step)
        while start < end:
            call(shared_state[_TASK], words_at(shared_state[_WORDS]), start, min(end, start + step))
            start = owner * share + atomic_add(shared_state, counter, step)
    fence()


@inline
def _run_with_helpers(shared_state: Words, task: int, words: Words, size: int, step: int) -> None:
    shared_state[_TASK], shared_state[_WORDS] = task, address_of(words)
    shared_state[_SIZE], shared_state[_STEP] = size, step
    for thread in range(shared_state[THREADS]):
        shared_state[_NEXT + thread * _LINE] = 0
    atomic_add(shared_state, _GATE, 1)
    atomic_add(shared_state, _ROUND, 1)
    _work(shared_state, 0)
    atomic_add(shared_state, _GATE, -1)
    spins = 0
    while atomic_load(shared_state, _GATE):
        spins += 1
        if spins > _SPINS_BEFORE_YIELD:
            sched_yield()


@inline
def run_parts(
    shared_state: Words, task: int, words: Words, size: int, step: int, passes: int
) -> None:
    """Calls the task on each `step` elements of `size`. Only a small call keeps the GIL.

    A pass begins when the one before has ended. With several, the second word becomes the address
    of the notes, where each part has room for an element in each pass but the last.
    """
    if step >= size and size < THREADED and passes == 1:
        call(task, words, 0, size)
        return
    notes, interpreter = _room_for_notes(), native.release_gil()
    if passes > 1:
        words[1], notes[STEP] = address_of(notes), step
    helpers_are_busy = atomic_add(shared_state, _CALLERS, 1)
    for number in range(passes):
        notes[PASS] = number
        if helpers_are_busy:
            for start in range(0, size, step):
                call(task, words, start, min(size, start + step))
            fence()
        else:
            _run_with_helpers(shared_state, task, words, size, step)
    atomic_add(shared_state, _CALLERS, -1)
    native.take_gil(interpreter)


def _lead(shared_state: int, task: int, size: int, step: int, passes: int, arguments: Any) -> bool:
    """Runs the task on `as_word` of each argument, unless one is of a kind that it cannot read."""
    items, words = words_at(arguments), native.new_words()
    for k in range(items[native.LENGTH]):
        item = words_at(items[native.ITEMS + k])
        if native.is_int(item):
            words[k] = native.int_value(item)
        elif native.is_float(item):
            words[k] = item[native.VALUE]
        elif not native.is_array(item):
            return False
        elif elements(item):
            words[k] = item[native.DATA]
    run_parts(words_at(shared_state), task, words, size, step, passes)
    return True


def _lead_words(
    shared_state: int, task: int, size: int, step: int, passes: int, words: int
) -> None:
    run_parts(words_at(shared_state), task, words_at(words), size, step, passes)


def as_word(argument: Any) -> int:
    """An int, float or array as a task takes it. The address of an empty array is 0."""
    if type(argument) is Watched:
        argument = argument.value
    if isinstance(argument, int):
        return argument
    if isinstance(argument, float):
        return native.float_bits(argument)
    return int(argument.ctypes.data) if argument.size else 0


def _help(address: int, me: int) -> None:
    shared_state, seen, idle = words_at(address), 0, 0
    atomic_add(shared_state, _AWAKE, 1)
    while idle < _IDLE_YIELDS:
        latest = atomic_load(shared_state, _ROUND)
        if latest != seen:
            seen, idle = latest, 0
            if atomic_add(shared_state, _GATE, 2) & 1:
                _work(shared_state, me)
            atomic_add(shared_state, _GATE, -2)
        # If another process wants this core, let it have it now and not in the middle of a part.
        sched_yield()
        idle += 1
    atomic_add(shared_state, _AWAKE, -1)


@functools.cache
def _leader() -> Any:
    return compile_function(_lead, (*[types.int64] * 5, OBJECT))


@functools.cache
def _words_leader() -> Any:
    return compile_function(_lead_words, (types.int64,) * 6)


@functools.cache
def _helper() -> Any:
    return compile_function(_help, (types.int64, types.int64), nogil=True)


class Launch(NamedTuple):
    task: int
    size: int
    step: int
    arguments: tuple[Any, ...]
    passes: int


class _Recorder(threading.local):
    launches: list[Launch] | None = None


_RECORDER = _Recorder()


@contextlib.contextmanager
def recording() -> Iterator[list[Launch]]:
    """Gives the launches that this thread makes meanwhile."""
    outer, _RECORDER.launches = _RECORDER.launches, []
    try:
        yield _RECORDER.launches
    finally:
        _RECORDER.launches = outer


class Pool:
    """A caller and `threads - 1` helpers, which start when first needed."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        words = np.empty(_NEXT + (threads + 1) * _LINE, np.int64)
        self._shared_state = words[-words.ctypes.data // words.itemsize % _LINE :]
        self.shared_state: int = self._shared_state.ctypes.data
        self.reset()

    def reset(self) -> None:
        """Forgets the helpers, as a forked child must."""
        self._shared_state.fill(0)
        self._shared_state[THREADS] = self.threads
        self._wakeup = threading.Condition()
        self._helpers: list[threading.Thread] = []
        self._calls = 0
        self._open = True

    def run(
        self, task: int, size: int, step: int, arguments: tuple[Any, ...], passes: int = 1
    ) -> None:
        """Calls the task on each `step` elements of `size`."""
        if _RECORDER.launches is not None:
            _RECORDER.launches.append(Launch(task, size, step, arguments, passes))
        if step < size:
            self._wake(min(self.threads - 1, (size - 1) // step))
        if size and not (
            layouts.verified() and _leader()(self.shared_state, task, size, step, passes, arguments)
        ):
            words = np.array([as_word(argument) for argument in arguments], np.int64)
            _words_leader()(self.shared_state, task, size, step, passes, words.ctypes.data)

    def close(self) -> None:
        """Ends the helpers. Later calls run in the caller alone."""
        with self._wakeup:
            self._open = False
            self._calls += 1
            self._wakeup.notify_all()
        for helper in self._helpers:
            helper.join()

    def _wake(self, count: int) -> None:
        _helper()  # compiled by the caller, so that no helper holds Numba's lock at a fork
        # If no more threads can start, the existing ones do the work.
        with self._wakeup, contextlib.suppress(RuntimeError):
            self._calls += 1
            self._wakeup.notify(count)
            while self._open and len(self._helpers) < count:
                me = len(self._helpers) + 1
                helper = threading.Thread(target=self._serve, args=[me], name="refops", daemon=True)
                helper.start()
                self._helpers.append(helper)

    def _serve(self, me: int) -> None:
        calls = 0
        while self._open:
            calls = self._sleep(calls)
            _helper()(self.shared_state, me)

    def _sleep(self, calls: int) -> int:
        """Waits until the count of calls changes. The counter prevents a lost wake-up."""
        with self._wakeup:
            self._wakeup.wait_for(lambda: self._calls != calls)
            return self._calls


POOL = Pool(numba.config.NUMBA_NUM_THREADS)
os.register_at_fork(after_in_child=POOL.reset)
atexit.register(POOL.close)
