"""The run on every op, which reuses nothing but compiled code."""

import shutil
import time

import provenance
from measure.merge import merge
from opconform import files
from opconform.report.terminal import aligned
from pipeline import COVERAGE, FORMAT_VERSION, REPORTS, RUN, jobs, plan, problems, reuse, text


def forget_the_last_run(run: plan.Run) -> None:
    folders = [run.results("").parent, run.part("").parent, provenance.ROOT / "site"]
    for folder in [*folders, *(run.failures / name for name in plan.PORTS)]:
        shutil.rmtree(folder, ignore_errors=True)
    for path in (RUN, *REPORTS.glob(f"{COVERAGE.stem}.*")):
        path.unlink(missing_ok=True)


def main() -> int:
    start, stamp, run = time.monotonic(), provenance.stamp(provenance.MEASURED), plan.WHOLE
    keys = {name: reuse.key(name) for name in plan.PORTS}
    forget_the_last_run(run)
    work, reports = run.perform(list(plan.PORTS), list(plan.MEASURED))
    coverage = merge(map(run.part, plan.MEASURED))
    coverage.write(COVERAGE)
    reuse.add_to(COVERAGE, **stamp)
    for name in reports:
        reuse.add_to(run.results(name), **stamp, key=keys[name])
    for step in plan.SITE:
        work.append(step)
        jobs.run([step], run.logs, 1)
        if step.code:  # or the site would be built from an earlier run's pages
            break

    by_clauses = merge(run.part(name) for name in plan.MEASURED if name != plan.UNITS)
    found = problems.of_jobs(work, run.logs) + problems.of_verdicts(reports)
    found += problems.of_coverage(coverage, by_clauses)
    seconds = round(time.monotonic() - start)
    summary = {"seconds": seconds, "jobs": {j.name: j.seconds for j in work}, "problems": found}
    files.write_json(RUN, {"format_version": FORMAT_VERSION, **stamp, **summary})

    tables = [*aligned(text.verdicts(reports)), "", *aligned(text.coverage(coverage))]
    print("", *tables, *text.not_measured(coverage), "", *found, sep="\n")
    site = "" if work[-1].code else " The site is site/index.html."
    print(text.outcome(found, seconds) + site)
    return 1 if found else 0
