"""RMSNorm in its four forms. Each reads a row twice, the second time from the cache."""

from typing import Any

import numpy as np

from refops.dtypes import COMPUTE, FLOATS_AND_FP64, FP32, Array, DType, Matrix, Vector, require
from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.kernel import SMALL, Kernel
from refops.jit.native import atomic_add, words_at
from refops.jit.pool import POOL, THREADED, step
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
    scratch,
    sqrt,
    stack_of,
    store,
    total,
)
from refops.jit.sweep import Formula, look_ahead, sweep

_LONG = 2 * THREADED  # elements from which threads share a lone row
_NOTHING = {compute: np.empty(0, compute) for compute in COMPUTE}  # for an array that is left out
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
def _sum_squares(x: Memory, start: int, stop: int) -> Lanes:
    even = odd = repeat(x, 0)  # two sums, so that an addition need not wait for the last
    while start + 2 * LANES <= stop:
        u, v = load(x, start, LANES), load(x, start + LANES, LANES)
        even += u * u
        odd += v * v
        start += 2 * LANES
    if start + LANES <= stop:
        v = load(x, start, LANES)
        even += v * v
        start += LANES
    if start < stop:
        v = load(x, start, stop - start)
        odd += v * v
    return total(even + odd)


@inline
def _invert(block: Memory, count: int, width: int, eps: float, inv_rms: Memory, at: int) -> None:
    """Turns the sums of squares in `block` into r, and keeps a copy in inv_rms from `at` on."""
    for k in range(0, count, LANES):
        r = _inverse_rms(load(block, k, count - k), width, eps)
        store(block, k, LANES, r)
        if address(inv_rms, 0):
            store(inv_rms, at + k, count - k, r)


@inline
def _part_squares(
    _: None, start: int, stop: int, size: int, step: int, x: Memory, sums: Memory
) -> None:
    store(sums, start // step, 1, _sum_squares(x, start, stop))


@inline
def _rows(
    formula: Formula, start: int, stop: int, size: int, width: int, y: Memory, x: Memory, *rest: Any
) -> None:
    """Normalises whole rows, or a piece of one whose sum of squares is `known`.

    Narrow rows go in batches, which share the square root and the divisions.
    """
    vectors, (eps, inv_rms, known) = rest[:-3], rest[-3:]
    block, batch = scratch(x), max(1, SCRATCH // width)
    row, j = divmod(start, width)
    last, count = (stop - 1) // width + 1, min(stop - start, width)
    ahead = look_ahead(y, x, size, batch * width)
    while row < last:
        rows = min(batch, last - row)
        for k in range(rows):
            first = (row + k) * width
            sums = element(known, 0) if address(known, 0) else _sum_squares(x, first, first + width)
            store(block, k, 1, sums)
        _invert(block, rows, width, eps, inv_rms, row)
        for k in range(rows):
            operands = (element(block, k), *vectors)
            sweep(formula, y, (x,), operands, (row + k) * width + j, j, count, ahead)
        row += rows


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
        _invert(block, count, inner, eps, inv_rms, column)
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
    sums, top, pitch, left = _row_on_stack(x), 0, _pitch(width), size - (stop - start)
    if address(shared, 0):
        sums, top = shared, LANES + lanes_to_boundary(shared, 0)
    else:
        step = size
    own = top + start // step * pitch
    for j in range(0, width + LANES, LANES):
        store(sums, own + j, LANES, repeat(x, 0))
    rs, cs, batch = scratch(x), scratch(x), max(1, SCRATCH // width)
    ahead = look_ahead(dx, x, size, batch * width)
    while start < stop:
        rows = min(batch, (stop - start) // width)
        for k in range(rows):
            first = start + k * width
            squares = p = repeat(x, 0)
            for j in range(0, width, LANES):
                if ahead:  # the sweep asks for x, so memory is kept busy in both passes
                    prefetch(dy, first + j + ahead)
                v, d = load_each((x, dy), first + j, width - j)
                squares += v * v
                p += v * d * load(gamma, j, width - j)
            store(rs, k, 1, total(squares))
            store(cs, k, 1, total(p))
        for k in range(0, rows, LANES):
            r = _inverse_rms(load(rs, k, rows - k), width, eps)
            store(rs, k, LANES, r)
            store(cs, k, LANES, r * r * load(cs, k, rows - k) / width)
        for k in range(rows):
            operands = gamma, element(rs, k), element(cs, k), (sums, own)
            sweep(formula, dx, (x, dy), operands, start + k * width, 0, width, ahead)
        start += rows * width
    if not left or atomic_add(words_at(address(shared, 0)), 0, size - left) == left:
        for j in range(0, width, LANES):
            v = load(dgamma, j, width - j)
            for part in range(-(-size // step)):
                v += load(sums, top + part * pitch + j, LANES)
            store(dgamma, j, width - j, v)


_FORWARD = Kernel(_rows, _scaled)
_VECTOR = Kernel(_rows, _shifted)
_STRIDED_ROWS = Kernel(_rows, _shifted, FLOATS_AND_FP64)
_BACKWARD = Kernel(_backward_rows, _gradient)
_SQUARES = Kernel(_part_squares, dtypes=FLOATS_AND_FP64)
_STRIDED_SLABS = Kernel(_slabs, _shifted, FLOATS_AND_FP64)
_STRIDED_COLUMNS = Kernel(_columns, _shifted, FLOATS_AND_FP64)


def _normalise(rows: Kernel, key: Any, width: int, y: Array, x: Array, *rest: Any) -> None:
    """`rest` ends with inv_rms, whose dtype is the compute type."""
    size, unit, known = x.size, width, _NOTHING[rest[-1].dtype]
    if size == width >= _LONG:  # threads can share a lone row only once its sum is known
        each = step(size, 1, POOL.threads)
        unit, known = 1, np.empty(-(-size // each), known.dtype)
        _SQUARES.run((x.dtype, known.dtype), 1, size, each, x, known)
        with np.errstate(over="ignore"):
            known[0] = sum(known.tolist())
    rows.run(key, unit, size, width, y, x, *rest, known)


def rms_norm_forward(x: Matrix, gamma: Vector, eps: float, y: Matrix) -> None:
    key = x.dtype, gamma.dtype, y.dtype
    _normalise(_FORWARD, key, gamma.size, y, x, gamma, eps, _NOTHING[FP32])


def rms_norm_backward(
    x: Matrix, gamma: Vector, dy: Matrix, eps: float, dx: Matrix, dgamma: Vector
) -> None:
    size, width, shared = x.size, gamma.size, _NOTHING[FP32]
    # Each part has a row of sums, so where there are rows enough it takes several.
    unit = width * 4 if size >= width * 4 * POOL.threads else width
    each = step(size, unit, POOL.threads)
    if size >= SMALL:
        shared = np.empty(LANES + -(-size // each) * _pitch(width), FP32)
        shared[:2] = 0
    key = x.dtype, gamma.dtype, dy.dtype, dx.dtype, dgamma.dtype
    _BACKWARD.run(key, unit, size, width, dx, x, gamma, dy, eps, dgamma, shared, each)


def rms_norm_vector(x: Vector, gamma: float, beta: float, eps: float, y: Vector) -> None:
    _normalise(_VECTOR, (x.dtype, y.dtype), x.size, y, x, gamma, beta, eps, _NOTHING[FP32])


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
    inv_rms = _NOTHING[compute] if inv_rms is None else inv_rms
    require((compute,), inv_rms.dtype)
    key = x.dtype, scale.dtype, bias.dtype, y.dtype, inv_rms.dtype
    if stride == 1:
        _normalise(_STRIDED_ROWS, key, inner, y, x, scale, bias, eps, inv_rms)
        return
    args = x.size, inner, stride, eps, x, y, inv_rms, scale, bias
    if stride <= LANES:
        _STRIDED_SLABS.run(key, inner * stride, *args)
    else:
        _STRIDED_COLUMNS.run(key, inner * min(stride, _COLUMNS_AT_ONCE), *args)
