import argparse
import contextlib
import io
import multiprocessing
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import Any

import torch

import evidence
import provenance
from catalogue import FAULTS, LEGAL, Fault
from evidence import baseline, faults, legal, pins
from evidence.vectors import caught_by
from opconform import files
from opconform.judging.selection import Selection
from opconform.judging.verdicts import Result
from opconform.numerics.allocator import keep_freed_memory
from opconform.ops import OPS
from opconform.ports.port import Port
from opconform.spec import label

_EXTENT = ("faults", "fault_seeds", "legal_seeds", "thorough")
SOURCES = [*provenance.SUITE, "conformance/tests/catalogue"]


def _faulty(op: str, pattern: str, seeds: int) -> list[dict[str, Any]]:
    rows = []
    for fault in (f for f in FAULTS if f.op == op and re.search(pattern, f.name)):
        kind = fault.name.partition(".")[2]
        likely = [pin["clause"] for name, pin in faults.PINS.items() if name.endswith(f".{kind}")]
        found = []
        for seed in range(seeds):
            found.append(failure := faults.first_failure(fault, seed, likely, explain=seed == 0))
            likely = [failure.clause, *likely] if failure else likely
        rows.append(_row(fault, found))
    print(
        f"{op}: {sum(all(row['caught_by']) for row in rows)} of {len(rows)} faults caught",
        flush=True,
    )
    return rows


def _row(fault: Fault, found: list[Result | None]) -> dict[str, Any]:
    diagnosis = found[0].diagnosis if found[0] else None
    with faults.opened(fault) as port:
        by_vectors = caught_by(port, fault.op) is not None
    with faults.opened(fault) as port:
        by_allclose = baseline.fails(port, fault.op)
    return {
        **{key: getattr(fault, key) for key in ("name", "op", "group", "summary", "seen_in")},
        "caught_by": [failure and failure.clause for failure in found],
        "dtypes": found[0] and label(found[0].dtypes),
        "diagnosis": diagnosis,
        "misdiagnosed": diagnosis not in (None, *fault.explained_by),
        "vectors": by_vectors,
        "allclose": by_allclose,
    }


def _false_alarms(selection: Selection) -> list[tuple[str, str]]:
    found = legal.results(LEGAL, selection)
    alarms = [
        (name, r.clause) for name, each in found.items() for r in each if r.status == "failed"
    ]
    what = f"{', '.join(selection.ops) or 'all ops'}, {selection.profile}, seed {selection.seed}"
    print(f"legal ports, {what}: {len(alarms)} false alarms", *alarms, flush=True)
    return alarms


def _fails_allclose() -> set[str]:
    failed = set()
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        for op in OPS:
            for each in LEGAL:
                with Port.in_process(each.build()) as port:
                    if op in port.declaration.ops and baseline.fails(port, op):
                        failed.add(each.name)
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(prog="evidence", description=evidence.__doc__)
    parser.add_argument(
        "--faults", default="", metavar="REGEX", help="only the faults with such a name"
    )
    parser.add_argument("--fault-seeds", type=int, default=5, metavar="N")
    parser.add_argument("--legal-seeds", type=int, default=20, metavar="N")
    parser.add_argument("--thorough", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--unpin", action="store_true", help="accept the loss of a diagnosis")
    parser.add_argument("--jobs", type=int, default=provenance.cores(), metavar="N")
    parser.add_argument("--output", type=Path, default=provenance.ROOT / "reports/evidence.json")
    given = parser.parse_args()
    stamp = provenance.stamp(SOURCES, ["hypothesis", "torch"])
    runs = [
        Selection([op], profile="thorough")
        for op in sorted(OPS, key=lambda op: -len(OPS[op].more_dtypes))
    ] * given.thorough
    runs += [Selection(seed=seed) for seed in range(given.legal_seeds)]
    keep_freed_memory()
    torch.set_num_threads(1)
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("fork")) as pool:
        by_op = pool.map(_faulty, OPS, repeat(given.faults), repeat(given.fault_seeds))
        by_run, allclose = pool.map(_false_alarms, runs), pool.submit(_fails_allclose)
        rows = [row for each in by_op for row in each]
        alarms = [alarm for each in by_run for alarm in each]
    ports = [
        {
            "name": port.name,
            "summary": port.summary,
            "seeds": given.legal_seeds,
            "thorough": given.thorough,
            "failed": sorted({clause for name, clause in alarms if name == port.name}),
            "allclose_fails": port.name in allclose.result(),
        }
        for port in LEGAL
    ]
    seeds = list(range(given.fault_seeds))
    report = {"format_version": 1, **stamp, "seeds": seeds, "baseline": baseline.METHOD}
    report["complete"] = all(getattr(given, n) == parser.get_default(n) for n in _EXTENT)
    files.write_json(given.output, report | {"faults": rows, "legal": ports})
    wrong = [row for row in rows if not all(row["caught_by"]) or row["misdiagnosed"]]
    for row in wrong:
        print(f"{row['name']}: caught by {row['caught_by']}, diagnosed as {row['diagnosis']}")
    lost = pins.refresh(rows, given.unpin)
    for name in lost:
        print(f"{name} has lost its diagnosis; --unpin accepts that")
    return int(bool(wrong or alarms or lost))


if __name__ == "__main__":
    sys.exit(main())
