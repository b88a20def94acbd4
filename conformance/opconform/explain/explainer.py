"""Shrinks, diagnoses and reproduces a failing call, within a time budget."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opconform.explain.conventions import ConventionFinder
from opconform.explain.diagnose import clause_about, diagnose
from opconform.explain.reproduce import Reproducer
from opconform.explain.shrink import Shrinker
from opconform.judging.failure import DIAGNOSED_ELEMENTS, Failure, kept
from opconform.judging.history import History
from opconform.judging.oracle import Outputs
from opconform.judging.properties import Property, Stop
from opconform.judging.runner import Run
from opconform.judging.violations import Violation
from opconform.spec import Call, Diagnosis, Dtypes, Op

FIRST_SECONDS = 2.0
SECONDS_PER_CLAUSE = 0.015
"""About what a clause takes to pass, so shrinking at most doubles the time of a run."""
_CONFIRMING_CALLS = 9


class Explainer:
    def __init__(
        self, history: History, run: Run, advises: bool = True, least_seconds: float = 0.1
    ) -> None:
        """If it `advises`, it looks for a convention that explains a failure, which takes a run of
        every clause. A failure that a report leads with is shrunk for `least_seconds`, or more."""
        self.history, self._reproducer, self._spent = history, Reproducer(history), 0.0
        self._conventions = ConventionFinder(history.port.declaration, run)
        self._advises, self._least_seconds = advises, least_seconds
        self._lead_clauses: dict[tuple[Op, Dtypes], str] = {}
        """The clause that is about the fault behind each combination's first failure."""

    @np.errstate(all="ignore")
    def explain(self, prop: Property, failure: Failure, clauses_judged: int) -> None:
        op, _ = key = prop.clause.op, prop.dtypes
        leads = self._lead_clauses.get(key, prop.clause.name) == prop.clause.name
        start, left = time.monotonic(), FIRST_SECONDS + SECONDS_PER_CLAUSE * clauses_judged
        left -= self._spent
        shrunk = failure.call, failure.violation
        costly = failure.violation.kind in ("hang", "flood")
        if (leads or left > 0) and not (costly or failure.violation.refusal):
            # One failure may use half of what is left, so that later ones are shrunk too.
            shrunk = self._shrink(prop, failure, max(left / 2, self._least_seconds * leads))
        self._spent += time.monotonic() - start
        wrong_value = failure.violation.kind == "value" and not failure.call.misuse
        if self._advises and op.conventions and wrong_value:
            shown = self._as_found_and_shrunk(failure, shrunk[0])
            failure.convention = self._conventions.advice(prop, shown) if shown else ()
        if self.history.port.restartable:
            self._reproducer.settle(failure, *shrunk)
        else:
            failure.call, failure.violation = shrunk
        self._lead_clauses.setdefault(key, clause_about(op, failure.key))

    def _shrink(self, prop: Property, failure: Failure, seconds: float) -> tuple[Call, Violation]:
        """Diagnoses too, since a call that is too large for that may shrink to one that is not."""
        call, violation = failure.call, failure.violation
        check, limits = self.history.check, self.history.port.limits
        if check(call) is None:
            failure.recurrence = "once"
            return call, violation
        shrinker = Shrinker(call, violation, check, limits, time.monotonic() + seconds)
        if failure.scores is not None:
            prop.shrink(failure.scores, partial(_fails_in_time, shrinker))
        shrinker.run()
        wrong_value = violation.kind == "value" and not call.misuse
        if wrong_value and (shown := self._as_found_and_shrunk(failure, shrinker.call)):
            failure.diagnosis = diagnose(
                *shown[0], lambda it: itertools.chain(shown[1:], self._further_calls(prop, it))
            )
        return shrinker.call, shrinker.violation

    def _as_found_and_shrunk(self, failure: Failure, shrunk: Call) -> list[tuple[Call, Outputs]]:
        """Those that are small enough. An explanation must also fit the call that is printed."""
        both = [(failure.call, failure.outputs)]
        both += [self._with_outputs(shrunk)] if shrunk is not failure.call else []
        return [(call, outputs) for call, outputs in both if outputs]

    def _with_outputs(self, call: Call) -> tuple[Call, Outputs]:
        outcome = self.history.call(call)
        return call, {} if outcome.raised else kept(call, outcome.outputs)

    def _further_calls(self, prop: Property, tested: Diagnosis) -> Iterator[tuple[Call, Outputs]]:
        clauses = prop.clause.op.clauses
        for name in dict.fromkeys([prop.clause.name, *tested.tested_by]):
            if name in clauses and clauses[name].only(prop.dtypes):
                other = replace(prop, clause=clauses[name])
                small = (c for c in other.listed if 1 < math.prod(c.shape) <= DIAGNOSED_ELEMENTS)
                for case in itertools.islice(small, _CONFIRMING_CALLS):
                    yield self._with_outputs(other.call(case))


def _fails_in_time(shrinker: Shrinker, call: Call) -> bool:
    if shrinker.out_of_time:
        raise Stop
    return shrinker.fails(call)
