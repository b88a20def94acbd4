"""Cuts a failing call's arrays down to a few elements, where the fault allows.

Hypothesis shrinks the calls that it drew. This is for the listed ones, which it could not hold.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from opconform.inputs import shapes
from opconform.inputs.limits import Limits
from opconform.judging.violations import Violation
from opconform.numerics.formats import Array, Format, wide
from opconform.spec import Args, Call

_READABLE = 8
"""Elements up to which values are made simpler too."""
_MOST_ELEMENTS = 2**25
"""Of a cut from a call that only its repeats let fit in memory."""


@dataclass
class Shrinker:
    call: Call
    violation: Violation
    check: Callable[[Call], Violation | None]
    limits: Limits
    deadline: float

    def run(self) -> None:
        # A race shows less often in a shorter call, so its replay would be unreliable.
        if self.call.misuse or self.call.layout.concurrent or not self.call.elements:
            return
        shape = None
        while shape != self.call.shape:
            shape = self.call.shape
            for axis in self.call.op.axes:
                self._shorten(axis)
        if self.call.elements <= _READABLE:
            for name in self.call.args:
                any(
                    self.fails(self.call.having(**simpler)) for simpler in _simpler(self.call, name)
                )

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    def fails(self, call: Call | None) -> bool:
        """Takes the call as the smallest so far, if it fails in the same way."""
        if call is None or self.out_of_time:
            return False
        if not self.limits.admits(call.op, call.shape):  # which `relate` may have changed
            return False
        violation = self.check(call)
        if violation is None or violation.kind != self.violation.kind:
            return False
        self.call, self.violation = call, violation
        return True

    def _shorten(self, axis: str) -> None:
        op, length = self.call.op, self.call.sizes[axis]
        unit = self.limits.size(op, axis).multiple
        wrong, at = self.violation.mismatch, 0
        if wrong and axis in (axes := op.arg[wrong.output].axes):
            at = wrong.index[axes.index(axis)]
        # A few elements around the wrong one: a fault in the values shows in these.
        for size in (count * unit for count in (1, 2, 3, 4, 8) if count * unit < length):
            starts = dict.fromkeys(
                min(max(at - back, 0), length - size) for back in (0, size - 1, size // 2)
            )
            if any(self.fails(_cropped(self.call, axis, start, size)) for start in starts):
                return
        # A fault that begins at some size shows in the leading elements.
        passes, fails = 0, length // unit
        while fails - passes > 1 and not self.out_of_time:
            middle = (passes + fails) // 2
            if self.fails(_cropped(self.call, axis, 0, middle * unit)):
                fails = middle
            else:
                passes = middle


def _cropped(call: Call, axis: str, start: int, size: int) -> Call | None:
    """None if the op does not take the new shape, or it is too large to make."""
    op = call.op
    shape = shapes.related(op, tuple((call.sizes | {axis: size}).values()))
    sizes, starts = (
        dict(zip(op.axes, shape, strict=True)),
        dict.fromkeys(op.axes, 0) | {axis: start},
    )
    grows = any(not 0 < sizes[each] <= call.sizes[each] for each in op.axes)
    if grows or sizes[axis] != size or math.prod(shape) > _MOST_ELEMENTS:
        return None
    args, expanded = {}, call.expanded()
    for arg in (arg for arg in op.args if call[arg.name] is not None):
        value = expanded[arg.name]
        if arg.axes:
            value = value[tuple(slice(starts[a], starts[a] + sizes[a]) for a in arg.axes)]
        if arg.indexes:
            value = np.clip(value - starts[arg.indexes], 0, sizes[arg.indexes] - 1)
            value = value if arg.axes else int(value)
        args[arg.name] = value
    return expanded.having(**args)


def with_few_bits(values: Array, fmt: Format) -> Iterator[Array]:
    """The values cut to 1, 2 and 4 significant bits."""
    for bits in (1, 2, 4):
        short = replace(fmt, precision=bits).round(np.atleast_1d(values), np.trunc)
        yield short.reshape(values.shape)


def _simpler(call: Call, name: str) -> Iterator[Args]:
    """The argument as a plain number, or with fewer significant bits. None leaves the domain."""
    arg, value = call.op.arg[name], call[name]
    fmt = arg.format(call.dtypes)
    if arg.role in ("out", "dtype") or value is None or not fmt.precision:
        return
    if np.isnan(values := np.atleast_1d(wide(value))).any():
        return
    if not (arg.axes or values.any()):  # no scalar is plainer than 0
        return
    plain = [
        np.full_like(values, number) for number in ((1,) if arg.axes or arg.positive else (0, 1))
    ]
    for simpler in itertools.chain(plain, with_few_bits(values, fmt)):
        if np.array_equal(simpler, values):
            return
        yield {name: fmt.array(simpler) if arg.axes else float(simpler[0])}
