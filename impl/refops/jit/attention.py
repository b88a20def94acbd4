"""Attention with an online softmax: a tile of queries meets the keys a tile at a time.

The heads of a group are neighbours in q, so their queries are one matrix, whose tiles share each
pass over k and v. Each query has the greatest of its scores so far, the sum of its weights and the
weighted sum of the values. Both sums shrink when the greatest score grows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from refops.dtypes import FP32, Array, Matrix
from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.kernel import Kernel
from refops.jit.math import exp
from refops.jit.matmul import (
    DECODING,
    DEPTH,
    WORK,
    add_product,
    dots,
    fill,
    pack,
    unpack,
    vectors_in,
    widen,
)
from refops.jit.microkernels import (
    FEW,
    PANEL,
    multiply_few,
    multiply_one,
    multiply_panel,
    transpose,
)
from refops.jit.pool import POOL
from refops.jit.simd import (
    Lanes,
    Memory,
    address,
    greatest,
    if_greater,
    lanes_to_boundary,
    load,
    maximum,
    moved,
    padded,
    repeat,
    stack_of,
    store,
    total,
)

_QUERIES, _KEYS = 64, 96  # in a tile
_ON_STACK = 1 << 15  # elements of workspace, which do for a head size of 128
# The greatest score starts here, since −∞ less −∞ would be NaN.
_LOWEST = float(np.finfo(FP32).min)
_workspace, _scores = stack_of(_ON_STACK), stack_of(_QUERIES * _KEYS)
_mask_strip, _per_query = stack_of(LANES * _KEYS), stack_of(_QUERIES)


class Tile(NamedTuple):
    """Neighbouring queries of one group."""

    y: Memory
    q: Memory
    k: Memory
    v: Memory
    mask: Memory  # at address 0 if there is none
    scale: float
    rows: int
    first: int  # the first query's number in its head
    queries: int
    keys: int
    width: int
    reach: int  # query i sees the keys below i + reach
    end: int  # no query sees a key from here on


@inline
def _masked(score: Lanes, mask: Lanes) -> Lanes:
    """Not the bare sum, which is NaN where a hidden score has overflowed."""
    return if_greater(mask, -math.inf, score + mask, mask)


@inline
def _divisor(weights_sum: Lanes) -> Lanes:
    """The sum is at least 1, or else the query sees no key, and its values sum to 0."""
    return maximum(0.5, weights_sum)


@inline
def _mask_at(tile: Tile, row: int, key: int) -> Lanes:
    """A query's mask from `key` on, with −∞ for each key that is too late for it."""
    query = (tile.first + row) % tile.queries
    seen = max(0, min(tile.keys, query + tile.reach) - key)
    mask = repeat(tile.mask, 0)
    if address(tile.mask, 0):
        mask = load(tile.mask, query * tile.keys + key, seen)
    return padded(mask, min(seen, LANES), -math.inf)


@inline
def _in_strips(tile: Tile, room: Memory) -> None:
    """A query to a lane, as in `matmul`, so the softmax combines no lanes."""
    width, strips, pitch = tile.width, vectors_in(tile.rows), (vectors_in(tile.width) + 1) * LANES
    strip, score_strip = pitch * LANES, _KEYS * LANES
    q, out, v = room, moved(room, strips * strip), moved(room, 2 * strips * strip)
    scores, masks, tops, sums = _scores(q), _mask_strip(q), _per_query(q), _per_query(q)
    pack(q, strip, tile.q, width, tile.rows, width)
    fill(out, strips * strip, 0)
    fill(tops, _QUERIES, _LOWEST)
    fill(sums, _QUERIES, 0)
    earliest = tile.first if tile.first + tile.rows <= tile.queries else 0
    for key in range(0, tile.end, _KEYS):
        count = min(_KEYS, tile.end - key)
        fill(scores, strips * score_strip, 0)
        for d in range(0, width, DEPTH):
            k, depth = moved(tile.k, key * width + d), min(DEPTH, width - d)
            add_product(
                scores, score_strip, moved(q, d * LANES), strip, strips, k, width, count, depth
            )
        is_masked = address(tile.mask, 0) or key + count > earliest + tile.reach
        for i in range(0, tile.rows, LANES):
            own, before = moved(scores, i * _KEYS), load(tops, i, LANES)
            if is_masked:
                for j in range(0, count, LANES):
                    square = moved(masks, j * LANES)
                    for row in range(LANES):
                        store(square, row * LANES, LANES, _mask_at(tile, i + row, key + j))
                    transpose((square, LANES, 0), (square, LANES, 0))
            top = before
            for j in range(0, count * LANES, LANES):
                score = load(own, j, LANES) * tile.scale
                if is_masked:
                    score = _masked(score, load(masks, j, LANES))
                store(own, j, LANES, score)
                top = maximum(score, top)
            shrink = exp(before - top)
            weights_sum = load(sums, i, LANES) * shrink
            for j in range(0, count * LANES, LANES):
                weight = exp(load(own, j, LANES) - top)
                store(own, j, LANES, weight)
                weights_sum += weight
            store(tops, i, LANES, top)
            store(sums, i, LANES, weights_sum)
            _rescale(moved(out, i * pitch), width * LANES, shrink)
        widen(v, pitch, moved(tile.v, key * width), width, count, width)
        for d in range(0, width, PANEL):
            columns = moved(out, d * LANES), LANES, strip
            multiply_panel(
                columns, (moved(v, d), 1, pitch), (scores, LANES, score_strip), count, strips
            )
    for i in range(0, tile.rows, LANES):
        _rescale(moved(out, i * pitch), width * LANES, 1 / _divisor(load(sums, i, LANES)))
    unpack(tile.y, width, out, strip, tile.rows, width)


@inline
def _rescale(memory: Memory, count: int, factor: Lanes) -> None:
    for j in range(0, count, LANES):
        store(memory, j, LANES, load(memory, j, LANES) * factor)


@inline
def _in_dots(tile: Tile, out: Memory) -> None:
    """A key to a lane. k and v are read where they lie, so a row must be whole vectors."""
    width, scores, tops, sums = tile.width, _scores(out), _per_query(out), _per_query(out)
    fill(out, FEW * width, 0)
    fill(scores, FEW * _KEYS, 0)
    fill(tops, FEW * LANES, _LOWEST)
    fill(sums, FEW * LANES, 0)
    for key in range(0, tile.end, _KEYS):
        count = min(_KEYS, tile.end - key)
        dots(scores, _KEYS, tile.q, tile.rows, moved(tile.k, key * width), count, width)
        for i in range(tile.rows):
            own = moved(scores, i * _KEYS)
            top = before = load(tops, i * LANES, LANES)
            for j in range(0, count, LANES):
                score = _masked(load(own, j, LANES) * tile.scale, _mask_at(tile, i, key + j))
                store(own, j, LANES, score)
                top = maximum(score, top)
            top = greatest(top)
            shrink = exp(before - top)
            weights_sum = load(sums, i * LANES, LANES) * shrink
            for j in range(0, count, LANES):
                weight = exp(load(own, j, LANES) - top)
                store(own, j, LANES, weight)
                weights_sum += weight
            store(tops, i * LANES, LANES, top)
            store(sums, i * LANES, LANES, weights_sum)
            _rescale(moved(out, i * width), width, shrink)
        matrices = (
            (out, width, LANES),
            (scores, _KEYS, 1),
            (moved(tile.v, key * width), width, LANES),
        )
        if tile.rows == 1:
            multiply_one(*matrices, count, width // LANES)
        else:
            multiply_few(*matrices, count, width // LANES)
    for i in range(tile.rows):
        divisor = _divisor(total(load(sums, i * LANES, LANES)))
        for j in range(i * width, (i + 1) * width, LANES):
            store(tile.y, j, LANES, load(out, j, LANES) / divisor)


@inline
def _tiles(
    attend: Callable[..., None],
    start: int,
    stop: int,
    size: int,
    unit: int,
    y: Memory,
    q: Memory,
    k: Memory,
    v: Memory,
    mask: Memory,
    scale: float,
    reach: int,
    rows: int,
    height: int,
    queries: int,
    keys: int,
    width: int,
    shared: Memory,
    step: int,
    each: int,
) -> None:
    """Each `unit` of the size stands for `height` of a group's `rows` queries.

    A part has `each` elements of `shared` to work in, or the stack if that is empty.
    """
    room, down = _workspace(q), -(-rows // height)
    if address(shared, 0):
        room = moved(shared, lanes_to_boundary(shared, 0) + start // step * each)
    for number in range(start // unit, stop // unit):
        group, top = number // down, number % down * height
        count, first = min(height, rows - top), top % queries
        end = min(keys, min(first + count, queries) - 1 + reach)
        i, j = (group * rows + top) * width, group * keys * width
        arrays = moved(y, i), moved(q, i), moved(k, j), moved(v, j), mask
        attend(Tile(*arrays, scale, count, first, queries, keys, width, reach, end), room)


_PREFILL, _DECODE = Kernel(_tiles, _in_strips), Kernel(_tiles, _in_dots)


def attention(
    q: Array, k: Array, v: Array, mask: Matrix | None, scale: float, causal: bool, y: Array
) -> None:
    (heads, queries, width), (groups, keys, _) = q.shape, k.shape
    mask = np.empty(0, q.dtype) if mask is None else mask
    rows, reach = heads // max(groups, 1) * queries, keys - queries + 1 if causal else keys
    if rows <= DECODING and width % LANES == 0:
        kernel, height, each = _DECODE, FEW, FEW * width
    else:
        # Lower tiles, if that gives idle threads one.
        kernel, height = (
            _PREFILL,
            min(_QUERIES, LANES * max(1, groups * rows // (LANES * POOL.threads))),
        )
        each = (2 * height + _KEYS) * (vectors_in(width) + 1) * LANES
    unit = max(1, 2 * height * keys * width // WORK)
    size = groups * -(-rows // height) * unit if keys and width else 0
    step = kernel.step(size, unit)
    shared = np.empty(LANES + -(-size // step) * each if size and each > _ON_STACK else 0, FP32)
    key = q.dtype, k.dtype, v.dtype, mask.dtype, y.dtype
    sizes = reach, rows, height, queries, keys, width
    kernel.run(key, unit, size, unit, y, q, k, v, mask, scale, *sizes, shared, step, each)
