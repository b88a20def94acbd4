"""Double-double arrays, about 104 bits: the oracle for FP64 kernels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.numerics.formats import Array


@dataclass(frozen=True)
class DoubleDouble:
    """The unevaluated sum hi + lo. Where hi is NaN or infinite, lo is 0."""

    hi: Array
    lo: Array

    __array_ufunc__ = None  # so that `ndarray * self` comes here

    @classmethod
    def of(cls, values: Array) -> "DoubleDouble":
        return cls(values, np.zeros_like(values))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.hi.shape

    def __getitem__(self, index: Any) -> "DoubleDouble":
        return DoubleDouble(self.hi[index], self.lo[index])

    def __add__(self, other: Any) -> "DoubleDouble":
        hi, lo = _parts(other)
        total = self.hi + hi
        taken = total - self.hi
        error = (self.hi - (total - taken)) + (hi - taken)  # Knuth's two-sum
        return _normalised(total, error + (self.lo + lo))

    def __neg__(self) -> "DoubleDouble":
        return DoubleDouble(-self.hi, -self.lo)

    def __sub__(self, other: Any) -> "DoubleDouble":
        hi, lo = _parts(other)
        return self + DoubleDouble(-hi, -lo)

    def __mul__(self, other: Any) -> "DoubleDouble":
        hi, lo = _parts(other)
        product = self.hi * hi
        (a, b), (c, d) = _halves(self.hi), _halves(hi)
        error = ((a * c - product) + a * d + b * c) + b * d  # Dekker's two-product
        return _normalised(product, error + (self.hi * lo + self.lo * hi))

    __radd__ = __add__
    __rmul__ = __mul__

    def reciprocal(self) -> "DoubleDouble":
        guess = 1 / self.hi
        return _normalised(guess, -guess * (self * guess - 1.0).hi)  # a Newton step

    def rsqrt(self) -> "DoubleDouble":
        guess = 1 / np.sqrt(self.hi)
        return _normalised(guess, guess * (self * guess * guess - 1.0).hi / -2)

    def sum(self, axis: int, keepdims: bool = True) -> "DoubleDouble":
        """Adding and taking away a large power of two cuts each term at one place, so the
        leading pieces sum exactly (Rump, Ogita and Oishi). Two cuts leave a negligible rest."""
        rest, count = self.hi, self.shape[axis]
        parts = []
        for _ in range(2):
            largest = np.abs(rest).max(axis, keepdims=True)
            cut = np.ldexp(1.0, np.frexp(largest)[1] + count.bit_length() + 1)
            leading = (rest + cut) - cut
            parts.append(leading.sum(axis, keepdims=keepdims))
            rest = _finite(rest - leading)
        small = (rest + self.lo).sum(axis, keepdims=keepdims)
        total: DoubleDouble = DoubleDouble.of(parts[0]) + parts[1] + small
        return total

    def to_odd(self) -> Array:
        """The FP64 value that rounds to any narrower format as hi + lo would."""
        inexact_and_even = (self.lo != 0) & (self.hi.view(np.uint64) & 1 == 0)
        step = np.where(np.signbit(self.lo) == np.signbit(self.hi), 1, -1)
        odd: Array = (self.hi.view(np.int64) + step * inexact_and_even).view(np.float64)
        return odd


def leading(values: Any) -> Array:
    """The nearest FP64 values."""
    return values.hi if isinstance(values, DoubleDouble) else np.asarray(values)


def each_part(function: Callable[..., Any], *values: Any) -> Any:
    """Moves the elements of double-double arrays as the function does those of plain ones."""
    if not isinstance(values[0], DoubleDouble):
        return function(*values)
    return DoubleDouble(function(*(v.hi for v in values)), function(*(v.lo for v in values)))


def _parts(value: Any) -> tuple[Any, Any]:
    return (value.hi, value.lo) if isinstance(value, DoubleDouble) else (value, 0.0)


def _halves(value: Array) -> tuple[Array, Array]:
    scaled = value * (2.0**27 + 1)
    top = scaled - (scaled - value)
    return top, value - top


def _finite(values: Array) -> Array:
    finite = np.isfinite(values)
    return values if finite.all() else np.where(finite, values, 0.0)


def _normalised(value: Array, correction: Array) -> DoubleDouble:
    correction = _finite(correction)
    hi = value + correction
    return DoubleDouble(hi, _finite(correction - (hi - value)))
