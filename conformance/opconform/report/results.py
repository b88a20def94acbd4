"""A run's verdicts, and the JSON file that holds them."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from opconform import files
from opconform.errors import UsageError
from opconform.judging.verdicts import Result
from opconform.ports.declaration import Declaration
from opconform.version import VERSION

FORMAT_VERSION = 1
MOST_BYTES = 2**26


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
    opconform: str = VERSION
    date: str = field(default_factory=lambda: datetime.now(UTC).date().isoformat())

    def write(self, path: Path) -> None:
        files.write_json(path, {"format_version": FORMAT_VERSION, **asdict(self)}, files.RESULTS)

    @classmethod
    def read(cls, path: Path) -> "Report":
        document = files.read_json(path, "results file", FORMAT_VERSION, MOST_BYTES)
        try:
            return msgspec.convert(document, cls)
        except ValueError as error:
            raise UsageError(f"{path} is not a results file: {error}") from None
