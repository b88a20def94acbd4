"""Gives the named axes other sizes."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opconform.api.verifying.arguments import Slot
from opconform.api.verifying.options import MOST_ELEMENTS, Options
from opconform.errors import UsageError
from opconform.spec import Args

_SIZES = (1, 2, 3, 7, 16, 33, 127, 257, 1000, 1025, 4099)
_SMALL, _MOST_DRAWN = 5, 2**17
UNNAMED = "_"


class Sizes:
    def __init__(self, slots: Mapping[str, Slot], options: Options) -> None:
        self.axes, self.listed, self.example = options.axes, options.sizes, dict[str, int]()
        for name, axes in self.axes.items():
            if slots[name].in_module:
                raise UsageError(f"{name} is a parameter, so its sizes cannot change")
            if len(axes) != len(shape := slots[name].example.shape):
                raise UsageError(f"{name} has {len(shape)} axes, and {len(axes)} names for them")
            for axis, size in zip(axes, shape, strict=True):
                if axis != UNNAMED and self.example.setdefault(axis, size) != size:
                    raise UsageError(f"the axis {axis} is both {self.example[axis]} and {size}")

    def of(self, inputs: Args) -> dict[str, int]:
        return {
            axis: size
            for name, axes in self.axes.items()
            for axis, size in zip(axes, inputs[name].shape, strict=True)
            if axis != UNNAMED
        }

    def choices(self, axis: str) -> Sequence[int]:
        size = self.example[axis]
        return sorted({*self.listed.get(axis, (*_SIZES, size - 1, size + 1))} - {0})

    def _small(self, axis: str) -> int:
        fitting = [size for size in self.listed.get(axis, [_SMALL]) if size > 1]
        return min([self.example[axis], *fitting])

    def drawn(self, example: Args) -> Iterator[dict[str, int]]:
        """Each size of each axis. Where that makes a large call, the other axes are cut short."""
        for axis in self.example:
            for size in self.choices(axis):
                sizes = self.example | {axis: size}
                if self._elements(example, sizes) > _MOST_DRAWN:
                    sizes = {other: self._small(other) for other in sizes} | {axis: size}
                if self._elements(example, sizes) <= MOST_ELEMENTS:
                    yield sizes

    def _shape(self, inputs: Args, name: str, sizes: Mapping[str, int]) -> list[int]:
        return list(map(sizes.get, self.axes[name], inputs[name].shape))

    def _elements(self, inputs: Args, sizes: Mapping[str, int]) -> int:
        return max(math.prod(self._shape(inputs, name, sizes)) for name in self.axes)

    def resized(self, inputs: Args, sizes: Mapping[str, int], starts: Mapping[str, int]) -> Args:
        """Each array is cut, from these starts, or repeated."""
        inputs, before = dict(inputs), self.of(inputs)
        for name, axes in self.axes.items():
            places = (
                (np.arange(size) + starts.get(axis, 0)) % old
                for axis, size, old in zip(
                    axes, self._shape(inputs, name, sizes), inputs[name].shape, strict=True
                )
            )
            inputs[name] = inputs[name][np.ix_(*places)] if axes else inputs[name]
        for name, array in inputs.items():
            if isinstance(array, np.ndarray) and array.dtype.kind == "i" and array.size:
                # It may index an axis that is now shorter.
                for axis, size in sizes.items():
                    if size <= array.max() < before[axis]:
                        array = inputs[name] = np.where(array < 0, array, array % size)
        return inputs
