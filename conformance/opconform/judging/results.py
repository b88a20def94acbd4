"""The verdict on one clause, and the JSON file that holds a run's verdicts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal, get_args

from opconform import files
from opconform.errors import UsageError
from opconform.ports.declaration import Declaration

FORMAT_VERSION = 1
MOST_BYTES = 2**26

Status = Literal["passed", "failed", "xfailed", "unsupported", "not_run"]
STATUSES: tuple[Status, ...] = get_args(Status)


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
    """Of a failure: `value`, `memory`, `library`, `exception`, `crash`, `hang` and so on."""
    diagnosis: str | None = None
    failure_file: str | None = None
    limits: dict[str, int] = field(default_factory=dict)


@dataclass
class Report:
    port: str
    declaration: Declaration
    seed: int
    profile: str
    results: list[Result]
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)
    """What was not asked for, and waivers that are no longer needed."""
    opconform: str = field(default_factory=lambda: version("opconform"))
    date: str = field(default_factory=lambda: datetime.now(UTC).date().isoformat())

    def exit_code(self) -> int:
        counts = tally(self.results)
        return 1 if counts["failed"] else 0 if counts["passed"] else 2

    def write(self, path: Path) -> None:
        files.write_json(path, {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def read(cls, path: Path) -> "Report":
        document = files.read_json(path, "results file", FORMAT_VERSION, MOST_BYTES)
        try:
            return files.parse(cls, document)
        except TypeError as error:
            raise UsageError(f"{path} is not a results file: {error}") from None


def tally(results: Iterable[Result]) -> Counter[Status]:
    return Counter(result.status for result in results)


def overall(results: Iterable[Result]) -> Status:
    """The status that stands for a group of results, such as one op in one dtype."""
    counts = tally(results)
    order: tuple[Status, ...] = ("failed", "xfailed", "passed", "unsupported")
    return next((status for status in order if counts[status]), "not_run")
