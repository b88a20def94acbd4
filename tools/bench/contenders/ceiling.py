"""A plain copy with the op's traffic. It has no output to check."""

from collections.abc import Callable
from functools import partial

from bench.cells import Arguments, Cell
from bench.contenders import Bound, Ways
from opconform.cli.bench.ceiling import copies
from opconform.ports.timing import Run


def ways(cell: Cell) -> Ways:
    return {name: partial(bind, way) for name, way in copies(cell.traffic, cell.device).items()}


def bind(way: Callable[[], Run], arguments: Arguments) -> Bound:
    return Bound(way(), arguments.__getitem__)
