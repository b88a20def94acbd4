"""RMSNorm in its four forms. Each reads a row twice, the second time from the cache."""

from typing import Any

import numpy as np

from refops.dtypes import COMPUTE, FLOATS_AND_FP64, FP32, Array, DType, Matrix, Vector, require
from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.kernel import THREADED, Kernel, kernel, step
from refops.jit.pool import POOL
from refops.jit.simd import (
    SCRATCH,
    Lanes,
    Memory,
    Operand,
    Place,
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
    store,
    total,
)
from refops.jit.sweep import Formula, look_ahead, sweep

_UNKNOWN = -1.0  # no sum of squares is negative
_NOWHERE = {compute: np.empty(0, compute) for compute in COMPUTE}  # an inv_rms that is not wanted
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
        even, odd, start = even + u * u, odd + v * v, start + 2 * LANES
    if start + LANES <= stop:
        v = load(x, start, LANES)
        even, start = even + v * v, start + LANES
    if start < stop:
        v = load(x, start, stop - start)
        odd += v * v
    return total(even + odd)


@inline
def _invert(
    block: Memory, count: int, width: int, eps: float, inv_rms: Memory, at: int, keep: int
) -> None:
    """Turns the sums of squares in `block` into r, and keeps a copy in inv_rms from `at` on."""
    for k in range(0, count, LANES):
        r = _inverse_rms(load(block, k, count - k), width, eps)
        store(block, k, LANES, r)
        if keep:
            store(inv_rms, at + k, count - k, r)


@inline
def _part_squares(_: None, start: int, stop: int, step: int, x: Memory, sums: Memory) -> None:
    store(sums, start // step, 1, _sum_squares(x, start, stop))


@inline
def _rows(
    formula: Formula,
    start: int,
    stop: int,
    width: int,
    written: int,
    known: float,
    eps: float,
    x: Memory,
    y: Memory,
    inv_rms: Memory,
    keep: int,
    *vectors: Operand,
) -> None:
    """Normalises whole rows, or a piece of one whose sum of squares is `known`.

    Narrow rows go in batches, which share the square root and the divisions.
    """
    block, batch = scratch(x), max(1, SCRATCH // width)
    row, j = divmod(start, width)
    last, count = (stop - 1) // width + 1, min(stop - start, width)
    ahead = look_ahead(written, batch * width)
    while row < last:
        rows = min(batch, last - row)
        for k in range(rows):
            first = (row + k) * width
            sums = _sum_squares(x, first, first + width) if known == _UNKNOWN else repeat(x, known)
            store(block, k, 1, sums)
        _invert(block, rows, width, eps, inv_rms, row, keep and j == 0)
        for k in range(rows):
            operands = (element(block, k), *vectors)
            sweep(formula, y, (x,), operands, (row + k) * width + j, j, count, ahead)
        row += rows


@inline
def _slabs(
    formula: Formula,
    start: int,
    stop: int,
    inner: int,
    stride: int,
    eps: float,
    x: Memory,
    y: Memory,
    inv_rms: Memory,
    keep: int,
    scale: Memory,
    bias: Memory,
) -> None:
    """For a stride up to LANES, where one vector holds `rows` rows of an inner × stride slab."""
    rows, size = LANES // stride, inner * stride
    row_of_lane, column_of_lane = lane_groups(x, stride)
    for outer in range(start // size, stop // size):
        first, end = outer * size, (outer + 1) * size
        sums = squares = repeat(x, 0)
        for k in range(first, end, rows * stride):
            v = load(x, k, end - k)
            sums += v * v
        for row in range(rows):
            squares += permute(sums, column_of_lane + row * stride)
        r = _inverse_rms(squares, inner, eps)
        if keep:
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
    inner: int,
    stride: int,
    written: int,
    eps: float,
    x: Memory,
    y: Memory,
    inv_rms: Memory,
    keep: int,
    scale: Memory,
    bias: Memory,
) -> None:
    """For a greater stride: takes the outer × stride columns in blocks, one lane to a column."""
    block = scratch(x)  # the sums of squares, and then r
    ahead = look_ahead(written, 2 * stride)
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
        _invert(block, count, inner, eps, inv_rms, column, keep)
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
def _backward_rows(
    formula: Formula,
    start: int,
    stop: int,
    width: int,
    step: int,
    pitch: int,
    written: int,
    eps: float,
    x: Memory,
    gamma: Memory,
    dy: Memory,
    dx: Memory,
    sums: Memory,
) -> None:
    """Writes dx, and the sums of dy·x·r over these rows to this part's row of `sums`."""
    own = lanes_to_boundary(sums, 0) + start // step * pitch
    for j in range(0, width + LANES, LANES):
        store(sums, own + j, LANES, repeat(x, 0))
    rs, cs, batch = scratch(x), scratch(x), max(1, SCRATCH // width)
    ahead = look_ahead(written, batch * width)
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


@inline
def _add_parts(
    _: None, start: int, stop: int, pitch: int, parts: int, sums: Memory, dgamma: Memory
) -> None:
    """dgamma += the rows of `sums`, with one rounding."""
    for j in range(start, stop, LANES):
        v = load(dgamma, j, stop - j)
        for part in range(parts):
            v += load(sums, lanes_to_boundary(sums, 0) + part * pitch + j, LANES)
        store(dgamma, j, stop - j, v)


_squares = kernel(_part_squares, dtypes=FLOATS_AND_FP64)
_forward = kernel(_rows, _scaled)
_vector = kernel(_rows, _shifted)
_strided_rows = kernel(_rows, _shifted, FLOATS_AND_FP64)
_strided_slabs = kernel(_slabs, _shifted, FLOATS_AND_FP64)
_strided_columns = kernel(_columns, _shifted, FLOATS_AND_FP64)
_backward = kernel(_backward_rows, _gradient)
_dgamma = kernel(_add_parts)


def _normalise(
    rows: Kernel,
    key: Any,
    width: int,
    eps: float,
    x: Array,
    y: Array,
    inv_rms: Array,
    *vectors: Any,
) -> None:
    size, unit, known = x.size, width, _UNKNOWN
    if size == width >= 2 * THREADED:  # threads can share a lone row only once its sum is known
        each = step(size, 1)
        sums = np.empty(-(-size // each), inv_rms.dtype)
        _squares((x.dtype, sums.dtype), size, 1, each, x, sums)
        unit, known = 1, sum(sums.tolist())
    rows(key, size, unit, width, y.nbytes, known, float(eps), x, y, inv_rms, inv_rms.size, *vectors)


def rms_norm_forward(x: Matrix, gamma: Vector, eps: float, y: Matrix) -> None:
    key = x.dtype, gamma.dtype, y.dtype
    _normalise(_forward, key, gamma.size, eps, x, y, _NOWHERE[FP32], gamma)


def rms_norm_backward(
    x: Matrix, gamma: Vector, dy: Matrix, eps: float, dx: Matrix, dgamma: Vector
) -> None:
    size, width = x.size, gamma.size
    # Each part has a row of sums, so where there are rows enough it takes several.
    unit = width * 4 if size >= width * 4 * POOL.threads else width
    each = step(size, unit) if size >= THREADED else size + 1  # one part, or none
    # Room to align the rows, and for whole vectors at their ends.
    parts, pitch = -(-size // each), (width // LANES + 3) * LANES
    sums = np.empty(parts * pitch, FP32)
    key = x.dtype, gamma.dtype, dy.dtype, dx.dtype
    _backward(key, size, unit, width, each, pitch, dx.nbytes, float(eps), x, gamma, dy, dx, sums)
    _dgamma(dgamma.dtype, min(size, width), 1, pitch, parts, sums, dgamma)


def rms_norm_vector(x: Vector, gamma: float, beta: float, eps: float, y: Vector) -> None:
    key = x.dtype, y.dtype
    _normalise(_vector, key, x.size, eps, x, y, _NOWHERE[FP32], float(gamma), float(beta))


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
    inv_rms = _NOWHERE[compute] if inv_rms is None else inv_rms
    key = x.dtype, scale.dtype, bias.dtype, y.dtype, inv_rms.dtype
    if stride == 1:
        _normalise(_strided_rows, key, inner, eps, x, y, inv_rms, scale, bias)
        return
    args = float(eps), x, y, inv_rms, inv_rms.size, scale, bias
    if stride <= LANES:
        _strided_slabs(key, x.size, inner * stride, inner, stride, *args)
    else:
        unit = inner * min(stride, _COLUMNS_AT_ONCE)
        _strided_columns(key, x.size, unit, inner, stride, y.nbytes, *args)
