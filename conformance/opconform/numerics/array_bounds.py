"""The further steps that a traced reference takes: moving whole arrays, indices, and the functions
that no built-in op has. Every other rule is that of `ranges.py`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from opconform.numerics.bounds import Bounded, either
from opconform.numerics.formats import Array
from opconform.numerics.formula import Term
from opconform.numerics.ranges import Extent, RangeBounds
from opconform.numerics.reductions import Axes, Bilinear, Bins

_Shape: TypeAlias = tuple[int, ...]
_EXACT_INTEGERS = 2.0**53


@dataclass(frozen=True)
class Indexing:
    """How the last operands of a step, which are indices, choose elements."""

    shapes: Sequence[_Shape]
    """Of all the step's operands."""
    count: int
    """Of the indices."""
    locate: Callable[..., Array]
    """From the indices to flat positions."""
    spoils: Callable[..., Any] = lambda *doubts: any(map(np.any, doubts))
    """From where each index is in doubt to the elements of the result that then are."""


def rearranged(x: Bounded, move: Callable[[Any], Any]) -> Bounded:
    def moved(part: Any) -> Any:
        return move(part) if np.ndim(part) else part

    parts = ("relative", "absolute", "unjudged", "magnitude", "summands")
    extent = x.extent and Extent(**{name: moved(part) for name, part in vars(x.extent).items()})
    changed = {name: moved(getattr(x, name)) for name in parts}
    return replace(x, value=move(x.value), extent=extent, **changed)


def _singular(result: Bounded, where: Any) -> Bounded:
    if np.any(where):
        result.unjudged = either(result.unjudged, where)
    return result


class ArrayBounds(RangeBounds):
    def between(self, low: Any, high: Any, unjudged: Any = False) -> Bounded:
        """Any value from `low` to `high`."""
        one = low == high
        x = self.argument(np.where(one, low, (low + high) / 2))
        x.unjudged = unjudged
        if not np.all(one):
            x.absolute, x.extent = (high - low) / 2, Extent(np.where(one, x.extent.grid, 0.0))
            x.absolute = np.where(one, 0.0, x.absolute)
        return x

    def undefined(self) -> Bounded:
        """Memory that nothing has written."""
        return Bounded(np.float64(0), unjudged=np.True_)

    def rearrange(self, x: Bounded, move: Callable[[Any], Any]) -> Bounded:
        """Nothing. A sum stays open."""
        return rearranged(x, move)

    def output(self, x: Bounded) -> Bounded:
        return x

    def with_variants(self, x: Bounded, variant: object) -> Bounded:
        return x

    def _located(self, operands: Sequence[Bounded], how: Indexing) -> tuple[Array, Any]:
        first, indices, doubts = len(operands) - how.count, [], []
        for x, shape in zip(operands[first:], how.shapes[first:], strict=True):
            doubts.append(doubt := np.broadcast_to((x.error > 0) | x.unjudged, shape))
            indices.append(np.where(doubt, 0, x.value).astype(np.int64))
        return how.locate(*indices), any(map(np.any, doubts)) and how.spoils(*doubts)

    def gather(self, how: Indexing, *operands: Bounded) -> Bounded:
        """Nothing. The positions count through the flattened arrays in turn."""
        places, spoilt = self._located(operands, how)
        arrays = [self.closed(x) for x in operands[: len(operands) - how.count]]

        def chosen(part: Callable[[Bounded], Any]) -> Any:
            parts = map(np.broadcast_to, map(part, arrays), how.shapes)
            return np.concatenate([each.ravel() for each in parts])[places]

        unjudged = any(np.any(x.unjudged) for x in arrays) and chosen(lambda x: x.unjudged)
        error = chosen(lambda x: x.error) if any(np.any(x.error) for x in arrays) else 0.0
        extent = Extent(chosen(lambda x: x.extent.grid))
        return Bounded(chosen(lambda x: x.value), 0.0, error, unjudged | spoilt, extent=extent)

    def scatter(self, how: Indexing, term: Term, x: Bounded, *indices: Bounded) -> Bounded:
        """That of a sum or a maximum. The first of the shapes is the result's."""
        places, spoilt = self._located([x, *indices], how)
        join = self.total if term.step == "scatter_total" else self.amax
        bins: Any = Bins(how.shapes[0], places)
        return _singular(join(x, bins, term), spoilt)

    scatter_total = scatter_amax = scatter

    def bilinear(self, a: Bounded, b: Bounded, along: Any, term: Term) -> Bounded:
        """That of a dot product."""
        a, b, how = self.closed(a), self.closed(b), along
        assert isinstance(how, Bilinear)
        result = self.dot(replace(a, unjudged=False), replace(b, unjudged=False), along, term)
        for left, right in ((a.unjudged, True), (True, b.unjudged)):
            if np.any(left) and np.any(right):
                result = _singular(result, how.dot(left, right) > 0)
        return result

    def product(self, x: Bounded, along: Any, term: Term) -> Bounded:
        """γ(n) for its n factors, and underflow."""
        x = self.closed(x)
        factors = np.broadcast_to(x.value, along.shape), np.broadcast_to(x.reach, along.shape)
        value, reach = (along.reduce(np.multiply, each) for each in factors)
        peak = along.reduce(np.multiply, np.maximum(factors[1], 1.0))
        count = along.sum(1.0)
        error = reach * (1 + self.gamma(count)) - np.abs(value) + count * self.least * peak
        unjudged = along.reduce(np.logical_or, x.unjudged) | self._overflows(peak)
        return Bounded(value, 0.0, error, unjudged)

    def count(self, x: Bounded, along: Any, term: Term) -> Bounded:
        """A sum of integers, which adds nothing."""
        low, high = (along.sum(x.value + side * x.error) for side in (-1, 1))
        return self.between(low, high, along.reduce(np.logical_or, x.unjudged))

    def on_integers(self, how: Indexing, *operands: Bounded) -> Bounded:
        """What `locate` gives for these integers. A truth value may be either, where they are in
        doubt."""
        found, spoilt = self._located(operands, how)
        value = found.astype(np.float64)
        if found.dtype == bool and not any(np.any(x.unjudged) for x in operands):
            return replace(self.argument(value), absolute=spoilt * 1.0, extent=Extent(1.0 - spoilt))
        large = any(np.any(x.size >= _EXACT_INTEGERS) for x in operands)
        return self.between(value, value, (np.abs(value) >= _EXACT_INTEGERS) | spoilt | large)

    def _ends(self, x: Bounded) -> tuple[Any, Any, Any]:
        x = self.result(x)
        return x.value - x.error, x.value + x.error, x.unjudged

    def argmax(self, x: Bounded, labels: Bounded, along: Axes, term: Term) -> Bounded:
        """The label of any element that may be the greatest. Of equal ones it is the least."""
        (low, high, unjudged), label = self._ends(x), np.broadcast_to(labels.value, along.shape)
        bar = along.reduce(np.maximum, low)
        first = along.reduce(np.minimum, np.where(low == bar, label, np.inf))
        may_win = (high > bar) | (high == bar) & (label <= first)
        least = along.reduce(np.minimum, np.where(may_win, label, np.inf))
        greatest = along.reduce(np.maximum, np.where(may_win, label, -np.inf))
        return self.between(least, greatest, along.reduce(np.logical_or, unjudged))

    def sort(self, x: Bounded, along: Axes, term: Term) -> Bounded:
        """Nothing: the k-th least lies between the k-th least of the lower and the upper ends."""
        low, high, unjudged = self._ends(x)
        ends = (np.sort(np.broadcast_to(end, along.shape), along.axes[0]) for end in (low, high))
        return self.between(next(ends), next(ends), along.reduce(np.logical_or, unjudged))

    def argsort(self, x: Bounded, stable: Bounded, along: Axes, term: Term) -> Bounded:
        """No result where two elements may change places."""
        (low, high, unjudged), (axis,) = self._ends(x), along.axes
        order = np.argsort(np.broadcast_to(low, along.shape), axis, stable=True)
        low, high = (
            np.moveaxis(np.take_along_axis(np.broadcast_to(end, along.shape), order, axis), axis, 0)
            for end in (low, high)
        )
        before = np.maximum.accumulate(high)[:-1]
        tied = (before == low[:-1]) & (high[1:] == low[:-1]) & (stable.value != 0)
        meet, doubt = (before >= low[1:]) & ~tied, np.zeros(low.shape, bool)
        doubt[1:] |= meet
        doubt[:-1] |= meet
        doubt = np.moveaxis(doubt, 0, axis) | along.reduce(np.logical_or, unjudged)
        return self.between(order * 1.0, order * 1.0, doubt)

    def _compared(self, holds: np.ufunc, a: Bounded, b: Bounded) -> Bounded:
        """Where no step can round, a comparison goes one way."""
        result = super()._compared(holds, self.result(a), self.result(b))
        result.extent = Extent(1 - result.absolute)
        return result

    def is_greatest(self, x: Bounded, along: Axes, term: Term) -> Bounded:
        """x == amax(x), which surely holds where only one element may be the greatest."""
        low, high, unjudged = self._ends(x)
        may = high >= along.reduce(np.maximum, low)
        surely = may & ((along.sum(may) == 1) | (low >= along.reduce(np.maximum, high)))
        unjudged = along.reduce(np.logical_or, unjudged)
        return Bounded(may * 1.0, 0.0, (may & ~surely) * 1.0, unjudged)

    def stepwise(self, x: Bounded, function: Callable[[Any], Any]) -> Bounded:
        """Nothing but the mapping of both ends, for a rising function that does not round."""
        low, high, unjudged = self._ends(x)
        return self.between(function(low), function(high), unjudged)

    def classify(self, x: Bounded, function: np.ufunc) -> Bounded:
        """For a test, such as isinf, that no error changes."""
        truth = function(x.value) * 1.0
        return self.between(truth, truth, self.closed(x).unjudged)

    def monotone(self, x: Bounded, function: np.ufunc) -> Bounded:
        """5 ulps, which is OpenCL's limit for the inverse trigonometric functions."""
        low, high, unjudged = self._ends(x)
        value = function(x.value)
        moved = np.maximum(*(np.abs(function(end) - value) for end in (low, high)))
        result = Bounded(value, 10 * self.u, moved * (1 + 10 * self.u) + self.least, unjudged)
        return _singular(result, ~np.isfinite(moved))

    def periodic(self, x: Bounded, function: np.ufunc) -> Bounded:
        """2⁻²⁰ and 2 ulps of the operand, which admits a GPU's sine and cosine instructions."""
        x = self.closed(x)
        error = np.minimum(x.error + 4 * self.u * x.size, 2.0) + 2.0**-20
        return Bounded(function(x.value), 0.0, error, x.unjudged)

    def may_deviate(self, x: Bounded, margin: Bounded) -> Bounded:
        """The margin."""
        x, margin = self.closed(x), self.closed(margin)
        return Bounded(x.value, 0.0, x.error + margin.reach, either(x.unjudged, margin.unjudged))

    def error_of(self, x: Bounded) -> Bounded:
        return Bounded(np.asarray(self.closed(x).error))

    def scores(self, x: Bounded, along: Axes, term: Term) -> Bounded:
        """One that is masked with the most negative value has no weight, even if it overflows."""
        x, limit = self.closed(x), (term.operands[0].format or self.compute).max
        if not np.any(hidden := x.value < -limit / 2):
            return x
        hidden = hidden & (along.reduce(np.maximum, x.value) > -limit / 4)
        error = np.where(hidden, 0.0, x.error)
        return Bounded(np.where(hidden, -np.inf, x.value), 0.0, error, x.unjudged & ~hidden)

    def may_move_scores(self, shares: Bounded, x: Bounded, along: Axes, term: Term) -> Bounded:
        """What the scores' errors do to a softmax that was worked out without them. A share is
        greatest where its own score is highest and the others are lowest, so it stays within 0 to 1
        however large those errors are. An eighth more covers the roundings at the moved scores."""
        if not np.any((x := self.closed(x)).error):
            return shares

        def share(side: int) -> Any:
            top = along.reduce(np.maximum, x.value - side * x.error)
            own, same = (
                np.exp(np.minimum(x.value + s * x.error - top, 700)) for s in (side, -side)
            )
            return own / (own + np.maximum(along.sum(same) * (1 - side * 2.0**-40) - same, 0))

        shares = self.closed(shares)
        spread = np.fmax(np.fmax(share(1) - shares.value, shares.value - share(-1)), 0)
        moved = 1.125 * spread + np.minimum(10 * self.u * x.error, 0.125) * shares.size
        return Bounded(shares.value, 0.0, shares.error + moved, shares.unjudged)

    def _power(self, x: Bounded, exponent: float, ulps: float) -> Bounded:
        return _singular(super()._power(x, exponent, ulps), exponent < 0 and x.size == 0)

    def log(self, x: Bounded) -> Bounded:
        return _singular(super().log(x), x.size == 0)
