"""How an array that is not dense lies in memory, in terms that hold for any shape."""

from dataclasses import dataclass
from typing import Self

_MOST_STEP, _MOST_PADDING = 4, 2**12


@dataclass(frozen=True)
class Striding:
    order: tuple[int, ...]
    """The axes, from the slowest in memory to the fastest."""
    steps: tuple[int, ...]
    """For each axis: 2 skips every other place, -1 runs backwards, and 0 broadcasts."""
    padding: tuple[int, ...]
    """For each axis, how many unused elements follow each run along it."""

    def __post_init__(self) -> None:
        if not (
            sorted(self.order) == list(range(len(self.steps)))
            and len(self.padding) == len(self.steps)
            and all(abs(step) <= _MOST_STEP for step in self.steps)
            and all(0 <= count <= _MOST_PADDING for count in self.padding)
        ):
            raise ValueError("an array's strides are not well formed")

    @classmethod
    def dense(cls, rank: int) -> Self:
        return cls(tuple(range(rank)), (1,) * rank, (0,) * rank)

    @property
    def distinct(self) -> tuple[slice, ...]:
        """An index that leaves out the copies that broadcasting makes."""
        return tuple(slice(None if step else 1) for step in self.steps)

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """In elements."""
        strides, run = [0] * len(shape), 1
        for axis in reversed(self.order):
            if step := self.steps[axis]:
                strides[axis] = step * run
                run = abs(step) * run * shape[axis] + self.padding[axis]
        return tuple(strides)
