"""Softmax and its logarithm: each row's maximum, then the sum of its exponentials, then y."""

import math
import operator

from refops.dtypes import Matrix
from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.kernel import SMALL
from refops.jit.math import EXP_COST, exp, log
from refops.jit.pool import THREADED
from refops.jit.rows import RowKernel, batch_at, reduce_rows, write_rows
from refops.jit.simd import Lanes, Memory, Place, load, maximum, moved, scratch, stack_of, store
from refops.jit.sweep import Formula, itself

# The widest row whose exponentials stay on the stack. One that threads share could not keep them.
_KEPT = min(SMALL, (THREADED - 1) // EXP_COST)
_exponentials_on_stack = stack_of(_KEPT + LANES)


@inline
def _exponential(x: Lanes, kept: Place, top: Lanes) -> Lanes:
    """Keeps the first _KEPT of a batch. Where no formula reads them, LLVM drops the store."""
    e = exp(x - top)
    store(kept[0], min(kept[1], _KEPT), LANES, e)
    return e


@inline
def _from_kept(x: Lanes, kept: Place, top: Lanes, inverse: Lanes, logarithm: Lanes) -> Lanes:
    """No other formula may load from `kept`, since a wide row's places lie past its end."""
    return load(kept[0], kept[1], kept[2]) * inverse


@inline
def _afresh(x: Lanes, kept: Place, top: Lanes, inverse: Lanes, logarithm: Lanes) -> Lanes:
    return exp(x - top) * inverse


@inline
def _logarithm(x: Lanes, kept: Place, top: Lanes, inverse: Lanes, logarithm: Lanes) -> Lanes:
    return (x - top) - logarithm


@inline
def _rows(
    formula: Formula,
    start: int,
    stop: int,
    size: int,
    notes: Memory,
    width: int,
    y: Memory,
    x: Memory,
) -> None:
    tops, sums, inverses, logarithms = scratch(x), scratch(x), scratch(x), scratch(x)
    kept = _exponentials_on_stack(x)
    while start < stop:
        batch = batch_at(start, stop, size, notes, width, y, x)
        if not reduce_rows(0, maximum, -math.inf, itself, (x,), (), batch, 0, tops):
            return
        # Memory would be idle during the exponentials, so the next batch is fetched then.
        inputs, ahead = (x, (kept, -start)), batch.to_next
        if not reduce_rows(1, operator.iadd, 0, _exponential, inputs, (tops,), batch, ahead, sums):
            return
        for k in range(0, batch.rows, LANES):
            v = load(sums, k, batch.rows - k)
            store(inverses, k, LANES, 1 / v)
            store(logarithms, k, LANES, log(v))
        exponentials = moved(kept, -start), 0
        write_rows(formula, y, (x, exponentials), (tops, inverses, logarithms), (), batch)
        start = batch.stop


_SOFTMAX = RowKernel(_rows, _from_kept, reductions=2, cost=EXP_COST)
_WIDE_SOFTMAX = RowKernel(_rows, _afresh, reductions=2, cost=EXP_COST)
_LOG_SOFTMAX = RowKernel(_rows, _logarithm, reductions=2, cost=EXP_COST)


def softmax(x: Matrix, y: Matrix) -> None:
    width = x.shape[1]
    kernel = _SOFTMAX if width <= _KEPT else _WIDE_SOFTMAX
    kernel.on_rows((x.dtype, y.dtype), width, y, x)


def log_softmax(x: Matrix, y: Matrix) -> None:
    _LOG_SOFTMAX.on_rows((x.dtype, y.dtype), x.shape[1], y, x)
