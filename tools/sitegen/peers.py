"""The frameworks' results, and each difference with its cause."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from opconform.judging.verdicts import Result
from opconform.report.html import Run
from opconform.spec import label
from sitegen.reports import Reports
from sitegen.text import render

UNEXPLAINED = "Unexplained: the cause of these differences has not been found."
CAUSES: dict[str, list[dict[str, Any]]] = tomllib.loads(
    Path(__file__).with_name("differences.toml").read_text(encoding="utf-8")
)


def cause(peer: str, result: Result) -> str:
    for entry in CAUSES.get(peer, []):
        named = any(fnmatchcase(result.clause, pattern) for pattern in entry["clauses"])
        dtypes = label(result.dtypes)
        if named and any(fnmatchcase(dtypes, pattern) for pattern in entry.get("dtypes", "*")):
            return str(entry["cause"])
    return UNEXPLAINED


def _size(result: Result) -> tuple[bool, bool, int]:
    """Inputs that are written out come first, and among them those of the plainest clauses."""
    inputs = "".join(result.failure[:1])
    plain = result.clause.endswith((".formula", ".final_rounding"))
    return "×" in inputs or "= [" not in inputs, not plain, len(inputs)


def _differences(run: Run) -> Iterator[tuple[str, Result, list[Result]]]:
    """Each cause, the failure that shows it best, and its other failures."""
    by_cause = defaultdict(list)
    for result in run.results:
        if result.status == "failed":
            by_cause[cause(run.name, result)].append(result)
    for why, results in by_cause.items():
        least = min(results, key=_size)
        yield why, least, [result for result in results if result is not least]


def page(reports: Reports) -> str:
    return render("peers.md.jinja", reports=reports, differences=_differences)
