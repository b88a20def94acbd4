"""Turns a failing call into an account that a porter can act on, within a time budget."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from opconform.explain.diagnose import diagnose, home_clause
from opconform.explain.shrink import Shrinker
from opconform.judging.display import describe_call
from opconform.judging.oracle import Outputs
from opconform.judging.properties import Property
from opconform.judging.violations import Violation, violation_in
from opconform.ports.port import Port
from opconform.spec import Call, Diagnosis, Dtypes, Op

FIRST_SECONDS = 2.0
SECONDS_PER_CLAUSE = 0.015
"""About what a clause takes to pass, so a failing run takes about twice as long at most."""
_LEAST_SECONDS = 0.1
_DIAGNOSED_ELEMENTS = 2**17
_CONFIRMING_CALLS = 9


@dataclass
class Failure:
    call: Call
    violation: Violation
    outputs: Outputs = field(default_factory=dict)
    """Kept only if they are few enough to diagnose."""
    diagnosis: Diagnosis | None = None
    intermittent: bool = False

    def lines(self) -> list[str]:
        lines = [*describe_call(self.call), self.violation.message]
        if self.intermittent:
            lines.append(
                "The same input then passed: look for a race, or for state kept between calls."
            )
        if self.diagnosis:
            lines.append(self.diagnosis.about(self.call))
        return lines


def kept(call: Call, outputs: Outputs) -> Outputs:
    small = 0 < call.first.size <= _DIAGNOSED_ELEMENTS
    return {name: array.copy() for name, array in outputs.items()} if small else {}


class Explainer:
    def __init__(self, port: Port) -> None:
        self.port, self.seconds = port, FIRST_SECONDS
        self._first: dict[tuple[Op, Dtypes], Failure] = {}

    @np.errstate(all="ignore")
    def explain(self, held: Property, failure: Failure) -> None:
        """Shrinks and diagnoses. The failures that a report leads with always get some time."""
        op, violation, start = held.clause.op, failure.violation, time.monotonic()
        first = self._first.setdefault((op, held.dtypes), failure)
        home = home_clause(op, first.diagnosis.key if first.diagnosis else None)
        leads = first is failure or held.clause.name == home
        costly = violation.kind in ("hang", "flood")
        if violation.refusal or costly or not (leads or self.seconds > 0):
            return
        failure.intermittent = self._check(failure.call) is None
        if not failure.intermittent:
            # One failure may use half of what is left, so that later ones are shrunk too.
            deadline = time.monotonic() + max(self.seconds / 2, _LEAST_SECONDS * leads)
            shrinker = Shrinker(failure.call, violation, self._check, self.port.limits, deadline)
            shrinker.run()
            if violation.kind == "value" and not failure.call.misuse:
                call, outputs = failure.call, failure.outputs
                if not outputs:
                    call, outputs = self._shown(shrinker.call)
                if outputs:
                    failure.diagnosis = diagnose(call, outputs, partial(self._further_calls, held))
            failure.call, failure.violation = shrinker.call, shrinker.violation
        self.seconds -= time.monotonic() - start

    def _check(self, call: Call) -> Violation | None:
        return violation_in(call, self.port.call(call))

    def _shown(self, call: Call) -> tuple[Call, Outputs]:
        outcome = self.port.call(call)
        return call, {} if outcome.raised else kept(call, outcome.outputs)

    def _further_calls(self, held: Property, tested: Diagnosis) -> Iterator[tuple[Call, Outputs]]:
        clauses = held.clause.op.clauses
        for name in dict.fromkeys([held.clause.name, *tested.tested_by]):
            if name in clauses and clauses[name].only(held.dtypes):
                other = replace(held, clause=clauses[name])
                small = (c for c in other.listed if 1 < math.prod(c.shape) <= _DIAGNOSED_ELEMENTS)
                for case in itertools.islice(small, _CONFIRMING_CALLS):
                    yield self._shown(other.call(case))
