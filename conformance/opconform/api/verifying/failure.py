"""The lines that tell of a failure."""

import numpy as np

from opconform.api.verifying.attempt import Attempt, attempt
from opconform.api.verifying.shrink import Shrinker
from opconform.api.verifying.sizes import Sizes
from opconform.api.verifying.snippet import snippet
from opconform.api.verifying.subject import Subject
from opconform.judging.failure import Failure
from opconform.judging.oracle import Outputs
from opconform.numerics.formats import wide


def failure_lines(
    subject: Subject, sizes: Sizes, clause: str, failed: Attempt, previous: Outputs | None
) -> list[str]:
    """`previous` are the outputs of the last call that passed."""
    assert failed.violation
    stale = _is_stale(failed, previous)
    # Once a kernel has raised, a GPU may be of no further use.
    raised = failed.violation.kind == "exception"
    recurs = raised or stale or bool(attempt(subject, failed.inputs).violation)
    alone = recurs and not stale
    if alone and not raised:
        failed = Shrinker(subject, sizes, failed).run()
    assert failed.call and failed.violation
    lines = Failure(failed.call, failed.violation, recurrence=None if recurs else "once").lines()
    if stale:
        lines.append("These are the last call's results: look for state kept between calls.")
    code = snippet(subject, clause, failed.inputs if alone else None)
    return [*lines, *_advice(subject, failed), "To reproduce it:", *(f"  {line}" for line in code)]


def _is_stale(failed: Attempt, previous: Outputs | None) -> bool:
    if not (previous and failed.outputs and failed.violation and failed.violation.mismatch):
        return False
    old, new = (wide(each[failed.violation.mismatch.output]) for each in (previous, failed.outputs))
    return np.array_equal(old, new) and np.unique(new).size > 2


def _advice(subject: Subject, failed: Attempt) -> list[str]:
    lines = []
    if differing := ", ".join(subject.differing):
        lines.append(f"The kernel's {differing} and the reference's hold different values.")
    slots = subject.slots.items()
    if ignored := [n for n, slot in slots if slot.ignored and failed.inputs[n] is not slot.example]:
        lines.append(
            f"The kernel's results do not change with {', '.join(ignored)}."
            f" If it is meant to keep a copy, pass fixed={ignored}."
        )
    return lines
