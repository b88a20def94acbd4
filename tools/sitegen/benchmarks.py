"""The benchmark: its targets, every cell and the method."""

from collections.abc import Mapping
from typing import Any

import bench
from bench.summary import label
from bench.text import gaps
from opconform.report.html import badge
from opconform.report.markup import Content, Html, bullets, folded, table, tag
from sitegen.reports import Record, notice
from sitegen.text import Blocks, method

Entry = Mapping[str, Any]
PROBES = {
    "front_seconds": ("Front, µs", 1e6),
    "first_call_seconds": ("First call, s", 1),
    "extra_bytes": ("Extra memory, KiB", 1 / 1024),
    "growth": ("Growth, ×", 1),
    "synchronises": ("Host synchronisations", 1),
}


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def _target(target: Entry, stale: bool) -> list[Content]:
    goal = f"{target['relation']} {target['target']:g} {target['unit']}"
    if target["met"] is None:
        return [target["name"], goal, "", badge("not run"), ""]
    kind, word = ("stale" if stale else "passed", "met") if target["met"] else ("failed", "missed")
    verdict = badge(kind, word + ", stale" * stale)
    return [target["name"], goal, _figure(target["value"]), verdict, target["where"]]


def _speedup(cell: Entry) -> Content:
    if not cell["speedup"]:
        return "no peer"
    text = f"{cell['speedup']:.2f}×"
    return tag("strong", text, " loss") if cell["speedup"] < 1 else text


def _cells(cells: list[Entry]) -> Html:
    names = list(cells[0]["times"])

    def row(cell: Entry) -> list[Content]:
        seconds = (cell["times"][name].get("seconds") for name in names)
        times = (_figure(each * 1e6) if each else "–" for each in seconds)
        shape = "×".join(map(str, cell["shape"]))
        return [shape, cell["dtype"], _speedup(cell), f"{cell['ceiling_share']:.0%}", *times]

    return table(["Shape", "Dtype", "Speedup", "Of ceiling", *names], map(row, cells))


def _probes(probes: Mapping[str, Entry]) -> Html:
    keys = [key for key in PROBES if all(key in probe for probe in probes.values())]
    rows = (
        [tag("code", op), *(_figure(probe[key] * PROBES[key][1]) for key in keys)]
        for op, probe in probes.items()
    )
    return table(["Op", *(PROBES[key][0] for key in keys)], rows)


def timed(record: Record | None) -> list[Entry]:
    """The cells in which a peer ran too."""
    return [cell for cell in record["cells"] if cell["speedup"]] if record else []


def _section(name: str, record: Record) -> Blocks:
    cells = record["cells"]
    if timed(record):
        yield f"![The speed of refops over that of the best peer, in each cell]({name}.svg)"
        yield "Each mark is one cell: an op, a shape and a dtype."
    targets = (_target(target, record.stale) for target in record["summary"])
    yield table(["Target", "Goal", "Measured", "Verdict", "Where"], targets)
    yield record.origin()
    losses = sorted((c for c in timed(record) if c["speedup"] < 1), key=lambda c: c["speedup"])
    yield "### Losses"
    yield f"A peer is faster in {len(losses)} of {len(cells)} cells."
    if losses:
        rows = ([label(cell), f"{cell['speedup']:.2f}×", cell["best_peer"]] for cell in losses)
        yield table(["Cell", "Speedup", "Best peer"], rows)
    yield "### Every cell"
    yield f"Times are in µs a call, on {record['threads']:d} threads."
    for op in dict.fromkeys(cell["op"] for cell in cells):
        yield folded(tag("code", op), _cells([cell for cell in cells if cell["op"] == op]))
    if missing := list(gaps(cells)):
        yield folded("Why some times are missing", bullets(missing))
    if record["probes"]:
        yield folded("Probes", _probes(record["probes"]))


def page(cpu: Record | None, gpu: Record | None) -> Blocks:
    yield "# Benchmarks"
    yield "How fast the conforming kernels in `refops` are, against the best peer of each cell."
    yield "## CPU"
    yield notice(cpu, "make bench")
    yield from _section("bench", cpu) if cpu else ()
    yield "## GPU"
    yield notice(gpu, "make bench ARGS=--device=cuda")
    yield from _section("bench-cuda", gpu) if gpu else ()
    yield "## Method"
    yield method(bench)
