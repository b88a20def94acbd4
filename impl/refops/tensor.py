"""The tensor type and the error type."""

import sys
import weakref
from typing import Any

import numpy as np

from refops.dtypes import FP32, DType

CPU = "cpu"


class Error(ValueError):
    """A call that was refused, with every argument left as it was."""


class Tensor:
    """A NumPy or CuPy array, wrapped without a copy so that an op can replace it to resize it.

    `Tensor()` has no elements. Shape and dtype are the array's own, read anew by every call.
    """

    # Reading an array's address takes longer than all of a call's checks, so it is kept here.
    __slots__ = ("_array", "_device", "_end", "_pin", "_start")

    def __init__(self, array: Any = None) -> None:
        self.array = np.empty(0, FP32) if array is None else array

    @property
    def array(self) -> Any:
        """The current array: the one that was wrapped, until an op resizes the tensor."""
        return self._array

    @array.setter
    def array(self, array: Any) -> None:
        if isinstance(array, np.ndarray):
            array = np.asarray(array)  # a subclass may index and reshape in its own way
            device, address = CPU, array.ctypes.data
        elif "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
            device, address = f"cuda:{array.device.id}", array.data.ptr
        else:
            raise Error(f"Tensor: array must be a NumPy or CuPy array, not {type(array).__name__}")
        self._array, self._device = array, device
        # With no bytes of its own a tensor takes one of this object's, to overlap itself alone.
        self._start: int = address if array.nbytes else id(self)
        self._end: int = self._start + max(1, array.nbytes)
        # NumPy will not move the data of an array that has a weak reference.
        self._pin = weakref.ref(array)

    def _resize(self, shape: tuple[int, ...], dtype: DType, beside: "Tensor") -> Any:
        if beside._device is CPU:
            self.array = np.empty(shape, dtype)
        else:
            with beside._array.device:
                # CuPy allocates no FP8 array, but it makes a view of any dtype.
                self.array = sys.modules["cupy"].empty(shape, f"u{dtype.itemsize}").view(dtype)
        return self._array

    def __reduce__(self) -> tuple[type["Tensor"], tuple[Any]]:
        # A copy has an address of its own.
        return Tensor, (self._array,)

    def __repr__(self) -> str:
        return f"Tensor({self._array!r})"
