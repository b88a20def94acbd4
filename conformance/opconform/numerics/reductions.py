"""Which elements a traced reduction joins. Each kind is an `Along` for the rules of `bounds.py`."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.numerics.formats import Array, wide


@dataclass(frozen=True)
class Axes:
    """Some axes of an array of this shape. They are kept, with length 1."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    def sum(self, terms: Any) -> Any:
        return np.broadcast_to(terms, self.shape).sum(self.axes, keepdims=True)

    def reduce(self, ufunc: np.ufunc, values: Any) -> Any:
        if not np.ndim(values):
            return values
        return ufunc.reduce(np.broadcast_to(values, self.shape), self.axes, keepdims=True)


@dataclass(frozen=True)
class Prefixes:
    """Each element and those before it along an axis."""

    shape: tuple[int, ...]
    axis: int

    @property
    def count(self) -> int:
        return self.shape[self.axis]

    def sum(self, terms: Any) -> Any:
        return np.broadcast_to(terms, self.shape).cumsum(self.axis)

    def reduce(self, ufunc: np.ufunc, values: Any) -> Any:
        if not np.ndim(values):
            return values
        return ufunc.accumulate(np.broadcast_to(values, self.shape), self.axis)


@dataclass(frozen=True, eq=False)
class Windows:
    """The windows of a pool along one axis. Each has `lengths` elements, `step` apart."""

    shape: tuple[int, ...]
    axis: int
    starts: Array
    lengths: Array
    step: int = 1

    @property
    def places(self) -> Array:
        """A row for each window. A short one repeats its last element."""
        steps = np.minimum(np.arange(max(self.lengths.max(), 1)), self.lengths[:, None] - 1)
        places: Array = self.starts[:, None] + self.step * steps
        return places.clip(0, self.shape[self.axis] - 1)

    def sum(self, terms: Any) -> Any:
        terms, later = np.broadcast_to(terms, self.shape), len(self.shape) - self.axis - 1
        lengths = self.lengths.reshape(-1, *[1] * later)
        return sum(
            np.where(at < lengths, terms.take(places, self.axis), 0.0)
            for at, places in enumerate(self.places.T)
        )

    def reduce(self, ufunc: np.ufunc, values: Any) -> Any:
        if not np.ndim(values):
            return values
        values = np.broadcast_to(values, self.shape)
        return functools.reduce(ufunc, (values.take(places, self.axis) for places in self.places.T))


@dataclass(frozen=True, eq=False)
class Bins:
    """The elements that a scatter adds to each place of its result."""

    shape: tuple[int, ...]
    places: Array
    """For each element, where it goes in the flattened result."""

    def sum(self, terms: Any) -> Any:
        terms = np.broadcast_to(terms, self.places.shape).ravel()
        return wide(np.bincount(self.places.ravel(), terms, math.prod(self.shape))).reshape(
            self.shape
        )

    def reduce(self, ufunc: np.ufunc, values: Any) -> Any:
        if values is False:
            return values
        empty = False if ufunc is np.logical_or else np.nan if ufunc is np.fmin else -np.inf
        found = np.full(math.prod(self.shape), empty)
        ufunc.at(found, self.places.ravel(), np.broadcast_to(values, self.places.shape).ravel())
        return found.reshape(self.shape)


@dataclass(frozen=True)
class Bilinear:
    """Any sum of products with one factor from each of two arrays, such as a convolution."""

    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    function: Callable[[Array, Array], Array]

    def dot(self, a: Any, b: Any) -> Array:
        a, b = map(np.broadcast_to, (a, b), self.shapes)
        return self.function(a.astype(np.float64, "C"), b.astype(np.float64, "C"))

    def reduce(self, ufunc: np.ufunc, values: Any) -> Any:
        """Over the whole operand, which errs on the side of a wider bound."""
        return ufunc.reduce(values, None) if np.ndim(values) else values
