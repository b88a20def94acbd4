"""Checks a call on bare arrays against its op's prototype. A kernel checks dtypes itself."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from refops.checks import Shape, mismatch, scalar
from refops.prototypes import ANY_SHAPE, PARAMETERS
from refops.tensor import Error

P = ParamSpec("P")
# Gives where an array starts, or raises TypeError for what is no array of this back end.
Address = Callable[[Any], int]


def numpy_address(array: Any) -> int:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"the kernels take NumPy arrays, not {type(array).__name__}")
    return array.ctypes.data


def checked(kernel: Callable[P, None], address: Address = numpy_address) -> Callable[P, None]:
    """The kernel of the op that it is named after, which a refused call never reaches.

    It gets plain arrays, and scalars as floats that FP32 holds. Its attribute `unchecked` is the
    kernel itself, for a caller that has made the checks.
    """
    op, signature = kernel.__name__, inspect.signature(kernel)
    count, run = len(PARAMETERS[op]), typing.cast(Callable[..., None], kernel)

    @functools.wraps(kernel)
    def call(*args: Any, **named: Any) -> None:
        if named or len(args) != count:
            args = signature.bind(*args, **named).args
        run(*_check(op, args, address))

    vars(call)["unchecked"] = kernel
    return call


def _check(op: str, args: tuple[Any, ...], address: Address) -> list[Any]:
    values, shapes, extents = [], [], []
    for (name, axes, is_dtype, written, optional, may_be), value in zip(
        PARAMETERS[op], args, strict=True
    ):
        if not axes:
            value = np.dtype(value) if is_dtype else scalar(op, name, value)
        elif value is not None or not optional:
            if isinstance(value, np.ndarray):
                value = np.asarray(value)  # a subclass may index in its own way
            try:
                start = address(value)
            except TypeError as error:
                raise TypeError(f"{op}: {name}: {error}") from None
            shapes.append((name, axes, value.shape))
            if value.size:
                _check_layout(op, name, value, start, written)
                extents.append((start, start + value.nbytes, name, written, may_be))
        values.append(value)
    _check_shapes(op, *shapes)
    _check_overlap(op, extents)
    return values


def _check_overlap(op: str, extents: list[tuple[int, int, str, bool, str | None]]) -> None:
    for start, end, name, written, may_be in extents:
        for other_start, other_end, other, _, _ in extents if written else ():
            if start < other_end and other_start < end and other != name:
                if other != may_be:
                    raise Error(f"{op}: {name} overlaps {other}")
                if start != other_start or end != other_end:
                    raise Error(f"{op}: {name} overlaps {other} in part")


def _check_layout(op: str, name: str, array: Any, start: int, written: bool) -> None:
    flags = array.flags
    if not flags.c_contiguous or start % array.dtype.alignment:
        raise Error(f"{op}: the kernels take C-contiguous arrays of aligned elements; copy {name}")
    if written and not getattr(flags, "writeable", True):  # CuPy has no read-only arrays
        raise Error(f"{op}: {name} is read-only")


@functools.lru_cache(1024)
def _check_shapes(op: str, *arrays: tuple[str, tuple[str, ...], Shape]) -> None:
    """The first array with an axis sets its size."""
    sizes: dict[str, Any] = {}
    for name, axes, shape in arrays:
        if axes == ANY_SHAPE:
            expected = sizes.setdefault("...", shape)
        elif len(shape) == len(axes):
            expected = tuple(map(sizes.setdefault, axes, shape))
        else:
            expected = f"({', '.join(axes)})"
        if shape != expected:
            raise mismatch(op, name, "shape", shape, expected)
