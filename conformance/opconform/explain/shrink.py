"""Cuts a failing call down to a few elements, where the fault allows."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from opconform.inputs.limits import Limits
from opconform.judging.violations import NotJudgedError, Violation
from opconform.numerics.formats import FORMAT_OF, FP32, Format, wide
from opconform.spec import Args, Call

_READABLE = 8
"""Elements up to which values are made simpler too."""


@dataclass
class Shrinker:
    call: Call
    violation: Violation
    check: Callable[[Call], Violation | None]
    limits: Limits
    deadline: float

    def run(self) -> None:
        # A race shows less often in a shorter call, so its replay would be unreliable.
        if self.call.misuse or self.call.layout.concurrent or not self.call.first.size:
            return
        shape = None
        while shape != self.call.first.shape:
            shape = self.call.first.shape
            for axis in range(len(shape)):
                self._shorten(axis)
        if self.call.first.size <= _READABLE:
            for name in self.call.args:
                any(self._try(self.call.having(**simpler)) for simpler in _simpler(self.call, name))

    def _try(self, call: Call) -> bool:
        if time.monotonic() > self.deadline:
            return False
        try:
            violation = self.check(call)
        except NotJudgedError:
            return False
        if violation is None or violation.kind != self.violation.kind:
            return False
        self.call, self.violation = call, violation
        return True

    def _shorten(self, axis: int) -> None:
        op, length = self.call.op, self.call.first.shape[axis]
        unit = self.limits.width_multiple if axis == op.width_axis else 1
        wrong, at = self.violation.mismatch, 0
        if wrong and op.axes[axis] in (axes := op.arg[wrong.output].axes):
            at = wrong.index[axes.index(op.axes[axis])]
        # A few elements around the wrong one: a fault in the values shows in these.
        for size in (count * unit for count in (1, 2, 3, 4, 8) if count * unit < length):
            starts = dict.fromkeys(
                min(max(at - back, 0), length - size) for back in (0, size - 1, size // 2)
            )
            if any(self._try(_cropped(self.call, axis, start, size)) for start in starts):
                return
        # A fault that begins at some size shows in the leading elements.
        passes, fails = 0, length // unit
        while fails - passes > 1 and time.monotonic() < self.deadline:
            middle = (passes + fails) // 2
            if self._try(_cropped(self.call, axis, 0, middle * unit)):
                fails = middle
            else:
                passes = middle


def _cropped(call: Call, axis: int, start: int, size: int) -> Call:
    name, window = call.op.axes[axis], slice(start, start + size)
    return call.having(
        **{
            arg.name: call[arg.name][tuple(window if a == name else slice(None) for a in arg.axes)]
            for arg in call.op.arrays
            if call[arg.name] is not None
        }
    )


def _simpler(call: Call, name: str) -> Iterator[Args]:
    """The argument as a plain number, or with fewer significant bits. None leaves the domain."""
    arg, value = call.op.arg[name], call[name]
    if arg.role in ("out", "dtype") or value is None:
        return
    fmt, values = FORMAT_OF[value.dtype] if arg.axes else FP32, np.atleast_1d(wide(value))
    if not fmt.precision or np.isnan(values).any():
        return
    plain = [np.full_like(values, number) for number in ((1,) if arg.axes else (0, 1))]
    short = (Format("", fmt.dtype, bits, fmt.emax).round(values, np.trunc) for bits in (1, 2, 4))
    for simpler in itertools.chain(plain, short):
        if np.array_equal(simpler, values):
            return
        yield {name: fmt.array(simpler) if arg.axes else float(simpler[0])}
