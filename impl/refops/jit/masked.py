"""LLVM code that loads or stores the first lanes of a vector, and touches no other memory.

AVX-512 has an instruction for each. For other CPUs LLVM would branch on every 16-bit lane.
"""

from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from refops.jit.formats import LANES, TARGET, Builder, Value, call_external

_INT, _LONG = ir.IntType(32), ir.IntType(64)


class Access(NamedTuple):
    """The count is below LANES, and may be negative. The other lanes load as 0."""

    load: Callable[[Builder, Value, Value, int], Value]  # address, count, item size
    store: Callable[[Builder, Value, Value, int, Value], None]  # the same, and the vector


def broadcast(b: Builder, value: Value, lanes: int = LANES) -> Value:
    vector, zeros = ir.VectorType(value.type, lanes)(ir.Undefined), ir.VectorType(_INT, lanes)(0)
    return b.shuffle_vector(b.insert_element(vector, value, _INT(0)), vector, zeros)


def lanes_where(b: Builder, comparison: str, number: Value, lanes: int = LANES) -> Value:
    """Compares each lane's own number with `number`."""
    numbers = ir.VectorType(_INT, lanes)(list(range(lanes)))
    return b.icmp_signed(comparison, numbers, broadcast(b, b.trunc(number, _INT), lanes))


def suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _load_masked(b: Builder, address: Value, count: Value, size: int) -> Value:
    vector = address.type.pointee
    name, mask = f"llvm.masked.load.{suffix(vector)}.p0", lanes_where(b, "<", count, vector.count)
    return call_external(b, name, vector, address, _INT(size), mask, vector(None))


def _store_masked(b: Builder, address: Value, count: Value, size: int, v: Value) -> None:
    name, mask = f"llvm.masked.store.{suffix(v.type)}.p0", lanes_where(b, "<", count)
    call_external(b, name, ir.VoidType(), v, address, _INT(size), mask)


def _load_in_pairs(b: Builder, address: Value, count: Value, size: int) -> Value:
    """AVX2 can mask 32-bit lanes. Of an odd number of 16-bit elements, the last comes alone."""
    if size != 2:
        return _load_masked(b, address, count, size)
    vector, last = address.type.pointee, b.sub(count, _LONG(1))
    pairs = b.bitcast(address, ir.VectorType(_INT, LANES // 2).as_pointer())
    v = b.bitcast(_load_masked(b, pairs, b.ashr(count, _LONG(1)), size), vector)
    result = cgutils.alloca_once_value(b, v)
    with b.if_then(b.and_(b.trunc(count, ir.IntType(1)), b.icmp_signed(">", count, _LONG(0)))):
        alone = b.load(b.gep(b.bitcast(address, vector.element.as_pointer()), [last]))
        b.store(b.select(lanes_where(b, "==", last), broadcast(b, alone), v), result)
    return b.load(result)


def _store_in_pieces(b: Builder, address: Value, count: Value, size: int, v: Value) -> None:
    """One piece for each bit of the count. AMD's masked stores before AVX-512 are slow too."""
    count = b.select(b.icmp_signed(">", count, _LONG(0)), count, _LONG(0))
    item = v.type.element
    both = [b.bitcast(p, item.as_pointer()) for p in (cgutils.alloca_once_value(b, v), address)]
    for lanes in (LANES >> k for k in range(1, LANES.bit_length())):
        with b.if_then(cgutils.is_true(b, b.and_(count, _LONG(lanes)))):
            done, piece = b.and_(count, _LONG(-2 * lanes)), ir.VectorType(item, lanes).as_pointer()
            source, target = (b.bitcast(b.gep(p, [done]), piece) for p in both)
            b.store(b.load(source, align=size), target, align=size)


def access_for(features: str) -> Access:
    if set(features.split(",")) >= {"+avx", "+avx512f", "+avx512bw", "+avx512vl"}:
        return Access(_load_masked, _store_masked)
    return Access(_load_in_pairs, _store_in_pieces)


MASKED = access_for(TARGET[2])
