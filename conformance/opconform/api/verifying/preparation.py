"""Decides, from the options and a first trace, which tensors are drawn and differentiated."""

import numpy as np

from opconform.api.tracing.traced_op import TracedOp
from opconform.api.verifying.arguments import Slot
from opconform.api.verifying.attempt import call_of
from opconform.api.verifying.results import GRADIENT
from opconform.api.verifying.subject import ReferenceRaised, Subject
from opconform.errors import NotJudged, UsageError
from opconform.numerics.formats import wide
from opconform.numerics.formula import steps
from opconform.ops import unknown


def prepare(subject: Subject) -> TracedOp:
    """Gives the example's op."""
    try:
        op = subject.trace(subject.example)
        _apply_options(subject, op)
        _choose_parameters(subject, op)
        if subject.options.backward:
            subject.differentiate([slot.name for slot in _differentiated(subject)])
            op = subject.trace(subject.example)
    except ReferenceRaised as error:
        raise UsageError(f"the reference raised {error}") from error.__cause__
    if subject.options.backward and not any(name.endswith(GRADIENT) for name in op.results):
        raise NotJudged(f"{op}: the reference has no gradient to judge")
    if op.guards and (guard := call_of(subject, subject.example).broken_guard()):
        why = "Its value depends on how a kernel rounds, so keep it in a tensor."
        raise NotJudged(f"{op}: verify cannot trace {guard.what}\n  {why}")
    return op


def _apply_options(subject: Subject, op: TracedOp) -> None:
    slots, options = subject.slots, subject.options
    for names, known in (
        (options.axes, [*slots]),
        ((*options.ranges, *options.fixed), [*slots, *subject.scalars]),
    ):
        if strange := [name for name in names if name not in known]:
            raise unknown("argument", str(strange[0]), known)
    for name, slot in slots.items():
        slot.fixed |= name in options.fixed
        implied = (0, 1) if name in subject.probabilities else slot.range
        low, high = slot.range = options.ranges.get(name, implied)
        if np.any((wide(slot.example) < low) | (wide(slot.example) > high)):
            raise UsageError(f"the example's {name} lies outside its range, {low} to {high}")
    # Sizes and offsets that Python reads may be valid only together.
    for term in steps(guard.term for guard in op.guards):
        if term.step == "argument" and slots[term.name].example.dtype.kind == "i":
            slots[term.name].fixed |= term.name not in options.ranges


def _choose_parameters(subject: Subject, op: TracedOp) -> None:
    """A parameter is drawn if the kernel reads it. So is one that the kernel has too and whose
    elements are all equal, since the example cannot show that the kernel ignores that."""
    used = {term.name for term in op.steps}
    slots = [slot for slot in subject.slots.values() if slot.in_module]
    for slot in slots:
        slot.fixed |= not (slot.fmt.precision and slot.name in used)
    unsure = [slot for slot in slots if not slot.fixed and slot.kernel_tensor is not slot.tensor]
    read = subject.read_by_kernel(unsure)
    for slot in (slot for slot in unsure if slot not in read):
        slot.ignored = True
        slot.fixed = slot.kernel_tensor is None or np.unique(wide(slot.example)).size > 1


def _differentiated(subject: Subject) -> list[Slot]:
    """The arguments that require a gradient, or all if none does, and the kernel's parameters."""
    floats = [slot for slot in subject.slots.values() if slot.fmt.precision >= 8]
    given = [slot for slot in floats if slot.role == "argument"]
    shared = [s for s in floats if s.in_module and (s.kernel_tensor is not None or not s.ignored)]
    wanted = [slot for slot in given if slot.tensor.requires_grad] or given
    return wanted + [slot for slot in shared if slot.tensor.requires_grad]
