"""The checks of a call's arguments. None of them changes anything.

Each takes the op's name and the argument's, which its error states, and `lead`, the tensor that
the argument must agree with. They run on every call, so they do not nest: a writable NumPy array
in C order passes on one flag, and only other arrays go through `_require_layout`.
"""

import functools
from collections.abc import Callable, Collection
from ctypes import c_float
from numbers import Real
from typing import Any

import numpy as np

from refops.dtypes import BF16, Array, DType
from refops.tensor import CPU, Error, Tensor
from refops.watched import Watched

Shape = tuple[int, ...]
_as_dtype: Callable[[Any], DType] = functools.lru_cache(np.dtype)


def leading(
    op: str, name: str, tensor: Tensor, dtypes: Collection[DType], written: bool = False
) -> Array:
    """The array of a tensor that may have any of `dtypes`."""
    if not (type(tensor) is Tensor and tensor._device is CPU and tensor._array.flags.carray):
        _require_layout(op, name, tensor, tensor, written)
    array: Array = tensor._array
    if array.dtype not in dtypes:
        raise mismatch(op, name, "dtype", array.dtype, _either(dtypes))
    return array


def alike(op: str, name: str, tensor: Tensor, lead: Tensor) -> Array:
    """The array of an input with the lead's dtype and shape."""
    if not (
        type(tensor) is Tensor
        and tensor._device is lead._device is CPU
        and tensor._array.flags.carray
    ):
        _require_layout(op, name, tensor, lead, False)
    array: Array = tensor._array
    if array.dtype != lead._array.dtype:
        raise mismatch(op, name, "dtype", array.dtype, lead._array.dtype)
    if array.shape != lead._array.shape:
        raise mismatch(op, name, "shape", array.shape, lead._array.shape)
    return array


def vector(
    op: str,
    name: str,
    tensor: Tensor,
    lead: Tensor,
    width: int,
    dtypes: Collection[DType],
    written: bool = False,
) -> Array:
    """The 1-D array of a tensor with `width` elements, in any shape."""
    if not (
        type(tensor) is Tensor
        and tensor._device is lead._device is CPU
        and tensor._array.flags.carray
    ):
        _require_layout(op, name, tensor, lead, written)
    array: Array = tensor._array
    if array.dtype not in dtypes:
        raise mismatch(op, name, "dtype", array.dtype, _either(dtypes))
    if array.size != width:
        raise mismatch(op, name, "size", array.size, width)
    return array if array.ndim == 1 else array.reshape(width)


def fits(op: str, name: str, tensor: Tensor, lead: Tensor, shape: Shape, dtype: DType) -> bool:
    """Whether an output keeps its storage. If not, it is to be resized."""
    if not isinstance(tensor, Tensor):
        raise mismatch(op, name, "type", tensor.__class__.__name__, "refops.Tensor")
    array = tensor._array
    if array.shape != shape or array.dtype != dtype:
        return False
    if not (tensor._device is lead._device is CPU and array.flags.carray):
        if not array.size:  # as `Tensor()` is, which serves on any device
            return tensor._device == lead._device
        _require_layout(op, name, tensor, lead, True)
    return True


def apart(op: str, names: str, output: Tensor, *others: Tensor | None) -> None:
    """An output shares nothing with the others. `names` has a word for each of them all."""
    start, end = output._start, output._end
    for other in others:
        if other is not None and start < other._end and other._start < end:
            name, *other_names = names.split()
            raise Error(f"{op}: {name} overlaps {other_names[others.index(other)]}")


def same_or_apart(op: str, y: Tensor, x: Tensor) -> None:
    """y is x, or shares nothing with it."""
    if y._start < x._end and x._start < y._end and (y._start, y._end) != (x._start, x._end):
        raise Error(f"{op}: y overlaps x in part")


def scalar(op: str, name: str, value: float | Watched) -> float:
    """A real number, rounded to FP32."""
    if type(value) is Watched:
        return value.rounded()
    if type(value) is not float and not isinstance(value, (Real, BF16.type)):
        raise mismatch(op, name, "type", type(value).__name__, "a real number")
    try:
        return c_float(value).value
    except OverflowError:
        raise Error(f"{op}: {name} is too large for a float") from None


def boolean(op: str, name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise mismatch(op, name, "type", value.__class__.__name__, "a bool")
    return bool(value)


def in_range(op: str, name: str, indices: Array, size: int) -> None:
    """Every index is one of an axis of that size. On a GPU this waits for the indices."""
    if int(indices.view(np.uint64).max()) >= size:  # so a negative one is large
        wrong = indices[(indices < 0) | (indices >= size)][0]
        raise mismatch(op, name, "the index", int(wrong), f"0 to {size - 1}")


def one_of(op: str, name: str, value: Any, dtypes: Collection[DType]) -> DType:
    """One of `dtypes`, from anything that NumPy takes for a dtype."""
    try:
        found = None if value is None else _as_dtype(value)  # NumPy reads None as FP64
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found not in dtypes:
        raise Error(f"{op}: {name} is {value!r}; expected {_either(dtypes)}")
    return found


def mismatch(op: str, name: str, what: str, found: object, expected: object) -> Error:
    return Error(f"{op}: {name} has {what} {found}; expected {expected}")


def _require_layout(op: str, name: str, tensor: Tensor, lead: Tensor, written: bool) -> None:
    if not isinstance(tensor, Tensor):
        raise mismatch(op, name, "type", tensor.__class__.__name__, "refops.Tensor")
    array = tensor._array
    if tensor._device != lead._device:
        raise mismatch(op, name, "device", tensor._device, lead._device)
    if not array.flags.c_contiguous or tensor._start % array.dtype.alignment:
        raise Error(f"{op}: {name} must be C-contiguous and aligned to its elements; copy it")
    if written and tensor._device is CPU and not array.flags.writeable:
        raise Error(f"{op}: {name} is read-only")


def _either(dtypes: Collection[DType]) -> str:
    return " or ".join(sorted(map(str, dtypes)))
