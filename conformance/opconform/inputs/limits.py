"""What a port declares that it needs of its inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opconform.errors import UsageError
from opconform.spec import Op, Shape
from opconform.spec.registry import find_op

MOST_ALIGNMENT = 256
MOST_WIDTH_MULTIPLE = 2**16
_GRID_LIMIT = 65_535
"""A shape with more rows is there for their number, so it may grow further before it loses any."""
GENERAL = ("width_multiple", "max_width", "alignment")
"""The keys that hold for every op."""
_KEYS = f"{', '.join(GENERAL)}, and an op's size such as 'attention.D'"


def _positive(key: str, value: object) -> int:
    if type(value) is not int or value < 1:
        raise UsageError(f"LIMITS[{key!r}] must be a positive integer, not {value!r}")
    return value


@dataclass(frozen=True)
class Size:
    """The values that one size may have: those listed, or else multiples up to a greatest."""

    multiple: int = 1
    most: int | None = None
    listed: tuple[int, ...] = ()

    @classmethod
    def parse(cls, key: str, declared: object) -> "Size":
        if isinstance(declared, list | tuple | set) and declared:
            listed = tuple(sorted({_positive(key, each) for each in declared}))
            return cls(most=listed[-1], listed=listed)
        if not (isinstance(declared, Mapping) and declared.keys() <= {"multiple", "max"}):
            forms = "a list of sizes, or a dict with 'multiple' or 'max'"
            raise UsageError(f"LIMITS[{key!r}] must be {forms}, not {declared!r}")
        given = {name: _positive(key, value) for name, value in declared.items()}
        return cls(given.get("multiple", 1), given.get("max")).checked(f"LIMITS[{key!r}]", "max")

    def checked(self, what: str, most: str) -> "Size":
        if self.multiple > min(self.most or math.inf, MOST_WIDTH_MULTIPLE):
            raise UsageError(f"{what} must be at most {most} and {MOST_WIDTH_MULTIPLE}")
        return self

    def declared(self) -> Any:
        return list(self.listed) or {"multiple": self.multiple} | (
            {"max": self.most} if self.most else {}
        )

    def admits(self, size: int) -> bool:
        if self.listed:
            return size == 0 or size in self.listed
        return size % self.multiple == 0 and size <= (self.most or size)

    def fit(self, size: int) -> int:
        if self.admits(size):
            return size
        if self.listed:  # each gets its turn, though most sizes that are asked for are small
            return self.listed[(size + size.bit_length()) % len(self.listed)]
        raised = -(-size // self.multiple) * self.multiple
        return min(raised, (self.most or raised) // self.multiple * self.multiple)

    def whole_copies(self, size: int) -> int | None:
        """The least size that is a multiple of this one, if there is any."""
        sizes = self.listed or [math.lcm(size, self.multiple)]
        return next((each for each in sizes if each % size == 0 and self.admits(each)), None)


@dataclass(frozen=True)
class Limits:
    width_multiple: int = 1
    max_width: int | None = None
    alignment: int = 1
    """In bytes, of the start of every array."""
    sizes: Mapping[str, Size] = field(default_factory=dict, hash=False)
    """By op and axis, as in `attention.D`. One for an op's width replaces the general limits."""

    @classmethod
    def parse(cls, declared: object, own: Op | None = None) -> "Limits":
        """`own` is an op that they may name, though no `--spec` has loaded it."""
        if not isinstance(declared, Mapping):
            raise UsageError(f"LIMITS must be a dict with any of the keys {_KEYS}")
        general, sizes = {}, {}
        for key, value in declared.items():
            if key in GENERAL:
                general[key] = _positive(key, value)
            else:
                name = _size_named(key, own)
                sizes[name] = Size.parse(name, value)
        limits = cls(**general, sizes=sizes)
        if MOST_ALIGNMENT % limits.alignment:
            raise UsageError(f"LIMITS['alignment'] must be a power of two up to {MOST_ALIGNMENT}")
        Size(limits.width_multiple, limits.max_width).checked(
            "LIMITS['width_multiple']", "max_width"
        )
        return limits

    def declared(self) -> dict[str, Any]:
        general = {key: v for key in GENERAL if (v := getattr(self, key)) != getattr(Limits, key)}
        return general | {key: size.declared() for key, size in self.sizes.items()}

    def size(self, op: Op, axis: str) -> Size:
        if own := self.sizes.get(f"{op.name}.{axis}"):
            return own
        return Size(self.width_multiple, self.max_width) if axis == op.width else _ANY

    def admits(self, op: Op, shape: Shape) -> bool:
        return all(self.size(op, axis).admits(n) for axis, n in zip(op.axes, shape, strict=True))

    def fit(self, op: Op, shape: Shape) -> Shape:
        """A shape within the limits, and of about the same size unless it has only one axis."""
        if self.admits(op, shape):
            return shape
        sizes, axis = [self.size(op, name) for name in op.axes], op.width_axis
        fitted = [size.fit(n) for size, n in zip(sizes, shape, strict=True)]
        if axis and fitted[axis] < shape[axis]:
            fitted[0] = -(-shape[0] * shape[axis] // fitted[axis])
        most = max(8 * math.prod(shape), 2**25 if shape[0] > _GRID_LIMIT else 2**22)
        while axis and fitted[0] > 1 and math.prod(fitted) > most:
            fitted[0] //= 2
        return (sizes[0].fit(fitted[0]), *fitted[1:])


_ANY = Size()


def _size_named(key: object, own: Op | None) -> str:
    name, dot, axis = str(key).partition(".")
    if not dot:
        raise UsageError(f"LIMITS has the key {key!r}; the keys are {_KEYS}")
    op = own if own and own.name == name.lower() else find_op(name)
    if axis not in op.axes:
        raise UsageError(f"LIMITS has the key {key!r}; the sizes of {op} are {', '.join(op.axes)}")
    return f"{op.name}.{axis}"
