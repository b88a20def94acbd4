"""The verdict on one clause."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from opconform.spec import Clause, Dtypes

Status = Literal["passed", "failed", "xfailed", "unsupported", "not_run"]
STATUSES: tuple[Status, ...] = get_args(Status)
Cause = Literal[
    "not_implemented", "unavailable", "hung", "memory", "stopped", "declared", "vectors", "unjudged"
]
"""Why a clause did not run. `declared` stands for the port's LIMITS, SLOW or RETURNS, and
`unjudged` for inputs that have no result by the formula, or that a library's TENSOR cannot keep."""
KINDS = (
    "value",
    "memory",
    "library",
    "exception",
    "error",
    "unsupported",
    "crash",
    "hang",
    "flood",
    "outputs",
)
"""Of failure. `outputs` is a file of outputs from vectors that is missing or malformed."""


@dataclass
class Result:
    op: str
    clause: str
    dtypes: list[str]
    status: Status
    calls: int = 0
    seconds: float = 0.0
    reason: str = ""
    """Why it did not run or is waived, or what part of a passed clause was left out."""
    failure: list[str] = field(default_factory=list)
    """The input and what went wrong, line by line."""
    kind: str | None = None
    """Of a failure: one of KINDS."""
    diagnosis: str | None = None
    failure_file: str | None = None
    limits: dict[str, Any] = field(default_factory=dict)
    cause: Cause | None = None
    conventions: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, clause: Clause, dtypes: Dtypes, status: Status, **details: Any) -> Self:
        return cls(clause.op.name, clause.id, [fmt.name for fmt in dtypes], status, **details)

    @property
    def waives_formula(self) -> bool:
        """An op that is wrong on plain data has not passed, whatever the reason."""
        return self.status == "xfailed" and self.clause == f"{self.op}.formula"


def tally(results: Iterable[Result]) -> Counter[Status]:
    return Counter(result.status for result in results)


def overall(results: Iterable[Result]) -> Status:
    """The status that stands for a group of results, such as one op in one dtype."""
    counts = tally(results)
    order: tuple[Status, ...] = ("failed", "xfailed", "passed", "unsupported")
    return next((status for status in order if counts[status]), "not_run")
