"""What the scalar kernels share.

A kernel first widens its inputs, which is exact. Arithmetic on `f32` values rounds to FP32 at each
step, and a store into an array rounds once more, to the array's dtype.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any, ParamSpec

import numpy as np

from refops.dtypes import Array, DType, require

P = ParamSpec("P")
f32 = np.float32


def widened(*arrays: Array, real: Any = f32) -> list[Array]:
    """Copies in the type `real`. To convert each element as it is read takes most of the time."""
    return [array.astype(real) for array in arrays]


def flat(*arrays: Array) -> list[Array]:
    """Views with one axis, since a kernel's arrays are contiguous."""
    return [array.ravel() for array in arrays]


def kernel(dtypes: Collection[DType]) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """A loop for arrays of these dtypes, skipped if one of them has no elements."""

    def decorate(loop: Callable[P, None]) -> Callable[P, None]:
        @functools.wraps(loop)
        def call(*args: P.args, **kwargs: P.kwargs) -> None:
            arrays = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, np.ndarray)]
            require(dtypes, *(array.dtype for array in arrays))
            if all(array.size for array in arrays):
                with np.errstate(all="ignore"):  # infinity and NaN are results like any other
                    loop(*args, **kwargs)

        return call

    return decorate
