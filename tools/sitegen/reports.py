"""Reads reports/. Any report may be absent or stale, and the pages then say so."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import provenance
from opconform import files
from opconform.errors import UsageError
from opconform.judging.verdicts import Result, overall
from opconform.report import results
from opconform.report.html import Run
from opconform.report.results import Report
from peers.causes import UNEXPLAINED, Cause, Findings, explained, read_findings
from peers.libraries import LIBRARIES, Library
from peers.record import unpacked

IMPLEMENTATIONS = {
    "scalar": "Scalar",
    "jit": "JIT",
    "cuda-emulated": "CUDA on the host",
    "cuda": "CUDA",
    "front": "Front",
}


@dataclass(frozen=True)
class Record:
    path: Path
    data: dict[str, Any]
    stale: bool

    def __getitem__(self, key: str) -> Any:
        if key not in self.data:
            raise UsageError(f"{self.path} has no {key!r}")
        return self.data[key]

    def verdicts(self) -> Report:
        return unpacked(self.data) if "counts" in self.data else Report.read(self.path)


@dataclass(frozen=True)
class Peer:
    """Another library's results, and their causes."""

    library: Library
    record: Record | None

    @cached_property
    def run(self) -> Run:
        if not self.record:
            return Run(self.library.name)
        return Run(self.library.name, self.record.verdicts(), self.record.stale)

    @property
    def version(self) -> str:
        return self.record["versions"].get(self.library.package, "") if self.record else ""

    @cached_property
    def findings(self) -> Findings:
        return read_findings(self.library.key)

    @cached_property
    def causes(self) -> dict[Cause, list[Result]]:
        return explained(self.findings.causes, self.run.results)

    @property
    def is_unexplained(self) -> bool:
        return UNEXPLAINED in self.causes

    def causes_in(self, op: str, dtype: str) -> list[Cause]:
        cell = self.run.in_cell(op, dtype)
        return list(explained(self.findings.causes, cell))

    def conventions(self, op: str) -> Sequence[str]:
        return self.run.report.declaration.conventions.get(op, ()) if self.run.report else ()


@dataclass(frozen=True)
class Reports:
    root: Path
    """The checkout."""

    def _found(self, *paths: str) -> Iterator[Record]:
        for path in (self.root / "reports" / path for path in paths):
            if path.exists():
                data = files.read_json(path, "report", 1, results.MOST_BYTES)
                yield Record(path, data, "sources" in data and provenance.is_stale(data, self.root))

    def read(self, name: str) -> Record | None:
        """This machine's report, or else the recorded one."""
        return next(self._found(f"{name}.json", f"recorded/{name}.json"), None)

    def _implementation(self, key: str, name: str) -> Run:
        found = self._found(f"results/{key}.json", f"recorded/{key}.json")
        runs = [Run(name, record.verdicts(), record.stale) for record in found]
        # A machine with no GPU reports that nothing ran, which must not hide a recorded result.
        ran = (run for run in runs if overall(run.results) != "not_run")
        return next(ran, runs[0] if runs else Run(name))

    @cached_property
    def implementations(self) -> list[Run]:
        return [self._implementation(key, name) for key, name in IMPLEMENTATIONS.items()]

    @cached_property
    def peers(self) -> list[Peer]:
        return [Peer(library, self.read(f"peers/{key}")) for key, library in LIBRARIES.items()]
