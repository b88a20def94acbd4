"""Large arrays that are made of a few distinct rows and columns.

The oracle works on the distinct ones alone, so a large call costs it no more than a small one.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.numerics.blocks import Index, blocks, chunks, whole
from opconform.numerics.formats import Array, bits_of

_PERIOD = 70_019
"""A longer axis repeats its pattern. No tile or wrapped index is a multiple of this prime."""
_PIECE_BYTES = 2**19


@dataclass(frozen=True, eq=False)
class Repeats:
    """Which of the distinct slices lies at each position along an axis.

    Some are *single*: they lie at one position, at an end of the axis, where a chunk of it may
    begin or end, or anywhere. The others fill the rest in a random order, so that a slice that is
    read from or written to the wrong place shows.
    """

    size: int
    pattern: Array
    """Two periods of the slices that fill, in a narrow type since many of these are kept."""
    singles: Array
    """The numbers of the single slices, which include the first and the last."""
    places: Array
    """Where those lie, in rising order."""
    counts: Array
    """How often each slice occurs."""
    firsts: Array
    """Where each slice occurs first."""

    def slices(self, at: slice) -> Array:
        if at.stop - at.start > _PERIOD:
            parts = (slice(at.start + p.start, at.start + p.stop) for p in self._periods(at))
            return np.concatenate([self.slices(part) for part in parts])
        phase = at.start % _PERIOD
        found: Array = self.pattern[phase : phase + at.stop - at.start].astype(np.intp)
        inside = slice(*self.places.searchsorted([at.start, at.stop]))
        found[self.places[inside] - at.start] = self.singles[inside]
        return found

    @staticmethod
    def _periods(at: slice) -> list[slice]:
        return chunks(at.stop - at.start, _PERIOD)


@functools.lru_cache(maxsize=2048)
def seams(size: int) -> Array:
    """The positions on both sides of those where a first or last chunk, or a share, may begin."""
    powers = 2 ** np.arange(1, size.bit_length())
    starts = np.concatenate([powers, (size - 1) // powers * powers, size // np.arange(2, 5)])
    found: Array = np.unique(np.concatenate([starts, starts - 1]).clip(0, size - 1))
    found.flags.writeable = False
    return found


@functools.lru_cache(maxsize=2048)
def repeats(size: int, distinct: int, seed: int) -> Repeats:
    """`size` must be at least twice `distinct`, and that at least 6."""
    rng, period = np.random.default_rng([seed, size, distinct]), min(size, _PERIOD)
    wanted = [0, size - 1], rng.permutation(seams(size)), rng.integers(size, size=distinct)
    places = np.sort(list(dict.fromkeys(np.concatenate(wanted).tolist()))[: distinct * 3 // 7])
    singles = np.linspace(0, distinct - 1, places.size).astype(np.intp)
    filling = np.delete(np.arange(distinct), singles)
    # One shuffle after another, so that every slice occurs and neighbours rarely agree.
    free = np.delete(np.arange(period), places[places < period])
    shuffles = rng.permuted(np.tile(filling, (-(-free.size // filling.size), 1)), axis=1)
    pattern = np.full(period, filling[0])
    pattern[free] = shuffles.ravel()[: free.size]
    firsts = np.empty(distinct, np.intp)
    firsts[singles], firsts[shuffles[0]] = places, free[: filling.size]
    counts = np.bincount(pattern, minlength=distinct) * (size // period)
    counts += np.bincount(pattern[: size % period], minlength=distinct)
    counts -= np.bincount(pattern[places % period], minlength=distinct)
    counts[singles] = 1
    periods = np.tile(pattern.astype(np.min_scalar_type(distinct)), 1 + (size > period))
    return Repeats(size, periods, singles, places, counts, firsts)


class Repeated:
    """An array that is held as its distinct slices. Indexing by slices gives a NumPy array."""

    def __init__(self, distinct: Array, along: Sequence[Repeats | None]) -> None:
        self.distinct, self.along, self.dtype = distinct, along, distinct.dtype
        self.shape = tuple(
            each.size if each else size for each, size in zip(along, distinct.shape, strict=True)
        )
        self.size, self.itemsize = math.prod(self.shape), distinct.itemsize
        self.ndim, self.nbytes = distinct.ndim, self.size * self.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[whole(self.shape)], dtype)

    def __getitem__(self, index: Index) -> Array:
        return _taken(bits_of(self.distinct), self.along, index).view(self.dtype)

    def place_of(self, index: Sequence[Array]) -> tuple[Array, ...]:
        """Where the elements at these positions lie among the distinct ones."""
        return tuple(
            each.slices(slice(int(at.min()), int(at.max()) + 1))[at - at.min()] if each else at
            for each, at in zip(self.along, index, strict=True)
        )


def _taken(array: Array, along: Sequence[Repeats | None], index: Index) -> Array:
    """The inner axes go first, while the outer ones are still short."""
    array = array[tuple(slice(None) if each else at for each, at in zip(along, index, strict=True))]
    for axis, each in reversed(list(enumerate(along))):
        if each:
            array = array.take(each.slices(slice(*index[axis].indices(each.size)[:2])), axis)
    return array


def pieces(array: Array | Repeated) -> Iterator[tuple[Index, Array]]:
    """The array's bits, in pieces that stay in cache."""
    if not isinstance(array, Repeated):
        bits = bits_of(array)
        yield from ((index, bits[index]) for index in blocks(array.shape, 2**22))
        return
    outer = next(axis for axis, each in enumerate(array.along) if each)
    along, everything = array.along[outer], list(whole(array.shape))
    inner = [None if axis == outer else each for axis, each in enumerate(array.along)]
    rows = _taken(bits_of(array.distinct), inner, tuple(everything))
    step = min(max(1, _PIECE_BYTES * array.shape[outer] // array.nbytes), _PERIOD)
    assert along is not None
    for chunk in chunks(array.shape[outer], step):
        everything[outer] = chunk
        yield tuple(everything), rows.take(along.slices(chunk), outer)


def holds(array: Array, expected: Array | Repeated) -> bool:
    """Whether the two have the same bits."""
    if array.nbytes <= _PIECE_BYTES // 8 and not isinstance(expected, Repeated):
        return array.tobytes() == expected.tobytes()
    return all(np.array_equal(bits_of(array)[index], piece) for index, piece in pieces(expected))


def first_occurrences(array: Array, along: Sequence[Repeats | None]) -> Array:
    """Of an array that should repeat in this way, each distinct slice where it first occurs."""
    for axis, each in enumerate(along):
        if each:
            array = bits_of(array).take(each.firsts, axis).view(array.dtype)
    return array
