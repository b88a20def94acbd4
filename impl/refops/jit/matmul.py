"""x·wᵀ in FP32, as `linear` and `attention` both need it.

Many rows of x are transposed into *strips*: a strip holds LANES rows, as one vector for each
column. Then each element of w is broadcast, so w is only widened, and the result is in strips too.
A few rows of x would leave most lanes idle, so they meet the rows of w in dot products.
"""

from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.microkernels import (
    FEW,
    PANEL,
    dots_of_few,
    dots_of_one,
    multiply_factors,
    transpose,
)
from refops.jit.pairs import factors_per_lane, load_factors
from refops.jit.simd import Memory, load, moved, repeat, stack_of, store, total

DEPTH = 256  # the most lanes in a row that `add_product` takes
DECODING = 2 * FEW  # rows of x up to which dot products are faster than strips
WORK = 8  # multiply-adds that take as long as an element of a plain op
_PITCH = DEPTH + LANES  # of a panel's rows, which then fall into different sets of the cache
_square, _panel = stack_of(LANES * LANES), stack_of(PANEL * _PITCH)


@inline
def vectors_in(count: int) -> int:
    return (count + LANES - 1) // LANES


@inline
def fill(memory: Memory, count: int, value: float) -> None:
    """Of whole vectors."""
    for i in range(0, count, LANES):
        store(memory, i, LANES, repeat(memory, value))


@inline
def pack(strips: Memory, pitch: int, source: Memory, stride: int, rows: int, columns: int) -> int:
    """Transposes rows of factors into strips that begin `pitch` apart, and tells if one is tiny.

    The last row fills the rest of its strip.
    """
    square, each, tiny = _square(strips), factors_per_lane(source), 0
    for top in range(0, rows, LANES):
        for j in range(0, columns, LANES * each):
            for i in range(LANES):
                v, found = load_factors(source, min(top + i, rows - 1) * stride + j, columns - j)
                store(square, i * LANES, LANES, v)
                tiny |= found
            place = moved(strips, top // LANES * pitch + j // each * LANES)
            transpose((place, LANES, 0), (square, LANES, 0))
    return tiny


@inline
def unpack(
    target: Memory, stride: int, strips: Memory, pitch: int, rows: int, columns: int
) -> None:
    """Transposes strips of results into rows, and rounds them."""
    square = _square(strips)
    for top in range(0, rows, LANES):
        for j in range(0, columns, LANES):
            place = moved(strips, top // LANES * pitch + j * LANES)
            transpose((square, LANES, 0), (place, LANES, 0))
            for i in range(min(LANES, rows - top)):
                store(target, (top + i) * stride + j, columns - j, load(square, i * LANES, LANES))


@inline
def add_product(
    out: Memory,
    out_pitch: int,
    x: Memory,
    x_pitch: int,
    strips: int,
    x_is_tiny: int,
    w: Memory,
    stride: int,
    count: int,
    depth: int,
) -> None:
    """Adds x·wᵀ to `out`, for `count` rows of w. `out` needs room for a whole number of panels."""
    panel, each = _panel(x), factors_per_lane(w)
    for j in range(0, count, PANEL):
        tiny = x_is_tiny
        for i in range(PANEL):
            row = min(j + i, count - 1)
            for k in range(0, depth, LANES * each):
                v, found = load_factors(w, row * stride + k, depth - k)
                store(panel, i * _PITCH + k // each, LANES, v)
                tiny |= found
        matrices = (
            (moved(out, j * LANES), LANES, out_pitch),
            (panel, _PITCH, 1),
            (x, LANES, x_pitch),
        )
        ahead = moved(w, (j + PANEL) * stride), stride, 8 * each
        multiply_factors(*matrices, -(-depth // each), strips, ahead, tiny)


@inline
def dots(out: Memory, pitch: int, x: Memory, rows: int, w: Memory, count: int, depth: int) -> None:
    """out = x·wᵀ, all three in rows. `out` needs room for a multiple of FEW columns."""
    found, whole = _square(out), depth // LANES
    for j in range(0, count, FEW):
        right = moved(w, j * depth), depth, LANES
        for top in range(0, rows, FEW):
            left = moved(x, top * depth), depth, LANES
            if rows - top == 1:
                sums = dots_of_one(left, 1, right, count - j, whole)
            else:
                sums = dots_of_few(left, rows - top, right, count - j, whole)
            store(found, 0, LANES, sums)
            for i in range(min(FEW, rows - top)):
                store(out, (top + i) * pitch + j, FEW, load(found, i * FEW, FEW))
    k = whole * LANES
    if k < depth:
        for i in range(rows):
            last = load(x, i * depth + k, depth - k)
            for j in range(count):
                rest = total(last * load(w, j * depth + k, depth - k))
                store(out, i * pitch + j, 1, load(out, i * pitch + j, 1) + rest)
