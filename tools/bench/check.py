"""Whether a contender computed the op. Loose on purpose: conformance is the suite's job."""

import runpy
from collections.abc import Callable
from functools import cache
from typing import Any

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
    floats = [dtype for _, dtype in cell.arrays.values() if dtype != np.int8]
    tolerance = max(2.0**-9, *(4 * float(np.spacing(dtype.type(1))) for dtype in floats))
    for name, want in wanted.items():
        output, (shape, dtype) = read(name), cell.arrays[name]
        if (output.shape, output.dtype) != (shape, dtype):
            raise WrongResult(f"{name} is {output.dtype}{output.shape}, not {dtype}{shape}")
        got = sample(output)
        close = np.abs(got - want) <= tolerance * (np.abs(want) + np.sqrt(np.mean(want**2)))
        if not close.all():
            i = close.argmin()
            raise WrongResult(f"{name} holds {got[i]:.6g} where {want[i]:.6g} is expected")
