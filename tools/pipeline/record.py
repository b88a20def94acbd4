"""`make record`: keeps the reports that not every machine can make again, and the summary page."""

import json
from pathlib import Path

import compact
import provenance
from opconform import files
from opconform.report.coverage.model import Coverage
from opconform.report.results import Report
from peers.libraries import LIBRARIES
from peers.record import packed
from pipeline import COVERAGE, REPORTS, RUN, plan, text

RECORDED = REPORTS / "recorded"
SUMMARY = provenance.ROOT / "docs/coverage-summary.md"
GPU_RESULTS = plan.results("cuda")
KEPT = [
    *(REPORTS / f"peers/{key}.json" for key in LIBRARIES),
    *(
        REPORTS / f"{name}.json"
        for name in ("evidence", "mutation", "suite-speed", "suite-coverage")
    ),
    *(REPORTS / f"{name}.json" for name in ("verify", "bench", "bench-avx2", "bench-cuda")),
]


def objection(path: Path) -> str | None:
    """Why a report may not replace the recorded one."""
    if not path.exists():
        return "there is none"
    report = json.loads(path.read_bytes())
    if "sources" not in report:
        return "it has no stamp"
    if provenance.is_stale(report):
        return "its sources have changed since"
    if report.get("complete") is False:
        return "it is of a partial run"
    if report.get("problems"):
        return "the run failed"
    unavailable: str | None = report.get("declaration", {}).get("unavailable")
    return unavailable


def summary() -> str:
    run, coverage = json.loads(RUN.read_bytes()), Coverage.read(COVERAGE)
    reports = plan.reports()
    hardware, clauses = run["hardware"], {result.clause for result in reports["front"].results}
    lines = [
        "# Coverage summary",
        "",
        f"**These figures are of commit {run.get('commit') or '(unknown)'}**, and stale for any",
        "whose sources differ. `make conformance` gives those of your checkout, and the whole",
        "report as `site/generated/coverage/index.html`.",
        "",
        *["<!--", '--8<-- "generated/.summary.html"', "-->"],
        "",
        f"`make conformance` on {run['date']}: {len(clauses)} clauses, in {run['seconds']} s on "
        f"{hardware['cores']} cores of {hardware['cpu']}, with Python {run['versions']['python']}. "
        f"`make record` writes this page. Sources: `{run['sources']['sha256'][:12]}`.",
        "",
        *text.markdown(text.verdicts(reports)),
        "",
        *text.markdown(text.coverage(coverage)),
        "",
        *text.not_measured(coverage),
        "",
        "`front` is the library around the kernels, which checks and resizes tensors.",
        "The counts come from the clauses, which alone cover every kernel, and from unit tests of",
        "the code around the kernels. The CUDA sources are counted in the emulation, not on a GPU.",
        "Each clause is counted on its listed inputs, in FP32 and in a few of an op's mixed",
        "dtypes, and the scalar loops on the small ones. The judged builds have no counters.",
        "Each operand of `and` and `or` counts as two branches, in Python as in C.",
    ]
    return "\n".join(lines) + "\n"


def contents(source: Path) -> bytes:
    if source == RUN:
        return summary().encode()
    report = json.loads(source.read_bytes())
    if source == GPU_RESULTS:
        report |= packed(Report.read(source))
    return compact.encoded(report)


def main() -> None:
    targets = {path: RECORDED / path.relative_to(REPORTS) for path in KEPT}
    for source, target in {
        GPU_RESULTS: RECORDED / GPU_RESULTS.name,
        **targets,
        RUN: SUMMARY,
    }.items():
        name = target.relative_to(provenance.ROOT)
        if why := objection(source):
            print(f"Left {name} as it is. Of {source.relative_to(provenance.ROOT)}: {why}.")
        else:
            files.write(target, contents(source))
            print(f"Wrote {name}.")


if __name__ == "__main__":
    main()
