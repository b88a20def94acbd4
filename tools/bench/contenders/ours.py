"""refops, through its public functions and with the default back end."""

from functools import partial
from typing import Any

import refops
from bench.cells import Arguments, Array, Cell
from bench.contenders import Bound, Ways


def ways(cell: Cell) -> Ways:
    return {"public": partial(bind, cell)}


def to_device(array: Array) -> Any:
    import cupy

    return cupy.asarray(array.view(f"u{array.itemsize}")).view(array.dtype)


def bind(cell: Cell, arguments: Arguments) -> Bound:
    on_gpu = cell.device == "cuda"
    tensors = {
        name: refops.Tensor(to_device(arguments[name]) if on_gpu else arguments[name])
        for name in cell.arrays
    }

    def read(name: str) -> Any:
        array: Any = tensors[name].array
        return array.view(f"u{array.itemsize}").get().view(array.dtype) if on_gpu else array

    values = cell.port_arguments(arguments | tensors)
    if cell.spec.own_output_type:
        values.append(arguments[cell.outputs[0]].dtype)
    return Bound(partial(getattr(refops, cell.op), *values), read)
