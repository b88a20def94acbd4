"""Runs clauses on a port and gives each a verdict. The command line and pytest both use this."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol, TypeAlias

from opconform.errors import MemoryShortage, UsageError
from opconform.inputs.limits import MOST_ALIGNMENT
from opconform.inputs.shapes import fold
from opconform.judging import memory, waivers
from opconform.judging.failure import Failure, kept
from opconform.judging.failure_files import FailureFiles
from opconform.judging.history import History, Step
from opconform.judging.oracle import Outputs
from opconform.judging.properties import Case, Check, Property, Stop
from opconform.judging.selection import Item, Selection
from opconform.judging.verdicts import Cause, Result
from opconform.judging.violations import (
    FATAL,
    REFUSALS,
    NotJudgedError,
    Unjudged,
    Violation,
    violation_in,
)
from opconform.numerics.fp_mode import default_mode
from opconform.ports.port import Port
from opconform.spec import Call, Clause, Dtypes, Layout, Op, call_file

HUNG_CLAUSES = 2
"""After so many of an op's clauses have hung, its others are not run."""


class Explains(Protocol):
    def explain(self, prop: Property, failure: Failure, clauses_judged: int) -> None:
        """Makes `failure` easier to act on. It may call and restart the port."""


@dataclass
class Trial:
    """What a clause's calls have shown."""

    calls: int = 0
    steps: int = 0
    """The emulation's."""
    failure: Failure | None = None
    """The one that stopped them, or else the first."""
    unjudged: Unjudged = field(default_factory=Unjudged)


Run: TypeAlias = Callable[[Property], Trial]
"""Makes a clause's calls, up to the first that is wrong or refused, and gives no verdict."""


class Runner:
    def __init__(
        self,
        port: Port,
        selection: Selection,
        waived: Sequence[waivers.Waiver] = (),
        failures_dir: Path | None = None,
        explainer: Callable[[History, Run], Explains] | None = None,
    ) -> None:
        """With no `explainer`, a failure is reported as it was found."""
        selection = selection.following(port.declaration.conventions)
        self.port, self.selection = port, selection
        self.waived, self.failures_dir = waived, failures_dir
        self.items = selection.items(port.declaration.kind == "library", port.declaration.claims)
        selection.check_limits(port.limits)
        self.on_judged: Callable[[Call], None] | None = None
        """Is given each call that a verdict rests on, unless it ended the port's process."""
        self._history, self._judged = History(port), 0
        run = partial(self._run, stop_at=bool)
        self._explainer = explainer(self._history, run) if explainer else None
        self._refusals: dict[tuple[Op, Dtypes], str | None] = {}
        """The port's words if it refuses every call in these dtypes, and None if it takes any."""
        self._found: dict[Item, Trial] = {}
        """Failures that `_refusal` met before their clause's turn, and that may not show again."""
        self._fatal: set[Op] = set()
        self._hung: defaultdict[Op, set[str]] = defaultdict(set)

    @default_mode()
    def verdict(self, clause: Clause, dtypes: Dtypes) -> Result:
        start, prop = time.monotonic(), self.property(clause, dtypes)
        result = Result.of(clause, dtypes, "not_run")
        result.limits, result.conventions = self.port.declaration.limits, [*clause.op.followed]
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
        declared = self.port.declaration
        prop = self.selection.property(clause, dtypes, self.port.limits, declared.slow)
        emulated = declared.emulates_source and not declared.slow
        return replace(prop, slow=True, emulated=True) if emulated else prop

    def _obstacle(self, prop: Property) -> tuple[Cause, str] | None:
        declaration, op = self.port.declaration, prop.clause.op
        if op.name not in declaration.ops:
            return "not_implemented", "not implemented"
        if declaration.unavailable:
            return "unavailable", declaration.unavailable
        if reason := hung_reason(self._hung[op]):
            return "hung", reason
        if declaration.returns and prop.clause.on_output_buffers:
            return "declared", "it does not apply, since the port returns its outputs"
        if not prop.listed:
            return "declared", f"its inputs are {_why_left_out(prop)}"
        self.port.arena.reserve(0)  # gives back the memory of a large call
        shortage = memory.shortage(prop) if prop.clause.tier == "large" else ""
        return ("memory", shortage) if shortage else None

    def _judge(self, prop: Property, result: Result) -> None:
        op, dtypes = key = prop.clause.op, prop.dtypes
        # A kernel clause goes first, since its own calls nearly always settle the question.
        ask_first = key in self._refusals or prop.clause.tier != "kernel"
        trial = Trial() if ask_first and self._refusal(op, dtypes) else self._try(prop, result)
        if aligned := self._within_its_alignment(prop, trial.failure):
            prop, trial = aligned, self._try(aligned, result)
        result.calls, failure = trial.calls, trial.failure
        said = failure.violation.message if failure else ""
        if refusal := self._refusal(op, dtypes):
            result.status, result.reason = "unsupported", refusal
        elif prop.clause.tier == "large" and memory.OUT_OF_MEMORY.search(said):
            result.cause, result.reason = "memory", f"memory ran short: {said}"
        elif failure:
            self._fail(prop, failure, result)
        elif trial.unjudged.wholly == trial.calls:
            result.cause, result.reason = "unjudged", trial.unjudged.note(trial.calls)
        elif prop.cut_down == len(prop.listed):
            result.cause, result.reason = "declared", "its sizes are beyond the port's LIMITS"
        else:
            result.status, result.reason = "passed", _what_was_left_out(prop, trial, bool(aligned))

    def _within_its_alignment(self, prop: Property, failure: Failure | None) -> Property | None:
        """The clause with aligned arrays, if it failed on others and the port needs them aligned.

        That fault belongs to the op's clause on alignment.
        """
        layout = failure.call.layout if failure else Layout()
        own = prop.clause.op.clauses.get("alignment")
        if not own or prop.clause is own or not (layout.edge or layout.shift or layout.offsets):
            return None
        limits = prop.limits
        try:
            while self._run(replace(prop, clause=own, limits=limits), bool).failure:
                if limits.alignment == MOST_ALIGNMENT:
                    return None
                limits = replace(limits, alignment=max(2 * limits.alignment, 4))
        except (MemoryError, MemoryShortage):  # the failure that was seen stands
            return None
        return None if limits is prop.limits else replace(prop, limits=limits)

    def _try(self, prop: Property, result: Result) -> Trial:
        """Makes the clause's calls, up to the first that is wrong or refused."""

        def stop_at(violation: Violation | None) -> bool:
            """The clause goes on after a waived failure, which must hide none of another kind."""
            return violation is not None and (
                violation.kind in FATAL or not waivers.covering(self.waived, result, violation.kind)
            )

        self._judged += 1
        found = self._found.pop((prop.clause, prop.dtypes), Trial())
        if found.failure and stop_at(found.failure.violation):
            return found
        trial = self._run(prop, stop_at, self.on_judged)
        trial.failure = trial.failure or found.failure
        return trial

    def _run(
        self,
        prop: Property,
        stop_at: Callable[[Violation | None], bool],
        on_judged: Callable[[Call], None] | None = None,
    ) -> Trial:
        clause, trial, scores = prop.clause, Trial(), list[float]()
        step = Step(clause.op, partial(self._calls, prop, scores), 0)

        def make(call: Call) -> Outputs | None:
            outcome = self.port.call(call)
            if call.op is not clause.op:
                if outcome.raised in FATAL:  # which its own clauses report
                    self._fatal.add(call.op)
                return None
            step.count = trial.calls = trial.calls + 1
            drawn = trial.calls > len(prop.listed) * clause.repeats
            # A port may return early for no elements before it looks at the dtype.
            if call.elements and outcome.raised not in REFUSALS:
                self._refusals.setdefault((clause.op, prop.dtypes), None)
            try:
                violation, judged = violation_in(call, outcome), outcome.raised not in FATAL
            except NotJudgedError as error:
                trial.unjudged.add(error)
                violation, judged = None, error.in_part
            if judged and on_judged:
                on_judged(call)
            stop = stop_at(violation)
            if violation and (stop or not trial.failure):
                history = [*self._history.steps, replace(step, count=step.count - 1)]
                trial.failure = Failure(call, violation, kept(call, outcome.outputs), history)
                if drawn:
                    trial.failure.scores = scores.copy()
            trial.steps += outcome.steps
            prop.spend(trial.calls, trial.steps)
            if stop:
                raise Stop
            return None if violation else outcome.outputs

        step.source(make)
        # Calls of the other tiers take minutes to make again.
        if clause.tier in ("kernel", "library"):
            fatal = trial.failure is not None and trial.failure.violation.kind in FATAL
            self._history.record(step, fatal)
        return trial

    def _calls(self, prop: Property, scores: list[float], check: Check) -> None:
        """The same each time, so that the history need not keep them."""

        def after_relatives(call: Call) -> Outputs | None:
            """Lets the other ops of the family leave behind what they will, at the same shape."""
            width = call.sizes[call.op.width]
            for op in map(self.selection.op, self.port.declaration.ops):
                related = op.family and op.family == call.op.family and op is not call.op
                if related and prop.dtypes in op.dtypes and op not in self._fatal:
                    case = Case(fold(op, (call.elements // width, width), 0), 0)
                    check(self.property(op.clauses["formula"], prop.dtypes).call(case))
            return check(call)

        prop.run(after_relatives if prop.clause.repeats > 1 else check, scores)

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
            if asked and (prop := self.property(clause, dtypes)).listed:
                trial = self._run(prop, stop_at)
                if trial.failure and not trial.failure.violation.refusal:
                    self._found[clause, dtypes] = trial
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


def hung_reason(hung: set[str]) -> str:
    """Why an op is given up after hanging in these clauses, if it is."""
    return f"the op hung in {' and '.join(sorted(hung))}" if len(hung) >= HUNG_CLAUSES else ""


def _what_was_left_out(prop: Property, trial: Trial, aligned: bool) -> str:
    unjudged = trial.unjudged.note(trial.calls)
    drawn = trial.calls > len(prop.listed) * prop.clause.repeats
    notes = {
        f"{prop.left_out} of its inputs are {_why_left_out(prop)}": prop.left_out,
        f"{prop.cut_down} of its inputs were cut down to the port's LIMITS": prop.cut_down,
        "Hypothesis found no shape within the port's LIMITS": prop.examples and not drawn,
        unjudged: unjudged,
        f"its arrays were aligned to {prop.limits.alignment} bytes, as the port needs": aligned,
    }
    return "; ".join(note for note, applies in notes.items() if applies)


def _why_left_out(prop: Property) -> str:
    if prop.has_large_shapes:
        unlimited = prop.limits.max_width is None and not prop.limits.sizes
        return (
            "too large once the op relates its sizes" if unlimited else "beyond the port's LIMITS"
        )
    spared = "the emulation" if prop.emulated else "a slow port"
    return f"too large for {spared} (--profile thorough runs them)"
