"""The one loop that writes a formula's results: aligned, and past the cache when they are many."""

from collections.abc import Callable

from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.simd import (
    Lanes,
    Memory,
    Operand,
    address,
    lanes_to_boundary,
    load_each,
    prefetch,
    store,
    stream,
)

Formula = Callable[..., Lanes]

SHORT = 8 * LANES  # elements for which aligning costs more than it gains
_STREAMED = 8 << 20  # bytes of output that, with the input, no cache is likely to keep
_NEAR, FAR = 1024, 65536  # elements ahead between which a prefetch is in time and is not evicted


@inline
def itself(x: Lanes) -> Lanes:
    return x


@inline
def look_ahead(y: Memory, x: Memory, size: int, distance: int) -> int:
    """The `ahead` for a kernel that writes y from x, and next reads `distance` on.

    In place, reading x has brought y into the cache already.
    """
    if address(y, size) - address(y, 0) < _STREAMED or address(y, 0) == address(x, 0):
        return 0
    return distance if _NEAR < distance < FAR else _NEAR


@inline
def sweep(
    formula: Formula,
    y: Memory,
    inputs: tuple[Operand, ...],
    vectors: tuple[Operand, ...],
    i: int,
    j: int,
    count: int,
    ahead: int,
) -> None:
    """y[i+k] = formula(*inputs[i+k], *vectors[j+k]) for each k below `count`.

    Unless `ahead` is 0, y is stored past the cache and the first input is prefetched that far on.
    """

    def values(k: int, n: int) -> Lanes:
        return formula(*(load_each(inputs, i + k, n) + load_each(vectors, j + k, n)))

    k = 0
    if count > SHORT:
        k = lanes_to_boundary(y, i)
        if k:
            store(y, i, k, values(0, k))
    else:
        ahead = 0
    while k + LANES <= count:
        v = values(k, LANES)
        if ahead:
            stream(y, i + k, v)
            prefetch(inputs[0], i + k + ahead)
        else:
            store(y, i + k, LANES, v)
        k += LANES
    tail = count - k & LANES - 1  # the mask tells LLVM that this is no whole vector
    if tail:
        store(y, i + k, tail, values(k, tail))


@inline
def map_rows(
    formula: Formula,
    start: int,
    stop: int,
    size: int,
    width: int,
    y: Memory,
    x: Memory,
    *vectors: Operand,
) -> None:
    """y[i,j] = formula(x[i,j], *vectors[j]). An elementwise op is a single row."""
    j = start % width
    while start < stop:
        count = min(stop - start, width - j)
        sweep(formula, y, (x,), vectors, start, j, count, look_ahead(y, x, size, 0))
        start, j = start + count, 0
