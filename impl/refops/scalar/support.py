"""What the scalar kernels share.

Arithmetic on `f32` values rounds to FP32 at each step, and a store into an array rounds once
more, to the array's dtype.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Iterable
from typing import ParamSpec

import numpy as np

from refops.dtypes import Array, DType, Vector, require

P = ParamSpec("P")
f32 = np.float32


def widen(array: Array) -> Array:
    """A copy in FP32, for elements that are read more than once or that y may overwrite."""
    return array.astype(f32)


def total(terms: Iterable[f32]) -> f32:
    """From the first to the last. The built-in `sum` is free to do better."""
    return functools.reduce(operator.add, terms, f32(0))


def dot(a: Vector, b: Vector) -> f32:
    return total(map(operator.mul, a, b))


def exp(x: f32) -> f32:
    """From FP64, since NumPy's FP32 function differs from one CPU to another."""
    return f32(np.exp(float(x)))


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
