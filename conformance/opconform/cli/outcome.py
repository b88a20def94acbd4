"""How a run begins and what it comes to. The commands and the pytest plugin all decide here."""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from opconform import files
from opconform.cli import options
from opconform.errors import UsageError
from opconform.explain.explainer import Explainer
from opconform.judging import waivers
from opconform.judging.failure_files import FailureFiles
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.judging.verdicts import Result, tally
from opconform.ports.port import Port
from opconform.report.results import Report
from opconform.report.terminal import first_few
from opconform.spec import label
from opconform.spec.arguments import spelled

PASSED, FAILED, NO_VERDICT = 0, 1, 2
_EXCUSED = ("declared", "vectors", "unjudged")


class Run:
    """Made before anything else can go wrong, since it removes the last run's JSON."""

    def __init__(self, given: argparse.Namespace) -> None:
        self.given, self.start = given, time.monotonic()
        if given.json:
            files.clear(given.json, files.RESULTS)
        options.resolve(given)
        self.waivers = waivers.read(given.waivers) if given.waivers else []
        self.failures = getattr(given, "failures", None)
        # The default may lie in a read-only checkout, which is no reason to give no verdict.
        if self.failures and self.failures != options.FAILURES:
            files.check_folder(self.failures)

    def runner(self, port: Port) -> Runner:
        runner = Runner(port, options.selection(self.given), self.waivers, self.failures, Explainer)
        if not runner.items:
            raise UsageError("no op that was asked for has a dtype that was asked for")
        return runner

    def conclude(self, report: Report, chosen: Selection) -> int:
        """Adds the closing notes, writes the JSON and gives the exit code."""
        results, chosen = report.results, chosen.following(report.declaration.conventions)
        report.declaration = replace(report.declaration, conventions=chosen.conventions)
        report.seconds = round(time.monotonic() - self.start, 2)
        report.notes += waivers.notes(self.waivers, results)
        report.notes += [f"With the shape {op}={spelled(shape)}." for op, shape in chosen.shapes]
        if self.failures:
            report.notes += FailureFiles(self.failures, report.port).outdated(results)
        if report.declaration.kind != "vectors":
            called = [result.op for result in results if result.calls]
            report.notes += chosen.not_applied(called, report.declaration.kind == "library")
            report.notes += chosen.not_asked_for(called)
        gaps = list(_gaps(results, chosen)) if self.given.complete else []
        code, why = _decide(results, complete=not gaps)
        report.notes += [*gaps, *why]
        if self.given.json:
            report.write(self.given.json)
        return code


def _decide(results: Sequence[Result], complete: bool) -> tuple[int, list[str]]:
    """The exit code, and its reason where the counts do not show it."""
    counts = tally(results)
    if waived := [result for result in results if result.waives_formula]:
        return FAILED, [f"No pass: an op's formula is waived, in {_some(waived)}."]
    if counts["failed"]:
        return FAILED, []
    if not counts["passed"]:
        return NO_VERDICT, ["Nothing passed, so there is no verdict."]
    if any(result.cause == "stopped" for result in results):
        return NO_VERDICT, ["The run stopped early, so there is no verdict."]
    return PASSED if complete else FAILED, []


def _gaps(results: Sequence[Result], chosen: Selection) -> Iterator[str]:
    """What --complete misses in the core dtypes of the chosen ops."""
    groups = defaultdict(list)
    for result in results:
        groups[result.op, label(result.dtypes)].append(result)
    wanted = dict.fromkeys((c.op.name, label(d)) for c, d in chosen.items() if d in c.op.core)
    lacking, skipped = [], []
    for op, dtypes in wanted:
        left = [r for r in groups[op, dtypes] if r.status in ("not_run", "unsupported")]
        if len(left) == len(groups[op, dtypes]):
            lacking.append(f"{op} [{dtypes}]")
        else:
            skipped += [result for result in left if result.cause not in _EXCUSED]
    if lacking:
        yield f"Not complete: it lacks {', '.join(lacking)}."
    if skipped:
        yield f"Not complete: these did not run in a core dtype: {_some(skipped)}."


def _some(results: Iterable[Result]) -> str:
    return first_few([f"{result.clause} [{label(result.dtypes)}]" for result in results])
