"""Checks the strides and threads of a call that was read from a file."""

import math

from opconform.numerics.formats import bits_of
from opconform.spec import Call

_MOST_THREADS, _MOST_ELEMENTS = 16, 2**24


def check_claimed_layout(call: Call) -> None:
    """Raises ValueError if the call could not be made as it says."""
    layout, op = call.layout, call.op
    if (layout.strides or layout.concurrent) and (layout.shared or not call.elements):
        raise ValueError("strides and threads need arrays that are apart and not empty")
    for name, striding in layout.strides.items():
        if call[name] is None or not 0 < len(striding.steps) == len(op.arg[name].axes):
            raise ValueError(f"the strides of {name} do not fit it")
        bits = bits_of(call[name])
        written = op.arg[name].role != "in"
        if 0 in striding.steps and (written or (bits != bits[striding.distinct]).any()):
            raise ValueError(f"{name} cannot be broadcast")
    if len(layout.concurrent) > _MOST_THREADS or not all(
        len(dims) == len(op.axes) and min(dims) > 0 and math.prod(dims) <= _MOST_ELEMENTS
        for dims in layout.concurrent
    ):
        raise ValueError("the other threads' calls are too many, or of the wrong size")
