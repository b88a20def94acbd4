"""Finds the axes along which a reference treats each slice alone, so that a large call can be made
of a few distinct slices, as for the built-in ops."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from opconform.api.tracing.traced_op import TracedOp, axis_name
from opconform.numerics.repeats import Repeated, Repeats, repeats
from opconform.spec import Args

DISTINCT = 7
LEAST_ELEMENTS = 2**15
"""A smaller call is quick as it is."""


@dataclass(frozen=True)
class Rows:
    repeats: Mapping[str, Repeats] = field(default_factory=dict)
    """By the name of each array's axis."""

    def along(self, name: str, array: np.ndarray) -> list[Repeats | None]:
        return [self.repeats.get(axis_name(name, axis)) for axis in range(array.ndim)]

    def distinct(self, inputs: Args) -> Args:
        return {
            name: x[tuple(slice(each and DISTINCT) for each in self.along(name, x))]
            if np.ndim(x)
            else x
            for name, x in inputs.items()
        }

    def expanded(self, inputs: Args) -> Args:
        return {
            name: np.asarray(Repeated(x, along))
            if np.ndim(x) and any(along := self.along(name, x))
            else x
            for name, x in inputs.items()
        }

    def extended(self, arguments: Args, name: str, axis: int, seed: int) -> Iterator["Rows"]:
        """With an axis of this argument too, and the axes of others that may be the same one."""
        shape, tried = arguments[name].shape, list[set[str]]()
        if shape[axis] < 2 * DISTINCT:
            return
        for place in (
            lambda rank: axis if rank == len(shape) else -1,
            lambda rank: axis + rank - len(shape),
            lambda rank: axis,
        ):
            tied = {
                axis_name(other, at)
                for other, x in arguments.items()
                if 0 <= (at := place(x.ndim)) < x.ndim and x.shape[at] == shape[axis]
            }
            if tied not in tried:
                tried.append(tied)
                pattern = repeats(shape[axis], DISTINCT, seed + axis)
                yield Rows({**dict.fromkeys(tied, pattern), **self.repeats})

    def with_outputs(self, before: "Rows", longer: TracedOp, shorter: TracedOp) -> "Rows | None":
        """None unless each output has lost just the axis that is new since `before`."""
        new = next(
            (self.repeats[axis] for axis in self.repeats if axis not in before.repeats), None
        )
        found = dict(self.repeats)
        for name, output in longer.results.items():
            old, now = output.shape, shorter.results[name].shape
            changed = [at for at, (a, b) in enumerate(zip(old, now, strict=False)) if a != b]
            sizes = [(old[at], now[at]) for at in changed]
            if not new or len(old) != len(now) or sizes != [(new.size, DISTINCT)]:
                return None
            found[axis_name(name, changed[0])] = new
        return Rows(found)


ALL_DISTINCT = Rows()
