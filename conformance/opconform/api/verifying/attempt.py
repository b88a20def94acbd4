"""Judges one call of the kernel."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from opconform.api.tracing.traced_op import TracedCall
from opconform.api.verifying.options import TooLarge
from opconform.api.verifying.results import Tensors
from opconform.api.verifying.rows import ALL_DISTINCT, Rows
from opconform.api.verifying.subject import ReferenceRaised, Subject
from opconform.judging.oracle import Outputs, compare
from opconform.judging.violations import NotJudgedError, Violation, violation_in
from opconform.numerics.bounds import Rules
from opconform.ports.port import Outcome
from opconform.spec import Args

LeftOut = Literal["", "in_part", "singular", "refused", "inaccurate", "far_off"]
REFERENCE_ERRORS = ReferenceRaised, TooLarge, IndexError, RuntimeError
"""From a reference, or from its indexing, on inputs that it does not take."""
_MOST_TIMES_WORSE = 8
"""A kernel that is this many times further off than the reference fails, even where both are."""


@dataclass(frozen=True)
class Attempt:
    inputs: Args
    call: TracedCall | None = None
    violation: Violation | None = None
    left_out: LeftOut = ""
    outputs: Outputs | None = None
    margins: dict[str, float] = field(default_factory=dict)
    """How far off each output may be, where PyTorch's own result leaves the bound too."""


def call_of(subject: Subject, inputs: Args, rows: Rows = ALL_DISTINCT) -> TracedCall:
    rules = Rules(any_data=True, depth=subject.options.depth)
    return subject.trace(inputs).call(inputs, rules, rows.repeats)


def violation_of(call: TracedCall, outcome: Outcome) -> Violation | None:
    if outcome.raised == "error":
        return Violation("outputs", f"the kernel {outcome.message}")
    try:
        found = violation_in(call, outcome)
    except NotJudgedError:
        return None
    return found and replace(found, message=found.message.replace("the port", "the kernel", 1))


def attempt(
    subject: Subject, inputs: Args, rows: Rows = ALL_DISTINCT, into: Tensors | None = None
) -> Attempt:
    """With `rows`, the inputs are the distinct slices. Only the whole call can fail the kernel."""
    whole = rows.expanded(inputs)
    try:
        call, op = call_of(subject, inputs, rows), subject.trace(whole) if rows.repeats else None
        unjudged = [np.broadcast_to(x.unjudged, x.value.shape) for x in call.bounds.values()]
    except REFERENCE_ERRORS:
        return Attempt(whole, left_out="refused")
    if call.broken_guard() or all(each.all() for each in unjudged):
        return Attempt(whole, call, left_out="singular")
    op = op or call.op
    outcome = subject.run(op, whole, into=into)
    violation = violation_of(call, outcome)
    # If either result strays from the repeated slices, the slices may not be independent after all.
    if rows.repeats and (violation or violation_of(call, subject.run(op, whole, kernel=False))):
        violation = violation_of(call := call_of(subject, whole), outcome)
    if violation and violation.kind in ("value", "exception"):
        own = subject.run(op, whole, kernel=False)
        if own.raised:
            return Attempt(whole, call, left_out="refused")
        if violation.mismatch:
            found, theirs = (_furthest(call, each.outputs) for each in (outcome, own))
            margins = {name: _MOST_TIMES_WORSE * distance for name, distance in theirs.items()}
            if all(found[name] <= margins[name] for name in found):
                if any(_admits_anything(call, *each) for each in margins.items()):
                    return Attempt(whole, call, left_out="far_off")
                return Attempt(whole, call, None, "inaccurate", outcome.outputs, margins)
    left_out: LeftOut = "in_part" if any(each.any() for each in unjudged) else ""
    return Attempt(whole, call, violation, left_out, outcome.outputs)


def _admits_anything(call: TracedCall, output: str, margin: float) -> bool:
    """Whether the margin would let even zeros pass."""
    sizes = np.abs(call.bounds[output].value)
    return bool(margin and margin >= sizes.max(where=np.isfinite(sizes), initial=0.0))


def _furthest(call: TracedCall, outputs: Outputs) -> dict[str, float]:
    """In each output, the greatest distance of a wrong element from its value."""
    furthest = dict.fromkeys(outputs, 0.0)
    for name, block in compare(call, outputs):
        distance = np.nan_to_num(np.abs(block.got - block.value), nan=np.inf, posinf=np.inf)
        furthest[name] = max(furthest[name], distance.max(where=~block.ok, initial=0.0))
    return furthest
