"""The checks of a call's arguments. None of them changes anything.

Each takes the op's name and the argument's name, which its error states. `lead` is the op's first
tensor, which the others must agree with. They run on every call, so each is one flat test, and
the work of saying what is wrong is left until something is.
"""

from collections.abc import Collection
from ctypes import c_float
from numbers import Real
from typing import Any

import numpy as np

from refops.dtypes import BF16, FLOATS, Array, DType
from refops.tensor import Error, Tensor


def leading(op: str, name: str, tensor: Tensor, dtypes: Collection[DType] = FLOATS) -> Array:
    """The array of a tensor that may have any of `dtypes`."""
    array = readable(op, name, tensor, tensor)
    if array.dtype not in dtypes:
        raise Error(f"{op}: {name} has dtype {array.dtype}; expected {_either(dtypes)}")
    return array


def readable(op: str, name: str, tensor: Tensor, lead: Tensor) -> Array:
    """The array of a tensor that a kernel can address."""
    if not isinstance(tensor, Tensor):
        raise _not_a_tensor(op, name, tensor)
    array: Array = tensor._array
    if tensor._device != lead._device:
        raise Error(f"{op}: {name} is on {tensor._device}; expected {lead._device}")
    if not array.flags.c_contiguous or tensor._start % (array.itemsize or 1):
        raise Error(f"{op}: {name} must be C-contiguous and aligned to its elements; copy it")
    return array


def alike(op: str, name: str, tensor: Tensor, lead: Tensor) -> Array:
    """The array of a tensor with the lead's dtype and shape."""
    array, model = readable(op, name, tensor, lead), lead._array
    if array.dtype != model.dtype:
        raise Error(f"{op}: {name} has dtype {array.dtype}; expected {model.dtype}")
    if array.shape != model.shape:
        raise Error(f"{op}: {name} has shape {array.shape}; expected {model.shape}")
    return array


def vector(op: str, name: str, tensor: Tensor, lead: Tensor, width: int) -> Array:
    """The 1-D array of a tensor with the lead's dtype and `width` elements, in any shape."""
    array = readable(op, name, tensor, lead)
    if array.dtype != lead._array.dtype:
        raise Error(f"{op}: {name} has dtype {array.dtype}; expected {lead._array.dtype}")
    if array.size != width:
        raise Error(f"{op}: {name} has {array.size} elements; expected {width}")
    return array if array.ndim == 1 else array.reshape(width)


def rows(op: str, name: str, tensor: Tensor) -> tuple[Array, tuple[int, ...]]:
    """The array and shape of a row op's lead, whose last axis is D."""
    array = leading(op, name, tensor)
    shape = array.shape
    if not shape:
        raise Error(f"{op}: {name} has no axes; expected at least 1")
    return array, shape


def axes(op: str, name: str, array: Array, count: int) -> tuple[int, ...]:
    """The shape of an array with `count` axes."""
    if array.ndim != count:
        raise Error(f"{op}: {name} has shape {array.shape}; expected {count}-D")
    return array.shape


def writable(op: str, name: str, tensor: Tensor) -> None:
    """Only NumPy has read-only arrays."""
    if tensor._device == "cpu" and not tensor._array.flags.writeable:
        raise Error(f"{op}: {name} is read-only")


def fits(
    op: str, name: str, tensor: Tensor, lead: Tensor, shape: tuple[int, ...], dtype: DType
) -> bool:
    """Whether an output keeps its storage. If not, it is to be resized."""
    if not isinstance(tensor, Tensor):
        raise _not_a_tensor(op, name, tensor)
    array = tensor._array
    if array.shape != shape or array.dtype != dtype:
        return False
    if tensor._start == tensor._end:  # as `Tensor()` is, which may serve on any device
        return tensor._device == lead._device
    readable(op, name, tensor, lead)
    writable(op, name, tensor)
    return True


def apart(op: str, name: str, output: Tensor, other_name: str, other: Tensor) -> None:
    """An output shares nothing with another argument."""
    if (output._start < other._end and other._start < output._end) or output is other:
        raise Error(f"{op}: {name} overlaps {other_name}")


def same_or_apart(op: str, y: Tensor, x: Tensor) -> None:
    """y is x, or shares nothing with it."""
    if y._start != x._start or y._end != x._end:
        apart(op, "y", y, "x", x)


def scalar(op: str, name: str, value: float) -> float:
    """A real number, rounded to FP32."""
    if not isinstance(value, (float, Real, BF16.type)):
        raise Error(f"{op}: {name} must be a real number, not {type(value).__name__}")
    try:
        return c_float(value).value
    except OverflowError:
        raise Error(f"{op}: {name} is too large for a float") from None


def dtype(op: str, name: str, value: Any, dtypes: Collection[DType]) -> DType:
    """One of `dtypes`, from anything that NumPy takes for a dtype."""
    try:
        found = None if value is None else np.dtype(value)  # NumPy reads None as FP64
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found not in dtypes:
        raise Error(f"{op}: {name} is {value!r}; expected {_either(dtypes)}")
    return found


def _not_a_tensor(op: str, name: str, value: object) -> Error:
    return Error(f"{op}: {name} must be a refops.Tensor, not {type(value).__name__}")


def _either(dtypes: Collection[DType]) -> str:
    return " or ".join(sorted(map(str, dtypes)))
