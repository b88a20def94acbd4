"""Checks what a call's tensors are against its op's prototype, and says what is to be done.

The answer depends on no address and no value, so it is worked out once for each signature.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from refops.checks import Shape, boolean, either, mismatch, scalar
from refops.dtypes import FLOATS, DType
from refops.prototypes import ANY_SHAPE, PARAMETERS, Parameter
from refops.shapes import Axes
from refops.tensor import Error

_ANY_RANK = ("rows", "M")


class Layout(NamedTuple):
    device: str
    dense: bool  # C-contiguous and aligned to its elements
    writable: bool


# A tensor's shape, dtype and layout, or None for an optional one that is left out.
Description = tuple[Shape, DType, Layout] | None


class Plan(NamedTuple):
    """Arguments go by their positions."""

    scalars: list[tuple[int, str, Callable[[str, str, Any], Any]]]  # with its name and its check
    apart: list[tuple[int, int, bool]]  # an output, another tensor, whether they may be the same
    indices: list[tuple[int, str, int]]  # with its name and the size of the axis
    resized: list[tuple[int, Shape, DType]]
    reshaped: list[tuple[int, Shape]]  # to the axes that the kernel takes
    has_elements: bool


@functools.lru_cache(1024)
def plan(op: str, dtypes: tuple[DType, ...] | None, *described: Description) -> Plan:
    """`dtypes` has one for each tensor. With None they all have the first's, which is a float."""
    parameters = PARAMETERS[op]
    positions = [k for k, parameter in enumerate(parameters) if parameter.axes]
    given = {k: each for k, each in zip(positions, described, strict=True) if each}
    _, lead_dtype, (device, _, _) = given[0]
    if dtypes is None and lead_dtype not in FLOATS:
        raise mismatch(op, parameters[0].name, "dtype", lead_dtype, either(FLOATS))
    dtype_at = dict(zip(positions, dtypes or itertools.repeat(lead_dtype), strict=False))

    axes, shapes, resized = Axes(op, _ANY_RANK), {}, []
    for k, (shape, dtype, layout) in given.items():
        parameter = parameters[k]
        if parameter.role == "out":
            shapes[k] = axes.shape(parameter.axes)
            empty = 0 in shape  # as `Tensor()` is, which serves on any device
            if (shape, dtype) != (shapes[k], dtype_at[k]) or (empty and layout.device != device):
                resized.append((k, shapes[k], dtype_at[k]))
            elif not empty:
                _check_layout(op, parameter, layout, device)
        else:
            _check_layout(op, parameter, layout, device)
            if dtype != dtype_at[k]:
                raise mismatch(op, parameter.name, "dtype", dtype, dtype_at[k])
            _match(op, parameter, shape, axes)
            shapes[k] = shape
    axes.check_constraint()

    sizes = axes.sizes()
    written = [k for k in given if parameters[k].written]
    empty_ones = [k for k in given if 0 in shapes[k]]
    if empty_ones and set(written).isdisjoint(empty_ones):  # no key, say: y would stay unwritten
        k = empty_ones[0]
        raise mismatch(op, parameters[k].name, "shape", shapes[k], "at least one element")
    of_kernel = {k: tuple(sizes[axis] for axis in parameters[k].axes) for k in given}
    return Plan(
        scalars=[
            (k, parameter.name, boolean if parameter.role == "bool" else scalar)
            for k, parameter in enumerate(parameters)
            if not parameter.axes and parameter.role != "dtype"
        ],
        apart=[
            (k, other, parameters[k].may_be == parameters[other].name)
            for k, other in itertools.product(written, given)
            if other < k or other not in written
        ],
        indices=[
            (k, parameter.name, sizes[parameter.below])
            for k, parameter in enumerate(parameters)
            if parameter.below and not empty_ones
        ],
        resized=resized,
        reshaped=[
            (k, shape)
            for k, shape in of_kernel.items()
            if shape != shapes[k] and parameters[k].axes != ANY_SHAPE
        ],
        has_elements=not empty_ones,
    )


def _match(op: str, parameter: Parameter, shape: Shape, axes: Axes) -> None:
    """A vector whose length an earlier tensor has set may have any shape of that size."""
    first, *others = parameter.axes
    size = axes.sizes().get(first)
    if others or size is None or parameter.axes == ANY_SHAPE:
        axes.match(parameter.name, parameter.axes, shape)
    elif math.prod(shape) != size:
        raise mismatch(op, parameter.name, "size", math.prod(shape), size)


def _check_layout(op: str, parameter: Parameter, layout: Layout, device: str) -> None:
    name = parameter.name
    if layout.device != device:
        raise mismatch(op, name, "device", layout.device, device)
    if not layout.dense:
        raise Error(f"{op}: {name} must be C-contiguous and aligned to its elements; copy it")
    if parameter.written and not layout.writable:
        raise Error(f"{op}: {name} is read-only")
