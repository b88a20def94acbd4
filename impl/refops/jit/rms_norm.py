"""RMSNorm in its four forms. Each reads a row twice, the second time from the cache."""

import operator
from typing import Any

import numpy as np

from refops.dtypes import COMPUTE, FLOATS_AND_FP64, FP32, Array, DType, Matrix, Vector, require
from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.kernel import SMALL, Kernel
from refops.jit.native import atomic_add, words_at
from refops.jit.pool import POOL
from refops.jit.rows import NOTHING, RowKernel, batch_at, fold_lanes, reduce_rows, write_rows
from refops.jit.simd import (
    SCRATCH,
    Lanes,
    Memory,
    Place,
    address,
    element,
    lane_groups,
    lanes_to_boundary,
    load,
    load_each,
    permute,
    prefetch,
    repeat,
    rounded,
    scratch,
    sqrt,
    stack_of,
    store,
)
from refops.jit.sweep import Formula, look_ahead, sweep

_row_on_stack = stack_of(SMALL + 3 * LANES)
_ROWS_AT_ONCE = 8  # added in registers before their sum goes back to memory
_COLUMNS_AT_ONCE = 128  # the fewest for a thread, so that it reads several whole cache lines


@inline
def _inverse_rms(squares: Lanes, width: int, eps: float) -> Lanes:
    return 1 / sqrt(squares / width + eps)


@inline
def _scaled(x: Lanes, r: Lanes, gamma: Lanes) -> Lanes:
    return x * r * gamma


@inline
def _shifted(x: Lanes, r: Lanes, gamma: Lanes, beta: Lanes) -> Lanes:
    return x * r * gamma + beta


@inline
def scaled_with_options(
    x: Lanes, r: Lanes, gamma: Lanes, like: Place, rounds: int, adds_one: int
) -> Lanes:
    normalised = rounded(like[0], x * r) if rounds else x * r
    return normalised * (1 + gamma if adds_one else gamma)


@inline
def _square(x: Lanes) -> Lanes:
    return x * x


@inline
def invert(block: Memory, count: int, width: int, eps: float) -> None:
    """Turns the sums of squares in `block` into r."""
    for k in range(0, count, LANES):
        store(block, k, LANES, _inverse_rms(load(block, k, count - k), width, eps))


@inline
def _invert_and_save(
    block: Memory, count: int, width: int, eps: float, inv_rms: Memory, at: int
) -> None:
    """Also keeps r in inv_rms from `at` on. A second loop for that would slow short columns."""
    for k in range(0, count, LANES):
        r = _inverse_rms(load(block, k, count - k), width, eps)
        store(block, k, LANES, r)
        if address(inv_rms, 0):
            store(inv_rms, at + k, count - k, r)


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
    eps: float,
    inv_rms: Memory,
    *vectors: Any,
) -> None:
    rs = scratch(x)  # the sums of squares, and then r
    while start < stop:
        batch = batch_at(start, stop, size, notes, width, y, x)
        if not reduce_rows(0, operator.iadd, 0, _square, (x,), (), batch, 0, rs):
            return
        _invert_and_save(rs, batch.rows, width, eps, inv_rms, start // width)
        write_rows(formula, y, (x,), (rs,), vectors, batch)
        start = batch.stop


@inline
def _rows_with_options(formula: Formula, *args: Any) -> None:
    """Adds a place in y, to whose dtype the formula may round."""
    start, stop, size, notes, width, y, x, eps, inv_rms, gamma, rounds, adds_one = args
    vectors = gamma, (y, 0), rounds, adds_one
    _rows(formula, start, stop, size, notes, width, y, x, eps, inv_rms, *vectors)


@inline
def _slabs(
    formula: Formula,
    start: int,
    stop: int,
    size: int,
    inner: int,
    stride: int,
    eps: float,
    x: Memory,
    y: Memory,
    inv_rms: Memory,
    scale: Memory,
    bias: Memory,
) -> None:
    """For a stride up to LANES, where one vector holds `rows` rows of an inner × stride slab."""
    rows, slab = LANES // stride, inner * stride
    row_of_lane, column_of_lane = lane_groups(x, stride)
    for outer in range(start // slab, stop // slab):
        first, end = outer * slab, (outer + 1) * slab
        sums = squares = repeat(x, 0)
        for k in range(first, end, rows * stride):
            v = load(x, k, end - k)
            sums += v * v
        for row in range(rows):
            squares += permute(sums, column_of_lane + row * stride)
        r = _inverse_rms(squares, inner, eps)
        if address(inv_rms, 0):
            store(inv_rms, outer * stride, stride, r)
        for i in range(0, inner, rows):
            k = first + i * stride
            scales = permute(load(scale, i, inner - i), row_of_lane)
            biases = permute(load(bias, i, inner - i), row_of_lane)
            store(y, k, end - k, formula(load(x, k, end - k), r, scales, biases))


@inline
def _columns(
    formula: Formula,
    start: int,
    stop: int,
    size: int,
    inner: int,
    stride: int,
    eps: float,
    x: Memory,
    y: Memory,
    inv_rms: Memory,
    scale: Memory,
    bias: Memory,
) -> None:
    """For a greater stride: takes the outer × stride columns in blocks, one lane to a column."""
    block = scratch(x)  # the sums of squares, and then r
    ahead = look_ahead(y, x, size, 2 * stride)
    column, last = start // inner, stop // inner
    while column < last:
        outer, s = divmod(column, stride)
        first, count = outer * inner * stride + s, min(last - column, stride - s, SCRATCH)
        for top in range(0, inner, _ROWS_AT_ONCE):
            for j in range(0, count, LANES):
                sums = load(block, j, LANES) if top else repeat(x, 0)
                for i in range(top, min(top + _ROWS_AT_ONCE, inner)):
                    v = load(x, first + i * stride + j, count - j)
                    sums += v * v
                store(block, j, LANES, sums)
        _invert_and_save(block, count, inner, eps, inv_rms, column)
        for i in range(inner):
            vectors = block, element(scale, i), element(bias, i)
            sweep(formula, y, (x,), vectors, first + i * stride, 0, count, ahead)
        column += count


@inline
def _gradient(x: Lanes, dy: Lanes, gamma: Lanes, r: Lanes, c: Lanes, sums: Place) -> Lanes:
    """Gives dx, and adds dy·x·r to the sums for dgamma. Lanes past the row's end add 0."""
    store(sums[0], sums[1], LANES, load(sums[0], sums[1], LANES) + dy * x * r)
    return r * (gamma * dy - x * c)


@inline
def _pitch(width: int) -> int:
    """From one row of sums to the next: room to align them, and for whole vectors at their ends."""
    return (width // LANES + 3) * LANES


@inline
def _backward_rows(
    formula: Formula,
    start: int,
    stop: int,
    size: int,
    width: int,
    dx: Memory,
    x: Memory,
    gamma: Memory,
    dy: Memory,
    eps: float,
    dgamma: Memory,
    shared: Memory,
    step: int,
) -> None:
    """Writes dx, and sums dy·x·r in a row of its own. The last part to end adds those to dgamma.

    `shared` has a count of the elements done, and then each part's row. A SMALL call needs none.
    """
    sums, top, pitch = _row_on_stack(x), 0, _pitch(width)
    others = size - (stop - start)  # the elements of the other parts
    if address(shared, 0):
        sums, top = shared, LANES + lanes_to_boundary(shared, 0)
    else:
        step = size
    own = top + start // step * pitch
    for j in range(0, width + LANES, LANES):
        store(sums, own + j, LANES, repeat(x, 0))
    rs, cs, batch = scratch(x), scratch(x), max(1, SCRATCH // max(width, LANES))
    ahead, tail = look_ahead(dx, x, size, batch * width), width & LANES - 1

    def add_terms(squares: Lanes, p: Lanes, first: int, j: int, count: int) -> tuple[Lanes, Lanes]:
        v, d = load_each((x, dy), first + j, count)
        squares += v * v
        p += v * d * load(gamma, j, count)
        return squares, p

    while start < stop:
        rows = min(batch, (stop - start) // width)
        for k in range(rows):
            first = start + k * width
            squares = p = repeat(x, 0)
            for j in range(0, width - tail, LANES):
                if ahead:  # the sweep asks for x, so memory is kept busy in both passes
                    prefetch(dy, first + j + ahead)
                squares, p = add_terms(squares, p, first, j, LANES)
            if tail:
                squares, p = add_terms(squares, p, first, width - tail, tail)
            store(rs, k * LANES, LANES, squares)
            store(cs, k * LANES, LANES, p)
        fold_lanes(operator.iadd, rs, rows)
        fold_lanes(operator.iadd, cs, rows)
        for k in range(0, rows, LANES):
            r = _inverse_rms(load(rs, k, rows - k), width, eps)
            store(rs, k, LANES, r)
            store(cs, k, LANES, r * r * load(cs, k, rows - k) / width)
        for k in range(rows):
            operands = gamma, element(rs, k), element(cs, k), (sums, own)
            sweep(formula, dx, (x, dy), operands, start + k * width, 0, width, ahead)
        start += rows * width
    if not others or atomic_add(words_at(address(shared, 0)), 0, size - others) == others:
        for j in range(0, width, LANES):
            v = load(dgamma, j, width - j)
            for part in range(-(-size // step)):
                v += load(sums, top + part * pitch + j, LANES)
            store(dgamma, j, width - j, v)


_FORWARD = RowKernel(_rows, _scaled, reductions=1)
_FORWARD_WITH_OPTIONS = RowKernel(_rows_with_options, scaled_with_options, reductions=1)
_VECTOR = RowKernel(_rows, _shifted, reductions=1)
_STRIDED_ROWS = RowKernel(_rows, _shifted, FLOATS_AND_FP64, reductions=1)
_BACKWARD = Kernel(_backward_rows, _gradient)
_STRIDED_SLABS = Kernel(_slabs, _shifted, FLOATS_AND_FP64)
_STRIDED_COLUMNS = Kernel(_columns, _shifted, FLOATS_AND_FP64)


def rms_norm_forward(
    x: Matrix,
    gamma: Vector,
    eps: float,
    y: Matrix,
    *,
    round_before_gamma: bool = False,
    one_plus_gamma: bool = False,
) -> None:
    args = (x.dtype, gamma.dtype, y.dtype), gamma.size, y, x, eps, NOTHING[FP32], gamma
    if round_before_gamma or one_plus_gamma:
        _FORWARD_WITH_OPTIONS.on_rows(*args, int(round_before_gamma), int(one_plus_gamma))
    else:
        _FORWARD.on_rows(*args)


def rms_norm_backward(
    x: Matrix, gamma: Vector, dy: Matrix, eps: float, dx: Matrix, dgamma: Vector
) -> None:
    size, width, shared = x.size, gamma.size, NOTHING[FP32]
    # Each part has a row of sums, so where there are rows enough it takes several.
    unit = width * 4 if size >= width * 4 * POOL.threads else width
    each = _BACKWARD.step(size, unit)
    if size >= SMALL:
        shared = np.empty(LANES + -(-size // each) * _pitch(width), FP32)
        shared[:2] = 0
    key = x.dtype, gamma.dtype, dy.dtype, dx.dtype, dgamma.dtype
    _BACKWARD.run(key, unit, size, width, dx, x, gamma, dy, eps, dgamma, shared, each)


def rms_norm_vector(x: Vector, gamma: float, beta: float, eps: float, y: Vector) -> None:
    _VECTOR.on_rows((x.dtype, y.dtype), x.size, y, x, eps, NOTHING[FP32], gamma, beta)


def rms_norm_strided(
    x: Array,
    scale: Vector,
    bias: Vector | None,
    eps: float,
    y: Array,
    inv_rms: Matrix | None,
    compute: DType,
) -> None:
    require(COMPUTE, compute)
    _, inner, stride = x.shape
    bias = np.zeros(inner, scale.dtype) if bias is None else bias
    inv_rms = NOTHING[compute] if inv_rms is None else inv_rms
    require((compute,), inv_rms.dtype)
    key = x.dtype, scale.dtype, bias.dtype, y.dtype, inv_rms.dtype
    if stride == 1:
        _STRIDED_ROWS.on_rows(key, inner, y, x, eps, inv_rms, scale, bias, compute=compute)
        return
    args = x.size, inner, stride, eps, x, y, inv_rms, scale, bias
    if stride <= LANES:
        _STRIDED_SLABS.run(key, inner * stride, *args)
    else:
        _STRIDED_COLUMNS.run(key, inner * min(stride, _COLUMNS_AT_ONCE), *args)
