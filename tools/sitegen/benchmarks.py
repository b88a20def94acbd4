"""The benchmark: its targets, every cell and the method."""

from collections.abc import Mapping
from typing import Any

import bench
import suite_speed
from bench.summary import label
from bench.text import gaps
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
    return render("benchmarks.md.jinja", method=method(bench), **records, **helpers)


def suite_page(record: Record | None) -> str:
    helpers = {"spelled": suite_speed.spelled, "method": method(suite_speed)}
    return render("suite-speed.md.jinja", record=record, **helpers)
