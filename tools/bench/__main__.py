"""The command line."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import provenance
from bench import text
from bench.cells import DTYPES, Cell
from bench.contenders import CEILING, OURS, PEERS
from bench.isa import ISAS
from bench.probes import gpu_name, probe
from bench.race import ROUNDS, race, start
from bench.summary import GROUPS, summarise
from bench.worker import Failed, Worker
from opconform.cli.bench.shapes import HELP, chosen, named, parse_shape
from opconform.ops import OPS

FORMAT = 1
PACKAGES = ["torch", "triton", "onnxruntime", "jax", "cupy-cuda13x"]
KERNELS = {"cpu": "jit", "cuda": "cuda"}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("bench", description="Time refops against its peers.")
    add = parser.add_argument
    add("--op", action="extend", nargs="+", choices=OPS, metavar="OP", help="default: all")
    add("--group", action="extend", nargs="+", choices=GROUPS, help="adds the ops of a target")
    add("--dtype", action="extend", nargs="+", choices=DTYPES, help="default: all")
    add("--shape", action="extend", nargs="+", type=parse_shape, help=HELP)
    add("--peer", action="extend", nargs="*", choices=PEERS["cpu"], help="default: all; bare: none")
    add("--device", choices=PEERS, default="cpu")
    add("--isa", choices=ISAS, default="native", help="hold the contenders to these instructions")
    add("--no-probes", action="store_true", help="skip front, memory, growth and first call")
    add("--prepare", action="store_true", help="compile and check every cell, and report no time")
    add(
        "--output", type=Path, help="default: reports/bench.json, bench-ISA.json or bench-cuda.json"
    )
    return parser


def sources(device: str) -> list[str]:
    """The benchmark, and the parts of refops that it times."""
    shared = (provenance.ROOT / "impl/refops").glob("*.py")
    names = [*(file.name for file in shared), KERNELS[device]]
    return [
        "tools/bench",
        "conformance/opconform/cli/bench",
        "conformance/opconform/ports/timing.py",
        *(f"impl/refops/{name}" for name in names),
    ]


def main(argv: Sequence[str] | None = None) -> int:
    options = parser().parse_args(argv)
    device, isa = options.device, options.isa
    grouped = [op for group in options.group or () for op in GROUPS[group]]
    ops = list(dict.fromkeys([*(options.op or ()), *grouped] or OPS))
    dtypes = options.dtype or list(DTYPES)
    peers = PEERS[device] if options.peer is None else options.peer
    cells = [
        Cell(op, dtype, shape, device)
        for op in ops
        for shape in chosen(OPS[op], options.shape or named(OPS[op]))
        for dtype in dict.fromkeys(dtypes)
    ]
    if not cells:
        parser().error("none of these ops has such a shape")
    if isa != "native" and device != "cpu":
        parser().error("--isa is for the CPU")
    if not set(peers) <= set(PEERS[device]):
        parser().error(f"the peers on {device} are {', '.join(PEERS[device])}")

    stamp = provenance.stamp(sources(device), PACKAGES)
    if device == "cuda":
        try:
            with Worker() as worker:
                stamp["hardware"]["gpu"] = worker.call(gpu_name)
        except Failed as error:
            print(f"GPU benchmark not run: {error}", file=sys.stderr)
            return 2

    entries = []
    with ExitStack() as stack:
        names = dict.fromkeys([OURS, *peers, CEILING])
        workers = {name: stack.enter_context(start(name, isa)) for name in names}
        print(text.heading(workers))
        for cell in cells:
            entries.append(race(cell, workers, 0 if options.prepare else ROUNDS))
            print(text.row(entries[-1]), flush=True)
    print(*text.gaps(entries), sep="\n")
    if options.prepare:
        return 0

    with start(OURS, isa) as ours:
        probes = {op: probe(ours, op, dtypes, device, isa) for op in ops if not options.no_probes}
    selected = len(ops) < len(OPS) or options.dtype or options.shape or options.peer is not None
    unheld = {peer: why for peer, why in ISAS[isa].unheld.items() if peer in peers}
    report = {
        "format_version": FORMAT,
        **stamp,
        "device": device,
        "isa": isa,
        "unheld": unheld,
        "threads": provenance.cores(),
        "complete": not (selected or options.no_probes),
        "peers": list(peers),
        "cells": entries,
        "probes": probes,
        "summary": summarise(entries, probes, device, provenance.cores(), unheld),
    }
    print(*text.closing(report), sep="\n")
    default = "-".join(word for word in ("bench", device, isa) if word not in ("cpu", "native"))
    output = options.output or provenance.ROOT / "reports" / f"{default}.json"
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(json.dumps(report, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
