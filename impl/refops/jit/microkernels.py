"""LLVM code for the inner loops of matrix products, which keep a tile of FP32 sums in registers.

A matrix is a `Strided`: its memory, and the elements from each row to the next and from each column
to the next. Where a kernel takes columns in vectors, the last is from each vector to the next.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from refops.dtypes import FP32
from refops.jit.formats import F32, FORMATS, I32, LANES, TARGET, Builder, Value, call_external
from refops.jit.masked import broadcast
from refops.jit.pairs import PAIRED, add_pairs, add_singles, add_tiny_pairs
from refops.jit.simd import LINE, Definition, LanesType, Memory

Strided: TypeAlias = tuple[Memory, int, int]
_Add: TypeAlias = Callable[[Builder, Value, Value, Value], Value]
_Factors: TypeAlias = Callable[[Value], tuple[list[Value], list[Value]]]

PANEL = 6  # rows that `multiply_panel` takes
FEW = 4  # rows that `multiply_few` takes, and that the dot products take of their second matrix
_AHEAD = 32  # rows by which a kernel prefetches the keys or values of a head
_LONG = ir.IntType(64)
_WIDTHS = 4, 2, 1  # of tiles, in vectors


def sums_for(features: str) -> int:
    """How many sums fill three quarters of the registers. Without AVX-512 each takes several."""
    return 24 if "+avx512f" in features.split(",") else 6


_SUMS = sums_for(TARGET[2])


class _Matrix:
    """A `Strided` while code is built."""

    def __init__(self, b: Builder, kind: Any, value: Value) -> None:
        self._b, self._format, self.size = b, FORMATS[kind[0].storage], kind[0].storage.itemsize
        base, *self._strides = cgutils.unpack_tuple(b, value)
        self._base = b.bitcast(base, self._format.stored.element.as_pointer())

    def _at(self, *indices: Value) -> Value:
        return self._b.gep(self._base, [self._b.add(*map(self._b.mul, indices, self._strides))])

    def _vector_at(self, row: Value, vector: Value) -> Value:
        return self._b.bitcast(self._at(row, vector), self._format.stored.as_pointer())

    def element(self, row: Value, column: Value) -> Value:
        return self._format.widen(self._b, broadcast(self._b, self._b.load(self._at(row, column))))

    def load(self, row: Value, vector: Value) -> Value:
        stored = self._b.load(self._vector_at(row, vector), align=self.size)
        return self._format.widen(self._b, stored)

    def prefetch(self, row: Value, vector: Value) -> None:
        address = self._b.bitcast(self._at(row, vector), cgutils.voidptr_t)
        hints = map(I32.element, (0, 3, 1))  # to read, into the first-level cache, data
        call_external(self._b, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

    def store(self, row: Value, vector: Value, v: Value) -> None:
        self._b.store(v, self._vector_at(row, vector), align=self.size)


def _sums_of_products(b: Builder, add: _Add, depth: Value, factors: _Factors) -> list[Value]:
    """For each pair of a left and a right one of `factors(k)`, the sum of their product over k."""
    slots = []
    with cgutils.for_range(b, depth) as loop:
        for left, right in itertools.product(*factors(loop.index)):
            slots.append(slot := cgutils.alloca_once(b, F32))  # which begins as 0
            b.store(add(b, left, right, b.load(slot)), slot)
    sums = [b.load(slot) for slot in slots]
    for slot in slots:
        b.store(F32(None), slot)  # for the next time that this code runs
    return sums


@dataclass(frozen=True)
class _Product:
    """Builds out += left·right, for `height` rows of `left` and whole vectors of `right`."""

    b: Builder
    out: _Matrix
    left: _Matrix
    right: _Matrix
    depth: Value
    vectors: Value
    height: int
    prefetch: Callable[[Value, list[Value]], None]  # for a row of `right`, and vectors in it

    def in_tiles(self, add: _Add, widths: Iterable[int]) -> None:
        """Each width is half the one before, and takes what that has left."""
        b, done = self.b, _LONG(0)
        for width in (width for width in widths if self.height * width <= _SUMS):
            stop = b.and_(self.vectors, _LONG(-width))
            with cgutils.for_range_slice(b, done, stop, _LONG(width)) as (first, _):
                self._tile(add, [b.add(first, _LONG(j)) for j in range(width)])
            done = stop

    def _tile(self, add: _Add, vectors: list[Value]) -> None:
        rows = [_LONG(i) for i in range(self.height)]

        def factors(k: Value) -> tuple[list[Value], list[Value]]:
            self.prefetch(k, vectors)
            return [self.left.element(i, k) for i in rows], [self.right.load(k, j) for j in vectors]

        sums = _sums_of_products(self.b, add, self.depth, factors)
        for place, v in zip(itertools.product(rows, vectors), sums, strict=True):
            self.out.store(*place, self.b.fadd(self.out.load(*place), v))


def _matrices(b: Builder, signature: Any, args: Any) -> list[_Matrix]:
    typed = zip(signature.args, args, strict=True)
    return [_Matrix(b, kind, value) for kind, value in typed if isinstance(kind, types.Tuple)]


def _multiplier(height: int) -> Any:
    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        out, left, right = _matrices(b, signature, args)

        def prefetch(k: Value, vectors: list[Value]) -> None:
            """Once for each cache line. A panel's `right` is in the cache already."""
            for j in vectors[:: LINE // LANES // right.size] if height < PANEL else ():
                right.prefetch(b.add(k, _LONG(_AHEAD)), j)

        product = _Product(b, out, left, right, args[3], args[4], height, prefetch)
        product.in_tiles(add_singles, _WIDTHS)

    def define(
        typing: Any, out: Any, left: Any, right: Any, depth: Any, vectors: Any
    ) -> Definition:
        return types.void(out, left, right, types.int64, types.int64), emit

    return intrinsic(define)


multiply_panel, multiply_few, multiply_one = map(_multiplier, (PANEL, FEW, 1))
"""out += left·right, for PANEL, FEW or one row of `left` and `vectors` whole vectors of `right`."""


@intrinsic
def multiply_factors(
    typing: Any, out: Any, left: Any, right: Any, depth: Any, vectors: Any, ahead: Any, tiny: Any
) -> Definition:
    """`multiply_panel` for what `load_factors` gave. The next panel's rows, `ahead`, are prefetched
    a little at each step, since memory would hold up a burst. Its columns go in eights of lanes."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        sums, panel, strips, rows = _matrices(b, signature, args)

        def prefetch(k: Value, vectors: list[Value]) -> None:
            rows.prefetch(b.and_(k, _LONG(7)), b.lshr(k, _LONG(3)))

        product = _Product(b, sums, panel, strips, args[3], args[4], PANEL, prefetch)
        if ahead[0].storage not in PAIRED:
            product.in_tiles(add_singles, _WIDTHS)
            return
        with b.if_else(cgutils.is_true(b, args[6]), likely=False) as (slow, fast):
            with slow:
                product.in_tiles(add_tiny_pairs, [1])
            with fast:
                product.in_tiles(add_pairs, _WIDTHS)

    return types.void(out, left, right, types.int64, types.int64, ahead, types.int64), emit


def _shuffle(b: Builder, left: Value, right: Value, order: Iterable[int]) -> Value:
    lanes = list(order)
    return b.shuffle_vector(left, right, ir.VectorType(I32.element, len(lanes))(lanes))


def _totals(b: Builder, vectors: list[Value]) -> Value:
    """Lane k has the sum of vector k's lanes. Each step makes one vector of two."""
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        halves = range(0, 2 * LANES, 2), range(1, 2 * LANES, 2)
        vectors = [b.fadd(*(_shuffle(b, *pair, half) for half in halves)) for pair in pairs]
    return vectors[0]


def _dot_products(height: int) -> Any:
    def define(typing: Any, left: Any, rows: Any, right: Any, count: Any, depth: Any) -> Definition:
        def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
            x, w = _matrices(b, signature, args)
            is_long = b.icmp_signed(">", args[4], _LONG(_AHEAD))
            ahead = b.select(is_long, _LONG(FEW), _LONG(_AHEAD))

            def up_to(count: Value, wanted: int) -> list[Value]:
                numbers = map(_LONG, range(wanted))
                return [b.select(b.icmp_signed("<", i, count), i, _LONG(0)) for i in numbers]

            def factors(k: Value) -> tuple[list[Value], list[Value]]:
                lefts = [x.load(i, k) for i in up_to(args[1], height)]
                for j in range(FEW):
                    w.prefetch(b.add(ahead, _LONG(j)), k)
                return lefts, [w.load(j, k) for j in up_to(args[3], FEW)]

            return _totals(b, _sums_of_products(b, add_singles, args[4], factors))

        return LanesType(FP32)(left, types.int64, right, types.int64, types.int64), emit

    return intrinsic(define)


dots_of_few, dots_of_one = map(_dot_products, (FEW, 1))
"""In lane FEW·i + j, left[i]·right[j] over `depth` whole vectors, for i < rows and j < count."""


@intrinsic
def transpose(typing: Any, target: Any, source: Any) -> Definition:
    """Of LANES rows of one vector each."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        to, origin = _matrices(b, signature, args)
        rows, half = [origin.load(_LONG(i), _LONG(0)) for i in range(LANES)], LANES // 2
        low = [k // 2 + k % 2 * LANES for k in range(LANES)]
        for _ in range(LANES.bit_length() - 1):  # each rotates the bits of an index by one
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [_shuffle(b, *pair, (k + up for k in low)) for pair in pairs for up in (0, half)]
        for i, v in enumerate(rows):
            to.store(_LONG(i), _LONG(0), v)

    return types.void(target, source), emit
