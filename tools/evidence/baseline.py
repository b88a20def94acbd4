"""How kernels are usually tested, to set beside the suite."""

import functools

import numpy as np
import torch

from opconform.inputs.draw import known_call
from opconform.judging.oracle import compare
from opconform.judging.selection import Selection
from opconform.numerics.double_double import leading
from opconform.numerics.formats import FORMAT_OF, Array, wide
from opconform.ports.port import Port
from opconform.spec import Args, Call, Dtypes, Op

SHAPES = ((4, 64), (7, 333), (128, 1024), (16, 4096))
_SCALARS = {
    "lo": -0.5,
    "hi": 0.5,
    "a": 0.7,
    "b": -1.3,
    "t": 0.1,
    "eps": 1e-6,
    "gamma": 1.3,
    "beta": 0.2,
    "scale": 0.125,
}

METHOD = (
    "The comparison is `torch.testing.assert_close` with its default tolerances, against the"
    " correctly rounded result, on standard normal inputs with eps 1e-6, in each dtype, at "
    + ", ".join(f"{rows} × {width}" for rows, width in SHAPES)
    + ". Those are M × K in `linear`, with 64 outputs, and queries × keys in `attention`. A head"
    " has 64 elements, and a boolean is true in the second shape. An exception or a crash counts"
    " as caught."
)


def _random_call(op: Op, dtypes: Dtypes, rows: int, width: int) -> Call:
    rng = np.random.default_rng([rows, width])
    sizes = {"rows": rows, "D": width if len(op.axes) > 1 else rows * width}
    sizes |= {"outer": -(-rows // 4), "inner": width, "stride": 4}
    sizes |= {
        "rope": {"tokens": rows, "heads": width // 64, "D": 64, "P": width, "H": 32},
        "linear": {"M": rows, "K": width, "N": 64},
        "attention": {"H": 4, "Lq": rows, "D": 64, "G": 2, "Lk": width},
    }.get(op.name, {})
    given: Args = {arg.name: _SCALARS.get(arg.name, rows % 2 == 1) for arg in op.scalars}
    for arg in op.inputs:
        shape = [sizes[axis] for axis in arg.axes]
        given[arg.name] = (
            rng.integers(sizes[arg.indexes], size=shape)
            if arg.indexes
            else rng.standard_normal(shape)
        )
    return known_call(op, dtypes, given)


def _tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(wide(array)).to(getattr(torch, array.dtype.name))


@np.errstate(all="ignore")
def _right(call: Call) -> dict[str, torch.Tensor]:
    right = {arg.name: np.array(call[arg.name]) for arg in call.op.outputs}
    for name, block in compare(call, {name: call[name] for name in right}):
        right[name][block.index] = FORMAT_OF[right[name].dtype].array(leading(block.value))
    return {name: _tensor(array) for name, array in right.items()}


@functools.lru_cache(maxsize=4)
def _cases(op: Op) -> list[tuple[Call, dict[str, torch.Tensor]]]:
    calls = [_random_call(op, dtypes, *shape) for shape in SHAPES for dtypes in op.dtypes]
    return [(call, _right(call)) for call in calls]


@np.errstate(all="ignore")
def fails(port: Port, op: str) -> bool:
    """Shapes beyond the port's limits, and dtypes that it turns down, are passed over."""
    for call, right in _cases(Selection([op]).following(port.declaration.conventions).op(op)):
        if not port.limits.admits(call.op, call.shape):
            continue
        outcome = port.call(call)
        if outcome.raised in ("unsupported", "error"):
            continue
        if outcome.raised:
            return True
        try:
            found = {name: _tensor(np.array(array)) for name, array in outcome.outputs.items()}
            torch.testing.assert_close(found, right)
        except AssertionError:
            return True
    return False
