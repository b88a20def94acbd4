"""What makes a run fail."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from measure.merge import kernels, misses
from opconform.judging.verdicts import tally
from opconform.report.coverage.model import Coverage
from opconform.report.results import Report
from opconform.report.terminal import failure_text
from pipeline import plan
from pipeline.jobs import Job
from provenance import ROOT

_SHOWN_MISSES, _SHOWN_LINES, _SHOWN_FAILURES = 20, 60, 3


def of_jobs(done: Sequence[Job], logs: Path) -> list[str]:
    """Prints the end of each failed job's log."""
    failed = [job for job in done if job.code]
    for job in failed:
        tail = job.log(logs).read_text(errors="replace").splitlines()[-_SHOWN_LINES:]
        print(f"\n---- {job.name}", *tail, sep="\n")
    return [f"{job.name} failed: see {job.log(logs).relative_to(ROOT)}" for job in failed]


def of_verdicts(reports: Mapping[str, Report]) -> list[str]:
    """Prints each port's first failures. Only the GPU may be missing."""
    problems = []
    for name, port in plan.PORTS.items():
        report = reports.get(name)
        results = report.results if report else []
        excused = name == plan.MAY_NOT_RUN and report and report.declaration.unavailable
        if failed := [result for result in results if result.status == "failed"]:
            for result in failed[:_SHOWN_FAILURES]:
                print(f"\n---- {port}", failure_text(result, port), sep="\n")
            problems.append(f"{port} failed {len(failed)} of its clauses")
        elif not (tally(results)["passed"] or excused):
            problems.append(f"{port} has no verdict")
        elif not excused:
            left = (r for r in results if r.status != "passed" and r.cause != "declared")
            problems += listed(f"{port} did not run", list(dict.fromkeys(r.clause for r in left)))
    return problems


def listed(what: str, places: Sequence[str]) -> list[str]:
    return [f"{what} ({len(places)}): {' '.join(places[:_SHOWN_MISSES])}"] if places else []


def of_coverage(coverage: Coverage, by_clauses: Coverage) -> list[str]:
    missed = misses(coverage)
    helped = [place for place in misses(by_clauses, kernels()) if place not in missed]
    return listed("Not covered", missed) + listed(
        "Kernel lines that only a unit test covers", helped
    )
