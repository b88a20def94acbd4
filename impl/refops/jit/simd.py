"""Explicit vectors for Numba: `Lanes`, the `Memory` they are loaded from, and their operations.

Numba's auto-vectoriser gives up when y is x, has no streaming stores, and promotes to FP64 at
any literal. Here a number that meets `Lanes` takes their type, and nothing is reassociated.
A product may fuse with a sum, which the bounds allow; no exact op has both.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from refops.dtypes import DType
from refops.jit.formats import F32, FORMATS, I32, LANES, Builder, Value, call_external
from refops.jit.masked import MASKED, broadcast, lanes_where, suffix

# For annotations of compiled code, whose types Numba infers.
Lanes: TypeAlias = Any
Memory: TypeAlias = Any
Place: TypeAlias = Any  # a memory and an index in it, to which `load_each` adds a count
Operand: TypeAlias = Any  # `Memory`, a `Place`, or a number or `Lanes`
Definition: TypeAlias = tuple[Any, Callable[..., Value]]

SCRATCH = 1024
LINE = 64  # bytes in a cache line
_INT, _LONG = ir.IntType(32), ir.IntType(64)


class LanesType(types.Type):
    """LANES numbers of a compute dtype."""

    def __init__(self, compute: DType) -> None:
        self.compute = compute
        super().__init__(f"Lanes({compute})")


class MemoryType(types.Type):
    """The address of elements of `dtype`, which load as `compute`."""

    def __init__(self, dtype: DType, compute: DType) -> None:
        self.storage, self.compute = dtype, compute
        super().__init__(f"Memory({dtype}, {compute})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, FORMATS[lanes.compute].exact)


register_model(MemoryType)(models.OpaqueModel)


def _convert(b: Builder, v: Value, to: ir.VectorType) -> Value:
    """Between FP32 and FP64. The builder skips a conversion to the same type."""
    return b.fptrunc(v, to) if to == F32 else b.fpext(v, to)


def _as_lanes(context: Any, b: Builder, value: Value, kind: Any, lanes: LanesType) -> Value:
    if kind == lanes:
        return value
    return broadcast(b, context.cast(b, value, kind, getattr(types, lanes.compute.name)))


def _lanes_among(*kinds: Any) -> Any:
    return max(kinds, key=lambda kind: isinstance(kind, LanesType))


def _define_operator(function: Callable[..., Any], instruction: str, fuse: bool = True) -> None:
    @type_callable(function)
    def result_type(context: Any) -> Callable[..., Any]:
        def typer(left: Any, right: Any) -> LanesType | None:
            lanes = _lanes_among(left, right)
            return lanes if isinstance(lanes, LanesType) else None

        return typer

    @lower_builtin(function, LanesType, LanesType)
    @lower_builtin(function, LanesType, types.Number)
    @lower_builtin(function, types.Number, LanesType)
    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        pairs = zip(args, signature.args, strict=True)
        operands = [_as_lanes(context, b, *pair, signature.return_type) for pair in pairs]
        return getattr(b, instruction)(*operands, flags=["contract"] * fuse)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd", fuse=False)  # a running sum would wait longer for each term
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def if_greater(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Definition:
    """In each lane `then` if left > right, else `otherwise`, as with a NaN on either side."""
    lanes = _lanes_among(left, right)

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        pairs = zip(args, signature.args, strict=True)
        x, y, *results = (_as_lanes(context, b, *pair, lanes) for pair in pairs)
        return b.select(b.fcmp_ordered(">", x, y), *results)

    return lanes(left, right, then, otherwise), emit


@intrinsic
def repeat(typing: Any, memory: Any, value: Any) -> Definition:
    """A number in every lane, of the type that `memory` loads as."""
    lanes = LanesType(memory.compute)

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return _as_lanes(context, b, args[1], value, lanes)

    return lanes(memory, value), emit


@intrinsic
def sqrt(typing: Any, lanes: Any) -> Definition:
    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return call_external(b, f"llvm.sqrt.{suffix(args[0].type)}", args[0].type, *args)

    return lanes(lanes), emit


def _greater(b: Builder, left: Value, right: Value) -> Value:
    return b.select(b.fcmp_ordered(">", left, right), left, right)


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Definition:
    """In each lane the greater, and `right` with a NaN on either side."""
    lanes = _lanes_among(left, right)

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        pairs = zip(args, signature.args, strict=True)
        return _greater(b, *(_as_lanes(context, b, *pair, lanes) for pair in pairs))

    return lanes(left, right), emit


def _across_lanes(combine: Callable[[Builder, Value, Value], Value]) -> Any:
    def define(typing: Any, lanes: Any) -> Definition:
        def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
            v = args[0]
            for bit in reversed(range(LANES.bit_length() - 1)):
                partners = I32([k ^ 1 << bit for k in range(LANES)])
                v = combine(b, v, b.shuffle_vector(v, v, partners))
            return v

        return lanes(lanes), emit

    return intrinsic(define)


total = _across_lanes(lambda b, left, right: b.fadd(left, right))
"""The sum of the lanes, in every lane."""
greatest = _across_lanes(_greater)
"""The maximum of the lanes, in every lane. No lane may be NaN."""


@intrinsic
def padded(typing: Any, lanes: Any, count: Any, padding: Any) -> Definition:
    """The first `count` lanes, and the number `padding` in the rest."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        v, count = args[:2]
        rest = _as_lanes(context, b, args[2], padding, lanes)
        is_whole = b.icmp_signed(">=", count, _LONG(LANES))
        return b.select(is_whole, v, b.select(lanes_where(b, "<", count), v, rest))

    return lanes(lanes, types.int64, padding), emit


@intrinsic
def lane_groups(typing: Any, memory: Any, size: Any) -> Definition:
    """k // size and k % size in each lane k, of the type that `memory` loads as."""
    lanes = LanesType(memory.compute)

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        k, divisor = I32(list(range(LANES))), broadcast(b, b.trunc(args[1], _INT))
        exact = FORMATS[memory.compute].exact
        both = [b.sitofp(v, exact) for v in (b.udiv(k, divisor), b.urem(k, divisor))]
        return context.make_tuple(b, signature.return_type, both)

    return types.UniTuple(lanes, 2)(memory, types.int64), emit


@intrinsic
def permute(typing: Any, lanes: Any, sources: Any) -> Definition:
    """In each lane k, the lane whose number is sources[k]."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        # LLVM makes one instruction of this, unless it has first hoisted or shared its pieces.
        slot = cgutils.alloca_once_value(b, b.fptosi(args[1], I32))
        b.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r,~{memory}", [slot], True)
        result, numbers = args[0], b.load(slot)
        for k in map(_INT, range(LANES)):
            value = b.extract_element(args[0], b.extract_element(numbers, k))
            result = b.insert_element(result, value, k)
        return result

    return lanes(lanes, sources), emit


def _shuffle_of_two(*orders: list[int]) -> Any:
    def define(typing: Any, left: Any, right: Any) -> Definition:
        def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
            both = [b.shuffle_vector(*args, I32(order)) for order in orders]
            return context.make_tuple(b, signature.return_type, both)

        return types.UniTuple(left, 2)(left, right), emit

    return intrinsic(define)


_ALTERNATING = [k // 2 + k % 2 * LANES for k in range(2 * LANES)]
unzip = _shuffle_of_two(list(range(0, 2 * LANES, 2)), list(range(1, 2 * LANES, 2)))
"""The even lanes of two vectors, and the odd ones."""
interleave = _shuffle_of_two(_ALTERNATING[:LANES], _ALTERNATING[LANES:])
"""The inverse of `unzip`."""


def stack_of(count: int) -> Any:
    """A function that gives so many elements on the stack, of the dtype that a memory loads as."""

    def define(typing: Any, memory: Any) -> Definition:
        def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
            vectors = ir.ArrayType(FORMATS[memory.compute].exact, count // LANES)
            with b.goto_entry_block():
                slot = b.alloca(vectors)
            return b.bitcast(slot, cgutils.voidptr_t)

        return MemoryType(memory.compute, memory.compute)(memory), emit

    return intrinsic(define)


scratch = stack_of(SCRATCH)


def _byte(b: Builder, memory: MemoryType, base: Value, index: Value) -> Value:
    return b.gep(base, [b.mul(index, _LONG(memory.storage.itemsize))])


def _address(b: Builder, memory: MemoryType, base: Value, index: Value) -> Value:
    return b.bitcast(_byte(b, memory, base, index), FORMATS[memory.storage].stored.as_pointer())


def load_lanes(b: Builder, memory: MemoryType, base: Value, index: Value, count: Value) -> Value:
    form, size = FORMATS[memory.storage], memory.storage.itemsize
    address = _address(b, memory, base, index)
    slot = cgutils.alloca_once(b, form.stored)
    with b.if_else(b.icmp_signed(">=", count, _LONG(LANES)), likely=True) as (whole, part):
        with whole:
            b.store(b.load(address, align=size), slot)
        with part:
            b.store(MASKED.load(b, address, count, size), slot)
    return _convert(b, form.widen(b, b.load(slot)), FORMATS[memory.compute].exact)


def _narrow(b: Builder, memory: MemoryType, v: Value) -> Value:
    form = FORMATS[memory.storage]
    return form.narrow(b, _convert(b, v, form.exact))


@intrinsic
def load(typing: Any, memory: Any, index: Any, count: Any) -> Definition:
    """The elements from `index` on. Lanes from `count` on are 0, and their memory is not read."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return load_lanes(b, memory, *args)

    return LanesType(memory.compute)(memory, types.int64, types.int64), emit


def _loaded(kind: Any) -> Any:
    if isinstance(kind, types.Tuple):
        return types.Tuple([kind[0], types.int64, types.int64])
    return LanesType(kind.compute) if isinstance(kind, MemoryType) else kind


@intrinsic
def load_each(typing: Any, operands: Any, index: Any, count: Any) -> Definition:
    """The operands at `index`: each `Memory` is loaded, each `Place` moves on, the rest stay."""
    loaded = types.Tuple([_loaded(kind) for kind in operands])

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        values = cgutils.unpack_tuple(b, args[0], len(operands))
        for k, (kind, value) in enumerate(zip(operands, values, strict=True)):
            if isinstance(kind, MemoryType):
                values[k] = load_lanes(b, kind, value, *args[1:])
            elif isinstance(kind, types.Tuple):
                base, start = cgutils.unpack_tuple(b, value)
                values[k] = context.make_tuple(b, loaded[k], [base, b.add(start, args[1]), args[2]])
        return context.make_tuple(b, loaded, values)

    return loaded(operands, types.int64, types.int64), emit


def _element(b: Builder, memory: MemoryType, base: Value, index: Value) -> Value:
    form = FORMATS[memory.storage]
    address = b.bitcast(_byte(b, memory, base, index), form.stored.element.as_pointer())
    wide = form.widen(b, broadcast(b, b.load(address)))
    return _convert(b, wide, FORMATS[memory.compute].exact)


@intrinsic
def element(typing: Any, memory: Any, index: Any) -> Definition:
    """One element, in every lane."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return _element(b, memory, *args)

    return LanesType(memory.compute)(memory, types.int64), emit


@intrinsic
def element_each(typing: Any, memories: Any, index: Any) -> Definition:
    """`element` of each in a tuple."""
    loaded = types.Tuple([_loaded(kind) for kind in memories])

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        pairs = zip(memories, cgutils.unpack_tuple(b, args[0], len(memories)), strict=True)
        return context.make_tuple(b, loaded, [_element(b, *pair, args[1]) for pair in pairs])

    return loaded(memories, types.int64), emit


@intrinsic
def moved(typing: Any, memory: Any, index: Any) -> Definition:
    """The memory from `index` on."""
    return memory(memory, types.int64), lambda context, b, signature, args: _byte(b, memory, *args)


@intrinsic
def rounded(typing: Any, memory: Any, lanes: Any) -> Definition:
    """The lanes as they would load after a store to `memory`."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        wide = FORMATS[memory.storage].widen(b, _narrow(b, memory, args[1]))
        return _convert(b, wide, args[1].type)

    return lanes(memory, lanes), emit


@intrinsic
def store(typing: Any, memory: Any, index: Any, count: Any, lanes: Any) -> Definition:
    """Rounds the lanes and writes them from `index` on, but no more than `count` of them."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        address, v = _address(b, memory, *args[:2]), _narrow(b, memory, args[3])
        size = memory.storage.itemsize
        with b.if_else(b.icmp_signed(">=", args[2], _LONG(LANES)), likely=True) as (whole, part):
            with whole:
                b.store(v, address, align=size)
            with part:
                MASKED.store(b, address, args[2], size, v)

    return types.void(memory, types.int64, types.int64, lanes), emit


@intrinsic
def stream(typing: Any, memory: Any, index: Any, lanes: Any) -> Definition:
    """Stores all lanes past the cache, at an index that `lanes_to_boundary` gives 0 for."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        address, v = _address(b, memory, *args[:2]), _narrow(b, memory, args[2])
        # Without the fence, LLVM folds a narrowing to INT8 into the store, and drops the hint.
        size = LANES * memory.storage.itemsize
        floats = ir.VectorType(ir.FloatType(), size // 4)
        v = call_external(
            b, f"llvm.arithmetic.fence.v{floats.count}f32", floats, b.bitcast(v, floats)
        )
        instruction = b.store(v, b.bitcast(address, floats.as_pointer()), align=min(LINE, size))
        instruction.set_metadata("nontemporal", b.module.add_metadata([_INT(1)]))

    return types.void(memory, types.int64, lanes), emit


@intrinsic
def prefetch(typing: Any, memory: Any, index: Any) -> Definition:
    """Asks for an element to be read into the second-level cache. Any address is harmless."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        address = _byte(b, memory, *args)
        call_external(b, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))

    return types.void(memory, types.int64), emit


@intrinsic
def address(typing: Any, memory: Any, index: Any) -> Definition:
    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return b.ptrtoint(_byte(b, memory, *args), _LONG)

    return types.int64(memory, types.int64), emit


@intrinsic
def lanes_to_boundary(typing: Any, memory: Any, index: Any) -> Definition:
    """How many elements lie from `index` to the next address that is aligned to a whole vector."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        address = b.ptrtoint(_address(b, memory, *args), _LONG)
        return b.and_(b.neg(b.udiv(address, _LONG(memory.storage.itemsize))), _LONG(LANES - 1))

    return types.int64(memory, types.int64), emit


@intrinsic
def copy(typing: Any, target: Any, source: Any, index: Any, count: Any) -> Definition:
    """Copies the bytes of `count` elements from `index` on."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        to, origin = (_address(b, source, base, args[2]) for base in args[:2])
        cgutils.raw_memmove(b, to, origin, args[3], source.storage.itemsize)

    return types.void(target, source, types.int64, types.int64), emit
