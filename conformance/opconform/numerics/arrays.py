"""Brings an array of any framework to NumPy, importing none of them."""

from typing import Any

import numpy as np

from opconform.numerics.formats import BF16, Array


def to_numpy(array: Any) -> Array:
    """Takes NumPy, PyTorch, JAX and CuPy arrays, on any device."""
    if hasattr(array, "detach"):
        tensor = array.detach().cpu()
        if str(tensor.dtype) == "torch.bfloat16":  # which NumPy knows only through ml_dtypes
            bits = tensor.view(tensor.new_empty(0).short().dtype)
            return np.asarray(bits.numpy()).view(BF16.dtype)
        return np.asarray(tensor.numpy(force=True))
    if type(array).__module__.startswith("cupy"):
        return np.asarray(array.get())
    return np.asarray(array)
