"""RMSNorm of a sum. The sum is made again for y, which must not see its rounding."""

import operator
from typing import Any

from refops.dtypes import Matrix, Vector
from refops.jit.cache import inline
from refops.jit.rms_norm import invert, scaled_with_options
from refops.jit.rows import RowKernel, batch_at, reduce_rows, write_rows
from refops.jit.simd import Lanes, Memory, Place, scratch, store
from refops.jit.sweep import Formula


@inline
def _squared_sum(residual: Lanes, x: Lanes) -> Lanes:
    return (x + residual) * (x + residual)


@inline
def _stored_sum(x: Lanes, residual: Lanes, place: Place) -> Lanes:
    s = x + residual
    store(place[0], place[1], place[2], s)
    return s


@inline
def _plain(x: Lanes, residual: Lanes, place: Place, r: Lanes, gamma: Lanes) -> Lanes:
    return _stored_sum(x, residual, place) * r * gamma


@inline
def _with_options(
    x: Lanes, residual: Lanes, place: Place, r: Lanes, gamma: Lanes, rounds: int, adds_one: int
) -> Lanes:
    return scaled_with_options(_stored_sum(x, residual, place), r, gamma, place, rounds, adds_one)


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
    residual: Memory,
    eps: float,
    *vectors: Any,
) -> None:
    rs = scratch(x)  # the sums of squares, and then r
    while start < stop:
        batch = batch_at(start, stop, size, notes, width, y, x)
        # The sweep asks for x, so memory is kept busy in both passes.
        inputs = residual, x
        if not reduce_rows(0, operator.iadd, 0, _squared_sum, inputs, (), batch, batch.ahead, rs):
            return
        invert(rs, batch.rows, width, eps)
        write_rows(formula, y, (x, residual, (residual, 0)), (rs,), vectors, batch)
        start = batch.stop


_PLAIN = RowKernel(_rows, _plain, reductions=1)
_WITH_OPTIONS = RowKernel(_rows, _with_options, reductions=1)


def add_rms_norm(
    x: Matrix,
    residual: Matrix,
    gamma: Vector,
    eps: float,
    y: Matrix,
    *,
    round_before_gamma: bool = False,
    one_plus_gamma: bool = False,
) -> None:
    args = (x.dtype, residual.dtype, gamma.dtype, y.dtype), gamma.size, y, x, residual, eps, gamma
    if round_before_gamma or one_plus_gamma:
        _WITH_OPTIONS.on_rows(*args, int(round_before_gamma), int(one_plus_gamma))
    else:
        _PLAIN.on_rows(*args)
