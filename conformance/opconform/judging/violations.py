"""Decides whether what a port did with one call breaks the contract."""

import re
from dataclasses import dataclass, replace

from opconform.judging.display import describe_mismatch, describe_type
from opconform.judging.oracle import Judgement, Mismatch, Outputs, judge
from opconform.ports.port import Outcome
from opconform.spec import Call

FATAL = ("crash", "hang", "flood")
REFUSALS = ("unsupported", "error")


@dataclass(frozen=True)
class Violation:
    kind: str
    """`value`, `memory`, `library`, or how the call ended: see `Outcome.raised`."""
    message: str
    mismatch: Mismatch | None = None

    @property
    def refusal(self) -> bool:
        """Whether the port said that it does not take the call."""
        return self.kind in REFUSALS


class NotJudgedError(Exception):
    """A call lies outside the range in which the contract gives a result."""

    def __init__(self, call: Call, judgement: Judgement) -> None:
        super().__init__(f"some elements of this call of {call.op} cannot be judged")
        self.in_part = judgement.unjudged < judgement.elements


@dataclass
class Unjudged:
    """Counts the calls of a clause in which nothing was wrong, but not everything was judged."""

    in_part: int = 0
    wholly: int = 0

    def add(self, error: NotJudgedError) -> None:
        self.in_part += error.in_part
        self.wholly += not error.in_part

    def note(self, calls: int) -> str:
        if self.wholly == calls:
            return "the formula gives no result for its inputs"
        count = self.in_part + self.wholly
        text = f"in {count} of its calls the formula gives no result for some elements"
        return text if count else ""


def violation_in(call: Call, outcome: Outcome) -> Violation | None:
    misuse = call.misuse
    if outcome.raised in FATAL:
        return Violation(str(outcome.raised), f"the port {outcome.message}")
    if outcome.trespass:
        return Violation("memory", f"the port {outcome.trespass}")
    if misuse and misuse.blame:
        return _expect_error(call, misuse.blame, outcome)
    if misuse and misuse.may_raise and outcome.raised == "error":
        return None
    if outcome.raised:
        return Violation(outcome.raised, f"the port raised {outcome.message}")
    if outcome.changed:
        return Violation("memory", f"the port changed its input {outcome.changed[0]}")
    found = _check_storage(call, outcome) or wrong_value(call, _as_declared(call, outcome))
    if found and outcome.message:
        return replace(found, message=f"{found.message}; {outcome.message}")
    return found


def wrong_value(call: Call, outputs: Outputs) -> Violation | None:
    judgement = judge(call, outputs)
    if judgement.mismatch:
        return Violation("value", describe_mismatch(call, judgement), judgement.mismatch)
    if judgement.unjudged:
        raise NotJudgedError(call, judgement)
    return None


def _as_declared(call: Call, outcome: Outcome) -> Outputs:
    """A vector that is added to keeps whichever shape it was passed in."""
    if not call.misuse:
        return outcome.outputs
    outputs = {name: array.reshape(call[name].shape) for name, array in outcome.outputs.items()}
    # A call with no elements writes nothing, so a resized output may hold anything.
    resized = () if call.elements else call.misuse.passed
    return {name: array for name, array in outputs.items() if name not in resized}


def _expect_error(call: Call, blame: tuple[str, ...], outcome: Outcome) -> Violation | None:
    if outcome.raised is None:
        return Violation("library", f"no error was raised about {blame[0]}")
    if outcome.raised != "error":
        return Violation("library", f"the port raised {outcome.message}, which is not its ERROR")
    if touched := [*outcome.moved, *outcome.changed]:
        return Violation("library", f"{touched[0]} was changed before the error: {outcome.message}")
    words = re.findall(r"\w+", outcome.message)
    for names in ((call.op.name,), blame):
        if not set(names) & set(words):
            return Violation("library", f"the error does not name {names[0]}: {outcome.message}")
    return None


def _check_storage(call: Call, outcome: Outcome) -> Violation | None:
    if not (call.misuse or outcome.moved):
        return None
    passed = call.misuse.passed if call.misuse else {}
    overlapping = call.layout.shared if call.misuse and call.layout.shared else ()
    for arg in call.op.arrays:
        name, right = arg.name, call.expanded()[arg.name]
        if (
            name in outcome.moved
            and name not in overlapping
            and not (arg.role == "out" and name in passed)
        ):
            return Violation("library", f"{name} did not keep its storage")
        if arg.role == "in" or right is None:
            continue
        found = outcome.outputs[name]
        right = passed.get(name, right) if arg.role == "inout" else right
        if (found.shape, found.dtype) != (right.shape, right.dtype):
            return Violation(
                "library", f"{name} is {describe_type(found)}, not {describe_type(right)}"
            )
    return None
