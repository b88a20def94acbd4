"""Runs clauses on a port and gives each a verdict. The command line and pytest both use this."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from opconform.errors import UsageError
from opconform.explain.explainer import SECONDS_PER_CLAUSE, Explainer, Failure, kept
from opconform.inputs.shapes import fold
from opconform.judging import waivers
from opconform.judging.failure_files import FailureFiles
from opconform.judging.properties import PROFILES, Case, Property, Stop
from opconform.judging.selection import Selection
from opconform.judging.verdicts import Cause, Result
from opconform.judging.violations import FATAL, Violation, violation_in
from opconform.numerics.fp_mode import default_mode
from opconform.ops import OPS
from opconform.ports.port import Port
from opconform.spec import Call, Clause, Dtypes, Op, call_file

HUNG_CLAUSES = 2
"""After so many of an op's clauses have hung, its others are not run."""
_OUT_OF_MEMORY = re.compile("SIGKILL|MemoryError|out of memory|can't allocate memory")


@dataclass
class _Trial:
    """What a clause's calls have shown so far."""

    port: Port
    is_waived: Callable[[Violation], bool]
    prelude: Callable[[Call], None] | None = None
    calls: int = 0
    accepted: bool = False
    refused: Failure | None = None
    failure: Failure | None = None
    waived: Failure | None = None
    """The clause goes on after it, so that it hides no failure of another kind."""

    def check(self, call: Call) -> None:
        self.calls += 1
        if self.prelude:
            self.prelude(call)
        outcome = self.port.call(call)
        violation = violation_in(call, outcome)
        if violation is None:
            # A port may return early for no elements before it looks at the dtype.
            self.accepted |= call.first.size > 0
        elif violation.refusal:
            self.refused = self.refused or Failure(call, violation)
        elif self.is_waived(violation) and violation.kind not in FATAL:
            self.waived = self.waived or Failure(call, violation, kept(call, outcome.outputs))
            self.accepted |= violation.kind == "value" and call.first.size > 0
        else:
            self.failure = Failure(call, violation, kept(call, outcome.outputs))
        refused = self.refused and not self.is_waived(self.refused.violation)
        if self.failure or (self.accepted and refused):
            raise Stop


class Runner:
    def __init__(
        self,
        port: Port,
        selection: Selection,
        waived: Sequence[waivers.Waiver] = (),
        failures_dir: Path | None = None,
        explain: bool = True,
    ) -> None:
        """With `explain` off, a failure is neither shrunk nor diagnosed."""
        self.port, self.selection = port, selection
        self.waived, self.failures_dir = waived, failures_dir
        self.items = selection.items(library=port.declaration.kind == "library")
        self._explainer = Explainer(port) if explain else None
        self._plain_refusals: dict[tuple[Op, Dtypes], Failure | None] = {}
        self._fatal: set[Op] = set()
        self._hung: defaultdict[Op, set[str]] = defaultdict(set)

    @default_mode()
    def verdict(self, clause: Clause, dtypes: Dtypes) -> Result:
        start, held = time.monotonic(), self.property(clause, dtypes)
        result = Result(clause.op.name, clause.id, [fmt.name for fmt in dtypes], "not_run")
        result.limits = self.port.declaration.limits
        if obstacle := self._obstacle(held):
            result.cause, result.reason = obstacle
        else:
            self._judge(held, result)
            waivers.apply(self.waived, result)
        result.seconds = round(time.monotonic() - start, 4)
        return result

    def property(self, clause: Clause, dtypes: Dtypes) -> Property:
        profile = PROFILES[self.selection.profile]
        big = profile.everything or not self.port.declaration.slow or clause.tier == "large"
        return Property(clause, dtypes, self.port.limits, self.selection.seed, profile, big)

    def _obstacle(self, held: Property) -> tuple[Cause, str] | None:
        declaration, op = self.port.declaration, held.clause.op
        if op.name not in declaration.ops:
            return "not_implemented", "not implemented"
        if declaration.unavailable:
            return "unavailable", declaration.unavailable
        if len(self._hung[op]) >= HUNG_CLAUSES:
            return "hung", f"the op hung in {' and '.join(sorted(self._hung[op]))}"
        if not held.listed:
            return "declared", f"its inputs are {_why_left_out(held)}"
        self.port.arena.reserve(0)  # gives back the memory of a large call
        shortage = _memory_shortage(held) if held.clause.tier == "large" else ""
        return ("memory", shortage) if shortage else None

    def _judge(self, held: Property, result: Result) -> None:
        def is_waived(violation: Violation) -> bool:
            return waivers.covering(self.waived, result, violation.kind) is not None

        trial = _Trial(
            self.port, is_waived, self._call_relatives if held.clause.repeats > 1 else None
        )
        if self._explainer:
            self._explainer.seconds += SECONDS_PER_CLAUSE
        if held.clause.tier == "kernel" or not self._plain_refusal(held):
            held.run(trial.check)
        result.calls = trial.calls
        said = trial.failure.violation.message if trial.failure else ""
        if held.clause.tier == "large" and _OUT_OF_MEMORY.search(said):
            result.cause, result.reason = "memory", f"memory ran short: {said}"
        elif trial.failure:
            self._fail(held, trial.failure, result)
        elif (plain := self._plain_refusal(held)) and not trial.accepted:
            result.status, result.reason = "unsupported", plain.violation.message
        elif refused := trial.refused or plain:
            message = f"{refused.violation.message}, though it takes other inputs of these dtypes"
            violation = Violation(refused.violation.kind, message)
            self._fail(held, Failure(refused.call, violation), result)
        elif trial.waived:
            self._fail(held, trial.waived, result)
        else:
            result.status = "passed"
            if held.left_out:
                result.reason = f"{held.left_out} of its inputs are {_why_left_out(held)}"

    def _call_relatives(self, call: Call) -> None:
        """Lets the other ops of the family leave behind what they will, at the same shape."""
        rows_and_width = (1, *call.first.shape)[-2:]
        for op in (OPS[name] for name in self.port.declaration.ops):
            related = op.family and op.family == call.op.family and op is not call.op
            if related and call.dtypes in op.dtypes and op not in self._fatal:
                case = Case(fold(op, rows_and_width, 0), 0)
                other = self.property(op.clauses["formula"], call.dtypes).call(case)
                if self.port.call(other).raised in FATAL:  # which its own clauses report
                    self._fatal.add(op)

    def _plain_refusal(self, held: Property) -> Failure | None:
        """Whether the port turns down a plain call, which all its other answers must agree with."""
        op, dtypes = key = held.clause.op, held.dtypes
        if key not in self._plain_refusals:
            call = self.property(op.clauses["formula"], dtypes).call(Case(fold(op, (8, 128), 0), 0))
            violation = violation_in(call, self.port.call(call))
            refused = Failure(call, violation) if violation and violation.refusal else None
            self._plain_refusals[key] = refused
        return self._plain_refusals[key]

    def _fail(self, held: Property, failure: Failure, result: Result) -> None:
        clause = held.clause
        if failure.violation.kind == "hang":
            self._hung[clause.op].add(clause.name)
        if self._explainer:
            self._explainer.explain(held, failure)
        result.status, result.kind = "failed", failure.violation.kind
        result.failure = failure.lines()
        result.diagnosis = failure.diagnosis.key if failure.diagnosis else None
        if self.failures_dir:
            folder = FailureFiles(self.failures_dir, self.port.name)
            try:
                with folder.reserved(result) as path:
                    call_file.save(path, clause, failure.call, port=folder.port)
                result.failure_file = str(path)
            except UsageError as error:  # the verdict stands without its file
                result.failure.append(f"The input was not saved: {error}")


def _why_left_out(held: Property) -> str:
    if held.big:
        return "beyond the port's LIMITS"
    return "too large for a slow port (--profile thorough runs them)"


def _memory_shortage(held: Property) -> str:
    """The arrays of the largest call must fit, with a quarter to spare."""
    op, elements = held.clause.op, max(math.prod(case.shape) for case in held.listed)
    sizes = (arg.format(held.dtypes).size for arg in op.arrays if arg.axes == op.axes)
    needed, free = 1.25 * elements * sum(sizes) / 2**30, psutil.virtual_memory().available / 2**30
    return f"needs {needed:.0f} GiB of memory, and {free:.0f} GiB is free" if needed > free else ""
