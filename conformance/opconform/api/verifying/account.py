"""The lines that tell of a failure."""

import numpy as np

from opconform.api.verifying.shrink import Shrinker
from opconform.api.verifying.sizes import Sizes
from opconform.api.verifying.snippet import snippet
from opconform.api.verifying.subject import Subject
from opconform.api.verifying.trial import Trial, attempt
from opconform.judging.failure import Failure
from opconform.judging.oracle import Outputs
from opconform.numerics.formats import wide


def account(
    subject: Subject, sizes: Sizes, clause: str, trial: Trial, previous: Outputs | None
) -> list[str]:
    """`previous` are the outputs of the last call that passed."""
    assert trial.violation
    stale = _is_stale(trial, previous)
    # Once a kernel has raised, a GPU may be of no further use.
    raised = trial.violation.kind == "exception"
    recurs = raised or stale or bool(attempt(subject, trial.inputs).violation)
    if alone := recurs and not stale:
        trial = trial if raised else Shrinker(subject, sizes, trial).run()
    assert trial.call and trial.violation
    lines = Failure(trial.call, trial.violation, recurrence=None if recurs else "once").lines()
    lines += ["These are the last call's results: look for state kept between calls."] * stale
    code = snippet(subject, clause, trial.inputs if alone else None)
    return [*lines, *_advice(subject, trial), "To reproduce it:", *(f"  {line}" for line in code)]


def _is_stale(trial: Trial, previous: Outputs | None) -> bool:
    if not (previous and trial.outputs and trial.violation and trial.violation.mismatch):
        return False
    old, new = (wide(each[trial.violation.mismatch.output]) for each in (previous, trial.outputs))
    return np.array_equal(old, new) and np.unique(new).size > 2


def _advice(subject: Subject, trial: Trial) -> list[str]:
    lines = []
    if differing := ", ".join(subject.differing):
        lines.append(f"The kernel's {differing} and the reference's hold different values.")
    slots = subject.slots.items()
    if ignored := [n for n, slot in slots if slot.ignored and trial.inputs[n] is not slot.example]:
        lines.append(
            f"The kernel's results do not change with {', '.join(ignored)}."
            f" If it is meant to keep a copy, pass fixed={ignored}."
        )
    return lines
