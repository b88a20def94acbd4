"""Decides whether what a port did with one call breaks the contract."""

from collections import Counter
from dataclasses import dataclass, field, replace

from opconform.judging.display import describe_mismatch, describe_type
from opconform.judging.oracle import Mismatch, Outputs, judge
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
    """Nothing was wrong with a call, but it could not show all that it was made for."""

    def __init__(self, why: str, in_part: bool = False) -> None:
        super().__init__(why)
        self.why, self.in_part = why, in_part


@dataclass
class Unjudged:
    """Counts the calls of a clause in which nothing was wrong, but not everything was judged."""

    wholly: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    def add(self, error: NotJudgedError) -> None:
        self.wholly += not error.in_part
        self.reasons[error.why] += 1

    def note(self, calls: int) -> str:
        if self.wholly == calls:
            return "; ".join(self.reasons).replace("some elements", "its inputs")
        return "; ".join(f"in {count} of its calls {why}" for why, count in self.reasons.items())


def violation_in(call: Call, outcome: Outcome) -> Violation | None:
    misuse = call.misuse
    if outcome.raised in FATAL:
        return Violation(str(outcome.raised), f"the port {outcome.message}")
    if outcome.trespass:
        return Violation("memory", f"the port {outcome.trespass}")
    if misuse and outcome.no_tensor in misuse.passed and outcome.raised in REFUSALS:
        raise NotJudgedError("the port's TENSOR refuses the dtype or shape to be passed")
    if misuse and misuse.blame:
        return _expect_error(call, misuse.blame, outcome)
    if misuse and misuse.may_raise and outcome.raised == "error":
        return None
    if outcome.raised:
        return Violation(outcome.raised, f"the port raised {outcome.message}")
    if outcome.changed:
        return Violation("memory", f"the port changed its input {outcome.changed[0]}")
    found = _check_storage(call, outcome) or wrong_value(call, _as_declared(call, outcome))
    if not found:
        _check_tensors_showed_it(call, outcome)
    if found and outcome.remark:
        return replace(found, message=f"{found.message}; {outcome.remark}")
    return found


def _check_tensors_showed_it(call: Call, outcome: Outcome) -> None:
    layout, misuse = call.layout, call.misuse
    placed = layout.offsets or layout.edge or layout.strides or layout.shift is not None
    if placed and outcome.copied:
        raise NotJudgedError("the port's TENSOR copies, so the suite cannot place its arrays")
    if outcome.storage_hidden and misuse and misuse.is_well_formed:
        raise NotJudgedError("a tensor's .array is a copy, which does not tell where it lies")


def wrong_value(call: Call, outputs: Outputs) -> Violation | None:
    judgement = judge(call, outputs)
    if judgement.mismatch:
        return Violation("value", describe_mismatch(call, judgement), judgement.mismatch)
    if judgement.unjudged:
        in_part = judgement.unjudged < judgement.elements
        raise NotJudgedError("the formula gives no result for some elements", in_part)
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
    for names in ((call.op.name,), blame):
        if not set(names) & set(outcome.named):
            lacks = f"does not name {names[0]} (ERROR_NAMES can give it another name)"
            return Violation("library", f"the error {lacks}: {outcome.message}")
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
