"""Judges and measures `refops`, builds the site, and fails on a failed clause or a missed line."""

import json
import shutil
import signal
import sys
import time
from collections.abc import Mapping, Sequence

import provenance
from measure.merge import KERNELS, merge, misses
from opconform import files
from opconform.report.coverage.model import Coverage
from opconform.report.results import Report
from opconform.report.terminal import aligned
from pipeline import COVERAGE, FORMAT_VERSION, REPORTS, RESULTS, RUN, jobs, plan, text
from pipeline.jobs import Job

SOURCES = ["impl/refops", "conformance/opconform"]
_SHOWN_MISSES, _SHOWN_LINES = 20, 60


def forget_the_last_run() -> None:
    folders = [RESULTS, plan.LOGS, plan.part("").parent, provenance.ROOT / "site"]
    for folder in [*folders, *(REPORTS / "failures" / name for name in plan.PORTS)]:
        shutil.rmtree(folder, ignore_errors=True)
    for path in (RUN, *REPORTS.glob(f"{COVERAGE.stem}.*")):
        path.unlink(missing_ok=True)


def failed_jobs(done: Sequence[Job], reports: Mapping[str, Report]) -> list[Job]:
    """Only the GPU may be missing."""
    gpu = reports.get(plan.MAY_NOT_RUN)
    excused = plan.judge(plan.MAY_NOT_RUN).name if gpu and gpu.declaration.unavailable else None
    return [job for job in done if job.code and job.name != excused]


def shortfalls(coverage: Coverage, by_clauses: Coverage) -> list[str]:
    missed = misses(coverage)
    helped = [place for place in misses(by_clauses, KERNELS) if place not in missed]
    found = {"Not covered": missed, "Kernel lines that only a unit test covers": helped}
    return [
        f"{what} ({len(places)}): {' '.join(places[:_SHOWN_MISSES])}"
        for what, places in found.items()
        if places
    ]


def main() -> int:
    start, stamp, work = time.monotonic(), provenance.stamp(SOURCES), plan.jobs()
    forget_the_last_run()
    print(f"{len(work)} jobs on {provenance.cores()} cores, with logs in reports/logs", flush=True)
    jobs.run(work, plan.LOGS, provenance.cores())
    reports, coverage = plan.reports(), merge(map(plan.part, plan.MEASURED))
    coverage.write(COVERAGE)
    for path in (COVERAGE, *map(plan.results, reports)):
        files.write_json(path, {**json.loads(path.read_bytes()), **stamp})
    for step in plan.SITE:
        work.append(step)
        jobs.run([step], plan.LOGS, 1)
        if step.code:  # or the site would be built from an earlier run's pages
            break

    problems = []
    for job in failed_jobs(work, reports):
        log = job.log(plan.LOGS)
        problems.append(f"{job.name} failed: see {log.relative_to(provenance.ROOT)}")
        tail = log.read_text(errors="replace").splitlines()[-_SHOWN_LINES:]
        print(f"\n---- {job.name}", *tail, sep="\n")
    by_clauses = merge(plan.part(name) for name in plan.MEASURED if name != plan.UNITS)
    problems += shortfalls(coverage, by_clauses)
    seconds = round(time.monotonic() - start)
    run = {"seconds": seconds, "jobs": {j.name: j.seconds for j in work}, "problems": problems}
    files.write_json(RUN, {"format_version": FORMAT_VERSION, **stamp, **run})

    tables = [*aligned(text.verdicts(reports)), "", *aligned(text.coverage(coverage))]
    print("", *tables, *text.not_measured(coverage), "", *problems, sep="\n")
    site = "" if work[-1].code else " The site is site/index.html."
    print(f"{'FAILED' if problems else 'Passed'} in {seconds // 60} min {seconds % 60} s.{site}")
    return 1 if problems else 0


if __name__ == "__main__":
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))  # the jobs end too
    sys.exit(main())
