"""Time a port's conforming kernels beside ours and a plain copy."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from opconform import files
from opconform.cli import options
from opconform.cli.bench import shapes
from opconform.cli.bench.traffic import traffic
from opconform.cli.outcome import FAILED, PASSED
from opconform.cli.own_shapes import check_size
from opconform.errors import UsageError
from opconform.inputs.choices import RandomSource
from opconform.inputs.draw import Draw
from opconform.judging.runner import Runner
from opconform.judging.verdicts import Result, overall
from opconform.ops import OPS
from opconform.ports.port import NotTimed, Port
from opconform.ports.timing import best_turn, wait_for
from opconform.report.terminal import printable
from opconform.spec import Call, Dtypes, Op, Shape, label
from opconform.spec.arguments import spelled

FORMAT_VERSION = 1
OURS = {"cpu": "refops.jit", "cuda": "refops.cuda"}
_USUAL = ["decode", "cache", "large", "prefill"]
_LINE = "{:<22}{:<21}{:<21}{}"
_TIMES = ("port_seconds", "ours_seconds", "copy_seconds")


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_port(add)
    options.add_selection(add)
    usual = "may be repeated (default decode, cache, large and prefill; for a SLOW port decode)"
    add("--shape", action="append", type=shapes.parse_shape, help=f"{shapes.HELP}; {usual}")
    add("--json", type=Path, metavar="FILE", help="write the times here")


def forget(words: Sequence[str]) -> None:
    options.forget_json(words, files.TIMES)


def main(given: Namespace) -> int:
    if given.json:
        files.clear(given.json, files.TIMES)
    with ExitStack() as stack:
        port = stack.enter_context(options.open_port(given))
        declared = port.declaration
        runner = Runner(port, options.selection(given, own_shapes=False))
        wanted = given.shape or (_USUAL[:1] if declared.slow else _USUAL)
        chosen = {name: _shapes(OPS[name], wanted) for name in given.op or declared.ops}
        if declared.unavailable or declared.runs_on == "emulated":
            raise UsageError(
                f"cannot time {given.port}: {declared.unavailable or 'it is emulated'}"
            )
        device = "cpu" if declared.runs_on == "cpu" else "cuda"
        ours = stack.enter_context(Port.open(OURS[device]))
        heading = f"{'port µs':>11}{'ours µs':>11}{'copy µs':>11}{'of ours':>9}{'of copy':>9}"
        print(_LINE.format("op", "dtypes", "shape", heading))
        cells = []
        for name, its_shapes in chosen.items():
            for cell in _cells(OPS[name], runner, ours, its_shapes, device):
                cells.append(cell)
                print(_line(cell), flush=True)
    if given.json:
        about = {"port": given.port, "ours": ours.name, "runs_on": declared.runs_on}
        document = {"format_version": FORMAT_VERSION, **about, "cells": cells}
        files.write_json(given.json, document, files.TIMES)
    if any(cell["status"] == "failed" for cell in cells):
        return FAILED
    if not any(cell["status"] == "timed" for cell in cells):
        raise UsageError("nothing was timed")
    return PASSED


def _shapes(op: Op, wanted: Sequence[Shape | str]) -> list[Shape]:
    found = shapes.chosen(op, wanted)
    for shape in found:
        check_size(op, shapes.sizes(op, shape))
    return found


def _cells(
    op: Op, runner: Runner, ours: Port, wanted: Sequence[Shape], device: str
) -> Iterator[dict[str, Any]]:
    """A cell for each dtype and shape, or else one that says why there is no figure."""
    if op.name not in ours.declaration.ops:
        why = f"{ours.name} has no {op}, so there is nothing of ours to compare with"
        yield {"op": op.name, "status": "not_run", "reason": why}
        return
    if not wanted:
        why = f"no shape that was given fits its sizes, {'x'.join(op.axes)}"
        yield {"op": op.name, "status": "not_run", "reason": why}
        return
    results: dict[Dtypes, list[Result]] = {}
    for clause, dtypes in runner.items:
        if clause.op.name == op.name:
            op = clause.op  # under the port's conventions
            results.setdefault(dtypes, []).append(result := runner.verdict(clause, dtypes))
            if result.status == "failed":
                why = f"{clause.id} failed in {label(dtypes)}; see `opconform run`"
                yield {"op": op.name, "status": "failed", "reason": why}
                return
    for dtypes, verdicts in results.items():
        cell: dict[str, Any] = {"op": op.name, "dtypes": [fmt.name for fmt in dtypes]}
        if (status := overall(verdicts)) != "passed":
            yield cell | {"status": status, "reason": verdicts[0].reason or status}
            continue
        for shape in wanted:
            times = _times(op, dtypes, shape, runner.port, ours, device)
            yield cell | {"shape": list(shape)} | times


def _times(
    op: Op, dtypes: Dtypes, shape: Shape, port: Port, ours: Port, device: str
) -> dict[str, Any]:
    from opconform.cli.bench.ceiling import copies  # imports Numba

    sizes = shapes.sizes(op, shape)
    dims = tuple(sizes.values())
    if not port.limits.admits(op, dims):
        return {"status": "not_run", "reason": "beyond the port's LIMITS"}
    call, our_call = (
        _repeatable(Draw(each, dtypes, dims, RandomSource(np.random.default_rng(0)), port.limits))
        for each in (op, op.following(()))
    )
    given = (arg.name for arg in op.arrays if call[arg.name] is not None)
    moved = traffic(op, sizes, {name: call[name].itemsize for name in given})
    try:
        our_seconds = ours.time(our_call)  # first, since a port's threads may spin on afterwards
    except NotTimed as error:
        raise UsageError(f"cannot time {ours.name}: {error}") from None
    try:
        seconds = port.time(call)
    except NotTimed as error:
        return {"status": "failed", "reason": str(error)}
    copy = min(best_turn(way(), wait_for(device)) for way in copies(moved, device).values())
    times = dict(zip(_TIMES, (seconds, our_seconds, copy), strict=True))
    return {"status": "timed", "bytes": moved, **times}


def _repeatable(draw: Draw) -> Call:
    """Ordinary values. Those of an op in place neither overflow nor vanish as it is repeated."""
    if draw.op.name == "attention":
        # Only where there are as many queries as keys does `top_left` leave the work the same.
        causal = draw.sizes["Lq"] == draw.sizes["Lk"]
        return draw.call(mask=None, causal=causal, scale=1 / draw.sizes["D"])
    call, (first, *others) = draw.call(), draw.op.inputs
    if first.role != "inout":
        return call
    signs = {arg.name: np.sign(call[arg.name]) for arg in others}
    return call.having(**signs, **{arg.name: call[arg.name] / 16 for arg in draw.op.scalars})


def _line(cell: dict[str, Any]) -> str:
    if cell["status"] == "timed":
        port, ours, copy = times = [cell[key] for key in _TIMES]
        text = "".join(f"{t * 1e6:11.1f}" for t in times) + f"{ours / port:9.0%}{copy / port:9.0%}"
    else:
        text = f"no figure: {printable(cell['reason'])}"
    shape = spelled(cell.get("shape", ()))
    return _LINE.format(cell["op"], label(cell.get("dtypes", ())), shape, text)
