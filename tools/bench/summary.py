"""The targets, and whether a run met them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from bench.cells import PRODUCTS
from bench.contenders import OURS
from bench.probes import WIDTH
from bench.race import peer_seconds
from opconform.ops import OPS

Entry = Mapping[str, Any]
_ROW_OPS = (
    *("softmax", "log_softmax", "layer_norm", "add_rms_norm", "gelu", "gelu_tanh"),
    *("silu_and_mul", "rope", "quantize_fp8"),
)
GROUPS = {
    "basic": tuple(op for op in OPS if op not in _ROW_OPS + PRODUCTS),
    "rows": _ROW_OPS,
    "products": PRODUCTS,
}


def summarise(
    cells: Sequence[Entry],
    probes: Mapping[str, Entry],
    device: str,
    threads: int,
    unheld: Collection[str] = (),
) -> list[dict[str, Any]]:
    """One entry per target. `value` and `met` are None where nothing was measured."""

    def of_probes(key: str, unit: float = 1) -> dict[str, float]:
        return {op: probe[key] / unit for op, probe in probes.items()}

    speedups = figures(cells, GROUPS["basic"])
    large = [cell for cell in cells if cell["shape_name"] == "large"]
    shares = figures(large, GROUPS["basic"], "ceiling_share")
    if device == "cuda":
        backward = figures(cells, ["rms_norm_backward"])
        return [
            target("Basic ops, worst large cell", min, shares, 0.9, "of the ceiling"),
            target("Basic ops, worst cell", min, speedups, 1, "×"),
            target("RMSNorm backward, geometric mean", geometric_mean, backward, 1.5, "×"),
            *by_group(cells),
            target("Host synchronisations in an op", max, of_probes("synchronises"), 0, ""),
        ]
    rms_norm = figures(cells, [op for op in GROUPS["basic"] if op.startswith("rms_norm")])
    rows = of_probes("extra_bytes", 4 * WIDTH * threads)
    held = by_group([without(unheld, cell) for cell in cells]) if unheld else []
    return [
        target("Basic ops, geometric mean", geometric_mean, speedups, 2, "×"),
        target("RMSNorm ops, geometric mean", geometric_mean, rms_norm, 2.5, "×"),
        target("Basic ops, worst cell", min, speedups, 0.95, "×"),
        target("Basic ops, large, geometric mean", geometric_mean, shares, 0.85, "of the ceiling"),
        target("Basic ops, worst large cell", min, shares, 0.85, "of the ceiling"),
        *by_group(cells),
        *(each | {"name": f"{each['name']}, held peers only"} for each in held),
        target("The front's checks", max, of_probes("front_seconds", 1e-6), 1.5, "µs"),
        target("Extra memory", max, rows, 8, "rows per thread"),
        target("First call, cache warm", max, of_probes("first_call_seconds"), 1, "s"),
        target("Time at ten times the input", max, of_probes("growth"), 12.5, "×"),
    ]


def figures(cells: Iterable[Entry], ops: Collection[str], key: str = "speedup") -> dict[str, float]:
    """By label, for each cell of these ops in which `key` was measured."""
    return {label(cell): cell[key] for cell in cells if cell[key] and cell["op"] in ops}


def by_group(cells: Sequence[Entry]) -> list[dict[str, Any]]:
    def decodes_in_16_bits(cell: Entry) -> bool:
        tokens = cell["shape"][0 if cell["op"] == "linear" else 1]
        return bool(tokens <= 4 and cell["dtype"] != "fp32")

    # One row mostly times the call, which flatters us.
    many_rows = [cell for cell in cells if cell["shape"][0] > 1]
    basic, rows = figures(many_rows, GROUPS["basic"]), figures(many_rows, GROUPS["rows"])
    products = figures(cells, PRODUCTS)
    decoding = figures(filter(decodes_in_16_bits, cells), PRODUCTS)
    return [
        target("Basic ops without one row, geometric mean", geometric_mean, basic, 2, "×"),
        target("Row ops without one row, geometric mean", geometric_mean, rows, 2, "×"),
        target("Row ops, worst cell", min, figures(cells, GROUPS["rows"]), 0.95, "×"),
        target("Products, geometric mean", geometric_mean, products, 1, "×"),
        target("Products, worst cell", min, products, 0.6, "×"),
        target("Products, 16-bit decoding, geometric mean", geometric_mean, decoding, 2, "×"),
    ]


def without(peers: Collection[str], cell: Entry) -> Entry:
    others = [time for name, time in peer_seconds(cell["times"]).items() if name not in peers]
    return {**cell, "speedup": min(others) / cell["times"][OURS]["seconds"] if others else None}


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
