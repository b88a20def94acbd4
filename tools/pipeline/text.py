"""The tables that close a run, for a terminal or for Markdown."""

from collections.abc import Mapping, Sequence

from opconform.report.coverage.model import Coverage
from opconform.report.results import Report
from opconform.report.terminal import counted
from pipeline.plan import PORTS

Table = list[list[str]]


def verdicts(reports: Mapping[str, Report]) -> Table:
    def cells(report: Report | None) -> list[str]:
        if report is None:
            return ["-", "no verdict"]
        if report.declaration.unavailable:
            return ["-", f"not run: {report.declaration.unavailable}"]
        return [report.declaration.runs_on, counted(report.results)]

    rows = ([port, *cells(reports.get(name))] for name, port in PORTS.items())
    return [["Port", "Runs on", "Clauses, each counted once per dtype"], *rows]


def coverage(measured: Coverage) -> Table:
    groups = {**measured.groups(), "all": measured.totals()}
    rows = ([name, *map(str, totals)] for name, totals in groups.items())
    return [["Coverage", "Lines", "Branches", "Functions"], *rows]


def not_measured(measured: Coverage) -> list[str]:
    return [f"Not measured: `{path}`; {why}." for path, why in measured.left_out().items()]


def reused(what: str, names: Sequence[str]) -> list[str]:
    note = f"Reused from a run on the same sources: the {what} of {', '.join(names)}."
    return [note] if names else []


def outcome(problems: Sequence[str], seconds: int) -> str:
    return f"{'FAILED' if problems else 'Passed'} in {seconds // 60} min {seconds % 60} s."


def markdown(table: Table) -> list[str]:
    head, *rows = ([cell.replace("|", r"\|") for cell in row] for row in table)
    return [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
