"""What the scalar kernels share.

Arithmetic on `f32` values rounds to FP32 at each step, and a store into an array rounds once
more, to the array's dtype.
"""

import functools
from collections.abc import Callable, Collection
from typing import ParamSpec

import numpy as np

from refops.dtypes import DType, require

P = ParamSpec("P")
f32 = np.float32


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
