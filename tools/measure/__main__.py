"""Counts what ports' clauses or unit tests run. `make conformance` merges several such parts."""

import argparse
import importlib
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from measure import conventions
from measure.calls import counted_calls
from measure.cuda import CudaCounters
from measure.instrument import nothing_run
from measure.merge import PACKAGE
from measure.python import PythonCounters
from opconform.cli import options
from opconform.judging.selection import Selection
from opconform.ports.port import Port
from opconform.spec import Call, Clause


class Meter:
    def __init__(self, root: Path, scratch: Path, tests: bool) -> None:
        self.python, self.cuda = PythonCounters(root), CudaCounters(root, scratch, tests)
        self.coverage = nothing_run(root)

    def take(self, clause: str | None = None) -> None:
        self.coverage.add(self.python.take(), clause)
        self.coverage.add(self.cuda.take(), clause)

    def run_clauses(self, name: str, chosen: Selection) -> None:
        """Makes calls that the verdicts were given on, and does not judge them again."""
        module = importlib.import_module(name)
        with Port.in_process(module, name) as port:
            self.take()
            if port.declaration.unavailable:
                print(f"{name} did not run: {port.declaration.unavailable}")
                return
            self._count(port, counted_calls(port, chosen))
        ops = [op for op in conventions.OPS if op in (chosen.ops or port.declaration.ops)]
        for option in conventions.OPTIONS if ops and port.declaration.kind == "kernel" else ():
            with Port.in_process(conventions.with_options(module, [option]), name) as port:
                variant = replace(chosen, ops=ops).following(port.declaration.conventions)
                calls = counted_calls(port, variant)
                self._count(port, (each for each in calls if each[0].name == "formula"))

    def _count(self, port: Port, by_clause: Iterable[tuple[Clause, Iterable[Call]]]) -> None:
        for clause, calls in by_clause:
            for call in calls:
                outcome = port.call(call)
                if outcome.raised == "exception":
                    raise RuntimeError(f"{call.op.name} raised {outcome.message}")
            self.take(clause.id)


def main() -> int:
    parser = argparse.ArgumentParser(prog="measure", description=__doc__)
    parser.add_argument("output", type=Path, help="the coverage file to write")
    parser.add_argument("--root", type=Path, default=PACKAGE, help="the package")
    parser.add_argument("--port", action="append", default=[], metavar="MODULE")
    parser.add_argument("--tests", nargs=argparse.REMAINDER, help="arguments for pytest")
    options.add_selection(parser.add_argument)
    given = parser.parse_args()
    meter = Meter(given.root.resolve(), given.output.with_suffix(".gcov"), bool(given.tests))
    for name in given.port:
        meter.run_clauses(name, options.selection(given))
    code = 0
    if given.tests:
        import pytest

        code = pytest.main(given.tests)
    meter.take()
    meter.coverage.write(given.output)
    return code


if __name__ == "__main__":
    sys.exit(main())
