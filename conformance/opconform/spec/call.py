"""One call of an op: its arguments, where they lie, and what may be assumed of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from opconform.errors import UsageError
from opconform.numerics.bounds import Rules
from opconform.numerics.evaluation import Evaluation
from opconform.numerics.repeats import Repeated, Repeats
from opconform.spec.arguments import Args, Dtypes, Shape
from opconform.spec.op import Op
from opconform.spec.striding import Striding


@dataclass(frozen=True)
class Layout:
    """Where a call's arrays lie in memory."""

    offsets: Mapping[str, int] = field(default_factory=dict)
    """Bytes past a page boundary."""
    edge: Literal["start", "end"] | None = None
    """Which end of each array touches a page that cannot be read."""
    alignment: int = 1
    """What the port needs even of an array at such an edge."""
    shared: tuple[str, str] | None = None
    """The first of these arguments lies on the second."""
    shift: int | None = None
    """By how many bytes the two are apart. None makes them the very same object."""
    strides: Mapping[str, Striding] = field(default_factory=dict)
    """Of the arrays that are not dense."""
    concurrent: list[tuple[int, ...]] = field(default_factory=list)
    """The sizes of the calls that other threads make meanwhile, one for each thread."""


@dataclass(frozen=True)
class Misuse:
    """How a call to a library departs from a well-formed one."""

    passed: Args = field(default_factory=dict)
    """What is passed in place of the well-formed arguments. None is an empty tensor.

    It may also hold `dtype`, the output's dtype that a library is told.
    """
    blame: tuple[str, ...] = ()
    """If any, the call must raise an error that names one of these."""
    may_raise: bool = False

    @property
    def is_well_formed(self) -> bool:
        """Such a call is made only to see that each tensor keeps its storage."""
        return not (self.passed or self.blame or self.may_raise)


@dataclass(frozen=True, eq=False)
class Call:
    op: Op
    dtypes: Dtypes
    args: Args
    """Every argument before the call. An output holds its poison, or is None if left out."""
    layout: Layout = Layout()
    rules: Rules = Rules()
    misuse: Misuse | None = None
    repeats: Mapping[str, Repeats] = field(default_factory=dict, repr=False)
    """Along these axes `args` hold only the distinct slices. `expanded` has all of them."""

    def __getitem__(self, name: str) -> Any:
        return self.args[name]

    def having(self, **args: Any) -> "Call":
        args = self.args | args
        if self.layout.shared and not self.misuse:
            alias, original = self.layout.shared
            args[alias] = args[original]
        return replace(self, args=args)

    def ruled(self, **rules: Any) -> "Call":
        return replace(self, rules=replace(self.rules, **rules))

    @cached_property
    def _distinct_sizes(self) -> dict[str, int]:
        sizes = dict.fromkeys(self.op.axes, 0)
        for arg in self.op.arrays:
            if (array := self.args[arg.name]) is not None:
                sizes.update(zip(arg.axes, array.shape, strict=True))
        return sizes

    @cached_property
    def sizes(self) -> dict[str, int]:
        return self._distinct_sizes | {axis: each.size for axis, each in self.repeats.items()}

    @property
    def shape(self) -> Shape:
        return tuple(self.sizes.values())

    @cached_property
    def elements(self) -> int:
        """The product of its sizes, which for most ops counts the first argument's elements."""
        return math.prod(self.sizes.values())

    def check_sizes(self) -> None:
        """Raises unless the op takes these sizes, and every index lies within them."""
        if (wanted := self.sizes | dict(self.op.relate(self.sizes.copy()))) != self.sizes:
            raise UsageError(f"{self.op} does not take the sizes {self.sizes}; it takes {wanted}")
        for arg in self.op.args:
            if arg.indexes and self[arg.name] is not None and np.size(self[arg.name]):
                length = self.sizes[arg.indexes]
                if np.min(self[arg.name]) < 0 or np.max(self[arg.name]) >= length:
                    raise UsageError(f"{arg.name} must lie from 0 to {length - 1}")

    def along(self, name: str) -> list[Repeats | None]:
        return [self.repeats.get(axis) for axis in self.op.arg[name].axes]

    def expanded(self) -> "Call":
        """The call as a port gets it. Its large arrays are still made only as they are read."""
        if not self.repeats:
            return self
        arrays = {
            arg.name: Repeated(self[arg.name], along)
            for arg in self.op.arrays
            if self[arg.name] is not None and any(along := self.along(arg.name))
        }
        return replace(self, args=self.args | arrays, repeats={})

    def arguments(self) -> Args:
        """What to pass to a kernel: arrays of its own, scalars, dtypes and None."""
        args = self.expanded().args.copy()
        for arg in self.op.args:
            if arg.role == "dtype":
                args[arg.name] = args[arg.name].dtype
            elif arg.axes and args[arg.name] is not None:
                args[arg.name] = np.array(args[arg.name], order="C")
        return args

    def evaluation(self, arithmetic: Any) -> Evaluation:
        counts = {axis: each.counts for axis, each in self.repeats.items()}
        return Evaluation(arithmetic, self.args, self._distinct_sizes, counts)
