"""Rotary position embedding, LANES pairs at a time."""

from refops.dtypes import FLOATS, FP32, INT64, Array, Matrix, Vector, require
from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.kernel import Kernel
from refops.jit.native import words_at
from refops.jit.simd import Memory, address, copy, interleave, load, load_each, store, unzip


@inline
def _heads(
    _: None,
    start: int,
    stop: int,
    size: int,
    heads: int,
    width: int,
    pairs: int,
    interleaved: int,
    y: Memory,
    x: Memory,
    cos: Memory,
    sin: Memory,
    positions: Memory,
) -> None:
    def rotate(first: int, second: int, entry: int, count: int, counts: tuple[int, int]) -> None:
        """`count` pairs, which lie in two vectors with so many elements in each."""
        a, b = load(x, first, counts[0]), load(x, second, counts[1])
        c, s = load_each((cos, sin), entry, count)
        if interleaved:
            a, b = unzip(a, b)
        a, b = a * c - b * s, b * c + a * s
        if interleaved:
            a, b = interleave(a, b)
        store(y, first, counts[0], a)
        store(y, second, counts[1], b)

    token, head = divmod(start // width, heads)
    whole, left = pairs & -LANES, pairs % LANES
    spacing, gap, counts = 1, pairs, (left, left)
    if interleaved:
        spacing, gap, counts = 2, LANES, (2 * left, 2 * left - LANES)
    copied = width - 2 * pairs if address(y, 0) != address(x, 0) else 0
    for i in range(start, stop, width):
        row = words_at(address(positions, 0))[token] * pairs
        for j in range(0, whole, LANES):
            rotate(i + j * spacing, i + j * spacing + gap, row + j, LANES, (LANES, LANES))
        if left:
            rotate(i + whole * spacing, i + whole * spacing + gap, row + whole, left, counts)
        if copied:
            copy(y, x, i + 2 * pairs, copied)
        head += 1
        if head == heads:
            token, head = token + 1, 0


_ROPE = Kernel(_heads, dtypes=FLOATS | {INT64})


def rope(
    x: Array, cos: Matrix, sin: Matrix, positions: Vector, interleaved: bool, y: Array
) -> None:
    require(FLOATS, x.dtype)
    require((x.dtype,), y.dtype)
    require((FP32,), cos.dtype, sin.dtype)
    require((INT64,), positions.dtype)
    (_, heads, width), pairs = x.shape, cos.shape[1]
    sizes = x.size * bool(cos.size), heads, width, pairs  # with empty tables nothing is done
    _ROPE.run(x.dtype, width, *sizes, int(interleaved), y, x, cos, sin, positions)
