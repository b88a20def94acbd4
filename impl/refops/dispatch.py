"""A call of a public op: the checks, then the resize of its outputs, then a kernel."""

from collections.abc import Collection
from typing import Any

from refops.backends import choose
from refops.checks import either, in_range, mismatch, overlap
from refops.dtypes import FLOATS, DType
from refops.planning import Description, Layout, plan
from refops.prototypes import PARAMETERS
from refops.tensor import CPU, Tensor

_PLAIN = Layout(CPU, dense=True, writable=True)
_TENSORS = {
    op: [k for k, parameter in enumerate(parameters) if parameter.axes]
    for op, parameters in PARAMETERS.items()
}


def run(
    op: str,
    backend: str | None,
    args: tuple[Any, ...],
    dtypes: tuple[DType, ...] | None = None,
    **options: bool,
) -> None:
    """`args` are the prototype's. `dtypes` has one for each tensor, unless they share a float.

    `with_shortcut` has checked the options.
    """
    values = list(args)
    described: list[Description] = []
    for k in _TENSORS[op]:
        tensor = args[k]
        if type(tensor) is Tensor and tensor._device is CPU and tensor._array.flags.carray:
            values[k] = array = tensor._array
            described.append((array.shape, array.dtype, _PLAIN))
        elif tensor is None and PARAMETERS[op][k].optional:
            described.append(None)
        else:
            values[k] = array = _array(op, PARAMETERS[op][k].name, tensor)
            described.append((array.shape, array.dtype, _layout(tensor)))
    scalars, apart, indices, resized, reshaped, has_elements = plan(op, dtypes, *described)

    for k, name, convert in scalars:
        values[k] = convert(op, name, args[k])
    for k, other, may_be_same in apart:
        a, b = args[k], args[other]
        shared = a._start < b._end and b._start < a._end
        if shared and not (may_be_same and a._start == b._start and a._end == b._end):
            raise overlap(op, PARAMETERS[op][k].name, PARAMETERS[op][other].name, may_be_same)
    port = choose(op, backend, args[0]._device)
    for k, name, size in indices:
        in_range(op, name, values[k], size)

    for k, shape, dtype in resized:
        values[k] = args[k]._resize(shape, dtype, args[0])
    if has_elements:
        for k, shape in reshaped:
            values[k] = values[k].reshape(shape)
        getattr(port, op)(*values, **options)


def dtype_of(op: str, name: str, tensor: Tensor, among: Collection[DType] = FLOATS) -> DType:
    dtype: DType = _array(op, name, tensor).dtype
    if dtype not in among:
        raise mismatch(op, name, "dtype", dtype, either(among))
    return dtype


def _array(op: str, name: str, tensor: Tensor) -> Any:
    if not isinstance(tensor, Tensor):
        raise mismatch(op, name, "type", tensor.__class__.__name__, "refops.Tensor")
    return tensor._array


def _layout(tensor: Tensor) -> Layout:
    array = tensor._array
    dense = array.flags.c_contiguous and not tensor._start % array.dtype.alignment
    return Layout(tensor._device, dense, tensor._device is not CPU or array.flags.writeable)
