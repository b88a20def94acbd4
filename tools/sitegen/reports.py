"""Reads reports/. Any report may be absent or stale, and the pages then say so."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

import provenance
from opconform import files
from opconform.errors import UsageError
from opconform.report import results
from opconform.report.html import Run, badge
from opconform.report.markup import Html, markup, tag
from opconform.report.results import Report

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

    def origin(self) -> Html:
        """When, where and with what it was measured."""
        machine = self["hardware"]
        parts = [machine.get("gpu"), machine["cpu"], f"{machine['cores']} cores", machine["system"]]
        versions = ", ".join(f"{name} {version}" for name, version in self["versions"].items())
        hardware = ", ".join(filter(None, parts))
        return tag("p.aside", f"Measured on {self['date']}: {hardware}. Versions: {versions}.")


def notice(record: Record | None, target: str) -> Html:
    """What a page must say first of a report that is absent, stale or partial."""
    if record is None:
        return tag("p", badge("not run"), " There is no report. Run ", tag("code", target), ".")
    remarks = []
    if record.stale:
        changed = f" The sources have changed since {record['date']}, when this was measured. Run "
        remarks.append(tag("p", badge("stale"), changed, tag("code", target), "."))
    if record.data.get("complete") is False:
        remarks.append(tag("p", "This run was partial, and its figures stand for that part alone."))
    return markup(remarks)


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
        runs = [Run(name, Report.read(record.path), record.stale) for record in found]
        # A machine with no GPU reports that nothing ran, which must not hide a recorded result.
        ran = (run for run in runs if results.overall(run.results) != "not_run")
        return next(ran, runs[0] if runs else Run(name))

    @cached_property
    def implementations(self) -> list[Run]:
        return [self._implementation(key, name) for key, name in IMPLEMENTATIONS.items()]

    @cached_property
    def peer_record(self) -> Record | None:
        return self.read("peers")

    @cached_property
    def peers(self) -> list[Run]:
        if not (record := self.peer_record):
            return []
        return [
            Run(name, msgspec.convert(report, Report), record.stale)
            for name, report in record["peers"].items()
        ]
