"""What compiled code needs to read Python's objects, call a task and share it among threads.

Numba's own way to pass an array refuses the 16-bit floats, and takes longer than a small op.
"""

import struct
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from refops.jit.cache import inline
from refops.jit.formats import Builder, Value, call_external
from refops.jit.simd import Definition
from refops.tensor import Tensor

Words: TypeAlias = Any  # a pointer to 64-bit words
WORDS = types.CPointer(types.int64)
MOST_WORDS = 32
_INT, _WORD = ir.IntType(32), ir.IntType(64)

# Which word of an object holds what: a float's value, a tuple's length and items, and the array in
# a Tensor, whose slots lie in sorted order. `layouts` tests all of these.
VALUE = LENGTH = ARRAY = object.__basicsize__ // 8
TYPE = VALUE - 1
ITEMS = tuple.__basicsize__ // 8
# From NumPy's ndarraytypes.h, whose layouts are part of its ABI. RANK and FLAGS are C ints.
DATA, RANK, SHAPE, _STRIDES, _BASE, DTYPE, FLAGS = range(VALUE, VALUE + 7)
DTYPE_CODE, ITEM_SIZE = VALUE + 1, VALUE + 3  # the code is kind, byte order and type number
C_INT = 0xFFFF_FFFF
READABLE = 0x0001 | 0x0100  # C-contiguous and aligned
WRITABLE = READABLE | 0x0400


def float_bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


class _ObjectType(types.Opaque):
    """A Python object, which arrives as it is."""


OBJECT = _ObjectType("Object")
register_model(_ObjectType)(models.OpaqueModel)
unbox(_ObjectType)(lambda kind, value, context: NativeValue(value))


@intrinsic
def words_at(typing: Any, place: Any) -> Definition:
    """The words at an address, or those of an `OBJECT`."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return (b.bitcast if place == OBJECT else b.inttoptr)(args[0], _WORD.as_pointer())

    return WORDS(place), emit


@intrinsic
def address_of(typing: Any, words: Any) -> Definition:
    return types.int64(WORDS), lambda context, b, signature, args: b.ptrtoint(args[0], _WORD)


@intrinsic
def round_to_fp32(typing: Any, word: Any) -> Definition:
    """From the bits of a Python float to those of the nearest that FP32 holds."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        narrow = b.fptrunc(b.bitcast(args[0], ir.DoubleType()), ir.FloatType())
        return b.bitcast(b.fpext(narrow, ir.DoubleType()), _WORD)

    return types.int64(types.int64), emit


def room_for(count: int) -> Any:
    """A function that gives so many words on the stack, which hold anything."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return cgutils.alloca_once(b, _WORD, size=count)

    return intrinsic(lambda typing: (WORDS(), emit))


@intrinsic
def new_words(typing: Any) -> Definition:
    """MOST_WORDS zeros on the stack."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        zeros = cgutils.alloca_once_value(b, ir.ArrayType(_WORD, MOST_WORDS)(None))
        return b.bitcast(zeros, _WORD.as_pointer())

    return WORDS(), emit


def _instance_test(cls: type) -> Any:
    # By a symbol, since cached code may hold no address.
    symbol = f"refops_{cls.__name__}"
    binding.add_symbol(symbol, id(cls))

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        api = context.get_python_api(b)
        its_type = b.bitcast(b.gep(args[0], [_WORD(TYPE)]), api.pyobj.as_pointer())
        both = b.load(its_type), api.get_c_object(symbol)
        return cgutils.is_true(b, call_external(b, "PyType_IsSubtype", _INT, *both))

    return intrinsic(lambda typing, item: (types.boolean(WORDS), emit))


is_int, is_float, is_array, is_tensor = map(_instance_test, (int, float, np.ndarray, Tensor))
is_numpy_scalar = _instance_test(np.generic)


@inline
def array_in(item: Words) -> int:
    """The address of a NumPy array, bare or in a tensor, or 0 for anything else."""
    found = is_tensor(item) and item[ARRAY] and is_array(words_at(item[ARRAY]))
    if found:
        return int(item[ARRAY])
    return int(address_of(item)) if is_array(item) else 0


@inline
def elements(array: Words) -> int:
    size = 1
    for axis in range(array[RANK] & C_INT):
        size *= words_at(array[SHAPE])[axis]
    return size


@intrinsic
def call(typing: Any, task: Any, words: Any, start: Any, stop: Any) -> Definition:
    """Calls the C function at the address `task` with the other three."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        function = ir.FunctionType(ir.VoidType(), [arg.type for arg in args[1:]])
        b.call(b.inttoptr(args[0], function.as_pointer()), args[1:])

    return types.void(types.int64, WORDS, types.int64, types.int64), emit


@intrinsic
def fence(typing: Any) -> Definition:
    """Waits for the stores so far. Streaming stores are not ordered without it."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> None:
        b.fence("seq_cst")

    return types.void(), emit


@intrinsic
def atomic_load(typing: Any, words: Any, index: Any) -> Definition:
    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return b.load_atomic(b.gep(args[0], [args[1]]), "seq_cst", 8)

    return types.int64(WORDS, types.int64), emit


@intrinsic
def atomic_add(typing: Any, words: Any, index: Any, value: Any) -> Definition:
    """Adds to words[index], and gives what was there before."""

    def emit(context: Any, b: Builder, signature: Any, args: Any) -> Value:
        return b.atomic_rmw("add", b.gep(args[0], [args[1]]), args[2], "seq_cst")

    return types.int64(WORDS, types.int64, types.int64), emit


sched_yield = types.ExternalFunction("sched_yield", types.int32())
int_value = types.ExternalFunction("PyLong_AsLongLong", types.int64(WORDS))
incref = types.ExternalFunction("Py_IncRef", types.void(types.int64))
decref = types.ExternalFunction("Py_DecRef", types.void(types.int64))
release_gil = types.ExternalFunction("PyEval_SaveThread", types.int64())
take_gil = types.ExternalFunction("PyEval_RestoreThread", types.void(types.int64))
