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
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from refops.dtypes import Array
from refops.jit.cache import compile_function, inline
from refops.jit.native import ARGUMENTS, address_of, atomic_add, atomic_load, call, sched_yield

# The words of the board that the threads share, in groups of one cache line.
_LINE = 8
_GATE = 0  # twice the helpers at work, plus 1 while more may join
_ROUND, _TASK, _WORDS, _SIZE, _STEP, _THREADS = range(_LINE, _LINE + 6)
_NEXT = 2 * _LINE  # a line per thread: where the next part of its share begins

_IDLE_YIELDS = 1000  # about 0.2 ms, after which a helper sleeps
_PATIENT_SPINS = 200_000  # about 0.1 ms, after which the caller offers its core


@inline
def _work(board: Array, me: int) -> None:
    """Runs this thread's share, which its cache may still hold, and then what is left of others."""
    size, step, threads = board[_SIZE], board[_STEP], board[_THREADS]
    share = -(-size // (step * threads)) * step
    for k in range(threads):
        owner = (me + k) % threads
        counter, end = _NEXT + owner * _LINE, min(size, (owner + 1) * share)
        start = owner * share + atomic_add(board, counter, step)
        while start < end:
            call(board[_TASK], board[_WORDS], start, min(end, start + step))
            start = owner * share + atomic_add(board, counter, step)


def _lead(board: Array, task: int, size: int, step: int, arguments: Any) -> None:
    board[_TASK], board[_WORDS] = task, address_of(arguments)
    board[_SIZE], board[_STEP] = size, step
    for thread in range(board[_THREADS]):
        board[_NEXT + thread * _LINE] = 0
    atomic_add(board, _GATE, 1)
    atomic_add(board, _ROUND, 1)
    _work(board, 0)
    atomic_add(board, _GATE, -1)
    spins = 0
    while atomic_load(board, _GATE):
        spins += 1
        if spins > _PATIENT_SPINS:
            sched_yield()


def _help(board: Array, me: int) -> None:
    seen, idle = 0, 0
    while idle < _IDLE_YIELDS:
        latest = atomic_load(board, _ROUND)
        if latest != seen:
            seen, idle = latest, 0
            if atomic_add(board, _GATE, 2) & 1:
                _work(board, me)
            atomic_add(board, _GATE, -2)
        # If another process wants this core, let it have it now and not in the middle of a part.
        sched_yield()
        idle += 1


@functools.cache
def _entry_points() -> tuple[Callable[..., None], Callable[..., None]]:
    board, word = types.int64[::1], types.int64
    lead = compile_function(_lead, (board, word, word, word, ARGUMENTS), nogil=True)
    return lead, compile_function(_help, (board, word), nogil=True)


class Pool:
    """A caller and `threads - 1` helpers, which start when first needed."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.reset()

    def reset(self) -> None:
        """Forgets the helpers, as a forked child must."""
        self._board = self._new_board(self.threads)
        self._in_use = threading.Lock()
        self._bell = threading.Condition()
        self._helpers: list[threading.Thread] = []
        self._calls = 0
        self._open = True

    def run(self, task: int, size: int, step: int, arguments: tuple[Any, ...]) -> None:
        """Calls the task on each `step` elements of `size`."""
        lead = _entry_points()[0]
        if not self._in_use.acquire(blocking=False):
            lead(self._new_board(1), task, size, step, arguments)  # the helpers have a caller
            return
        try:
            self._wake(min(self.threads - 1, (size - 1) // step))
            lead(self._board, task, size, step, arguments)
        finally:
            self._in_use.release()

    def close(self) -> None:
        """Ends the helpers. Later calls run in the caller alone."""
        with self._bell:
            self._open = False
            self._calls += 1
            self._bell.notify_all()
        for helper in self._helpers:
            helper.join()

    @staticmethod
    def _new_board(threads: int) -> Array:
        words = np.zeros(_NEXT + (threads + 1) * _LINE, np.int64)
        board = words[-words.ctypes.data // words.itemsize % _LINE :]
        board[_THREADS] = threads
        return board

    def _wake(self, count: int) -> None:
        # Where the system has no more threads to give, those that there are do the work.
        with self._bell, contextlib.suppress(RuntimeError):
            self._calls += 1
            self._bell.notify(count)
            while self._open and len(self._helpers) < count:
                me = len(self._helpers) + 1
                helper = threading.Thread(target=self._serve, args=[me], name="refops", daemon=True)
                helper.start()
                self._helpers.append(helper)

    def _serve(self, me: int) -> None:
        calls = 0
        while self._open:
            calls = self._sleep(calls)
            _entry_points()[1](self._board, me)

    def _sleep(self, calls: int) -> int:
        """Waits for a call after these. A bare ring would be missed while waiting for the GIL."""
        with self._bell:
            self._bell.wait_for(lambda: self._calls != calls)
            return self._calls


POOL = Pool(numba.config.NUMBA_NUM_THREADS)
os.register_at_fork(after_in_child=POOL.reset)
atexit.register(POOL.close)
