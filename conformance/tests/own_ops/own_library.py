"""A library over the NumPy kernels. `unchecked` names the arguments that a faulty one trusts."""

from types import SimpleNamespace

import numpy as np

from catalogue.library import LibraryError, Tensor, resize
from own_ops import own_numpy


def library(op, unchecked=()):
    def refuse(*names):
        raise LibraryError(f"{op}: check {' and '.join(names)}")

    def function(*values):
        given = dict(zip(op.arg, values, strict=False))
        arrays = {a: given[a.name].array for a in op.arrays if given[a.name] is not None}
        sizes, types = {}, {1: (np.dtype(values[-1]), "dtype")} if op.own_output_type else {}
        for arg, array in arrays.items():
            if arg.role == "out":
                continue
            if arg.axes == (op.width,):
                arrays[arg] = array = array.ravel()
            if array.ndim != len(arg.axes):
                refuse(arg.name)
            for axis, length in zip(arg.axes, array.shape, strict=True):
                if (
                    sizes.setdefault(axis, (length, arg.name))[0] != length
                    and arg.name not in unchecked
                ):
                    refuse(arg.name, sizes[axis][1])
            if not isinstance(arg.typed, int):
                if array.dtype != arg.typed.dtype:
                    refuse(arg.name)
            elif types.setdefault(arg.typed, (array.dtype, arg.name))[0] != array.dtype:
                refuse(arg.name, types[arg.typed][1])
        fitting = [d for d in op.dtypes if all(d[n].dtype == types[n][0] for n in types)]
        if not fitting:
            refuse(*(name for _, name in types.values()))
        for out in op.outputs:
            for arg, array in arrays.items():
                if arg is not out and np.may_share_memory(array, arrays[out]):
                    refuse(out.name, arg.name)
            resize(
                given[out.name], tuple(sizes[a][0] for a in out.axes), out.format(fitting[0]).dtype
            )
            arrays[out] = given[out.name].array
        getattr(own_numpy, op.name)(*(arrays.get(arg, given[arg.name]) for arg in op.args))

    return SimpleNamespace(TENSOR=Tensor, ERROR=LibraryError, SLOW=True, **{op.name: function})
