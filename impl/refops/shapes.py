"""Matches the shapes of a call's arrays to the axes in its op's prototype."""

import math
from collections.abc import Collection

from refops.checks import Shape, mismatch
from refops.prototypes import ANY_SHAPE, CONSTRAINTS


class Axes:
    """The axes of one call. The first array that has an axis sets its size.

    An axis in `folded` comes first in its arrays, and stands for any number of leading axes.
    """

    def __init__(self, op: str, folded: Collection[str] = ()) -> None:
        self._op, self._folded = op, {*folded, *ANY_SHAPE}
        self._lengths: dict[str, Shape] = {}
        self._shapes: dict[str, Shape] = {}

    def match(self, name: str, axes: tuple[str, ...], shape: Shape) -> None:
        leading = len(shape) - len(axes) + 1
        if not (leading >= 0 if axes[0] in self._folded else leading == 1):
            raise mismatch(self._op, name, "shape", shape, f"({', '.join(axes)})")
        parts = [shape[:leading]] + [(length,) for length in shape[leading:]]
        self._lengths = dict(zip(axes, parts, strict=True)) | self._lengths
        if shape != self.shape(axes):
            raise mismatch(self._op, name, "shape", shape, self.shape(axes))
        self._shapes[name] = shape

    def shape(self, axes: tuple[str, ...]) -> Shape:
        return tuple(length for axis in axes for length in self._lengths[axis])

    def sizes(self) -> dict[str, int]:
        return {axis: math.prod(lengths) for axis, lengths in self._lengths.items()}

    def check_constraint(self) -> None:
        """It binds only a call with no empty axis, since any other does nothing."""
        sizes = self.sizes()
        if self._op in CONSTRAINTS and all(sizes.values()):
            blamed, expected, holds = CONSTRAINTS[self._op]
            if not holds(sizes):
                raise mismatch(self._op, blamed, "shape", self._shapes[blamed], expected)
