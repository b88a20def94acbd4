"""What a port's process has been called with since it started, kept so as to do it again."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from opconform.judging.properties import Check, Stop
from opconform.judging.violations import FATAL, NotJudgedError, Violation, violation_in
from opconform.ports.port import Outcome, Port
from opconform.spec import Call, Op


@dataclass(slots=True)
class Step:
    """The first calls of a repeatable source, such as a clause. It holds none of their arrays."""

    op: Op
    source: Callable[[Check], object]
    count: int
    """Of the calls to `op`. The source may put calls to other ops before each."""

    @classmethod
    def of(cls, call: Call) -> Self:
        return cls(call.op, lambda receive: receive(call), 1)

    def repeat(self, receive: Callable[[Call], object]) -> None:
        left = self.count

        def counted(call: Call) -> None:
            nonlocal left
            left -= call.op is self.op
            if left < 0:
                raise Stop
            receive(call)

        with contextlib.suppress(Stop):
            self.source(counted)


class History:
    def __init__(self, port: Port) -> None:
        self.port = port
        self.steps: list[Step] = []

    def record(self, step: Step, fatal: bool) -> None:
        """A `fatal` step ended the process, and the next call starts another."""
        if fatal:
            self.steps.clear()
        elif self.port.restartable:
            self.steps.append(step)

    def call(self, call: Call) -> Outcome:
        """For a call that no clause can make again, which is therefore kept whole."""
        outcome = self.port.call(call)
        self.record(Step.of(call), outcome.raised in FATAL)
        return outcome

    def repeat(self, step: Step) -> None:
        step.repeat(self.port.call)
        self.record(step, fatal=False)

    def check(self, call: Call) -> Violation | None:
        try:
            return violation_in(call, self.call(call))
        except NotJudgedError:  # no element is known to be wrong
            return None

    def restart(self) -> None:
        self.port.restart()
        self.steps.clear()
