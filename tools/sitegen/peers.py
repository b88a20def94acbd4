"""The frameworks' results, and each difference with its cause."""

import tomllib
from collections import defaultdict
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from opconform.judging.verdicts import Result
from opconform.report.html import Run, conditions, failure, legend
from opconform.report.markup import Html, folded, markup, tag
from opconform.report.terminal import counted
from opconform.spec import label
from sitegen.reports import Reports, notice
from sitegen.results import matrix
from sitegen.text import Blocks, clause_link, prose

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


def _shown(result: Result) -> Html:
    title = tag("p.aside", clause_link(result.clause), f" [{label(result.dtypes)}]")
    # The last line of a diagnosed failure calls it a fault, which a peer's choice need not be.
    lines = result.failure[:-1] if result.diagnosis else result.failure
    return markup(title, failure(replace(result, failure=lines)))


def _size(result: Result) -> tuple[bool, bool, int]:
    """Inputs that are written out come first, and among them those of the plainest clauses."""
    inputs = "".join(result.failure[:1])
    plain = result.clause.endswith((".formula", ".final_rounding"))
    return "×" in inputs or "= [" not in inputs, not plain, len(inputs)


def _differences(run: Run) -> Blocks:
    by_cause = defaultdict(list)
    for result in run.results:
        if result.status == "failed":
            by_cause[cause(run.name, result)].append(result)
    for why, results in by_cause.items():
        least = min(results, key=_size)
        others = [_shown(result) for result in results if result is not least]
        more = folded(f"{len(others)} more", others) if others else None
        yield tag("div.difference", tag("p", prose(why)), _shown(least), more)


def page(reports: Reports) -> Blocks:
    yield "# Frameworks"
    yield """`make peers` runs the example ports, which call each framework on the CPU as its users
    would. No framework promises this contract. A failed clause here is a **difference** from it,
    which may be that framework's deliberate choice, or follow from writing one op as several."""
    yield notice(reports.peer_record, "make peers")
    if not reports.peer_record:
        return
    yield legend()
    yield matrix(reports.peers)
    yield reports.peer_record.origin()
    yield "## Differences"
    yield "Each cause comes with the smallest input that the suite found for it."
    for run in reports.peers:
        yield tag("h3", run.name)
        summary = counted(run.results) if run.results else "Not run"
        yield folded(summary, conditions(run.report) if run.report else None)
        yield from _differences(run)
