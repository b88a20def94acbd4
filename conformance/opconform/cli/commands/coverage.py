"""Judge a .cu file, or C or C++ that was built with `--coverage`, and show what no clause ran."""

import tempfile
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from opconform import files
from opconform.cli import options
from opconform.cli.commands import run
from opconform.cli.counting.counter import CountedPort, counting_into
from opconform.cli.counting.sources import Sources
from opconform.judging.runner import Runner
from opconform.judging.verdicts import Result
from opconform.ports.cuda_source import build_emulated, is_cuda_source
from opconform.ports.isolated import Isolated
from opconform.ports.port import Port
from opconform.report.coverage import exports, pages, standalone
from opconform.report.coverage.model import Coverage, File
from opconform.report.terminal import printable
from opconform.spec import Call

_FOLDER = Path("reports/coverage")


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_run(add)
    help = f"where the pages go (default {_FOLDER})"
    add("-o", "--output", type=Path, default=_FOLDER, metavar="DIR", help=help)
    help = "show the sources under this folder (default: the current one)"
    add("--root", type=Path, default=Path(), metavar="DIR", help=help)
    for flag, verb in ("--only", "show only"), ("--exclude", "leave out"):
        help = f"{verb} the files or folders that match, as in 'src/*.cpp'"
        options.add_repeated(add, flag, metavar="PATTERN", help=help)


def _outputs(folder: Path, sources: Iterable[str] = ()) -> dict[Path, files.Kind]:
    """All that `standalone.write` writes."""
    kinds = {
        "index.html": files.PAGE,
        "coverage.json": files.COUNTS,
        "coverage.clauses.json": files.COUNTS_BY_CLAUSE,
        **dict.fromkeys((asset.name for asset in pages.ASSETS), files.ASSET),
        **dict.fromkeys(exports.available().values(), files.EXPORT),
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


def _counted_port(given: Namespace, scratch: Path) -> Port:
    if not is_cuda_source(given.port):
        return options.open_port(given)
    library = str(build_emulated(Path(given.port), options.cuda_options(given), scratch))
    return Port(given.port, lambda arena: Isolated(library, arena, given.timeout, given.port))


def _verdicts(runner: Runner, counter: CountedPort, folder: Path) -> Iterator[Result]:
    counter.start(_first_call(runner))
    _check_outputs(folder, counter.coverage.files)
    runner.on_judged = counter.count
    by_clause = defaultdict(list)
    for clause, dtypes in runner.items:
        by_clause[clause].append(dtypes)
    for clause, combinations in by_clause.items():
        yield from (runner.verdict(clause, dtypes) for dtypes in combinations)
        counter.credit(clause.id)


def _first_call(runner: Runner) -> Call | None:
    declared = runner.port.declaration
    taken = [item for item in runner.items if item[0].op.name in declared.ops]
    properties = (runner.property(*item) for item in taken if not declared.unavailable)
    return next((prop.call(case) for prop in properties for case in prop.listed), None)


def _closing_lines(counter: CountedPort, index: Path) -> Iterator[str]:
    if lost := ", ".join(counter.lost):
        yield f"The port crashed or skipped its exit handlers, and lost counts, in {lost}."
    for pattern in counter.sources.unmatched_patterns():
        yield f"No counted file matches {pattern}."
    if (throws := counter.coverage.throws()).total:
        yield f"Exception edges, which are not among the branches: {throws}."
    lines, branches, _ = counter.coverage.totals()
    yield f"Lines {lines}, branches {branches}: {index}"


def main(given: Namespace) -> int:
    _discard_outputs(given.output)
    if given.json:
        files.discard(given.json, files.RESULTS)
    _check_outputs(given.output)
    given.emulate |= is_cuda_source(given.port)  # a GPU counts nothing
    sources = Sources(given.root, given.only, given.exclude)
    with tempfile.TemporaryDirectory() as scratch, counting_into(Path(scratch, "discarded")):
        opener = partial(_counted_port, given, Path(scratch))
        counter = CountedPort(opener, Path(scratch, "judged"), sources)
        with counter.port:
            code = run.serially(given, partial(_verdicts, counter=counter, folder=given.output))
    coverage = Coverage(defaultdict(File, sorted(counter.coverage.files.items())))
    coverage.not_measured = sources.left_out()
    _check_outputs(given.output, coverage.files)  # again, for what appeared meanwhile
    emulated = counter.port.declaration.runs_on == "emulated"
    title = f"Coverage of {given.port}" + ", emulated on the CPU" * emulated
    index = standalone.write(coverage, sources.root, given.output, title)
    for line in _closing_lines(counter, index):
        print(printable(line))
    return code
