"""Arrays of any framework, importing none of them."""

from typing import Any

import numpy as np

from opconform.numerics.formats import FORMATS, Array

_ONLY_IN_ML_DTYPES = {
    f"torch.{f.dtype.name}": f for f in FORMATS.values() if f.dtype.isbuiltin != 1
}


def to_numpy(array: Any) -> Array:
    """Takes NumPy, PyTorch, JAX and CuPy arrays, on any device."""
    if hasattr(array, "detach"):
        tensor = array.detach().cpu()
        if fmt := _ONLY_IN_ML_DTYPES.get(str(tensor.dtype)):
            empty = tensor.new_empty(0)
            bits = tensor.view((empty.short() if fmt.size == 2 else empty.byte()).dtype)
            return np.asarray(bits.numpy()).view(fmt.dtype)
        return np.asarray(tensor.numpy(force=True))
    if type(array).__module__.startswith("cupy"):
        return np.asarray(array.get())
    return np.asarray(array)


def shares_memory(a: Any, b: Any) -> bool:
    """Whether two arrays have a byte in common, on whatever device they lie."""
    first, second = _outline(a), _outline(b)
    return first is not None and second is not None and bool(np.shares_memory(first, second))


def _outline(array: Any) -> Array | None:
    """A NumPy array at the same addresses, which may be a device's and must not be read.

    None for what nothing can write to, such as a number or a JAX array.
    """
    if hasattr(array, "data_ptr"):
        size, address = array.element_size(), array.data_ptr()
        strides = tuple(size * stride for stride in array.stride())
    elif type(array).__module__.startswith("cupy") and hasattr(array, "data"):
        size, address, strides = array.itemsize, array.data.ptr, array.strides
    else:
        return array if isinstance(array, np.ndarray) else None
    if not (address and all(array.shape)):
        return None
    interface = {"shape": tuple(array.shape), "strides": strides, "typestr": f"|V{size}"}
    described = {"__array_interface__": {**interface, "data": (address, True), "version": 3}}
    return np.asarray(type("Outline", (), described)())
