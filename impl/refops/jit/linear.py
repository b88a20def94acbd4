"""y = x·weightᵀ + bias, in tiles whose FP32 sums stay on the stack until the only rounding."""

from collections.abc import Callable

import numpy as np

from refops.dtypes import Matrix, Vector, require
from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.kernel import Kernel
from refops.jit.matmul import (
    DECODING,
    DEPTH,
    WORK,
    add_product,
    dots,
    pack,
    unpack,
    vectors_in,
)
from refops.jit.microkernels import FEW
from refops.jit.pairs import factors_per_lane
from refops.jit.simd import Memory, address, element, load, moved, repeat, stack_of, store

_ROWS = 128  # of a tile of y
_GRAIN = 48  # columns that are whole panels and whole vectors
_COLUMNS = 6 * _GRAIN
_packed_x, _tile = stack_of(_ROWS * DEPTH), stack_of(_ROWS * _COLUMNS)
_few_rows = stack_of(DECODING * _COLUMNS)


@inline
def _in_strips(
    y: Memory,
    x: Memory,
    weight: Memory,
    bias: Memory,
    rows: int,
    left: int,
    right: int,
    k: int,
    n: int,
) -> None:
    packed, sums, strips, columns = _packed_x(x), _tile(x), vectors_in(rows), right - left
    pitch = _COLUMNS * LANES
    for j in range(columns):
        offset = element(bias, left + j) if address(bias, 0) else repeat(x, 0)
        for i in range(strips):
            store(sums, i * pitch + j * LANES, LANES, offset)
    most = DEPTH * factors_per_lane(x)
    for first in range(0, k, most):
        depth, w = min(most, k - first), moved(weight, left * k + first)
        tiny = pack(packed, DEPTH * LANES, moved(x, first), k, rows, depth)
        add_product(sums, pitch, packed, DEPTH * LANES, strips, tiny, w, k, columns, depth)
    unpack(moved(y, left), n, sums, pitch, rows, columns)


@inline
def _in_dots(
    y: Memory,
    x: Memory,
    weight: Memory,
    bias: Memory,
    rows: int,
    left: int,
    right: int,
    k: int,
    n: int,
) -> None:
    sums = _few_rows(x)
    dots(sums, _COLUMNS, x, rows, moved(weight, left * k), right - left, k)
    for j in range(left, right, LANES):
        offset = load(bias, j, right - j) if address(bias, 0) else repeat(x, 0)
        for i in range(rows):
            store(y, i * n + j, right - j, load(sums, i * _COLUMNS + j - left, LANES) + offset)


@inline
def _tiles(
    tile: Callable[..., None],
    start: int,
    stop: int,
    size: int,
    unit: int,
    y: Memory,
    x: Memory,
    weight: Memory,
    bias: Memory,
    m: int,
    k: int,
    n: int,
) -> None:
    """Each `unit` of the size stands for _ROWS × _GRAIN of y, and neighbours make one tile."""
    first, last, across = start // unit, stop // unit, -(-n // _GRAIN)
    while first < last:
        top, column = first // across * _ROWS, first % across
        count = min(last - first, across - column, _COLUMNS // _GRAIN)
        left, right = column * _GRAIN, min(n, (column + count) * _GRAIN)
        rows = min(_ROWS, m - top)
        tile(moved(y, top * n), moved(x, top * k), weight, bias, rows, left, right, k, n)
        first += count


_PREFILL, _DECODE = Kernel(_tiles, _in_strips), Kernel(_tiles, _in_dots)


def linear(x: Matrix, weight: Matrix, bias: Vector | None, y: Matrix) -> None:
    (m, k), n = x.shape, len(weight)
    require((x.dtype,), weight.dtype)
    bias = np.empty(0, x.dtype) if bias is None else bias
    unit = _GRAIN // WORK * k * min(max(m, FEW), _ROWS)
    size = -(-m // _ROWS) * -(-n // _GRAIN) * unit
    key = x.dtype, weight.dtype, bias.dtype, y.dtype
    kernel = _PREFILL if m > DECODING else _DECODE
    kernel.run(key, unit, size, unit, y, x, weight, bias, m, k, n)
