"""One cell: every contender is checked, then they take turns."""

import importlib
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from bench import check
from bench.cells import Arguments, Cell
from bench.contenders import CEILING, MODULES, OURS, Bound, Ways
from bench.isa import ISAS
from bench.worker import Failed, Worker, describe
from opconform.ports.timing import best_turn, turn, wait_for
from provenance import cores

ROUNDS = 5
ENVIRONMENT = {
    "OMP_NUM_THREADS": str(cores()),
    "NUMBA_NUM_THREADS": str(cores()),
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # A pool of compilers would outlive its stopped parent.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{setting}"
        for setting in ("mmap_max=0", "arena_max=1", f"trim_threshold={2**40}", "hugetlb=1")
    ),
}


def start(contender: str, isa: str = "native") -> Worker:
    # Two spinning OpenMP threads that wake on one core take milliseconds a call. refops gets no
    # such help, since its users would not.
    pinned = {} if contender == OURS else {"OMP_PROC_BIND": "true"}
    return Worker(ENVIRONMENT | ISAS[isa].environment | pinned)


# In a worker: the call that `prepare` chose, for `take_turn` to time.
chosen: list[Bound] = []


def prepare(contender: str, cell: Cell, wanted: check.Expected) -> dict[str, Any]:
    """In a worker: choose the contender's fastest way that passes the check."""
    chosen.clear()
    ways: Ways = importlib.import_module(f"bench.contenders.{MODULES[contender]}").ways(cell)

    def arguments(steady: bool) -> Arguments:
        return {} if contender == CEILING else cell.arguments(steady)

    def trial(bind: Callable[[Arguments], Bound]) -> float:
        bound = bind(arguments(steady=False))
        bound.run()
        if contender != CEILING:
            check.verify(cell, bound.read, wanted)
        if len(ways) == 1:
            return 0
        if cell.drifts:
            del bound  # One set of large arrays at a time.
            bound = bind(arguments(steady=True))
        return best_turn(bound.run, wait_for(cell.device), 2)

    seconds, reasons = {}, []
    for name, bind in ways.items():
        try:
            seconds[name] = trial(bind)
        except Exception as error:
            reasons.append(f"{name}: {describe(error)}")
    if not seconds:
        raise Failed("; ".join(reasons))
    fastest = min(seconds, key=seconds.__getitem__)
    chosen.append(ways[fastest](arguments(steady=True)))
    chosen[0].run()
    return {"way": fastest, "ways_that_failed": [name for name in ways if name not in seconds]}


def take_turn(device: str) -> float:
    return turn(chosen[0].run, wait_for(device))


def race(cell: Cell, workers: Mapping[str, Worker], rounds: int = ROUNDS) -> dict[str, Any]:
    """The cell's entry in the report. With no rounds it is only prepared and checked."""
    times: dict[str, dict[str, Any]] = {name: {} for name in workers}
    wanted = check.expected(cell)

    def ask(name: str, function: Any, *arguments: Any) -> Any:
        try:
            return workers[name].call(function, *arguments)
        except Failed as error:
            if name in (OURS, CEILING):
                raise RuntimeError(f"{name} failed in {cell}: {error}") from None
            times[name] = {"reason": str(error)}
            raise

    for name in workers:
        with suppress(Failed):
            times[name] = ask(name, prepare, name, cell, wanted)
    for _ in range(rounds):
        for name in filter(partial(in_the_running, times), workers):
            with suppress(Failed):
                seconds = ask(name, take_turn, cell.device)
                times[name]["seconds"] = min(seconds, times[name].get("seconds", math.inf))
    return entry(cell, times)


def peer_seconds(times: Mapping[str, dict[str, Any]]) -> dict[str, float]:
    return {
        name: time["seconds"]
        for name, time in times.items()
        if "seconds" in time and name not in (OURS, CEILING)
    }


def in_the_running(times: Mapping[str, dict[str, Any]], name: str) -> bool:
    peers = peer_seconds(times)
    if name in peers:
        return peers[name] <= max(20e-3, 4 * min(peers.values()))
    return "reason" not in times[name]


def entry(cell: Cell, times: dict[str, dict[str, Any]]) -> dict[str, Any]:
    peers, ours = peer_seconds(times), times[OURS].get("seconds")
    best = min(peers, key=peers.__getitem__, default=None)
    return {
        "op": cell.op,
        "dtype": cell.dtype,
        "shape_name": cell.shape_name,
        "shape": list(cell.shape),
        "bytes": cell.traffic,
        "times": times,
        "best_peer": best,
        "speedup": peers[best] / ours if best and ours else None,
        "ceiling_share": times[CEILING]["seconds"] / ours if ours else None,
    }
