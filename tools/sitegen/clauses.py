"""For each clause of an op: its test, its results and the lines that it ran."""

import inspect
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType

from opconform.inputs.draw import known_call
from opconform.judging.display import describe_call
from opconform.spec import Clause, Op, label
from provenance import ROOT
from sitegen.coverage import Coverage
from sitegen.reports import Reports
from sitegen.text import render


@cache
def _place_and_source(code: CodeType) -> tuple[str, str]:
    lines, first = inspect.getsourcelines(code)
    path = Path(code.co_filename).resolve().relative_to(ROOT)
    return f"{path.as_posix()}:{first}", textwrap.dedent("".join(lines))


def _known_inputs(clause: Clause) -> Iterator[str]:
    for dtypes, args in clause.known_inputs:
        yield f"[{label(dtypes)}] {describe_call(known_call(clause.op, dtypes, args))[0]}"


def page(op: Op, reports: Reports, coverage: Coverage) -> str:
    runs = [*reports.implementations, *(peer.run for peer in reports.peers)]
    return render(
        "clauses.md.jinja",
        op=op,
        runs=runs,
        coverage=coverage,
        test_of=lambda clause: _place_and_source(clause.generate.__code__),
        known_inputs=_known_inputs,
        without_result=lambda clause: [run.name for run in runs if not run.of[clause.id]],
    )
