"""Checks a call on bare arrays against its op's prototype. A kernel checks dtypes itself."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from refops.checks import Shape, boolean, in_range, overlap, scalar
from refops.dtypes import INT64
from refops.prototypes import PARAMETERS
from refops.shapes import Axes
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

    It gets plain arrays, bools, and scalars as floats that FP32 holds. Its attribute `unchecked` is
    the kernel itself, for a caller that has made the checks.
    """
    op, signature = kernel.__name__, inspect.signature(kernel)
    count, run = len(PARAMETERS[op]), typing.cast(Callable[..., None], kernel)

    @functools.wraps(kernel)
    def call(*args: Any, **named: Any) -> None:
        if named or len(args) != count:
            bound = signature.bind(*args, **named)
            args = bound.args
            named = {name: boolean(op, name, value) for name, value in bound.kwargs.items()}
        run(*_check(op, args, address), **named)

    vars(call)["unchecked"] = kernel
    return call


def _check(op: str, args: tuple[Any, ...], address: Address) -> list[Any]:
    values, shapes, extents, indices = [], [], [], []
    for parameter, value in zip(PARAMETERS[op], args, strict=True):
        name, axes, role, optional, may_be, below = parameter
        if role == "dtype":
            value = np.dtype(value)
        elif not axes:
            value = (boolean if role == "bool" else scalar)(op, name, value)
        elif value is not None or not optional:
            if isinstance(value, np.ndarray):
                value = np.asarray(value)  # a subclass may index in its own way
            try:
                start = address(value)
            except TypeError as error:
                raise TypeError(f"{op}: {name}: {error}") from None
            shapes.append((name, axes, value.shape))
            if value.size:
                _check_layout(op, name, value, start, parameter.written)
                extents.append((start, start + value.nbytes, name, parameter.written, may_be))
            if below and value.dtype == INT64:  # the kernel declines any other
                indices.append((name, value, below))
        values.append(value)
    sizes = _check_shapes(op, *shapes)
    _check_overlap(op, extents)
    for name, array, axis in indices:
        if all(sizes.values()):  # otherwise the kernel does nothing
            in_range(op, name, array, sizes[axis])
    return values


def _check_overlap(op: str, extents: list[tuple[int, int, str, bool, str | None]]) -> None:
    for start, end, name, written, may_be in extents:
        for other_start, other_end, other, _, _ in extents if written else ():
            shared = start < other_end and other_start < end and other != name
            if shared and (other, other_start, other_end) != (may_be, start, end):
                raise overlap(op, name, other, other == may_be)


def _check_layout(op: str, name: str, array: Any, start: int, written: bool) -> None:
    flags = array.flags
    if not flags.c_contiguous or start % array.dtype.alignment:
        raise Error(f"{op}: the kernels take C-contiguous arrays of aligned elements; copy {name}")
    if written and not getattr(flags, "writeable", True):  # CuPy has no read-only arrays
        raise Error(f"{op}: {name} is read-only")


@functools.lru_cache(1024)
def _check_shapes(op: str, *arrays: tuple[str, tuple[str, ...], Shape]) -> dict[str, int]:
    """Gives the size of each axis."""
    axes = Axes(op)
    for array in arrays:
        axes.match(*array)
    axes.check_constraint()
    return axes.sizes()
