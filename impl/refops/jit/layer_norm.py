"""LayerNorm. The variance is taken about the mean, in a second pass over the cached row."""

import operator

from refops.dtypes import Matrix, Vector
from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.rms_norm import invert
from refops.jit.rows import RowKernel, batch_at, reduce_rows, write_rows
from refops.jit.simd import Lanes, Memory, load, scratch, store
from refops.jit.sweep import Formula, itself


@inline
def _squared_deviation(x: Lanes, mean: Lanes) -> Lanes:
    return (x - mean) * (x - mean)


@inline
def _normalised(x: Lanes, mean: Lanes, r: Lanes, gamma: Lanes, beta: Lanes) -> Lanes:
    return (x - mean) * r * gamma + beta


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
    gamma: Memory,
    beta: Memory,
    eps: float,
) -> None:
    means, rs = scratch(x), scratch(x)  # each holds sums at first
    while start < stop:
        batch = batch_at(start, stop, size, notes, width, y, x)
        if not reduce_rows(0, operator.iadd, 0, itself, (x,), (), batch, 0, means):
            return
        for k in range(0, batch.rows, LANES):
            store(means, k, LANES, load(means, k, batch.rows - k) / width)
        ahead = batch.to_next
        if not reduce_rows(
            1, operator.iadd, 0, _squared_deviation, (x,), (means,), batch, ahead, rs
        ):
            return
        invert(rs, batch.rows, width, eps)
        write_rows(formula, y, (x,), (means, rs), (gamma, beta), batch)
        start = batch.stop


_LAYER_NORM = RowKernel(_rows, _normalised, reductions=2)


def layer_norm(x: Matrix, gamma: Vector, beta: Vector, eps: float, y: Matrix) -> None:
    key = x.dtype, gamma.dtype, beta.dtype, y.dtype
    _LAYER_NORM.on_rows(key, gamma.size, y, x, gamma, beta, eps)
