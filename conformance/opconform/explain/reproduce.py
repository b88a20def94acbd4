"""Finds what brings a failure back in a fresh process: the call alone, earlier calls, or chance."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from opconform.judging.failure import Failure, Recurrence
from opconform.judging.history import History, Step
from opconform.judging.violations import Violation
from opconform.spec import Call, Op

T = TypeVar("T")

QUICK_SECONDS = 0.5
"""A port that starts and answers within this time is restarted for every failure."""
RESTART_SECONDS = 5.0
"""For a slower port's restarts in a whole run, beside those for each op's first failure."""
SEARCH_SECONDS = 40.0
"""For confirming and cutting down the earlier calls, in a whole run."""

_MOST_TRIES, _TRIED_ELEMENTS = 200, 2**21
_QUICK_TRIES = 8
_CONFIRMATIONS = 4
"""If there is time for all, a race is taken for state with a probability of at most 4**-this."""
_MOST_CUTS = 40
_SAVED_BYTES, _UNTRIED_BYTES, _UNTRIED_STEPS = 2**28, 2**24, 4


def tries(call: Call) -> int:
    """A race may need many tries, and small calls are cheap."""
    if call.layout.concurrent:  # each try is many calls already
        return _MOST_TRIES // 20
    return min(_MOST_TRIES, 1 + _TRIED_ELEMENTS // (call.elements + 1))


class Reproducer:
    def __init__(self, history: History) -> None:
        self.history = history
        self._quickest, self._deadline = math.inf, 0.0
        self._restart_seconds, self._search_seconds = RESTART_SECONDS, SEARCH_SECONDS
        self._tried: set[Op] = set()
        self._investigated: dict[Op, Recurrence | None] = {}

    def settle(self, failure: Failure, shrunk: Call, violation: Violation) -> None:
        """Leaves in `failure` the least that fails in a fresh process, and says when it does.

        `shrunk` was found in a used process, so it may owe its failure to the calls before it.
        """
        op = failure.call.op
        first, repeated = op not in self._tried, failure.recurrence is None
        if violation.kind in ("hang", "flood"):  # each try would take the whole timeout
            failure.earlier = _latest(failure.history[-_UNTRIED_STEPS:], _UNTRIED_BYTES)[0]
        elif first or self._quickest < QUICK_SECONDS or self._restart_seconds > 0:
            self._tried.add(op)
            if repeated and self._fresh(failure, shrunk) and self._keeps_failing(failure, shrunk):
                failure.call, failure.violation = shrunk, violation
            else:
                self._investigate(failure, leads=op not in self._investigated)
        else:
            failure.recurrence = "untried" if repeated else "once"
            if op in self._investigated or not repeated:
                failure.diagnosis = None
                failure.earlier = _latest(failure.history, _UNTRIED_BYTES)[0]
            else:
                failure.call, failure.violation = shrunk, violation

    def _investigate(self, failure: Failure, leads: bool) -> None:
        call, failure.recurrence = failure.call, None
        if self._fresh(failure, call):
            self._allot_time(leads)
            keeps_failing = self._keeps_failing(failure, call)
            if not self._always(lambda: self._fresh(failure, call)):
                failure.recurrence = "race"
            elif not keeps_failing:
                failure.recurrence = "first_call"
        elif steps := self._repeats(failure) or self._suffix(failure):
            self._allot_time(leads)
            if self._always(
                lambda: self._fresh(failure, call, steps) and not self._fresh(failure, call),
                times=1 if self._investigated.get(call.op) == "state" else _CONFIRMATIONS,
            ):
                failure.recurrence, failure.diagnosis = "state", None
                failure.earlier = self._fewest(failure, steps)
                self._after(failure, failure.earlier)  # just as a replay will
            else:
                failure.recurrence = "race"
        else:
            failure.recurrence, failure.diagnosis = "once", None
            failure.earlier = _latest(failure.history[-_UNTRIED_STEPS:], _UNTRIED_BYTES)[0]
        self._investigated[call.op] = failure.recurrence
        self._search_seconds += max(self._deadline - time.monotonic(), 0)
        self._deadline = 0.0
        # State that persists would fail later clauses too. A fault that shows once in each process
        # would come back after a restart, so only a call that still fails causes one.
        if failure.recurrence in (None, "state") and self._fails(failure, call):
            self.history.restart()

    def _allot_time(self, leads: bool) -> None:
        """Takes part of the search time that is left: half for an op's first failure."""
        allowance = self._search_seconds / (2 if leads else 100)
        self._search_seconds -= allowance
        self._deadline = time.monotonic() + allowance

    def _fails(self, failure: Failure, call: Call) -> bool:
        violation = self.history.check(call)
        if violation and call is failure.call and violation.kind == failure.violation.kind:
            failure.violation = violation  # which is what a replay will show
        return violation is not None

    def _fresh(self, failure: Failure, call: Call, steps: Sequence[Step] = ()) -> bool:
        """Whether the call fails in a new process, after these steps."""
        start = time.monotonic()
        self.history.restart()
        for step in steps:
            self.history.repeat(step)
        fails, seconds = self._fails(failure, call), time.monotonic() - start
        self._quickest = min(self._quickest, seconds)
        self._restart_seconds -= seconds
        return fails

    def _after(self, failure: Failure, earlier: Sequence[Call]) -> bool:
        return self._fresh(failure, failure.call, [Step.of(call) for call in earlier])

    def _keeps_failing(self, failure: Failure, call: Call) -> bool:
        if failure.violation.kind == "crash":  # each try would load the port again
            return True
        count = min(_QUICK_TRIES, tries(call) // _QUICK_TRIES)
        return all(self._fails(failure, call) for _ in range(count))

    def _always(self, holds: Callable[[], bool], times: int = _CONFIRMATIONS) -> bool:
        """State does the same in every fresh process, and a race does not."""
        for _ in range(times):
            if not holds():
                return False
            if time.monotonic() > self._deadline:
                break
        return True

    def _repeats(self, failure: Failure) -> list[Step]:
        """Goes on with the call that has just passed, and gives its repeats before a failure."""
        counts = range(1, tries(failure.call))
        count = next((n for n in counts if self._fails(failure, failure.call)), 0)
        return [Step.of(failure.call)] * count

    def _suffix(self, failure: Failure) -> Sequence[Step]:
        """Some of the last steps of the history that bring the failure back, if any do."""
        length = 0
        while length < len(failure.history):
            length = 8 * length or 1
            if self._fresh(failure, failure.call, failure.history[-length:]):
                return failure.history[-length:]
        return []

    def _fewest(self, failure: Failure, steps: Sequence[Step]) -> Sequence[Call]:
        after = partial(self._after, failure)
        if any(step.count > 1 for step in steps):
            steps = self._cut(steps, lambda fewer: self._fresh(failure, failure.call, fewer))
        calls, whole = _latest(steps, _SAVED_BYTES)
        if not (whole or after(calls)):
            return []
        # Most caches go by shape, and a slow port has time for few tries.
        alike = [call for call in calls if _shapes(call) & _shapes(failure.call)]
        if 0 < len(alike) < len(calls) and after(alike):
            calls = alike
        return self._cut(calls, after)

    def _cut(self, items: Sequence[T], suffice: Callable[[Sequence[T]], bool]) -> Sequence[T]:
        """Drops halves, then quarters and so on, while time lasts."""
        size, left = len(items), _MOST_CUTS
        while size > 1:
            size, start = -(-min(size, len(items)) // 2), 0
            while start < len(items) > size and left and time.monotonic() < self._deadline:
                left -= 1
                if suffice(rest := [*items[:start], *items[start + size :]]):
                    items = rest
                else:
                    start += size
        return items


def _latest(steps: Sequence[Step], most_bytes: int) -> tuple[list[Call], bool]:
    """The last calls of these steps that fit in so many bytes, and whether those are all."""
    calls: deque[Call] = deque()
    total, whole = 0, True

    def add(call: Call) -> None:
        nonlocal total, whole
        calls.append(call)
        total += _bytes(call)
        while total > most_bytes:
            total, whole = total - _bytes(calls.popleft()), False

    for step in steps:
        step.repeat(add)
    return list(calls), whole


def _shapes(call: Call) -> set[tuple[object, ...]]:
    given = (arg.name for arg in call.op.inputs if call[arg.name] is not None)
    return {(name, call[name].dtype, call[name].shape) for name in given}


def _bytes(call: Call) -> int:
    return sum(getattr(value, "nbytes", 0) for value in call.expanded().args.values())
