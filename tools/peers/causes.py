"""Why a library's results differ from the contract, as causes/KEY.toml has it."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import msgspec

from opconform import files
from opconform.errors import UsageError
from opconform.judging.verdicts import STATUSES, Result
from opconform.judging.violations import FATAL
from opconform.spec import label

FOLDER = Path(__file__).with_name("causes")
KINDS = {
    "fault": "One of the library's operators is wrong by its own definition.",
    "unexplained": "The cause has not been found.",
    "limit": "The library's own documentation or source says that it cannot do this.",
    "convention": "The library means something else by the op, or promises less accuracy.",
    "skipped": "The example port leaves some calls out, which is no limit of the library.",
}
"""The gravest first."""
_STATUSES: dict[str, set[str]] = {
    "fault": {"failed"},
    "unexplained": {*STATUSES},
    "limit": {"failed", "unsupported", "not_run"},
    "convention": {"failed"},
    "skipped": {"not_run"},
}
"""Those of the results that each kind can explain. Only a fault explains a crash or a hang."""


class Cause(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    kind: Literal["fault", "unexplained", "limit", "convention", "skipped"]
    title: str
    text: str
    clauses: tuple[str, ...]
    """Patterns, like `dtypes`."""
    dtypes: tuple[str, ...] = ("*",)
    source: str = ""
    """An address at which the library says so."""
    snippet: str = ""
    """A program that shows it with the library alone."""
    prints: str = ""
    right: str = ""
    """What the snippet should print."""

    def __post_init__(self) -> None:
        if self.kind == "fault" and not (self.snippet and self.prints and self.right):
            raise ValueError(f"the fault {self.id} needs `snippet`, `prints` and `right`")
        if (self.source or self.kind == "limit") and not self.source.startswith("https://"):
            raise ValueError(f"{self.id} needs an https address as its `source`")

    def covers(self, result: Result) -> bool:
        if result.status not in _STATUSES[self.kind]:
            return False
        if result.kind in FATAL and self.kind not in ("fault", "unexplained"):
            return False
        return any(fnmatchcase(result.clause, each) for each in self.clauses) and any(
            fnmatchcase(label(result.dtypes), each) for each in self.dtypes
        )


UNEXPLAINED = Cause("unexplained", "unexplained", "Unexplained", KINDS["unexplained"], ("*",))


class Findings(msgspec.Struct, forbid_unknown_fields=True):
    about: str = ""
    """Which of the library's kernels ran, and which did not."""
    causes: list[Cause] = msgspec.field(default_factory=list, name="cause")


def read_findings(key: str) -> Findings:
    path = FOLDER / f"{key}.toml"
    text = files.read_text(path, 2**20) if path.exists() else ""
    try:
        return msgspec.toml.decode(text, type=Findings)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path}: {error}") from None


def explained(causes: Sequence[Cause], results: Iterable[Result]) -> dict[Cause, list[Result]]:
    """Each result that did not pass, under the first cause that covers it, gravest first."""
    found: dict[Cause, list[Result]] = {cause: [] for cause in [*causes, UNEXPLAINED]}
    for result in (result for result in results if result.status != "passed"):
        found[next(cause for cause in found if cause.covers(result))].append(result)
    by_kind = sorted(found, key=lambda cause: list(KINDS).index(cause.kind))
    return {cause: found[cause] for cause in by_kind if found[cause]}
