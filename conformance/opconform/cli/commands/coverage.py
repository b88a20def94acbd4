"""Judge a C port that was built with `gcc --coverage`, and show what the clauses never reached."""

import itertools
import os
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from opconform import files
from opconform.cli import options
from opconform.cli.commands import run
from opconform.errors import UsageError
from opconform.judging.runner import Runner
from opconform.judging.verdicts import Result
from opconform.ports.isolated import Isolated
from opconform.report.coverage import exports, gcov, pages, standalone
from opconform.report.coverage.model import Coverage
from opconform.report.terminal import printable

_HEADER = "opconform.h"
_FOLDER = Path("reports/coverage")


def configure(parser: ArgumentParser) -> None:
    options.add_run(parser.add_argument)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=_FOLDER,
        metavar="DIR",
        help=f"where the pages go (default {_FOLDER})",
    )
    parser.add_argument(
        "--root",
        type=Path,
        default=Path(),
        metavar="DIR",
        help="show the sources under this folder (default: the current one)",
    )


def _outputs(folder: Path, sources: Iterable[str] = ()) -> dict[Path, files.Kind]:
    """All that `standalone.write` writes."""
    kinds = {
        "index.html": files.PAGE,
        "coverage.json": files.COUNTS,
        "coverage.clauses.json": files.COUNTS_BY_CLAUSE,
        **dict.fromkeys((asset.name for asset in pages.ASSETS), files.ASSET),
        **dict.fromkeys(exports.NAMES.values() if exports.available() else (), files.EXPORT),
        **dict.fromkeys(map(standalone.page_name, sources), files.PAGE),
    }
    return {folder / name: kind for name, kind in kinds.items()}


def _check_outputs(folder: Path, sources: Iterable[str] = ()) -> None:
    for path, kind in _outputs(folder, sources).items():
        files.check_writable(path, kind)


def _discard_outputs(folder: Path) -> None:
    listings = dict.fromkeys(folder.glob(f"*.{'[0-9a-f]' * 8}.html"), files.PAGE)
    for path, kind in (_outputs(folder) | listings).items():
        if kind is not files.ASSET:  # which holds no results
            files.discard(path, kind)


def forget(words: Sequence[str]) -> None:
    run.forget(words)
    _discard_outputs(options.path_in(words, "-o", "--output") or _FOLDER)


class _Watcher:
    """gcov writes its counters when a process ends, so the port's ends after each clause."""

    def __init__(self, prefix: Path, root: Path, folder: Path) -> None:
        self.prefix, self.root, self.folder, self.coverage = prefix, root, folder, Coverage()

    def verdicts(self, runner: Runner) -> Iterator[Result]:
        self._check(runner.port.name, self._take(runner, None))
        _check_outputs(self.folder, self.coverage.files)
        order = list(dict.fromkeys(clause for clause, _ in runner.items))
        by_clause = sorted(runner.items, key=lambda item: order.index(item[0]))
        for clause, items in itertools.groupby(by_clause, lambda item: item[0]):
            yield from (runner.verdict(*item) for item in items)
            self._take(runner, clause.id)

    def _take(self, runner: Runner, clause: str | None) -> list[str]:
        assert isinstance(runner.port.executor, Isolated)
        runner.port.executor.restart()
        counted, shown = gcov.harvest(self.prefix), Coverage()
        for name, file in sorted(counted.files.items()):
            path = Path(name).resolve()
            if path.is_relative_to(self.root) and path.name != _HEADER:
                shown.files[path.relative_to(self.root).as_posix()] = file
        self.coverage.add(shown, clause)
        return sorted(counted.files)

    def _check(self, port: str, sources: list[str]) -> None:
        if not sources:
            raise UsageError(f"{port} counts nothing: compile and link it with gcc --coverage -O0")
        if not self.coverage.files:
            where = f"{sources[0]} is not under {self.root}"
            raise UsageError(f"no source of {port} can be shown: {where}; give --root")
        built = Path(port).stat().st_mtime if Path(port).exists() else None
        for source in (self.root / name for name in self.coverage.files):
            if not source.exists() or (built and source.stat().st_mtime > built):
                raise UsageError(f"{source} has changed since {port} was built: build it again")


def main(given: Namespace) -> int:
    _discard_outputs(given.output)
    if given.json:
        files.discard(given.json, files.RESULTS)
    _check_outputs(given.output)
    with tempfile.TemporaryDirectory() as prefix:
        watcher = _Watcher(Path(prefix), given.root.resolve(), given.output)
        # The porter's own .gcda files are neither read nor changed.
        os.environ.update(GCOV_PREFIX=prefix, GCOV_PREFIX_STRIP="0")
        code = run.serially(given, watcher.verdicts)
    coverage = watcher.coverage
    _check_outputs(given.output, coverage.files)  # again, for what appeared meanwhile
    index = standalone.write(coverage, watcher.root, given.output, f"Coverage of {given.port}")
    lines, branches, _ = coverage.totals()
    if code == 1:
        print("A call that crashes or hangs takes its clause's counts with it.")
    print(printable(f"Lines {lines}, branches {branches}: {index}"))
    return code
