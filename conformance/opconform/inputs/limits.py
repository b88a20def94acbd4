"""What a port declares that it needs of its inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields

from opconform.errors import UsageError
from opconform.spec import Shape

MOST_ALIGNMENT = 256
MOST_WIDTH_MULTIPLE = 2**16


@dataclass(frozen=True)
class Limits:
    width_multiple: int = 1
    max_width: int | None = None
    alignment: int = 1
    """In bytes, of the start of every array."""

    @classmethod
    def parse(cls, declared: object) -> "Limits":
        names = [field.name for field in fields(cls)]
        if not isinstance(declared, Mapping):
            raise UsageError(f"LIMITS must be a dict with any of the keys {', '.join(names)}")
        for name, value in declared.items():
            if name not in names:
                raise UsageError(f"LIMITS has the key {name!r}; the keys are {', '.join(names)}")
            if type(value) is not int or value < 1:
                raise UsageError(f"LIMITS[{name!r}] must be a positive integer, not {value!r}")
        limits = cls(**declared)
        if MOST_ALIGNMENT % limits.alignment:
            raise UsageError(f"LIMITS['alignment'] must be a power of two up to {MOST_ALIGNMENT}")
        if limits.width_multiple > min(limits.max_width or math.inf, MOST_WIDTH_MULTIPLE):
            raise UsageError(
                f"LIMITS['width_multiple'] must be at most max_width and {MOST_WIDTH_MULTIPLE}"
            )
        return limits

    def declared(self) -> dict[str, int]:
        return {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}

    def admits(self, width: int) -> bool:
        return width % self.width_multiple == 0 and width <= (self.max_width or width)

    def fit(self, shape: Shape, axis: int) -> Shape:
        """A shape within the limits, and of about the same size unless it has only one axis."""
        multiple, fitted = self.width_multiple, list(shape)
        if self.admits(shape[axis]):
            return shape
        fitted[axis] = -(-shape[axis] // multiple) * multiple
        if self.max_width and fitted[axis] > self.max_width:
            fitted[axis] = self.max_width // multiple * multiple
            if axis:
                fitted[0] = -(-shape[0] * shape[axis] // fitted[axis])
        while axis and fitted[0] > 1 and math.prod(fitted) > max(8 * math.prod(shape), 2**22):
            fitted[0] //= 2
        return tuple(fitted)
