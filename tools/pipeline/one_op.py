"""The run on one op, which does again only what an edit may have changed."""

import shutil
import time

from measure.merge import entered, merge, misses
from opconform.report.terminal import aligned
from pipeline import REPORTS, plan, problems, reuse, text
from provenance import ROOT


def main(op: str) -> int:
    start, run = time.monotonic(), plan.Run(REPORTS / "ops" / op, (op,))
    counted = [name for name in plan.MEASURED if name != plan.UNITS]
    keys = {name: reuse.key(name) for name in {*plan.PORTS, *counted}}
    reused = {
        name: report
        for earlier in (plan.WHOLE, run)
        for name in plan.PORTS
        if (report := reuse.verdicts(earlier.results(name), keys[name], op))
    }
    judged = [name for name in plan.PORTS if name not in reused]
    measured = [name for name in counted if not reuse.holds(run.part(name), keys[name])]
    for path in (*map(run.results, judged), *map(run.part, measured)):
        path.unlink(missing_ok=True)
    for name in judged:
        shutil.rmtree(run.failures / name, ignore_errors=True)

    work, reports = run.perform(judged, measured)
    for name in reports:
        reuse.add_to(run.results(name), key=keys[name])
    for name in measured:
        if run.part(name).exists():
            reuse.add_to(run.part(name), key=keys[name])
    everything = merge(map(run.part, counted))
    everything.write(path := run.folder / "coverage.json")

    reports, coverage = reports | reused, entered(everything)
    found = problems.of_jobs(work, run.logs) + problems.of_verdicts(reports)
    notes = [
        f"Of the kernel functions that {op} enters. {path.relative_to(ROOT)} has every line.",
        *problems.listed("Not covered by this op, which only a whole run fails", misses(coverage)),
        *text.reused("verdicts", [plan.PORTS[name] for name in plan.PORTS if name in reused]),
        *text.reused("counts", [name for name in counted if name not in measured]),
    ]
    tables = [*aligned(text.verdicts(reports)), "", *aligned(text.coverage(coverage))]
    print("", *tables, *notes, "", *found, sep="\n")
    print(text.outcome(found, round(time.monotonic() - start)))
    return 1 if found else 0
