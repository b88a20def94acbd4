"""What the ops that reduce each row share: a batch of rows, its reductions, and its results.

A batch stays in the cache from one pass to the next, and its rows share the work on their sums, one
row to a lane. Threads share a lone row: each has a batch that is a piece of it, and the launch has
one pass for each reduction, in which the pieces leave notes of their results, and one to write.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from refops.dtypes import COMPUTE, FLOATS, FP32, Array, DType
from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.kernel import Kernel
from refops.jit.native import words_at
from refops.jit.pool import MOST_PARTS, NOTES, PASS, STEP
from refops.jit.simd import (
    SCRATCH,
    Memory,
    Operand,
    address,
    element,
    element_each,
    load,
    load_each,
    moved,
    padded,
    prefetch,
    repeat,
    store,
    unzip,
)
from refops.jit.sweep import FAR, SHORT, Formula, look_ahead, sweep

NOTHING = {compute: np.empty(0, compute) for compute in COMPUTE}  # for an array that is left out
BATCH = 2560  # the most elements in a batch of several rows
_MOST_ROWS = SCRATCH // LANES
_HALVINGS = LANES.bit_length() - 1


class Batch(NamedTuple):
    start: int
    stop: int
    rows: int
    columns: int
    first_column: int
    width: int
    ahead: int  # as `sweep` takes it
    to_next: int  # how far on the next batch lies, or 0 if the cache has no room for it
    notes: Memory  # at address 0, unless this is a piece of a row


@inline
def batch_at(
    start: int, stop: int, size: int, notes: Memory, width: int, y: Memory, x: Memory
) -> Batch:
    columns = min(stop - start, width)
    rows = max(1, min(min(stop - start, BATCH) // width, _MOST_ROWS))
    ahead = look_ahead(y, x, size, rows * width)
    first_column = start if address(notes, 0) else 0
    stop = start + rows * columns
    to_next = rows * width if width < FAR else 0
    return Batch(start, stop, rows, columns, first_column, width, ahead, to_next, notes)


@inline
def fold_lanes(combine: Formula, vectors: Memory, rows: int) -> None:
    """Element k becomes the lanes of vector k, combined. Each step makes one vector of two."""
    if rows == 1:
        v = load(vectors, 0, LANES)
        for _ in range(_HALVINGS):
            v = combine(*unzip(v, v))
        store(vectors, 0, LANES, v)
        return
    for row in range(0, rows, LANES):
        queue = moved(vectors, row * LANES)  # a ring of LANES vectors, each for one row at first
        for k in range(LANES - 1):
            i = 2 * k % LANES * LANES
            v = combine(*unzip(load(queue, i, LANES), load(queue, i + LANES, LANES)))
            store(queue, k * LANES, LANES, v)
        store(vectors, row, LANES, v)


@inline
def _share(number: int, combine: Formula, batch: Batch, results: Memory) -> bool:
    """Notes a piece's result in the reduction's own pass. Later, gives that of the whole row."""
    words, first = words_at(address(batch.notes, 0)), NOTES + number * MOST_PARTS
    if words[PASS] == number:
        store(batch.notes, first + batch.start // words[STEP], 1, load(results, 0, LANES))
        return False
    v = element(batch.notes, first)
    for part in range(1, -(-batch.width // words[STEP])):
        v = combine(v, element(batch.notes, first + part))
    store(results, 0, LANES, v)
    return True


@inline
def reduce_rows(
    number: int,
    combine: Formula,
    identity: float,
    term: Formula,
    inputs: tuple[Operand, ...],
    per_row: tuple[Memory, ...],
    batch: Batch,
    ahead: int,
    results: Memory,
) -> bool:
    """results[k] combines term(*inputs[k,j], *per_row[k]) over j, in an op's `number`th reduction.

    Gives False if the results are not known until the next pass. Unless `ahead` is 0, the first
    input is prefetched that far on.
    """
    is_piece, columns = address(batch.notes, 0), batch.columns
    if not is_piece or words_at(is_piece)[PASS] == number:
        tail = columns & LANES - 1
        for k in range(batch.rows):
            i, given = batch.start + k * columns, element_each(per_row, k)
            even = odd = repeat(results, identity)  # two, so that neither waits for the other
            for _ in range(columns // (2 * LANES)):
                even = combine(term(*(load_each(inputs, i, LANES) + given)), even)
                odd = combine(term(*(load_each(inputs, i + LANES, LANES) + given)), odd)
                if ahead:
                    prefetch(inputs[0], i + ahead)
                    prefetch(inputs[0], i + ahead + LANES)
                i += 2 * LANES
            if columns & LANES:
                even = combine(term(*(load_each(inputs, i, LANES) + given)), even)
                i += LANES
            if tail:
                last = term(*(load_each(inputs, i, tail) + given))
                odd = combine(padded(last, tail, identity), odd)
            store(results, k * LANES, LANES, combine(even, odd))
        fold_lanes(combine, results, batch.rows)
    return not is_piece or bool(_share(number, combine, batch, results))


@inline
def write_rows(
    formula: Formula,
    y: Memory,
    inputs: tuple[Operand, ...],
    per_row: tuple[Memory, ...],
    vectors: tuple[Operand, ...],
    batch: Batch,
) -> None:
    """y[k,j] = formula(*inputs[k,j], *per_row[k], *vectors[j])"""
    columns = batch.columns
    if batch.width > SHORT:
        for k in range(batch.rows):
            operands, i = element_each(per_row, k) + vectors, batch.start + k * columns
            sweep(formula, y, inputs, operands, i, batch.first_column, columns, batch.ahead)
        return

    def write(j: int, count: int) -> None:
        """Narrow rows go column by column, so the vectors and the mask stay in registers."""
        loaded = load_each(vectors, j, count)
        for k in range(batch.rows):
            i = batch.start + k * columns + j
            operands = load_each(inputs, i, count) + element_each(per_row, k) + loaded
            store(y, i, count, formula(*operands))

    tail = columns & LANES - 1
    for j in range(0, columns - tail, LANES):
        write(j, LANES)
    if tail:
        write(columns - tail, tail)


class RowKernel(Kernel):
    """Its body takes `size, notes, width, y, x` and more, and has so many reductions."""

    def __init__(
        self,
        body: Callable[..., None],
        formula: Formula,
        dtypes: Collection[DType] = FLOATS,
        *,
        reductions: int,
        cost: int = 1,
    ) -> None:
        super().__init__(body, formula, dtypes, cost)
        self._reductions = reductions

    def on_rows(self, key: Any, width: int, y: Array, *rest: Any, compute: DType = FP32) -> None:
        args = y.size, NOTHING[compute], width, y, *rest
        if y.size == width and self.step(width, LANES) < width:
            self.run(key, LANES, *args, passes=self._reductions + 1)
        else:
            self.run(key, width, *args)
