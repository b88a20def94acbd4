"""For each clause of an op: its test, its results and the lines that it ran."""

import inspect
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import CodeType

from opconform.judging.display import describe_call
from opconform.judging.properties import known_call
from opconform.judging.verdicts import Result
from opconform.report.html import Run, failure
from opconform.report.markup import Content, Html, folded, joined, markup, table, tag
from opconform.spec import Clause, Op, label
from provenance import ROOT
from sitegen.coverage import Coverage
from sitegen.reports import Reports
from sitegen.text import Blocks, link, prose, source


@cache
def _code(code: CodeType) -> Html:
    lines, first = inspect.getsourcelines(code)
    path = Path(code.co_filename).resolve().relative_to(ROOT)
    where = tag("p.aside", tag("code", f"{path.as_posix()}:{first}"))
    return markup(where, source(textwrap.dedent("".join(lines)), "python"))


def _test(clause: Clause) -> Html:
    known = [
        f"[{label(dtypes)}] {describe_call(known_call(clause.op, dtypes, args))[0]}"
        for dtypes, args in clause.examples
    ]
    given = [tag("p", "Every port is also given:"), tag("pre.failure", "\n".join(known))]
    return markup(_code(clause.aim.__code__), given if known else None)


def _outcomes(run: Run, clause: Clause) -> list[list[Content]]:
    """A row for each status and reason."""
    alike: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in run.of[clause.id]:
        alike[result.status, result.reason].append(result)
    return [
        [
            run.name,
            run.verdict(results),
            [
                ", ".join(label(result.dtypes) for result in results),
                tag("div.aside", reason) if reason and status != "unsupported" else None,
                folded("Input", failure(results[0])) if results[0].failure else None,
            ],
        ]
        for (status, reason), results in alike.items()
    ]


def _results(runs: Sequence[Run], clause: Clause) -> Html:
    rows = [row for run in runs for row in _outcomes(run, clause)]
    if absent := [run.name for run in runs if not run.of[clause.id]]:
        rows.append([joined(", ", absent), Run("").verdict([]), ""])
    return table(["Port", "Status", "Dtypes"], rows)


def page(op: Op, reports: Reports, coverage: Coverage) -> Blocks:
    yield f"# {op.name}: tests, results and lines"
    yield f"""The rules are on [the op's page](../ops/{op.name}.md). A test draws one call; the
    suite runs it at many shapes, between guard bands, and judges every element."""
    for clause in op.clauses.values():
        yield f"## `{clause.name}` {{ #{clause.id} }}"
        rule = link(f"../ops/{op.name}.html#{clause.id}", clause.id)
        parts = {
            "Test": _test(clause),
            "Results": _results([*reports.implementations, *reports.peers], clause),
            "Lines": coverage.lines_of(clause.id),
        }
        yield markup(
            tag("p", rule, ": ", prose(clause.sentence)),
            ([tag("h5", name, id=f"{clause.id}-{name.lower()}"), it] for name, it in parts.items()),
        )
