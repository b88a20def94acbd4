"""A second process of the port, which makes each judged call again, and no other.

The verdicts need calls that nothing judges, such as those of other ops that may leave state behind
and those that shrink a failure. gcov writes its counters only when a process ends, so this one ends
after each clause.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from opconform.cli.counting import threads
from opconform.cli.counting.sources import Sources
from opconform.errors import UsageError
from opconform.judging.violations import FATAL
from opconform.ports.isolated import Isolated
from opconform.ports.port import Port
from opconform.report.coverage import gcov
from opconform.report.coverage.model import Coverage
from opconform.spec import Call

_SUMMARY = re.compile(rb"\A.{12,16}\0\0\0\xa1.{12}", re.DOTALL)
"""GCC begins each object's counters with the greatest count of the whole library."""


def counting_into(prefix: Path) -> AbstractContextManager[object]:
    """For processes that start meanwhile. The porter's own .gcda files are left alone."""
    return patch.dict(os.environ, GCOV_PREFIX=str(prefix), GCOV_PREFIX_STRIP="0")


class CountedPort:
    def __init__(self, open_port: Callable[[], Port], prefix: Path, sources: Sources) -> None:
        self.prefix, self.sources, self.coverage = prefix, sources, Coverage()
        self.lost: list[str] = []
        """The clauses during which this process died, and took its counts along."""
        self._called = self._died = False
        self._on_loading: dict[Path, tuple[bytes, Coverage]] = {}
        self._hidden: set[Path] = set()
        """The counters of objects that have no source to show."""
        self._outside: list[str] = []
        with counting_into(prefix):
            self.port = open_port()

    def start(self, first: Call | None) -> None:
        """Finds what loading alone runs, and refuses a port that cannot be counted.

        `first` lets a port load its library in its first call. It does not count.
        """
        self.port.restart()
        self._on_loading = {path: (data, counts) for path, data, counts in self._written()}
        if first:
            self.count(first)
            assert isinstance(self.port.executor, Isolated)
            if process := self.port.executor.process:
                threads.check_build(process.pid)
            self.port.restart()
            list(self._written())
            self._called = self._died = False
        self._check_something_is_shown()

    def count(self, call: Call) -> None:
        """Alone: the calls that other threads make beside a concurrent one are not judged."""
        with counting_into(self.prefix):
            outcome = self.port.call(replace(call, layout=replace(call.layout, concurrent=[])))
        self._called, self._died = True, self._died or outcome.raised in FATAL

    def credit(self, clause: str) -> None:
        """With what ran since the last time."""
        if not self._called:
            return
        self.port.restart()
        if self._died or not any(self.prefix.rglob("*.gcda")):
            self.lost.append(clause)
        for path, _, counts in self._written():
            threads.check_counts(counts)
            _, on_loading = self._on_loading.get(path, (b"", Coverage()))
            self.coverage.add(counts.without(on_loading), clause)
        self._called = self._died = False

    def _written(self) -> Iterator[tuple[Path, bytes, Coverage]]:
        """Reads and removes the counters. Most objects of a large library have nothing new."""
        for path in sorted(self.prefix.rglob("*.gcda")):
            data = _SUMMARY.sub(b"", path.read_bytes())
            unchanged = path in self._on_loading and self._on_loading[path][0] == data
            if not (unchanged or path in self._hidden):
                yield path, data, self._read(path)
            path.unlink()

    def _read(self, path: Path) -> Coverage:
        counted = gcov.read(self.prefix, path)
        shown = self.sources.shown(counted)
        if not shown.files:
            self._hidden.add(path)
            self._outside += counted.files
        built = gcov.notes_of(self.prefix, path).stat().st_mtime
        for source in (self.sources.root / name for name in shown.files):
            if not source.exists() or source.stat().st_mtime > built:
                raise UsageError(f"{source} has changed since it was compiled: build it again")
        self.coverage.add(shown.without(shown))
        return shown

    def _check_something_is_shown(self) -> None:
        port = self.port.name
        if self.coverage.files:
            return
        if self.sources.seen:
            example = min(self.sources.seen)
            raise UsageError(f"--only and --exclude leave no file; one is named {example}")
        if self._outside:
            where = f"{min(self._outside)} is not under {self.sources.root}"
            raise UsageError(f"no source of {port} can be shown: {where}; give --root")
        raise UsageError(
            f"{port} counts nothing: compile and link its C or C++ code with"
            f" --coverage -O0 {threads.FLAG}"
        )
