"""LLVM code for the factors of a matrix product, of which a lane holds one, or two in BF16.

VDPBF16PS adds two products to each lane in the time of one FMA. But it flushes subnormal factors
and sums, so pairs with a tiny factor take FMAs.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from refops.dtypes import BF16, FP32, DType
from refops.jit.formats import F32, I32, LANES, TARGET, BFloat, Builder, Value, call_external
from refops.jit.masked import access_for
from refops.jit.simd import Definition, LanesType, MemoryType, load_lanes

_LONG, _HALVES = ir.IntType(64), ir.VectorType(ir.IntType(16), 2 * LANES)
_PAIRS = ir.VectorType(BFloat(), 2 * LANES)
# The bits of 2⁻⁵⁶. From there on BF16 has multiples of 2⁻⁶³, whose products have no subnormal sum.
_TINY = 127 - 56 << 7
_NEEDED = "+avx,+avx512f,+avx512bw,+avx512vl,+avx512bf16"
_MASKED = access_for(_NEEDED)


def paired_for(features: str) -> set[DType]:
    return {BF16} if set(features.split(",")).issuperset(_NEEDED.split(",")) else set()


PAIRED = paired_for(TARGET[2])


def add_singles(b: Builder, left: Value, right: Value, total: Value) -> Value:
    return call_external(b, "llvm.fmuladd.v16f32", F32, left, right, total)


def add_pairs(b: Builder, left: Value, right: Value, total: Value) -> Value:
    pairs = (b.bitcast(v, _PAIRS) for v in (left, right))
    return call_external(b, "llvm.x86.avx512bf16.dpbf16ps.512", F32, total, *pairs)


def add_tiny_pairs(b: Builder, left: Value, right: Value, total: Value) -> Value:
    for widen, operand in (b.shl, I32(16)), (b.and_, I32(-1 << 16)):
        halves = [b.bitcast(widen(b.bitcast(v, I32), operand), F32) for v in (left, right)]
        total = add_singles(b, halves[0], halves[1], total)
    return total


@intrinsic
def factors_per_lane(typing: Any, memory: Any) -> Definition:
    return types.int64(memory), lambda *_: _LONG(2 if memory.storage in PAIRED else 1)


def _load_pairs(b: Builder, base: Value, index: Value, count: Value) -> tuple[Value, Value]:
    first = b.gep(b.bitcast(base, _HALVES.element.as_pointer()), [index])
    address, slot = b.bitcast(first, _HALVES.as_pointer()), cgutils.alloca_once(b, _HALVES)
    with b.if_else(b.icmp_signed(">=", count, _LONG(2 * LANES)), likely=True) as (whole, part):
        with whole:
            b.store(b.load(address, align=2), slot)
        with part:
            b.store(_MASKED.load(b, address, count, 2), slot)
    # Less 1, a zero is the greatest of the unsigned numbers.
    below = b.sub(b.and_(b.load(slot), _HALVES(0x7FFF)), _HALVES(1))
    tiny = b.bitcast(b.icmp_unsigned("<", below, _HALVES(_TINY - 1)), ir.IntType(2 * LANES))
    return b.bitcast(b.load(slot), F32), b.zext(tiny, _LONG)


@intrinsic
def load_factors(typing: Any, memory: MemoryType, index: Any, count: Any) -> Definition:
    """As `load`, but lanes may hold pairs. With it comes a number that is 0 unless one is tiny."""
    result = types.Tuple([LanesType(FP32), types.int64])

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        paired = memory.storage in PAIRED
        both = _load_pairs(b, *args) if paired else (load_lanes(b, memory, *args), _LONG(0))
        return context.make_tuple(b, result, both)

    return result(memory, types.int64, types.int64), emit
