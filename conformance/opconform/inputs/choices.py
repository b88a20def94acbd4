"""Where an input's choices come from.

Every clause draws in two ways. Hypothesis makes each choice of the calls that it adds, so it can
steer and shrink them. A listed shape takes its variants in turn and its values from NumPy, which
fills a large array thousands of times faster.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from hypothesis import strategies as st
from numpy.random import Generator

from opconform.numerics.formats import FP64, Array, Format
from opconform.spec import Shape

T = TypeVar("T")

SMALL_ARRAY = 16
"""Hypothesis draws each element of an array up to this size, and a seed for a larger one."""


class Source(Protocol):
    def variant(self, count: int) -> int: ...

    def integer(self, low: int, high: int) -> int: ...

    def integers(self, low: int, high: int, shape: Shape) -> Array: ...

    def floats(self, fmt: Format, low: int, high: int, shape: Shape) -> Array: ...


class RandomSource:
    def __init__(self, rng: Generator, case_index: int = 0) -> None:
        self.rng, self.case_index = rng, case_index

    def variant(self, count: int) -> int:
        return self.case_index % count

    def integer(self, low: int, high: int) -> int:
        return low + int(self.rng.random() * (high - low))

    def integers(self, low: int, high: int, shape: Shape) -> Array:
        return self.rng.integers(low, high, shape)

    def floats(self, fmt: Format, low: int, high: int, shape: Shape) -> Array:
        """Every bit pattern is as likely. The lowest bit that is drawn becomes the sign."""
        bits = self.rng.integers(2 * fmt.power_bits(low), 2 * fmt.power_bits(high), shape, fmt.uint)
        return np.asarray(bits >> 1 | bits << 8 * fmt.size - 1).view(fmt.dtype)


class Seeder:
    """Gives each case a generator. Making a new one would take as long as drawing a small call."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._state = self._rng.bit_generator.state

    def source(self, key: object, case_index: int) -> RandomSource:
        """It is good until the next."""
        digest = hashlib.blake2b(repr((key, case_index)).encode(), digest_size=16).digest()
        self._state["state"]["state"] = int.from_bytes(digest)
        self._rng.bit_generator.state = self._state
        return RandomSource(self._rng, case_index)


class HypothesisSource:
    def __init__(self, draw: Callable[[st.SearchStrategy[Any]], Any]) -> None:
        self.draw = draw

    def variant(self, count: int) -> int:
        return self.integer(0, count)

    def integer(self, low: int, high: int) -> int:
        return int(self.draw(_integers(low, high)))

    def integers(self, low: int, high: int, shape: Shape) -> Array:
        if math.prod(shape) > SMALL_ARRAY:
            return self._seeded().integers(low, high, shape)
        return self._array(_integers(low, high), np.int64, shape)

    def floats(self, fmt: Format, low: int, high: int, shape: Shape) -> Array:
        if math.prod(shape) > SMALL_ARRAY:
            return self._seeded().floats(fmt, low, high, shape)
        negative = self.integer(0, 2 ** math.prod(shape)) >> np.arange(math.prod(shape)) & 1
        signs = 1 - 2 * negative.reshape(shape)
        return fmt.array(signs * self._array(_magnitudes(fmt, low, high), np.float64, shape))

    def _array(self, elements: st.SearchStrategy[Any], dtype: type, shape: Shape) -> Array:
        return np.array([self.draw(elements) for _ in range(math.prod(shape))], dtype).reshape(
            shape
        )

    def _seeded(self) -> RandomSource:
        return RandomSource(np.random.default_rng(self.integer(0, 2**24)))


@functools.lru_cache(maxsize=4096)
def _integers(low: int, high: int) -> st.SearchStrategy[int]:
    return st.integers(low, high - 1)


@functools.cache
def _magnitudes(fmt: Format, low: int, high: int) -> st.SearchStrategy[float]:
    greatest = np.array(fmt.power_bits(high) - 1, fmt.uint).view(fmt.dtype)
    return st.floats(2.0**low, float(greatest), width=64 if fmt is FP64 else 32)


class Choices:
    """The choices that strategies are built from. Each shrinks toward its first option."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.integer, self.integers, self.floats = source.integer, source.integers, source.floats

    def variant(self, *options: T) -> T:
        """Listed shapes take the options in turn, and a clause's first large one the first."""
        return options[self.source.variant(len(options))]

    def pick(self, *options: T) -> T:
        return options[self.integer(0, len(options))]

    def picks(self, options: Sequence[Any] | Array, shape: Shape) -> Array:
        return np.asarray(np.asarray(options)[self.integers(0, len(options), shape)])

    def flags(self, probability: float, shape: Shape) -> Array:
        return np.asarray(self.integers(0, 256, shape) >= 256 * (1 - probability))

    def uniform(self, low: float, high: float, shape: Shape) -> Array:
        return np.asarray(low + self.integers(0, 2**24, shape) * ((high - low) / 2**24))

    def permutation(self, count: int) -> Array:
        return np.argsort(self.integers(0, 2**24, (count,)), kind="stable")
