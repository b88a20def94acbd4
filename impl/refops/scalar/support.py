"""What the scalar kernels share.

A kernel first widens its inputs, which is exact. Arithmetic on `f32` values rounds to FP32 at each
step, and a store into an array rounds once more, to the array's dtype.
"""

import functools
import inspect
import math
from collections.abc import Callable, Collection
from typing import Any, ParamSpec

import numpy as np

from refops.dtypes import Array, DType, Vector, require

P = ParamSpec("P")
f32 = np.float32


def widen(array: Array) -> Array:
    """A copy in FP32, which a store into y cannot change."""
    return array.astype(f32)


def total(terms: Array) -> Any:
    """Along the last axis, from the first term to the last, which `np.sum` does not promise."""
    return np.add.accumulate(terms, axis=-1).T[-1]


def dot(a: Vector, b: Array) -> Any:
    """With the vector b, or with each row of the matrix b."""
    return total(a * b)


def exp(x: f32) -> f32:
    return f32(math.exp(100 if x > 100 else x))  # e¹⁰⁰ is infinite in FP32, and raises nothing


def each(formula: Callable[..., f32], *arrays: Array) -> Array:
    """The formula at one element after another, in FP32. A vector applies to every row."""
    elements = np.broadcast(*map(widen, arrays))
    return np.fromiter((formula(*operands) for operands in elements), f32).reshape(elements.shape)


def kernel(
    dtypes: Collection[DType], **others: Collection[DType]
) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """A loop for arrays of these dtypes, skipped if one of them has no elements.

    `others` has the dtypes of the arrays that differ, by name.
    """

    def decorate(loop: Callable[P, None]) -> Callable[P, None]:
        names = inspect.getfullargspec(loop).args

        @functools.wraps(loop)
        def call(*args: P.args, **kwargs: P.kwargs) -> None:
            given = dict(zip(names, args, strict=False)) | kwargs
            arrays = {name: arg for name, arg in given.items() if isinstance(arg, np.ndarray)}
            for name, array in arrays.items():
                require(others.get(name, dtypes), array.dtype)
            if all(array.size for array in arrays.values()):
                with np.errstate(all="ignore"):  # infinity and NaN are results like any other
                    loop(*args, **kwargs)

        return call

    return decorate
