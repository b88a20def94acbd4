"""What compiled code needs to call a task and share it among threads."""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from refops.jit.formats import Builder, Value, call_external
from refops.jit.simd import Definition

MAX_ARGUMENTS = 12
_INT, _WORD, _POINTER = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t
# PyArrayObject_fields of NumPy's ndarraytypes.h, whose layout is part of its ABI: the object's
# header, data, nd, dimensions, strides, base, descr, flags.
_HEADER = ir.ArrayType(ir.IntType(8), object.__basicsize__)
_NDARRAY = ir.LiteralStructType([_HEADER, _WORD, _INT, *[_POINTER] * 4, _INT])
_DATA, _FLAGS = 1, 7
_CONTIGUOUS_AND_ALIGNED = 0x0001 | 0x0100
binding.add_symbol("refops_ndarray", id(np.ndarray))


class _ArgumentsType(types.Type):
    """A Python tuple of ints, floats and arrays, which arrives as the address of one word each.

    Numba's own way to pass an array refuses the 16-bit floats, and takes several times as long.
    """


ARGUMENTS = _ArgumentsType("Arguments")


@register_model(_ArgumentsType)
class _ArgumentsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _ArgumentsType) -> None:
        super().__init__(manager, kind, _WORD)


@unbox(_ArgumentsType)
def _unbox_arguments(kind: _ArgumentsType, items: Value, c: Any) -> NativeValue:
    b, api = c.builder, c.pyapi
    words = cgutils.alloca_once(b, _WORD, size=MAX_ARGUMENTS)
    refused = cgutils.alloca_once_value(b, cgutils.false_bit)
    with cgutils.for_range(b, api.tuple_size(items)) as loop:
        item = call_external(b, "PyTuple_GetItem", api.pyobj, items, loop.index)
        word, its_type = b.gep(words, [loop.index]), api.get_type(item)
        is_int = b.icmp_unsigned("==", its_type, api.get_c_object("PyLong_Type"))
        is_float = b.icmp_unsigned("==", its_type, api.get_c_object("PyFloat_Type"))
        with b.if_then(is_int):
            b.store(api.long_as_longlong(item), word)
        with b.if_then(is_float):
            b.store(b.bitcast(api.float_as_double(item), _WORD), word)
        with b.if_then(b.not_(b.or_(is_int, is_float))):
            ndarray = api.get_c_object("refops_ndarray")
            is_array = cgutils.is_true(
                b, call_external(b, "PyType_IsSubtype", _INT, its_type, ndarray)
            )
            b.store(b.or_(b.load(refused), b.not_(is_array)), refused)
            with b.if_then(is_array):
                array = b.bitcast(item, _NDARRAY.as_pointer())
                b.store(b.load(cgutils.gep_inbounds(b, array, 0, _DATA)), word)
                flags = b.load(cgutils.gep_inbounds(b, array, 0, _FLAGS))
                lacking = b.and_(b.not_(flags), _INT(_CONTIGUOUS_AND_ALIGNED))
                b.store(b.or_(b.load(refused), cgutils.is_true(b, lacking)), refused)
    with b.if_then(b.load(refused), likely=False):
        api.err_set_string("PyExc_TypeError", "a kernel takes C-contiguous, aligned NumPy arrays")
    return NativeValue(b.ptrtoint(words, _WORD), is_error=b.load(refused))


@intrinsic
def address_of(typing: Any, arguments: Any) -> Definition:
    return types.int64(arguments), lambda context, b, signature, args: args[0]


@intrinsic
def call(typing: Any, task: Any, words: Any, start: Any, stop: Any) -> Definition:
    """Calls the C function at the address `task` with the other three."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        function = ir.FunctionType(ir.VoidType(), [_POINTER, _WORD, _WORD]).as_pointer()
        b.call(b.inttoptr(args[0], function), [b.inttoptr(args[1], _POINTER), *args[2:]])
        b.fence("seq_cst")  # streaming stores are not ordered without one

    return types.void(*[types.int64] * 4), emit


def _word(context: Any, b: Builder, signature: Any, args: Any) -> Value:
    return b.gep(context.make_array(signature.args[0])(context, b, args[0]).data, [args[1]])


@intrinsic
def atomic_load(typing: Any, words: Any, index: Any) -> Definition:
    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return b.load_atomic(_word(context, b, signature, args), "seq_cst", 8)

    return types.int64(words, types.int64), emit


@intrinsic
def atomic_add(typing: Any, words: Any, index: Any, value: Any) -> Definition:
    """Adds to words[index], and gives what was there before."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return b.atomic_rmw("add", _word(context, b, signature, args), args[2], "seq_cst")

    return types.int64(words, types.int64, types.int64), emit


sched_yield = types.ExternalFunction("sched_yield", types.int32())
