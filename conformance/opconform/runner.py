"""Runs clauses on a port and gives each a verdict. The command line and pytest both use this."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from opconform import failures, waivers
from opconform.diagnose import diagnose
from opconform.display import describe_call
from opconform.inputs.shapes import fold
from opconform.judge import Outputs
from opconform.ports.port import Port
from opconform.properties import PROFILES, Case, Property, Stop
from opconform.results import Result
from opconform.selection import Selection
from opconform.shrink import Shrinker
from opconform.spec import Call, Clause, Diagnosis, Dtypes, Op, label
from opconform.violations import Violation, violation_in

SHRINK_SECONDS = 0.015
"""What each clause adds to the time for shrinking: about what it takes to pass."""
FIRST_SHRINK_SECONDS = 2.0
HUNG_CLAUSES = 2
"""After so many of an op's clauses have hung, its others are not run."""
_DIAGNOSED_ELEMENTS = 2**17
_CONFIRMING_CALLS = 9
_INTERMITTENT = "The same input then passed: look for a race, or for state kept between calls."


@dataclass
class _Trial:
    """What a clause's calls have shown so far."""

    calls: int = 0
    accepted: bool = False
    refused: tuple[Call, Violation] | None = None
    failure: tuple[Call, Violation] | None = None
    outputs: Outputs = field(default_factory=dict)
    """Of the failing call."""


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
        self.port, self.selection, self.waived, self.failures_dir = (
            port,
            selection,
            waived,
            failures_dir,
        )
        self.profile = PROFILES[selection.profile]
        self.items = selection.items(library=port.declaration.kind == "library")
        self._refusals: dict[tuple[Op, Dtypes], tuple[Call, Violation] | None] = {}
        self._hung: defaultdict[Op, set[str]] = defaultdict(set)
        self._shrink_seconds = FIRST_SHRINK_SECONDS if explain else -math.inf

    def verdict(self, clause: Clause, dtypes: Dtypes) -> Result:
        start, names = time.monotonic(), [fmt.name for fmt in dtypes]
        result = Result(
            clause.op.name, clause.id, names, "not_run", limits=self.port.declaration.limits
        )
        held = self.property(clause, dtypes)
        result.reason = self._obstacle(held)
        if not result.reason:
            self._shrink_seconds += SHRINK_SECONDS
            self._judge(held, result)
            waivers.apply(self.waived, result)
        result.seconds = round(time.monotonic() - start, 4)
        return result

    def check(self, call: Call) -> Violation | None:
        return violation_in(call, self.port.call(call))

    def property(self, clause: Clause, dtypes: Dtypes) -> Property:
        big = self.profile.everything or not self.port.declaration.slow or clause.tier == "large"
        return Property(clause, dtypes, self.port.limits, self.selection.seed, self.profile, big)

    def _why_left_out(self, held: Property) -> str:
        return (
            "beyond the port's LIMITS"
            if held.big
            else "too large for a slow port (--profile thorough runs them)"
        )

    def _obstacle(self, held: Property) -> str:
        declaration, op = self.port.declaration, held.clause.op
        if op.name not in declaration.ops:
            return "not implemented"
        if declaration.unavailable:
            return declaration.unavailable
        if len(self._hung[op]) >= HUNG_CLAUSES:
            return f"the op hung in {' and '.join(sorted(self._hung[op]))}"
        if not held.listed:
            return f"its inputs are {self._why_left_out(held)}"
        return _memory_shortage(held) if held.clause.tier == "large" else ""

    def _judge(self, held: Property, result: Result) -> None:
        trial, op = _Trial(), held.clause.op

        def check(call: Call) -> None:
            trial.calls += 1
            outcome = self.port.call(call)
            violation = violation_in(call, outcome)
            if violation is None:
                # A port may return early for no elements before it looks at the dtype.
                trial.accepted |= call.first.size > 0
            elif violation.refusal:
                trial.refused = trial.refused or (call, violation)
            else:
                trial.failure, trial.outputs = (call, violation), _kept(call, outcome.outputs)
            if trial.failure or (trial.accepted and trial.refused):
                raise Stop

        if held.clause.tier == "kernel" or not self._refusal(op, held.dtypes):
            held.run(check)
        result.calls = trial.calls
        if not trial.failure:
            refused = trial.refused or self._refusal(op, held.dtypes)
            if refused and not trial.accepted and self._refusal(op, held.dtypes):
                result.status, result.reason = "unsupported", refused[1].message
                return
            if refused:
                call, violation = refused
                message = f"{violation.message}, though it takes other inputs of these dtypes"
                trial.failure = call, Violation(violation.kind, message)
        if trial.failure:
            self._explain(held, *trial.failure, trial.outputs, result)
        else:
            result.status = "passed"
            result.reason = (
                f"{held.left_out} of its inputs are {self._why_left_out(held)}"
                if held.left_out
                else ""
            )

    def _refusal(self, op: Op, dtypes: Dtypes) -> tuple[Call, Violation] | None:
        """Whether the port turns down a plain call, which all its other answers must agree with."""
        if (op, dtypes) not in self._refusals:
            call = self.property(op.clauses["formula"], dtypes).call(
                Case(fold(op, (8, 128), 0), 0)
            )
            violation = self.check(call)
            self._refusals[op, dtypes] = (
                (call, violation) if violation and violation.refusal else None
            )
        return self._refusals[op, dtypes]

    @np.errstate(all="ignore")
    def _explain(
        self, held: Property, call: Call, violation: Violation, outputs: Outputs, result: Result
    ) -> None:
        clause, start, notes = held.clause, time.monotonic(), []
        if violation.kind == "hang":
            self._hung[clause.op].add(clause.name)
        elif not violation.refusal and violation.kind != "flood" and self._shrink_seconds > 0:
            # One failure may use half of what is left, so that later ones are shrunk too.
            deadline = start + self._shrink_seconds / 2
            shrinker = Shrinker(call, violation, self.check, self.port.limits, deadline)
            if self.check(call) is None:
                notes = [_INTERMITTENT]
            else:
                shrinker.run()
                if violation.kind == "value" and (
                    found := self._diagnose(held, call, outputs, shrinker.call)
                ):
                    result.diagnosis = found.key
                    notes = [
                        f"Matches a known fault: {found.sentence.format(dtype=held.dtypes[0])}"
                    ]
            call, violation = shrinker.call, shrinker.violation
            self._shrink_seconds -= time.monotonic() - start
        result.status, result.kind = "failed", violation.kind
        result.failure = [*describe_call(call), violation.message, *notes]
        if self.failures_dir:
            path = self.failures_dir / f"{clause.id}-{label(held.dtypes)}.safetensors"
            result.failure_file = str(path) if failures.save(path, clause, call) else None

    def _diagnose(
        self, held: Property, call: Call, outputs: Outputs, shrunk: Call
    ) -> Diagnosis | None:
        def shown(call: Call) -> tuple[Call, Outputs]:
            outcome = self.port.call(call)
            return call, {} if outcome.raised else _kept(call, outcome.outputs)

        def more(diagnosis: Diagnosis) -> Iterator[tuple[Call, Outputs]]:
            clauses = held.clause.op.clauses
            for name in dict.fromkeys([held.clause.name, *diagnosis.tested_by]):
                if name in clauses and clauses[name].only(held.dtypes):
                    other = self.property(clauses[name], held.dtypes)
                    small = (
                        c for c in other.listed if 1 < math.prod(c.shape) <= _DIAGNOSED_ELEMENTS
                    )
                    for case in list(small)[:_CONFIRMING_CALLS]:
                        yield shown(other.call(case))

        seen = [(call, outputs) if outputs else shown(shrunk)]
        return diagnose(seen, more) if seen[0][1] and not call.misuse else None


def _kept(call: Call, outputs: Outputs) -> Outputs:
    small = 0 < call.first.size <= _DIAGNOSED_ELEMENTS
    return {name: array.copy() for name, array in outputs.items()} if small else {}


def _memory_shortage(held: Property) -> str:
    """The arrays of the largest call must fit, with a quarter to spare."""
    op, elements = held.clause.op, max(math.prod(case.shape) for case in held.listed)
    needed = (
        1.25 * elements * sum(a.format(held.dtypes).size for a in op.arrays if a.axes == op.axes)
    )
    free = psutil.virtual_memory().available
    return (
        f"needs {needed / 2**30:.0f} GiB of memory, and {free / 2**30:.0f} GiB is free"
        if needed > free
        else ""
    )
