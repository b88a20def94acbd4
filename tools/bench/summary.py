"""The targets, and whether a run met them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from bench.probes import WIDTH

Entry = Mapping[str, Any]


def summarise(
    cells: Sequence[Entry], probes: Mapping[str, Entry], device: str, threads: int
) -> list[dict[str, Any]]:
    """One entry per target. `value` and `met` are None where nothing was measured."""

    def of_cells(key: str, op: str = "", shape: str = "") -> dict[str, float]:
        return {
            label(cell): cell[key]
            for cell in cells
            if cell[key] and cell["op"].startswith(op) and shape in ("", cell["shape_name"])
        }

    def of_probes(key: str, unit: float = 1) -> dict[str, float]:
        return {op: probe[key] / unit for op, probe in probes.items()}

    speedups, shares = of_cells("speedup"), of_cells("ceiling_share", shape="large")
    if device == "cuda":
        backward = of_cells("speedup", "rms_norm_backward")
        return [
            target("Worst large cell", min, shares, 0.9, "of the ceiling"),
            target("Worst cell", min, speedups, 1, "×"),
            target("RMSNorm backward, geometric mean", geometric_mean, backward, 1.5, "×"),
            target("Host synchronisations in an op", max, of_probes("synchronises"), 0, ""),
        ]
    rms_norm = of_cells("speedup", "rms_norm")
    rows = of_probes("extra_bytes", 4 * WIDTH * threads)
    return [
        target("All cells, geometric mean", geometric_mean, speedups, 2, "×"),
        target("RMSNorm ops, geometric mean", geometric_mean, rms_norm, 2.5, "×"),
        target("Worst cell", min, speedups, 0.95, "×"),
        target("Large cells, geometric mean", geometric_mean, shares, 0.85, "of the ceiling"),
        target("Worst large cell", min, shares, 0.85, "of the ceiling"),
        target("The front's checks", max, of_probes("front_seconds", 1e-6), 1.5, "µs"),
        target("Extra memory", max, rows, 8, "rows per thread"),
        target("First call, cache warm", max, of_probes("first_call_seconds"), 1, "s"),
        target("Time at ten times the input", max, of_probes("growth"), 12.5, "×"),
    ]


def label(cell: Entry) -> str:
    return f"{cell['op']} {cell['dtype']} {cell['shape_name']}"


def target(
    name: str,
    reduce: Callable[[Iterable[float]], float],
    values: Mapping[str, float],
    limit: float,
    unit: str,
) -> dict[str, Any]:
    """A greatest value must be at most the limit, and any other at least."""
    value = reduce(values.values()) if values else None
    at_most = reduce is max
    places = (place for place in values if values[place] == value)
    return {
        "name": name,
        "value": value,
        "relation": "at most" if at_most else "at least",
        "target": limit,
        "unit": unit,
        "met": None if value is None else value <= limit if at_most else value >= limit,
        "where": None if reduce is geometric_mean else next(places, None),
    }
