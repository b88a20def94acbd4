"""Tests the object layouts in `native` on known objects, before compiled code relies on them."""

import ctypes
import functools
import struct
import sys
from collections.abc import Iterator

import numpy as np

from refops.dtypes import FLOATS_AND_FP64, INT8, Array, DType
from refops.jit import native
from refops.tensor import Tensor


@functools.cache
def verified() -> bool:
    """Whether compiled code may read Python's objects in this process."""
    return all(_agreements())


def _word(address: int, index: int) -> int:
    return ctypes.c_int64.from_address(address + 8 * index).value


def _agreements() -> Iterator[bool]:
    """In such an order that nothing is read through a pointer before its neighbours are known."""
    yield (sys.implementation.name, struct.calcsize("P"), sys.byteorder) == ("cpython", 8, "little")
    number, tensor = 1.1, Tensor()
    items = (number, tensor, tensor.array)
    yield all(_word(id(item), native.TYPE) == id(type(item)) for item in items)
    yield _word(id(number), native.VALUE) == native.float_bits(number)
    yield _word(id(items), native.LENGTH) == len(items)
    yield all(_word(id(items), native.ITEMS + k) == id(item) for k, item in enumerate(items))
    yield _word(id(tensor), native.ARRAY) == id(tensor.array)
    # The complex dtype's size differs from its alignment, which is the next field.
    for dtype in FLOATS_AND_FP64 | {INT8, np.dtype(np.complex64)}:
        yield from _dtype_agreements(dtype)
        yield from _dtype_agreements(dtype.newbyteorder())
    plain = np.empty((2, 3, 5), np.float32)
    unaligned = np.empty(5, np.uint8)[1:].view(np.float32)
    for array in plain, plain.T, unaligned, np.frombuffer(bytes(16)):
        yield from _array_agreements(array)


def _dtype_agreements(dtype: DType) -> Iterator[bool]:
    code = struct.pack("q", _word(id(dtype), native.DTYPE_CODE))
    kind, _, order, number = struct.unpack("cccxi", code)
    yield (kind.decode("latin-1"), order.decode("latin-1")) == (dtype.kind, dtype.byteorder)
    yield number == dtype.num
    yield _word(id(dtype), native.ITEM_SIZE) == dtype.itemsize


def _array_agreements(array: Array) -> Iterator[bool]:
    yield _word(id(array), native.DATA) == array.ctypes.data
    yield _word(id(array), native.RANK) & native.C_INT == array.ndim
    yield _word(id(array), native.DTYPE) == id(array.dtype)
    lacking, flags = ~_word(id(array), native.FLAGS), array.flags
    yield (not lacking & native.READABLE) == (flags.c_contiguous & flags.aligned)
    yield (not lacking & native.WRITABLE) == flags.carray
    shape = _word(id(array), native.SHAPE)
    yield tuple(_word(shape, axis) for axis in range(array.ndim)) == array.shape
