"""Judges ports side by side, each in a process of its own, on one op in one dtype at a time.

Several of these share a folder, and each takes the next share of the work that no other has.
"""

import argparse
import contextlib
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import sharing
from opconform import files
from opconform.errors import UsageError
from opconform.explain.explainer import Explainer
from opconform.judging.selection import Item, Selection
from opconform.numerics.allocator import keep_freed_memory
from opconform.ports.claims import CLAIMS
from opconform.ports.port import Port
from opconform.report.results import Report
from opconform.spec import label


def shares(chosen: Selection) -> dict[str, list[Item]]:
    """The ops with the most to do come first, so that the cores finish together."""
    found = defaultdict(list)
    for clause, dtypes in chosen.items(library=True, claims=CLAIMS):
        found[f"{clause.op.name}-{label(dtypes)}"].append((clause, dtypes))
    return dict(sorted(found.items(), key=lambda share: -len(share[1])))


def gathered(folder: Path, name: str, chosen: Selection) -> Report | None:
    """A port's verdicts in the usual order, or None if any is missing."""
    paths = [folder / name / f"{share}.json" for share in shares(chosen)]
    if not all(path.exists() for path in paths):
        return None
    report, *others = parts = [Report.read(path) for path in paths]
    declared = report.declaration
    if any(other.declaration != declared for other in others):
        return None
    found = {(r.clause, *r.dtypes): r for part in parts for r in part.results}
    report.results = [
        found[clause.id, *(fmt.name for fmt in dtypes)]
        for clause, dtypes in chosen.items(declared.kind == "library", declared.claims)
    ]
    report.seconds = round(sum(result.seconds for result in report.results), 2)
    called = [result.op for result in report.results if result.calls]
    report.notes = chosen.not_applied(called, declared.kind == "library")
    report.notes += chosen.not_asked_for(called)
    return report


def judge(ports: dict[str, Port], chosen: Selection, folder: Path, failures: Path) -> None:
    runners = [
        sharing.SharingRunner(port, chosen, failures_dir=failures / name, explainer=Explainer)
        for name, port in ports.items()
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for share, items in shares(chosen).items():
        if files.create(folder / f"{share}.taken"):
            found = list(sharing.verdicts(runners, items))
            for name, port in ports.items():
                results = [result for source, result in found if source == port.name]
                report = Report(port.name, port.declaration, chosen.seed, chosen.profile, results)
                report.write(folder / name / f"{share}.json")
                print(f"{share} {name} {sum(r.seconds for r in results):.1f} s", flush=True)


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pipeline.judge", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the verdicts")
    parser.add_argument("failures", type=Path, help="for the failing inputs")
    parser.add_argument("ports", nargs="+", metavar="NAME=PORT")
    parser.add_argument("--op", action="append", default=[])
    given, ports = parser.parse_args(words), {}
    keep_freed_memory()
    with contextlib.ExitStack() as stack:
        for name, source in (each.split("=", 1) for each in given.ports):
            try:
                ports[name] = stack.enter_context(Port.open(source))
            except UsageError as error:  # the others still get their verdicts
                print(error, flush=True)
        judge(ports, Selection(given.op), given.folder, given.failures)
    return int(len(ports) < len(given.ports))


if __name__ == "__main__":
    sys.exit(main())
