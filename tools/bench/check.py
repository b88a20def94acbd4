"""Whether a contender computed the op. Loose on purpose: conformance is the suite's job."""

import runpy
from collections.abc import Callable
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from bench.cells import Array, Cell
from provenance import ROOT

REFERENCE = "conformance/examples/numpy_port.py"
Expected = dict[str, Array]


class WrongResult(Exception):
    pass


@cache
def reference() -> dict[str, Any]:
    return runpy.run_path(str(ROOT / REFERENCE))


def sample(array: Array) -> Array:
    ends = np.arange(-256, 256) % array.size
    places = np.random.default_rng(0).integers(array.size, size=32_768)
    return np.asarray(array.reshape(-1)[np.concatenate([ends, places])], np.float64)


def expected(cell: Cell) -> Expected:
    arguments = cell.arguments()
    reference()[cell.op](*cell.port_arguments(arguments))
    return {name: sample(arguments[name]) for name in cell.outputs}


def verify(cell: Cell, read: Callable[[str], Array], wanted: Expected) -> None:
    floats = [ml_dtypes.finfo(dtype) for _, dtype in cell.arrays.values() if dtype.kind != "i"]
    # Four steps of FP8 would be half of the value.
    tolerance = max(2.0**-9, *(float(each.eps) * (4 if each.bits > 8 else 1) for each in floats))
    # The softmax of a vocabulary is subnormal in FP16.
    least = max(float(each.smallest_subnormal) for each in floats)
    for name, want in wanted.items():
        output, (shape, dtype) = read(name), cell.arrays[name]
        if (output.shape, output.dtype) != (shape, dtype):
            raise WrongResult(f"{name} is {output.dtype}{output.shape}, not {dtype}{shape}")
        got = sample(output)
        close = np.abs(got - want) <= tolerance * (np.abs(want) + np.sqrt(np.mean(want**2))) + least
        if not close.all():
            i = close.argmin()
            raise WrongResult(f"{name} holds {got[i]:.6g} where {want[i]:.6g} is expected")
