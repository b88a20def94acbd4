"""Measurements of refops alone. `probe` runs each of them in a worker."""

import ctypes
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.cells import Cell
from bench.isa import ISAS
from bench.worker import Worker
from opconform.cli.bench.shapes import SHAPES
from opconform.ports import timing

ROWS, WIDTH = SHAPES["large"]
CACHED_ROWS = SHAPES["cache"][0]


def holding(op: str, dtype: str, rows: int, width: int = WIDTH, device: str = "cpu") -> Cell:
    """A cell whose largest array has rows × width elements. The products decode one token."""
    head = min(width, 128)
    shapes = {
        "rope": (rows, width // head, head, rows, head // 2),
        "linear": (1, width, rows),
        "attention": (width // head, 1, head, width // head, rows),
    }
    return Cell(op, dtype, shapes.get(op, (rows, width)), device)


def public(cell: Cell) -> timing.Run:
    from bench.contenders.ours import bind

    return bind(cell, cell.arguments(steady=True)).run


def in_turns(*runs: timing.Run) -> list[float]:
    rounds = [[timing.turn(run) for run in runs] for _ in range(8)]
    return [min(times) for times in zip(*rounds, strict=True)]


def front_seconds(op: str, dtype: str) -> float:
    return in_turns(public(holding(op, dtype, 1, 16)))[0]


def first_call_seconds(op: str, dtype: str) -> float:
    cell = holding(op, dtype, CACHED_ROWS)
    arguments = cell.arguments()
    start = time.perf_counter()
    from bench.contenders.ours import bind

    bind(cell, arguments).run()
    return time.perf_counter() - start


def peak_rise(run: timing.Run) -> int:
    """How far a call raises resident memory, whichever allocator it uses."""

    def peak() -> int:
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0])

    ctypes.CDLL(None).malloc_trim(0)  # Or the call could reuse freed pages unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak: see proc_pid_clear_refs(5).
    before = peak()
    run()
    return max(0, peak() - before)


def extra_bytes(op: str, dtype: str) -> int:
    # Warm on fewer rows, so that scratch which is kept between calls has to grow.
    public(holding(op, dtype, ROWS // 2))()
    return peak_rise(public(holding(op, dtype, ROWS)))


def growth(op: str, dtype: str) -> float:
    usual, tenfold = in_turns(*(public(holding(op, dtype, n * ROWS)) for n in (1, 10)))
    return tenfold / usual


def gpu_name() -> str:
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())


def synchronises(op: str, dtype: str) -> bool:
    import cupy

    run = public(holding(op, dtype, CACHED_ROWS, device="cuda"))
    run()
    ballast, queued = cupy.zeros(2**28, "int8"), cupy.cuda.Event()
    for _ in range(200):  # 100 GB of traffic: tens of milliseconds on the fastest GPU.
        ballast += 1
    queued.record()
    run()
    return bool(queued.done)


def alone(function: Callable[[str, str], float], op: str, dtype: str, isa: str) -> float:
    with Worker(ISAS[isa].environment) as worker:
        return worker.call(function, op, dtype)


def probe(ours: Worker, op: str, dtypes: Sequence[str], device: str, isa: str) -> dict[str, float]:
    """An op's entry in the report: its worst dtype, or the last where a probe is slow."""
    if device == "cuda":
        return {"synchronises": max(ours.call(synchronises, op, dtype) for dtype in dtypes)}
    return {
        "front_seconds": max(ours.call(front_seconds, op, dtype) for dtype in dtypes),
        "growth": ours.call(growth, op, dtypes[-1]),
        "extra_bytes": alone(extra_bytes, op, dtypes[-1], isa),
        # The first of the two warms Numba's cache, if nothing else has.
        "first_call_seconds": min(alone(first_call_seconds, op, dtypes[-1], isa) for _ in range(2)),
    }
