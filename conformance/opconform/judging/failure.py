"""A call that broke the contract, and what is known about why."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from opconform.judging.display import describe_call, describe_earlier
from opconform.judging.history import Step
from opconform.judging.oracle import Outputs
from opconform.judging.violations import Violation
from opconform.spec import Call, Diagnosis

DIAGNOSED_ELEMENTS = 2**17

Recurrence = Literal["state", "first_call", "race", "once", "untried"]
_SENTENCES: dict[Recurrence, str] = {
    "state": "This comes from state kept between calls: the same input passes in a fresh process.",
    "first_call": "It fails as the first call in a fresh process, and passes later: look at state"
    " that the first call sets up.",
    "race": "The same input fails only now and then, in a fresh process too: look for a race.",
    "once": "The same input then passed, and the failure did not come back: look for a rare race,"
    " or for state kept between calls.",
    "untried": "Not tried in a fresh process, since the port is slow to load.",
}


@dataclass
class Failure:
    call: Call
    violation: Violation
    outputs: Outputs = field(default_factory=dict)
    """Kept only if they are few enough to diagnose."""
    history: Sequence[Step] = ()
    """All that the port's process had been called with before."""
    earlier: Sequence[Call] = ()
    """The calls to make before it when it is replayed."""
    scores: Sequence[float] | None = None
    """If Hypothesis drew the call: those of the calls that it drew before. See `Property.run`."""
    diagnosis: Diagnosis | None = None
    convention: Sequence[str] = ()
    """Lines about a convention under which the outputs would be right."""
    recurrence: Recurrence | None = None
    """When the failure comes back, unless that is whenever the call is made."""

    @property
    def key(self) -> str | None:
        """The name of the fault, if it is known."""
        if self.recurrence in ("state", "race"):
            return self.recurrence
        return self.diagnosis.key if self.diagnosis else None

    def lines(self) -> list[str]:
        lines = [*describe_call(self.call), self.violation.message]
        if self.diagnosis:
            lines.append(self.diagnosis.about(self.call.dtypes))
        lines += self.convention
        if self.recurrence:
            lines.append(_SENTENCES[self.recurrence])
        if self.recurrence == "state":
            lines += describe_earlier(self.earlier, self.call) or [
                "The calls that bring it back are too large to save."
            ]
        return lines


def kept(call: Call, outputs: Outputs) -> Outputs:
    small = 0 < call.elements <= DIAGNOSED_ELEMENTS
    return {name: array.copy() for name, array in outputs.items()} if small else {}
