"""What a clause draws its call from."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.random import Generator

from opconform.inputs import values
from opconform.inputs.limits import Limits
from opconform.inputs.shapes import Shape
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FP32, Array, Format
from opconform.spec import Args, Call, Dtypes, Op

T = TypeVar("T")
Kind: TypeAlias = Callable[[Generator, Format, Shape], Array]
Window: TypeAlias = tuple[int, int]
"""Magnitudes from 2**low up to 2**high."""

ORDINARY: Window = (-3, 3)
"""No sum, product or quotient of two such values is subnormal or overflows, even in FP16."""


@dataclass
class Draw:
    op: Op
    dtypes: Dtypes
    dims: Shape
    turn: int
    """Counts a clause's calls, so that it can go through its variants."""
    rng: Generator
    limits: Limits = field(default_factory=Limits)

    def fmt(self, name: str) -> Format:
        return self.op.arg[name].format(self.dtypes)

    def shape(self, name: str) -> Shape:
        return tuple(self.dims[self.op.axes.index(axis)] for axis in self.op.arg[name].axes)

    def cycle(self, *options: T) -> T:
        """The options in turn. A clause's first big shape gets the first of them."""
        return options[self.turn % len(options)]

    def pick(self, *options: T) -> T:
        return options[int(self.rng.integers(len(options)))]

    def of(self, name: str, kind: Kind) -> Any:
        """The argument filled with one kind of value."""
        drawn = kind(self.rng, self.fmt(name), self.shape(name) or (1,))
        return drawn if self.op.arg[name].axes else float(drawn[0])

    def between(self, name: str, low: int, high: int, subnormal: bool = False) -> Any:
        """Magnitudes from 2**low to 2**high, or as near as the argument's format comes."""
        fmt = self.fmt(name)
        least = fmt.emin - (fmt.precision - 1 if subnormal else 0)
        low, high = min(max(low, least), fmt.emax), max(min(high, fmt.emax + 1), least + 1)
        return self.of(name, lambda rng, fmt, shape: values.between(rng, fmt, shape, low, high))

    def windows(self, windows: Mapping[str, Window], subnormal: bool = False) -> Args:
        return {name: self.between(name, *window, subnormal) for name, window in windows.items()}

    def ordinary(self, name: str) -> Any:
        if not self.fmt(name).precision:
            return self.rng.integers(-128, 128, self.shape(name), np.int8)
        return self.between(name, *ORDINARY)

    def full(self, name: str, value: Any) -> Any:
        """The argument with the value, or values that broadcast, rounded to its format."""
        if not self.op.arg[name].axes:
            return float(FP32.array(value))
        return np.broadcast_to(self.fmt(name).array(value), self.shape(name))

    def some(self, name: str, kind: Kind, share: float = 0.3) -> Array:
        """Ordinary values with another kind among them, at least once."""
        where = self.rng.random(self.shape(name), np.float32) < share
        where.flat[self.pick(-1, 0)] = True
        row = kind(self.rng, self.fmt(name), self.shape(name)[-1:])
        return values.blend(where, row, self.ordinary(name))

    def columns(self, special: Kind, among: Sequence[str], beside: Sequence[Kind] = ()) -> Args:
        """A pointwise op's inputs, with a special value in one of `among` in half the columns.

        There it meets ordinary values, its own kind and the kinds `beside`. Every other call has
        one such pair in all columns, which is what a shortcut would look for.
        """
        width, kinds, names = self.dims[-1], [special, *beside], [a.name for a in self.op.inputs]
        plain = len(kinds)
        # Which kind each input has in each column.
        choices = {n: self.rng.integers(int(n not in among), plain + 1, width) for n in names}
        holders, marked = self.rng.choice(among, width), self.rng.random(width) < 0.5
        marked[-1] = True
        if self.turn % 2:
            pairs = list(itertools.product(among, names, range(1, plain) or [plain]))
            pairs = [pair for pair in pairs if pair[0] != pair[1]] or pairs
            holders[:], other, kind = pairs[self.turn // 2 % len(pairs)]
            choices = {name: np.full(width, kind if name == other else plain) for name in names}
            marked[:] = True
        args = {}
        for name in names:
            choice = np.where(holders == name, 0, choices[name])
            row = special(self.rng, self.fmt(name), (width,))
            for number, each in enumerate(beside, 1):
                row = values.blend(choice == number, each(self.rng, self.fmt(name), (width,)), row)
            args[name] = values.blend(marked & (choice < plain), row, self.ordinary(name))
        return args

    def call(self, **args: Any) -> Call:
        """The call with these arguments, ordinary values for the others, and poisoned outputs."""
        args = self.op.ordinary(self) | args
        for arg in (arg for arg in self.op.args if arg.name not in args):
            if arg.role == "out":
                args[arg.name] = values.poison(self.fmt(arg.name), self.shape(arg.name))
            elif arg.role == "dtype":
                args[arg.name] = self.fmt(arg.name)
            else:
                args[arg.name] = self.ordinary(arg.name)
        args |= self.op.confine(self, args)
        # Cancellation can make a subnormal FP16 result from any inputs of a bounded op.
        flush = self.op.bound is not None
        ordered = {arg.name: args[arg.name] for arg in self.op.args}
        return Call(self.op, self.dtypes, ordered, rules=Rules(flush=flush))


def ruled(call: Call, **rules: Any) -> Call:
    return replace(call, rules=replace(call.rules, **rules))
