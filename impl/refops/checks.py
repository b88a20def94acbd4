"""The checks of single arguments, and the errors of all checks.

Each takes the op's name and the argument's, which its error states. None changes anything.
"""

import functools
from collections.abc import Callable, Collection
from ctypes import c_float
from numbers import Real
from typing import Any

import numpy as np

from refops.dtypes import BF16, Array, DType
from refops.tensor import Error
from refops.watched import Watched

Shape = tuple[int, ...]
_BOOLEANS = bool, np.bool_
_as_dtype: Callable[[Any], DType] = functools.lru_cache(np.dtype)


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
    if not isinstance(value, _BOOLEANS):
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
        raise Error(f"{op}: {name} is {value!r}; expected {either(dtypes)}")
    return found


def mismatch(op: str, name: str, what: str, found: object, expected: object) -> Error:
    return Error(f"{op}: {name} has {what} {found}; expected {expected}")


def overlap(op: str, name: str, other: str, may_be_same: bool) -> Error:
    return Error(f"{op}: {name} overlaps {other}{' in part' if may_be_same else ''}")


def either(dtypes: Collection[DType]) -> str:
    return " or ".join(sorted(map(str, dtypes)))
