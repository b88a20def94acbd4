"""What a clause draws its call with."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from opconform.errors import UsageError
from opconform.inputs import values
from opconform.inputs.choices import Choices, RandomSource, Source
from opconform.inputs.limits import Limits
from opconform.numerics.bounds import MOST_TERMS, Rules
from opconform.numerics.formats import Array, Format
from opconform.numerics.repeats import Repeats, repeats, seams
from opconform.spec import Args, Call, Dtypes, Op, Shape
from opconform.spec.arguments import Window

MOST_DENSE = 8192
"""A call with more elements is made of a few distinct rows and columns."""
_FEWEST_ROWS, _FEWEST_COLUMNS = 28, 64


class Draw(Choices):
    """Like the `draw` of a composite strategy, but it knows the op, its dtypes and its sizes."""

    def __init__(
        self,
        op: Op,
        dtypes: Dtypes,
        shape: Shape,
        source: Source,
        limits: Limits = Limits(),
        repeats_seed: int | None = None,
        unordered: Collection[str] = (),
        bare: bool = False,
    ) -> None:
        """With no `repeats_seed`, every element is drawn, however many there are. A `bare` call has
        only those optional arguments that its clause gives."""
        super().__init__(source)
        self.op, self.dtypes, self.limits, self.bare = op, dtypes, limits, bare
        self.full_sizes = dict(zip(op.axes, shape, strict=True))
        self.repeats: dict[str, Repeats] = {}
        if repeats_seed is not None and op.cost(self.full_sizes) > MOST_DENSE:
            seed = 3 * repeats_seed + self.integer(0, 3)  # few, so that they are made once
            ordered = op.ordered_axes - {*unordered}
            for axis, count in _distinct(op, self.full_sizes, ordered).items():
                self.repeats[axis] = repeats(self.full_sizes[axis], count, seed)
        self.sizes = self.full_sizes | {a: each.counts.size for a, each in self.repeats.items()}
        """Those of the arrays that are drawn, which hold only distinct rows and columns."""
        self.width = self.sizes[op.width]

    def fmt(self, name: str) -> Format:
        return self.op.arg[name].format(self.dtypes)

    def shape(self, name: str) -> Shape:
        return tuple(self.sizes[axis] for axis in self.op.arg[name].axes)

    def __call__(self, name: str, given: Any = ...) -> Any:
        """An argument, from a strategy for values or from numbers that broadcast to its shape.

        With neither it is ordinary, which for an output is poison.
        """
        arg, fmt, shape = self.op.arg[name], self.fmt(name), self.shape(name)
        if given is ...:
            if arg.role in ("dtype", "out"):
                return values.poison(fmt, shape) if arg.axes else fmt
            given = arg.values or self._ordinary(name)
        if callable(given):
            given = given(self, fmt, shape or (1,))
        if given is None or not arg.axes:
            return given if given is None else values.as_scalar(given, fmt)
        if not (isinstance(given, np.ndarray) and given.dtype == fmt.dtype):
            given = fmt.array(given)
        return given if given.shape == shape else np.broadcast_to(given, shape)

    def _ordinary(self, name: str) -> values.Values:
        arg = self.op.arg[name]
        if arg.indexes:
            return values.integers(0, max(self.sizes[arg.indexes] - 1, 0))
        if not self.fmt(name).precision:
            return values.integers(1, 127) if arg.positive else values.ordinary
        (low, high), (least, most) = values.ORDINARY, arg.domain
        start = min(max(low, least), most - 1)
        return self.within(name, (start, max(min(high, most), start + 1)))

    def within(self, name: str, window: Window, subnormal: bool = False) -> values.Values:
        drawn = values.magnitudes(*window, subnormal)
        return values.positive(drawn) if self.op.arg[name].positive else drawn

    def windows(self, windows: Mapping[str, Window], subnormal: bool = False) -> Args:
        return {n: self(n, self.within(n, window, subnormal)) for n, window in windows.items()}

    def positions(self, axis: str, count: int) -> Array:
        """The ends of an axis, places where a chunk of it may begin or end, and `count` others."""
        length = self.sizes[axis]
        if axis in self.repeats:  # whose single slices lie at just such places
            return np.append([0, length - 1], self.picks(self.repeats[axis].singles, (14 + count,)))
        chosen = self.picks(seams(length), (14,)), self.integers(0, length, (count,))
        return np.concatenate([[0, length - 1], *chosen])

    def thinned(self, name: str, array: Array, count: int, axis: str | None = None) -> Array:
        """With few elements along an axis that count, each of which weighs enough to be missed."""
        axis = axis or self.op.width
        at = (slice(None),) * self.op.arg[name].axes.index(axis) + (self.positions(axis, count),)
        sparse = np.full(array.shape, self.op.arg[name].neutral, array.dtype)
        sparse[at] = array[at]
        return sparse

    def call(self, **given: Any) -> Call:
        """The call with these arguments, and with ordinary values for the others."""
        op = self.op
        if strange := given.keys() - op.arg.keys():
            raise UsageError(f"{op} has no argument {min(strange)!r}")
        if optional := [arg.name for arg in op.args if arg.optional]:
            absent = optional if self.bare else self.variant([], *([n] for n in optional), [], [])
            given = dict.fromkeys(absent) | given
        args = {arg.name: self(arg.name, given.get(arg.name, ...)) for arg in op.args}
        if op.width in op.summed_axes and self.full_sizes[op.width] > MOST_TERMS:
            for arg in (arg for arg in op.inputs if arg.axes == op.args[0].axes and arg.is_float):
                dense = args[arg.name]
                sparse = self.thinned(arg.name, dense, 2000)  # for the bound
                args[arg.name] = values.blend(np.isfinite(dense), sparse, dense)
        # Cancellation can make a subnormal FP16 result from any inputs of a bounded op.
        return Call(op, self.dtypes, args, rules=Rules(flush=not op.exact), repeats=self.repeats)

    def whole_call(self) -> Call:
        """An ordinary call that leaves no optional argument out."""
        return self.call(**{arg.name: ... for arg in self.op.args if arg.optional})

    def dense(self, source: Source) -> "Draw":
        """One of the same shape that draws every element, and so has no repeats."""
        return Draw(self.op, self.dtypes, tuple(self.full_sizes.values()), source, self.limits)

    def fixed(self) -> "Draw":
        """A dense one that draws the same in each of a clause's calls of this shape."""
        return self.dense(RandomSource(np.random.default_rng(0)))


def _distinct(op: Op, sizes: Mapping[str, int], ordered: Collection[str]) -> dict[str, int]:
    """How many distinct slices each long axis gets. Whole rows are the quickest to repeat."""
    budget = min(max(int(op.cost(dict(sizes))) // 8, 2048), 8000)
    distinct_sizes = dict(sizes)

    def limit(axis: str, most: int) -> None:
        if axis not in ordered and sizes[axis] >= 2 * most:
            distinct_sizes[axis] = most

    others = sorted((axis for axis in sizes if axis != op.width), key=sizes.__getitem__)
    rows = max(_FEWEST_ROWS, budget // sizes[op.width])
    for done, axis in enumerate(others):
        limit(axis, max(7, int(rows ** (1 / (len(others) - done)))))
        rows = max(1, rows // distinct_sizes[axis])
    limit(
        op.width, max(_FEWEST_COLUMNS, budget // math.prod(distinct_sizes[axis] for axis in others))
    )
    return {axis: count for axis, count in distinct_sizes.items() if count != sizes[axis]}


@np.errstate(all="ignore")
def known_call(op: Op, dtypes: Dtypes, given: Args, width: int | None = None) -> Call:
    """A call from plain numbers. Rows are repeated sideways to a width that the port takes."""
    sizes = dict.fromkeys(op.axes, 1)
    for name, value in given.items():
        sizes.update(zip(op.arg[name].axes, np.shape(value), strict=False))
    copies = width // sizes[op.width] if width else 1
    sizes[op.width] *= copies
    tiled = {
        name: np.tile(value, [copies if axis == op.width else 1 for axis in op.arg[name].axes])
        for name, value in given.items()
        if value is not None
    }
    source = RandomSource(np.random.default_rng(0))
    return Draw(op, dtypes, tuple(sizes.values()), source).call(**given | tiled)
