"""LLVM code for the inner loops of matrix products, which keep a tile of FP32 sums in registers.

A matrix is a `Strided`: its memory, and the elements from each row to the next and from each column
to the next. Where a kernel takes columns in vectors, the last is from each vector to the next.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from refops.dtypes import FP32
from refops.jit.formats import F32, FORMATS, I32, LANES, TARGET, Builder, Value, call_external
from refops.jit.masked import broadcast
from refops.jit.simd import Definition, LanesType, Memory

Strided: TypeAlias = tuple[Memory, int, int]

PANEL = 6  # rows that `multiply_panel` takes
FEW = 4  # rows that `multiply_few` takes, and that the dot products take of their second matrix
_LONG = ir.IntType(64)
# Three quarters of the registers hold sums. Without AVX-512 a vector takes several.
_SUMS = 24 if "+avx512f" in TARGET[2].split(",") else 6


class _Matrix:
    """A `Strided` while code is built."""

    def __init__(self, b: Builder, kind: Any, value: Value) -> None:
        self._b, self._format, self._size = b, FORMATS[kind[0].storage], kind[0].storage.itemsize
        base, *self._strides = cgutils.unpack_tuple(b, value)
        self._base = b.bitcast(base, self._format.stored.element.as_pointer())

    def _at(self, *indices: Value) -> Value:
        return self._b.gep(self._base, [self._b.add(*map(self._b.mul, indices, self._strides))])

    def _vector_at(self, row: Value, vector: Value) -> Value:
        return self._b.bitcast(self._at(row, vector), self._format.stored.as_pointer())

    def element(self, row: Value, column: Value) -> Value:
        return self._format.widen(self._b, broadcast(self._b, self._b.load(self._at(row, column))))

    def load(self, row: Value, vector: Value) -> Value:
        stored = self._b.load(self._vector_at(row, vector), align=self._size)
        return self._format.widen(self._b, stored)

    def prefetch(self, row: Value, vector: Value) -> None:
        address = self._b.bitcast(self._at(row, vector), cgutils.voidptr_t)
        call_external(
            self._b, "llvm.prefetch.p0", ir.VoidType(), address, *map(I32.element, (0, 2, 1))
        )

    def store(self, row: Value, vector: Value, v: Value) -> None:
        self._b.store(v, self._vector_at(row, vector), align=self._size)


def _sums_of_products(
    b: Builder, depth: Value, factors: Callable[[Value], tuple[list[Value], list[Value]]]
) -> list[Value]:
    """For each pair of a left and a right one of `factors(k)`, the sum of their product over k."""
    slots = []
    with cgutils.for_range(b, depth) as loop:
        for pair in itertools.product(*factors(loop.index)):
            slots.append(slot := cgutils.alloca_once(b, F32))  # which begins as 0
            b.store(call_external(b, "llvm.fmuladd.v16f32", F32, *pair, b.load(slot)), slot)
    sums = [b.load(slot) for slot in slots]
    for slot in slots:
        b.store(F32(None), slot)  # for the next time that this code runs
    return sums


def _multiply_tile(
    b: Builder, matrices: list[_Matrix], depth: Value, height: int, first: Value, width: int
) -> None:
    out, left, right = matrices
    rows, vectors = (
        [_LONG(i) for i in range(height)],
        [b.add(first, _LONG(j)) for j in range(width)],
    )

    def factors(k: Value) -> tuple[list[Value], list[Value]]:
        return [left.element(i, k) for i in rows], [right.load(k, j) for j in vectors]

    sums = _sums_of_products(b, depth, factors)
    for place, v in zip(itertools.product(rows, vectors), sums, strict=True):
        out.store(*place, b.fadd(out.load(*place), v))


def _multiplier(height: int) -> Any:
    def define(
        typing: Any, out: Any, left: Any, right: Any, depth: Any, vectors: Any
    ) -> Definition:
        def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
            matrices = [_Matrix(b, *each) for each in zip((out, left, right), args, strict=False)]
            done = _LONG(0)
            for width in (width for width in (4, 2, 1) if height * width <= _SUMS):
                stop = b.and_(args[4], _LONG(-width))
                with cgutils.for_range_slice(b, done, stop, _LONG(width)) as (first, _):
                    _multiply_tile(b, matrices, args[3], height, first, width)
                done = stop

        return types.void(out, left, right, types.int64, types.int64), emit

    return intrinsic(define)


multiply_panel, multiply_few, multiply_one = map(_multiplier, (PANEL, FEW, 1))
"""out += left·right, for so many rows of `left` and `vectors` whole vectors of `right`."""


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
            x, w = _Matrix(b, left, args[0]), _Matrix(b, right, args[2])

            def up_to(count: Value, wanted: int) -> list[Value]:
                numbers = map(_LONG, range(wanted))
                return [b.select(b.icmp_signed("<", i, count), i, _LONG(0)) for i in numbers]

            def factors(k: Value) -> tuple[list[Value], list[Value]]:
                lefts = [x.load(i, k) for i in up_to(args[1], height)]
                for j in range(FEW):
                    w.prefetch(_LONG(FEW + j), k)
                return lefts, [w.load(j, k) for j in up_to(args[3], FEW)]

            return _totals(b, _sums_of_products(b, args[4], factors))

        return LanesType(FP32)(left, types.int64, right, types.int64, types.int64), emit

    return intrinsic(define)


dots_of_few, dots_of_one = map(_dot_products, (FEW, 1))
"""In lane FEW·i + j, left[i]·right[j] over `depth` whole vectors, for i < rows and j < count."""


@intrinsic
def transpose(typing: Any, target: Any, source: Any) -> Definition:
    """Of LANES rows of one vector each."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        to, origin = _Matrix(b, target, args[0]), _Matrix(b, source, args[1])
        rows, half = [origin.load(_LONG(i), _LONG(0)) for i in range(LANES)], LANES // 2
        low = [k // 2 + k % 2 * LANES for k in range(LANES)]
        for _ in range(LANES.bit_length() - 1):  # each rotates the bits of an index by one
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [_shuffle(b, *pair, (k + up for k in low)) for pair in pairs for up in (0, half)]
        for i, v in enumerate(rows):
            to.store(_LONG(i), _LONG(0), v)

    return types.void(target, source), emit
