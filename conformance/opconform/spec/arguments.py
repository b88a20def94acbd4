"""An op's arguments: their roles, axes, types and domains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from opconform.errors import UsageError
from opconform.numerics.formats import FLOATS, FP32, INT64, Format

Dtypes: TypeAlias = tuple[Format, ...]
"""One format for each of an op's type parameters."""
Args: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[int, ...]
Window: TypeAlias = tuple[int, int]
"""Magnitudes from 2**low up to 2**high."""
Role: TypeAlias = Literal["in", "out", "inout", "scalar", "dtype"]

MATRIX = ("rows", "D")
VECTOR = ("D",)
EACH_FLOAT: tuple[Dtypes, ...] = tuple((fmt,) for fmt in FLOATS)


def label(dtypes: Sequence[object]) -> str:
    return "-".join(map(str, dtypes))


def spelled(shape: Shape) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Arg:
    name: str
    role: Role
    """An argument of role `dtype` is the type in which the op computes."""
    about: str
    axes: tuple[str, ...] = ()
    """The names of an array's sizes."""
    typed: int | Format = 0
    """Which of the op's type parameters gives its format, or a fixed format. Unless it has a fixed
    one, a scalar is FP32 and an index is INT64."""
    optional: bool = False
    indexes: str | None = None
    """The axis along which its values are positions."""
    domain: Window = (-40, 40)
    """The magnitudes of its non-zero finite values on which a bounded op is tested."""
    positive: bool = False
    """Its values are finite and above zero, unless a clause of the op's own says otherwise."""
    neutral: float = 0.0
    """The value that adds nothing to the op's sums, which fills a sparse row."""
    values: Any = None
    """What it is drawn from where a clause does not say: see `opconform.strategies`."""

    def __post_init__(self) -> None:
        if isinstance(self.typed, int) and (self.indexes or self.role == "scalar"):
            object.__setattr__(self, "typed", INT64 if self.indexes else FP32)
        if problem := self._problem():
            raise UsageError(f"the argument {self.name!r} {problem}")

    def _problem(self) -> str:
        if not str(self.name).isidentifier():
            return "needs a name that Python and C can both use"
        if self.role not in get_args(Role):
            return f"has the role {self.role!r}; the roles are {', '.join(get_args(Role))}"
        if not isinstance(self.axes, tuple) or not all(str(a).isidentifier() for a in self.axes):
            return f"needs a tuple of names as its axes, such as ('rows', 'D'), not {self.axes!r}"
        if len(set(self.axes)) < len(self.axes):
            return "has an axis twice: give each a name, and tie their sizes with `relate`"
        if bool(self.axes) != (self.role in ("in", "out", "inout")):
            return f"has the role {self.role!r}, so it {'takes no' if self.axes else 'needs'} axes"
        if not isinstance(self.typed, int | Format):
            return f"is typed {self.typed!r}, which is neither a format nor a number"
        if not (len(self.domain) == 2 and all(type(power) is int for power in self.domain)):
            return f"needs two exponents as its domain, such as (-20, 8), not {self.domain}"
        if self.domain[0] >= self.domain[1]:
            return f"has the domain {self.domain}, which is empty"
        if self.indexes and (self.format(()).precision or self.format(()).size < 4):
            return "is an index, so it is INT32 or INT64"
        if self.role == "scalar" and self.format(()).precision and self.typed is not FP32:
            return "is a scalar, so it is FP32, an integer or BOOL"
        return "cannot be optional, being a scalar" if self.optional and not self.axes else ""

    def format(self, dtypes: Dtypes) -> Format:
        return dtypes[self.typed] if isinstance(self.typed, int) else self.typed

    @property
    def is_float(self) -> bool:
        """Whether it holds floats, at least in most of the op's dtypes."""
        return self.role != "dtype" and (isinstance(self.typed, int) or self.typed.precision > 0)
