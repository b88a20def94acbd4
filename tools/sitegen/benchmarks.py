"""The benchmark: its targets, every cell and the method."""

from collections.abc import Mapping
from typing import Any

import bench
import suite_speed
from bench.summary import label
from bench.text import gaps
from opconform.cli.bench.shapes import SHAPES, named
from opconform.ops import OPS
from sitegen.reports import Record
from sitegen.text import method, render

Entry = Mapping[str, Any]
PROBES = {
    "front_seconds": ("Front, µs", 1e6),
    "first_call_seconds": ("First call, s", 1),
    "extra_bytes": ("Extra memory, KiB", 1 / 1024),
    "growth": ("Growth, ×", 1),
    "synchronises": ("Host synchronisations", 1),
}
PURPOSES = {
    "decode": "one token",
    "cache": "a batch that fits in a CPU's caches",
    "large": "a batch that does not",
    "odd": "sizes that fill no whole vector or tile",
    "narrow": "many short rows",
    "stride3": "a few channels, stored last",
    "stride256": "many channels, stored last",
    "vocabulary": "the logits of a few tokens",
    "decode4": "four tokens",
    "decode_odd": "one token, at odd sizes",
    "chunk": "a part of a prompt",
    "prefill": "a whole prompt",
}


def _shapes() -> dict[str, list[str]]:
    """The sizes behind each name: the usual ones, and those of each op that has its own."""
    found = {name: [f"rows {rows}, D {width}"] for name, (rows, width) in SHAPES.items()}
    for op in OPS.values():
        for name, shape in named(op).items():
            if shape != SHAPES.get(name):
                sizes = ", ".join(f"{axis} {n}" for axis, n in zip(op.axes, shape, strict=True))
                found.setdefault(name, []).append(f"{op.name}: {sizes}")
    return found


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def _probes(probes: Mapping[str, Entry]) -> tuple[list[str], dict[str, list[str]]]:
    """The headings, and each op's figures."""
    keys = [key for key in PROBES if all(key in probe for probe in probes.values())]
    rows = {op: [_figure(it[key] * PROBES[key][1]) for key in keys] for op, it in probes.items()}
    return [PROBES[key][0] for key in keys], rows


def timed(record: Record | None) -> list[Entry]:
    """The cells in which a peer ran too."""
    return [cell for cell in record["cells"] if cell["speedup"]] if record else []


def page(cpu: Record | None, avx2: Record | None, gpu: Record | None) -> str:
    helpers = {"figure": _figure, "probes": _probes, "timed": timed, "gaps": gaps, "name_of": label}
    records = {"cpu": cpu, "avx2": avx2, "gpu": gpu}
    shapes = {"shapes": _shapes(), "PURPOSES": PURPOSES}
    return render("benchmarks.md.jinja", method=method(bench), **records, **shapes, **helpers)


def suite_page(record: Record | None) -> str:
    helpers = {"spelled": suite_speed.spelled, "method": method(suite_speed)}
    return render("suite-speed.md.jinja", record=record, **helpers)
