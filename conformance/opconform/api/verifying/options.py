"""What a user can tell `verify`, and the limits on an example."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from opconform.errors import UsageError
from opconform.spec.arguments import spelled

MOST_ELEMENTS = 2**24
"""Of an argument, a parameter or an intermediate. The oracle needs some 300 bytes for each."""


@dataclass(frozen=True)
class Options:
    axes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    sizes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    fixed: Collection[str] = ()
    skip: Collection[str] = ()
    only: Collection[str] = ()
    backward: bool = False
    tf32: bool = False
    depth: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, count in (("seed", self.seed), ("depth", self.depth or 0)):
            if not isinstance(count, int) or count < 0:
                raise UsageError(f"{name} must be a whole number from 0 up, not {count!r}")
        for name, ends in self.ranges.items():
            numbers = isinstance(ends, Sequence) and all(isinstance(e, int | float) for e in ends)
            if not (numbers and len(ends) == 2 and ends[0] <= ends[1]):
                raise UsageError(f"the range of {name} must be (least, greatest), not {ends!r}")
        named = {axis for axes in self.axes.values() for axis in axes}
        for axis, sizes in self.sizes.items():
            if axis not in named:
                raise UsageError(f"sizes are given for {axis!r}, which is not in axes")
            if not (isinstance(sizes, Sequence) and all(type(n) is int and n > 0 for n in sizes)):
                raise UsageError(f"the sizes of {axis} must be positive integers, not {sizes!r}")


class TooLarge(UsageError):
    pass


def check_size(what: str, shape: Sequence[int]) -> None:
    if (count := math.prod(shape)) <= MOST_ELEMENTS:
        return
    fits = list(shape)
    for axis, size in enumerate(shape):
        fits[axis] = max(1, min(size, MOST_ELEMENTS * size // math.prod(fits)))
    raise TooLarge(
        f"{what} is {spelled(tuple(shape))}, which is {count:,} elements, and verify takes at most"
        f" {MOST_ELEMENTS:,}: {spelled(tuple(fits))} would do"
    )
