import argparse
import multiprocessing
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import torch

import evidence
import provenance
from catalogue import FAULTS, LEGAL, Fault
from evidence import baseline, faults, legal, pins
from evidence.ledger import Ledger, Row
from evidence.parts import ASSERT_CLOSE, THOROUGH, false_alarms, of_seed, of_thorough, seed_run
from evidence.vectors import caught_by
from opconform import files
from opconform.judging.verdicts import Result
from opconform.numerics.allocator import keep_freed_memory
from opconform.ops import OPS
from opconform.ports.port import Port
from opconform.spec import label

Work: TypeAlias = Callable[[], list[Any]]
_FAULTS = "faults"
SOURCES = [
    *provenance.SUITE,
    *(f"conformance/opconform/{name}" for name in ("ports", "explain", "vectors")),
    *(f"tools/evidence/{name}.py" for name in ("baseline", "faults", "legal", "vectors")),
    "conformance/tests/catalogue",
]


def _faulty(names: list[str], seeds: int) -> list[Row]:
    rows = []
    for fault in (fault for fault in FAULTS if fault.name in names):
        kind = fault.name.partition(".")[2]
        likely = [pin["clause"] for name, pin in faults.PINS.items() if name.endswith(f".{kind}")]
        found = []
        for seed in range(seeds):
            found.append(failure := faults.first_failure(fault, seed, likely, explain=seed == 0))
            likely = [failure.clause, *likely] if failure else likely
        rows.append(_row(fault, found))
    return rows


def _row(fault: Fault, found: list[Result | None]) -> Row:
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


def _failed_by_assert_close(op: str) -> list[str]:
    failed = []
    with legal.silenced():
        for each in LEGAL:
            with Port.in_process(each.build()) as port:
                if op in port.declaration.ops and baseline.fails(port, op):
                    failed.append(each.name)
    return failed


def _left(given: argparse.Namespace, ledger: Ledger) -> Iterator[tuple[str, str, Work]]:
    """Each part that is still to do, with its run and name. What reaches every port is first."""
    for op in OPS:
        chosen = (f.name for f in FAULTS if f.op == op and re.search(given.faults, f.name))
        if names := [name for name in chosen if ledger.seeds_of(name) < given.fault_seeds]:
            yield _FAULTS, op, partial(_faulty, names, given.fault_seeds)
    parts: list[tuple[str, str, Work]] = [
        (ASSERT_CLOSE, op, partial(_failed_by_assert_close, op)) for op in OPS if given.legal_seeds
    ]
    runs = {seed_run(seed): of_seed(seed) for seed in range(given.legal_seeds)}
    runs |= {THOROUGH: of_thorough()} if given.thorough else {}
    for run, selections in runs.items():
        parts += [(run, name, partial(false_alarms, each)) for name, each in selections.items()]
    yield from (part for part in parts if not ledger.has(part[0], [part[1]]))


def _complaints(report: Row, unpin: bool) -> Iterator[str]:
    for row in report["faults"]:
        if not all(row["caught_by"]) or row["misdiagnosed"]:
            yield f"{row['name']}: caught by {row['caught_by']}, diagnosed as {row['diagnosis']}"
    for name in pins.refresh(report["faults"], unpin):
        yield f"{name} has lost its diagnosis; --unpin accepts that"
    yield from (f"{port['name']} fails {id}" for port in report["legal"] for id in port["failed"])


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="evidence", description=evidence.__doc__)
    add = parser.add_argument
    add("--faults", default="", metavar="REGEX", help="only the faults with such a name")
    add("--fault-seeds", type=int, default=5, metavar="N")
    add("--legal-seeds", type=int, default=20, metavar="N")
    add("--thorough", action=argparse.BooleanOptionalAction, default=True)
    add("--unpin", action="store_true", help="accept the loss of a diagnosis")
    add("--jobs", type=int, default=provenance.cores(), metavar="N")
    add("--output", type=Path, default=provenance.ROOT / "reports/evidence.json")
    given = parser.parse_args(argv)
    head = {"format_version": 1, **provenance.stamp(SOURCES, ["hypothesis", "torch"])}
    head["baseline"] = baseline.METHOD
    ledger = Ledger.resumed([given.output, given.output.parent / "recorded" / given.output.name])
    keep_freed_memory()
    torch.set_num_threads(1)
    pool = ProcessPoolExecutor(given.jobs, multiprocessing.get_context("fork"))
    try:
        parts = {pool.submit(work): (run, name) for run, name, work in _left(given, ledger)}
        for number, part in enumerate(as_completed(parts), 1):
            (run, name), found = parts[part], part.result()
            if run == _FAULTS:
                ledger.faults |= {row["name"]: row for row in found}
            else:
                ledger.legal_runs.setdefault(run, {})[name] = found
            files.write_json(given.output, head | ledger.report())
            print(f"[{number}/{len(parts)}] {name}, {run}", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    complaints = list(_complaints(ledger.report(), given.unpin))
    print(*complaints, sep="\n")
    return int(bool(complaints))


if __name__ == "__main__":
    sys.exit(main())
