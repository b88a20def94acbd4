"""The one loop that writes a formula's results: aligned, and past the cache when they are many."""

from collections.abc import Callable

from refops.dtypes import Array
from refops.jit.cache import inline
from refops.jit.formats import LANES
from refops.jit.simd import (
    Lanes,
    Memory,
    Operand,
    lanes_to_boundary,
    load_each,
    prefetch,
    store,
    stream,
)

Formula = Callable[..., Lanes]

_SHORT = 8 * LANES  # elements for which aligning costs more than it gains
_STREAMED = 12 << 20  # bytes of output that, with the input, no cache is likely to keep


def look_ahead(y: Array, distance: int = 1024) -> int:
    """The `ahead` for a sweep that overwrites y."""
    return distance if y.nbytes >= _STREAMED else 0


@inline
def sweep(
    formula: Formula,
    y: Memory,
    inputs: tuple[Memory, ...],
    vectors: tuple[Operand, ...],
    i: int,
    j: int,
    count: int,
    ahead: int,
) -> None:
    """y[i+k] = formula(*inputs[i+k], *vectors[j+k]) for each k below `count`.

    Unless `ahead` is 0, y is stored past the cache, and inputs are prefetched that far ahead.
    """

    def values(k: int, n: int) -> Lanes:
        return formula(*(load_each(inputs, i + k, n) + load_each(vectors, j + k, n)))

    k = 0
    if count > _SHORT:
        k = lanes_to_boundary(y, i)
        if k:
            store(y, i, k, values(0, k))
        if ahead:
            while k + LANES <= count:
                prefetch(inputs, i + k + ahead)
                stream(y, i + k, values(k, LANES))
                k += LANES
    while k + LANES <= count:
        store(y, i + k, LANES, values(k, LANES))
        k += LANES
    if k < count:
        store(y, i + k, count - k, values(k, count - k))


@inline
def map_rows(
    formula: Formula,
    start: int,
    stop: int,
    width: int,
    ahead: int,
    y: Memory,
    x: Memory,
    *vectors: Operand,
) -> None:
    """y[i,j] = formula(x[i,j], *vectors[j]). An elementwise op is a single row."""
    j = start % width
    while start < stop:
        count = min(stop - start, width - j)
        sweep(formula, y, (x,), vectors, start, j, count, ahead)
        start, j = start + count, 0
