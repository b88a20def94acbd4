"""Runs clauses on a port and gives each a verdict. The command line and pytest both use this."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from opconform.errors import MemoryShortage, UsageError
from opconform.inputs.shapes import fold
from opconform.judging import memory, waivers
from opconform.judging.failure import Failure, kept
from opconform.judging.failure_files import FailureFiles
from opconform.judging.history import History, Receiver, Step
from opconform.judging.properties import PROFILES, Case, Property, Stop
from opconform.judging.selection import Item, Selection
from opconform.judging.verdicts import Cause, Result
from opconform.judging.violations import FATAL, REFUSALS, Violation, violation_in
from opconform.numerics.fp_mode import default_mode
from opconform.ops import OPS
from opconform.ports.port import Port
from opconform.spec import Call, Clause, Dtypes, Op, call_file

HUNG_CLAUSES = 2
"""After so many of an op's clauses have hung, its others are not run."""


class Explains(Protocol):
    def explain(self, prop: Property, failure: Failure, clauses_judged: int) -> None:
        """Makes `failure` easier to act on. It may call and restart the port."""


class Runner:
    def __init__(
        self,
        port: Port,
        selection: Selection,
        waived: Sequence[waivers.Waiver] = (),
        failures_dir: Path | None = None,
        explainer: Callable[[History], Explains] | None = None,
    ) -> None:
        """With no `explainer`, a failure is reported as it was found."""
        self.port, self.selection = port, selection
        self.waived, self.failures_dir = waived, failures_dir
        self.items = selection.items(port.declaration.kind == "library", port.declaration.claims)
        self._history, self._judged = History(port), 0
        self._explainer = explainer(self._history) if explainer else None
        self._refusals: dict[tuple[Op, Dtypes], str | None] = {}
        """The port's words if it refuses every call in these dtypes, and None if it takes any."""
        self._found: dict[Item, tuple[int, Failure | None]] = {}
        """Failures that `_refusal` met before their clause's turn, and that may not show again."""
        self._fatal: set[Op] = set()
        self._hung: defaultdict[Op, set[str]] = defaultdict(set)

    @default_mode()
    def verdict(self, clause: Clause, dtypes: Dtypes) -> Result:
        start, prop = time.monotonic(), self.property(clause, dtypes)
        result = Result(clause.op.name, clause.id, [fmt.name for fmt in dtypes], "not_run")
        result.limits = self.port.declaration.limits
        try:
            if obstacle := self._obstacle(prop):
                result.cause, result.reason = obstacle
            else:
                self._judge(prop, result)
                waivers.apply(self.waived, result)
        except (MemoryError, MemoryShortage) as error:  # a port's own come back in an Outcome
            result.cause = "memory"
            result.reason = f"memory ran short in the suite: {str(error) or 'none is left'}"
        result.seconds = round(time.monotonic() - start, 4)
        return result

    def property(self, clause: Clause, dtypes: Dtypes) -> Property:
        profile = PROFILES[self.selection.profile]
        big = profile.everything or not self.port.declaration.slow or clause.tier == "large"
        return Property(clause, dtypes, self.port.limits, self.selection.seed, profile, big)

    def _obstacle(self, prop: Property) -> tuple[Cause, str] | None:
        declaration, op = self.port.declaration, prop.clause.op
        if op.name not in declaration.ops:
            return "not_implemented", "not implemented"
        if declaration.unavailable:
            return "unavailable", declaration.unavailable
        if len(self._hung[op]) >= HUNG_CLAUSES:
            return "hung", f"the op hung in {' and '.join(sorted(self._hung[op]))}"
        if not prop.listed:
            return "declared", f"its inputs are {_why_left_out(prop)}"
        self.port.arena.reserve(0)  # gives back the memory of a large call
        shortage = memory.shortage(prop) if prop.clause.tier == "large" else ""
        return ("memory", shortage) if shortage else None

    def _judge(self, prop: Property, result: Result) -> None:
        op, dtypes = key = prop.clause.op, prop.dtypes
        # A kernel clause goes first, since its own calls nearly always settle the question.
        ask_first = key in self._refusals or prop.clause.tier != "kernel"
        failure = None if ask_first and self._refusal(op, dtypes) else self._try(prop, result)
        said = failure.violation.message if failure else ""
        if refusal := self._refusal(op, dtypes):
            result.status, result.reason = "unsupported", refusal
        elif prop.clause.tier == "large" and memory.OUT_OF_MEMORY.search(said):
            result.cause, result.reason = "memory", f"memory ran short: {said}"
        elif failure:
            self._fail(prop, failure, result)
        else:
            result.status = "passed"
            if prop.left_out:
                result.reason = f"{prop.left_out} of its inputs are {_why_left_out(prop)}"

    def _try(self, prop: Property, result: Result) -> Failure | None:
        """Makes the clause's calls, up to the first that is wrong or refused."""

        def stop_at(violation: Violation | None) -> bool:
            """The clause goes on after a waived failure, which must hide none of another kind."""
            return violation is not None and (
                violation.kind in FATAL or not waivers.covering(self.waived, result, violation.kind)
            )

        self._judged += 1
        result.calls, found = self._found.pop((prop.clause, prop.dtypes), (0, None))
        if found and stop_at(found.violation):
            return found
        result.calls, failure = self._run(prop.clause, prop.dtypes, stop_at)
        return failure or found

    def _run(
        self, clause: Clause, dtypes: Dtypes, stop_at: Callable[[Violation | None], bool]
    ) -> tuple[int, Failure | None]:
        """How many calls were made, and the failure that stopped them or else the first."""
        step = Step(clause.op, partial(self._calls, clause, dtypes), 0)
        failure: Failure | None = None

        def make(call: Call) -> None:
            nonlocal failure
            outcome = self.port.call(call)
            if call.op is not clause.op:
                if outcome.raised in FATAL:  # which its own clauses report
                    self._fatal.add(call.op)
                return
            step.count += 1
            # A port may return early for no elements before it looks at the dtype.
            if call.first.size and outcome.raised not in REFUSALS:
                self._refusals.setdefault((clause.op, dtypes), None)
            stop = stop_at(violation := violation_in(call, outcome))
            if violation and (stop or not failure):
                history = [*self._history.steps, replace(step, count=step.count - 1)]
                failure = Failure(call, violation, kept(call, outcome.outputs), history)
            if stop:
                raise Stop

        step.source(make)
        # Calls of the other tiers take minutes to make again.
        if clause.tier in ("kernel", "library"):
            self._history.record(step, fatal=bool(failure and failure.violation.kind in FATAL))
        return step.count, failure

    def _calls(self, clause: Clause, dtypes: Dtypes, receive: Receiver) -> None:
        """The same each time, so that the history need not keep them."""

        def after_relatives(call: Call) -> None:
            """Lets the other ops of the family leave behind what they will, at the same shape."""
            rows_and_width = (1, *call.first.shape)[-2:]
            for op in (OPS[name] for name in self.port.declaration.ops):
                related = op.family and op.family == call.op.family and op is not call.op
                if related and dtypes in op.dtypes and op not in self._fatal:
                    case = Case(fold(op, rows_and_width, 0), 0)
                    receive(self.property(op.clauses["formula"], dtypes).call(case))
            receive(call)

        self.property(clause, dtypes).run(after_relatives if clause.repeats > 1 else receive)

    def _refusal(self, op: Op, dtypes: Dtypes) -> str | None:
        """The port's words, if it refuses every call of every kernel clause in these dtypes.

        All those clauses are asked, whichever the run takes, so that they all tell one story.
        """
        key, words = (op, dtypes), ""

        def stop_at(violation: Violation | None) -> bool:
            nonlocal words
            if violation and violation.refusal:
                words = words or violation.message
            return key in self._refusals or bool(violation and violation.kind in FATAL)

        for clause in op.clauses.values():
            asked = key not in self._refusals and clause.tier == "kernel" and clause.only(dtypes)
            if asked and self.property(clause, dtypes).listed:
                _, failure = found = self._run(clause, dtypes, stop_at)
                if failure and not failure.violation.refusal:
                    self._found[clause, dtypes] = found
        return self._refusals.setdefault(key, words or None)

    def _fail(self, prop: Property, failure: Failure, result: Result) -> None:
        clause = prop.clause
        if failure.violation.kind == "hang":
            self._hung[clause.op].add(clause.name)
        notes = []
        try:
            if self._explainer:
                self._explainer.explain(prop, failure, self._judged)
        except (MemoryError, MemoryShortage):  # the verdict stands without its account
            notes.append("Memory ran short in the suite while it looked into this failure.")
        if failure.violation.refusal:
            message = f"{failure.violation.message}, though it takes other inputs of these dtypes"
            failure.violation = replace(failure.violation, message=message)
        if self.failures_dir:
            folder = FailureFiles(self.failures_dir, self.port.name)
            try:
                with folder.reserved(result) as path:
                    call_file.save(path, clause, failure.call, failure.earlier, folder.port)
                result.failure_file = str(path)
            except (UsageError, MemoryError) as error:  # or without its file
                notes.append(f"The input was not saved: {str(error) or 'memory ran short'}")
        result.failure, result.diagnosis = [*failure.lines(), *notes], failure.key
        result.status, result.kind = "failed", failure.violation.kind


def _why_left_out(prop: Property) -> str:
    if prop.big:
        return "beyond the port's LIMITS"
    return "too large for a slow port (--profile thorough runs them)"
