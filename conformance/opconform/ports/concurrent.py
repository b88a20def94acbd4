"""Repeats a call while other threads keep the port busy, and keeps the result that strays most.

The oracle is far slower than a kernel, so it sees only that one result. A right port passes
whichever is kept, even if its sums differ from call to call.
"""

import contextlib
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import FrameType
from typing import Any, TypeAlias

import numpy as np

from opconform.numerics.formats import Array, bits_of, wide
from opconform.ports.messages import Message

Attempt: TypeAlias = Callable[[], Message]

MOST_SECONDS = 2.0
"""After so long, no thread starts another call."""
_CPU_SECONDS = 0.02
"""Of the judged thread. In CPU time, it is interrupted about as often on a loaded machine."""
_LEAST_CALLS, _MOST_CALLS = 4, 100
_SWITCH_SECONDS, _NAP_SECONDS = 1e-5, 1e-4
_MOST_PAUSES, _PAUSE_SECONDS, _PAUSED_ELEMENTS = 400, 1e-3, 2**13


@contextlib.contextmanager
def _frequent_switches() -> Iterator[None]:
    """By default, Python would let most short kernels run to their end before it switched."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


def _went_wrong(reply: Message) -> bool:
    return bool(reply.get("raised") or reply.get("moved"))


@np.errstate(all="ignore")
def _distance(found: Array, alone: Array) -> float:
    """The greatest difference, as a share of the greatest value."""
    differs = bits_of(found) != bits_of(alone)
    if not differs.any():
        return 0.0
    difference = np.abs(wide(found[differs]) - wide(alone[differs])).max()
    relative = float(difference / np.abs(wide(alone)).max())
    return math.inf if math.isnan(relative) else relative


class Race:
    def __init__(self, judged: Attempt, outputs: Sequence[Array]) -> None:
        """`judged` makes the call once, and leaves its results in `outputs`."""
        self.judged, self.outputs = judged, outputs
        self.before = self._saved()
        self.over, self.disturbed = threading.Event(), threading.Event()
        self.failures: list[Message] = []

    def run(
        self,
        others: Sequence[Attempt],
        stream: Callable[[], AbstractContextManager[object]],
        failed: Callable[[BaseException], Message],
    ) -> Message:
        if _went_wrong(reply := self.judged()):
            return reply
        self.alone = self.worst = self._saved()
        self.deadline = time.monotonic() + MOST_SECONDS
        start = threading.Barrier(len(others) + 1)

        def work(loop: Callable[[], None]) -> None:
            try:
                start.wait()
                with stream():
                    loop()
            except BaseException as error:
                self.failures.append(failed(error))
            finally:
                self.over.set()

        loops = [*(partial(self._disturb, other) for other in others), self._repeat]
        threads = [threading.Thread(target=work, args=[loop], daemon=True) for loop in loops]
        with _frequent_switches():
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        self._restore(self.worst)
        # A failure that spoils the process comes first.
        return max(self.failures, key=lambda each: each.get("restart", False), default=reply)

    def _goes_on(self) -> bool:
        return not self.over.is_set() and time.monotonic() < self.deadline

    def _succeeds(self, attempt: Attempt) -> bool:
        if _went_wrong(reply := attempt()):
            self.failures.append(reply)
        return not _went_wrong(reply)

    def _disturb(self, attempt: Attempt) -> None:
        while self._succeeds(attempt) and self._goes_on():
            self.disturbed.set()
            # A thread that wakes takes the core from one that is in the middle of a call.
            time.sleep(_NAP_SECONDS)

    @contextlib.contextmanager
    def _line_by_line(self) -> Iterator[None]:
        """Before each line of a Python port, waits for another thread to finish a call.

        A short call is otherwise seldom interrupted at the one line that matters. The wait has a
        limit, since the port may hold a lock.
        """
        pauses, before = itertools.count(), sys.gettrace()

        def pause(frame: FrameType, event: str, _: object) -> Any:
            ours = frame.f_globals.get("__package__") == __package__
            if ours or frame.f_globals is vars(contextlib) or next(pauses) >= _MOST_PAUSES:
                return None
            if event == "line" and self._goes_on():
                self.disturbed.clear()
                self.disturbed.wait(_PAUSE_SECONDS)
            return pause

        sys.settrace(pause)
        try:
            yield
        finally:
            sys.settrace(before)

    def _repeat(self) -> None:
        furthest, enough = 0.0, time.thread_time() + _CPU_SECONDS
        short = max(output.size for output in self.outputs) <= _PAUSED_ELEMENTS
        for calls in range(1, _MOST_CALLS + 1):
            self._restore(self.before)
            with self._line_by_line() if short and calls == 2 else contextlib.nullcontext():
                if not self._succeeds(self.judged):
                    return
            if (distance := max(map(_distance, self.outputs, self.alone))) > furthest:
                furthest, self.worst = distance, self._saved()
            if not self._goes_on() or (calls >= _LEAST_CALLS and time.thread_time() > enough):
                return

    def _saved(self) -> list[Array]:
        return [output.copy() for output in self.outputs]

    def _restore(self, saved: Sequence[Array]) -> None:
        for output, values in zip(self.outputs, saved, strict=True):
            bits_of(output)[...] = bits_of(values)
