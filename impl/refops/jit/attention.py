"""Attention with an online softmax: a tile of queries meets the keys a tile at a time.

The heads of a group are neighbours in q, so their queries are one matrix, whose tiles share each
pass over k and v. Each query has the greatest of its scores so far, the sum of its weights and the
weighted sum of the values. Both sums shrink when the greatest score grows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from refops.dtypes import FP32, Array, Matrix, require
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
)
from refops.jit.microkernels import (
    FEW,
    PANEL,
    multiply_few,
    multiply_one,
    multiply_panel,
    transpose,
)
from refops.jit.pairs import factors_per_lane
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
_masks, _per_query = stack_of(LANES * _KEYS), stack_of(_QUERIES)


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
def _mask_at(tile: Tile, row: int, key: int) -> Lanes:
    """A query's mask from `key` on, with −∞ for each key that is too late for it."""
    query = (tile.first + row) % tile.queries
    seen = max(0, min(tile.keys, query + tile.reach) - key)
    mask = repeat(tile.mask, 0)
    if address(tile.mask, 0):
        mask = load(tile.mask, query * tile.keys + key, seen)
    return padded(mask, min(seen, LANES), -math.inf)


@inline
def _score(products: Memory, count: int, scale: float, masks: Memory, is_masked: bool) -> Lanes:
    """Turns products into scores, and gives the greatest in each lane."""
    top = repeat(products, _LOWEST)
    for j in range(0, count, LANES):
        score = load(products, j, LANES) * scale
        if is_masked:  # A hidden score may have overflowed, and then the sum is NaN.
            mask = load(masks, j, LANES)
            score = if_greater(mask, -math.inf, score + mask, mask)
        store(products, j, LANES, score)
        top = maximum(score, top)
    return top


@inline
def _weigh(scores: Memory, count: int, top: Lanes, tops: Memory, sums: Memory) -> Lanes:
    """Turns scores into weights, and gives the factor by which the earlier weights shrink."""
    before = load(tops, 0, LANES)
    top = maximum(top, before)
    shrink = exp(before - top)
    weights_sum = load(sums, 0, LANES) * shrink
    for j in range(0, count, LANES):
        weight = exp(load(scores, j, LANES) - top)
        store(scores, j, LANES, weight)
        weights_sum += weight
    store(tops, 0, LANES, top)
    store(sums, 0, LANES, weights_sum)
    return shrink


@inline
def _rescale(target: Memory, source: Memory, count: int, factor: Lanes) -> None:
    for j in range(0, count, LANES):
        store(target, j, LANES, load(source, j, LANES) * factor)


@inline
def _inverse(weights_sum: Lanes) -> Lanes:
    """The sum is at least 1, or else the query sees no key, and its values sum to 0."""
    return 1 / maximum(0.5, weights_sum)


@inline
def _pitch(width: int) -> int:
    """Room for a row of v, and for the last panel of its columns to reach beyond it."""
    return int(vectors_in(width) + 1) * LANES


@inline
def _add_values(tile: Tile, key: int, count: int, weights: Memory, v: Memory, out: Memory) -> None:
    """The columns of v are the rows of the panels."""
    width, pitch = tile.width, _pitch(tile.width)
    for j in range(count):
        for d in range(0, width, LANES):
            store(v, j * pitch + d, LANES, load(tile.v, (key + j) * width + d, width - d))
        store(v, (j + 1) * pitch - LANES, LANES, repeat(v, 0))
    for d in range(0, width, PANEL):
        sums, panel = (moved(out, d * LANES), LANES, pitch * LANES), (moved(v, d), 1, pitch)
        multiply_panel(sums, panel, (weights, LANES, _KEYS * LANES), count, vectors_in(tile.rows))


@inline
def _in_strips(tile: Tile, room: Memory) -> None:
    """A query to a lane, as in `matmul`, so the softmax combines no lanes."""
    width, strips, pitch = tile.width, vectors_in(tile.rows), _pitch(tile.width)
    strip, score_strip, each = pitch * LANES, _KEYS * LANES, factors_per_lane(tile.q)
    q, out, v = room, moved(room, strips * strip), moved(room, 2 * strips * strip)
    scores, masks, tops, sums = _scores(q), _masks(q), _per_query(q), _per_query(q)
    tiny = pack(q, strip, tile.q, width, tile.rows, width)
    fill(out, strips * strip, 0)
    fill(tops, _QUERIES, _LOWEST)
    fill(sums, _QUERIES, 0)
    earliest = tile.first if tile.first + tile.rows <= tile.queries else 0
    for key in range(0, tile.end, _KEYS):
        count = min(_KEYS, tile.end - key)
        fill(scores, strips * score_strip, 0)
        for d in range(0, width, DEPTH * each):
            k, depth = moved(tile.k, key * width + d), min(DEPTH * each, width - d)
            part = moved(q, d // each * LANES)
            add_product(scores, score_strip, part, strip, strips, tiny, k, width, count, depth)
        for i in range(0, tile.rows, LANES):
            is_masked = address(tile.mask, 0) != 0 or key + count > earliest + tile.reach
            for j in range(0, count if is_masked else 0, LANES):
                square = moved(masks, j * LANES)
                for row in range(LANES):
                    store(square, row * LANES, LANES, _mask_at(tile, i + row, key + j))
                transpose((square, LANES, 0), (square, LANES, 0))
            own, so_far = moved(scores, i * _KEYS), moved(out, i * pitch)
            top = _score(own, count * LANES, tile.scale, masks, is_masked)
            shrink = _weigh(own, count * LANES, top, moved(tops, i), moved(sums, i))
            _rescale(so_far, so_far, width * LANES, shrink)
        _add_values(tile, key, count, scores, v, out)
    for i in range(0, tile.rows, LANES):
        so_far = moved(out, i * pitch)
        _rescale(so_far, so_far, width * LANES, _inverse(load(sums, i, LANES)))
    unpack(tile.y, width, out, strip, tile.rows, width)


@inline
def _in_dots(tile: Tile, out: Memory) -> None:
    """A key to a lane. k and v are read where they lie, so a row must be whole vectors."""
    scores, masks, tops, sums = _scores(out), _masks(out), _per_query(out), _per_query(out)
    width = tile.width
    fill(out, FEW * width, 0)
    fill(scores, FEW * _KEYS, 0)
    fill(tops, FEW * LANES, _LOWEST)
    fill(sums, FEW * LANES, 0)
    for key in range(0, tile.end, _KEYS):
        count = min(_KEYS, tile.end - key)
        dots(scores, _KEYS, tile.q, tile.rows, moved(tile.k, key * width), count, width)
        for i in range(tile.rows):
            for j in range(0, count, LANES):
                store(masks, j, LANES, _mask_at(tile, i, key + j))
            own, so_far = moved(scores, i * _KEYS), moved(out, i * width)
            top = greatest(_score(own, count, tile.scale, masks, True))
            shrink = _weigh(own, count, top, moved(tops, i * LANES), moved(sums, i * LANES))
            _rescale(so_far, so_far, width, shrink)
        v = moved(tile.v, key * width), width, LANES
        if tile.rows == 1:
            multiply_one((out, width, LANES), (scores, _KEYS, 1), v, count, width // LANES)
        else:
            multiply_few((out, width, LANES), (scores, _KEYS, 1), v, count, width // LANES)
    for i in range(tile.rows):
        inverse = _inverse(total(load(sums, i * LANES, LANES)))
        _rescale(moved(tile.y, i * width), moved(out, i * width), width, inverse)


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
    require((q.dtype,), k.dtype)
    mask = np.empty(0, q.dtype) if mask is None else mask
    rows, reach = heads // max(groups, 1) * queries, keys - queries + 1 if causal else keys
    if rows <= DECODING and width % LANES == 0:
        kernel, height, each = _DECODE, FEW, FEW * width
    else:
        strips = max(1, groups * rows // (LANES * POOL.threads))  # so that each thread has a tile
        kernel, height = _PREFILL, min(_QUERIES, strips * LANES)
        each = (2 * height + _KEYS) * _pitch(width)
    unit = 2 * height // WORK * keys * width
    size = groups * -(-rows // height) * unit
    step = kernel.step(size, unit)
    shared = np.empty(LANES + -(-size // max(step, 1)) * each if each > _ON_STACK else 0, FP32)
    key = q.dtype, k.dtype, v.dtype, mask.dtype, y.dtype
    sizes = reach, rows, height, queries, keys, width
    kernel.run(key, unit, size, unit, y, q, k, v, mask, scale, *sizes, shared, step, each)
