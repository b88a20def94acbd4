"""Adds to the rules of `bounds.py` what depends on the range and the bits of the values:
underflow, overflow, infinities, and where no step can round."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opconform.numerics.bounds import MOST_TERMS, Bounded, Bounds, Rules, either, on_matrix_unit
from opconform.numerics.double_double import leading
from opconform.numerics.evaluation import INTEGERS, Along
from opconform.numerics.formats import FP32, Array, Format
from opconform.numerics.formula import Term


@dataclass(frozen=True)
class Extent:
    grid: Any = 0.0
    """A power of two that divides every term. NaN for an exact zero, which lies on any grid, and 0
    for a value that a kernel may have rounded."""
    peak: Any = None
    """Of a product: the greatest that any of its factors can make, which is Π max(1, |factor|)."""
    factors: Any = 1
    """How many multiplications can underflow, or more."""
    overflowed: Any = False
    """Where an exponential, or a sum with one, may be infinite. A reciprocal can still take it."""


def _lowest_bit(values: Any) -> Any:
    fraction, exponent = np.frexp(np.where(np.isfinite(values), values, 1.0))
    significand = np.ldexp(fraction, 53).astype(np.int64)
    bit = np.ldexp((significand & -significand).astype(np.float64), exponent - 53)
    return np.where(values == 0, np.nan, bit)


def _finite(values: Any) -> Any:
    return np.where(np.isfinite(values), values, 0.0)


def _extent(x: Bounded) -> Extent:
    return x.extent or Extent()


def _peak(x: Bounded) -> Any:
    peak = _extent(x).peak
    return np.maximum(_finite(x.reach), 1.0) if peak is None else peak


def _may_give_nan(infinite: Bounded, other: Bounded) -> Any:
    """Infinity times a sum that is multiplied out, or times what may have rounded to 0."""
    if not (found := np.isinf(infinite.size)).any():
        return False
    return found & (_may_be_zero(other) | (other.magnitude is not None) & (other.size > 0))


def _may_be_zero(x: Bounded) -> Any:
    return (x.error > 0) & (x.error >= x.size) & np.isfinite(x.size)


def _subnormal_alignment(a: Bounded, b: Bounded, along: Along, term: Term) -> Any:
    """The most that a matrix unit can take a product with a subnormal factor for.

    It aligns the terms by the sums of their factors' exponent fields, and a subnormal's is that of
    the least normal value. What it truncates from the others is then relative to that.
    """
    found, formats = 0.0, [operand.format for operand in term.operands]
    if not on_matrix_unit(term):
        return found
    for x, other, fmt, its in zip((a, b), (b, a), formats, formats[::-1], strict=True):
        assert fmt and its
        if (subnormal := (x.reach > 0) & (x.size - x.error < fmt.min_normal)).any():
            greatest = np.maximum(along.reduce(np.maximum, _finite(other.reach)), its.min_normal)
            held = along.reduce(np.logical_or, subnormal)
            found = np.maximum(found, held * fmt.min_normal * greatest)
    return found


def _keeps_grid(rule: Callable[..., Bounded]) -> Any:
    """For a rule that only chooses among its operands, after any condition."""

    def keeping(self: "RangeBounds", *operands: Bounded) -> Bounded:
        closed = [self.closed(x) for x in operands]
        grid = np.fmin(_extent(closed[-2]).grid, _extent(closed[-1]).grid)
        if len(closed) == 3:
            grid = np.where(closed[0].error > 0, 0.0, grid)
        return replace(rule(self, *closed), extent=Extent(grid))

    return keeping


class RangeBounds(Bounds):
    def __init__(
        self, compute: Format = FP32, rules: Rules = Rules(), left_open: Collection[str] = ()
    ) -> None:
        """`left_open` names the arguments whose infinities have no defined result."""
        super().__init__(compute, rules)
        self.left_open = left_open
        # The oracle's own double-double products have a smaller range than FP64.
        self.least, self.greatest = (
            max(compute.min_subnormal, 2.0**-990),
            min(compute.max, 2.0**990),
        )

    def _is_exact(self, x: Bounded) -> Any:
        """Where every term and partial sum is a multiple of the grid that the type holds."""
        return ~(x.reach >= _extent(x).grid / self.u)

    def _overflows(self, magnitude: Any) -> Any:
        return magnitude * (1 + 2.0**-5) > self.greatest

    def argument(self, values: Any, name: str = "") -> Bounded:
        x = super().argument(values)
        x.extent = Extent(_lowest_bit(leading(x.value)))
        x.unjudged = np.isinf(x.size) if name in self.left_open else False
        return x

    def summed(self, x: Bounded, may_be_exact: bool = False) -> Bounded:
        if not x.is_open:
            return x
        result = super().summed(x)
        exact = self._is_exact(x)
        if x.summands is not None:
            # A kernel may scale each term first, and can waive the one clause that forbids it. A
            # sum that is too long for the general bound has only this rule to be judged by.
            too_long = (x.summands > MOST_TERMS) & (self.rules.depth is None)
            trusted = exact & (too_long | self.rules.exact_sums | may_be_exact)
            result.absolute = np.where(trusted, 0.0, result.absolute)
            result.unjudged = np.where(trusted, x.unjudged, result.unjudged)
        result.unjudged = either(result.unjudged, _extent(x).overflowed)
        # A factor that is moved inside the sum can underflow in every term.
        factors = _extent(x).factors * np.maximum(x.terms if x.summands is None else x.summands, 1)
        result.extent = Extent(np.where(exact, _extent(x).grid, 0.0), _peak(x), factors)
        return result

    def closed(self, x: Bounded) -> Bounded:
        x = self.summed(x)
        extent = Extent(np.where(self._is_exact(x), _extent(x).grid, 0.0))
        result = super().closed(x)
        return replace(result, unjudged=either(x.unjudged, _extent(x).overflowed), extent=extent)

    def result(self, x: Bounded) -> Bounded:
        """Where no step can round, the error is 0."""
        exact, x = self._is_exact(x), self.closed(self.summed(x, may_be_exact=True))
        return replace(x, absolute=np.where(exact, 0.0, x.error), relative=0.0)

    def add(self, a: Bounded, b: Bounded) -> Bounded:
        result, (left, right) = super().add(a, b), map(_extent, (a, b))
        reach = _finite(a.reach) + _finite(b.reach)
        # Two terms round once, so a mask of the most negative value does not overflow.
        once = result.terms == 2 and result.summands is None
        large = reach >= self.greatest * (1 + self.u / 2) if once else self._overflows(reach)
        if np.any(both := left.overflowed & right.overflowed):  # ∞ − ∞ is NaN, even to a reciprocal
            opposed = np.signbit(leading(a.value)) != np.signbit(leading(b.value))
            result.unjudged = both & opposed | result.unjudged
        result.extent = Extent(
            np.fmin(left.grid, right.grid),
            _peak(a) + _peak(b),
            np.maximum(left.factors, right.factors),
            large | left.overflowed | right.overflowed,
        )
        return result

    def factors(self, a: Bounded, b: Bounded) -> tuple[Bounded, Bounded]:
        """What multiplies a sum can still be associated with the other operand's factors."""
        if not (a.is_open and b.is_open):
            return super().factors(a, b)
        a, b = (replace(self.closed(x), extent=x.extent) for x in map(self.summed, (a, b)))
        return a, b

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        a, b = self.factors(a, b)
        result, (left, right) = super().multiply(a, b), map(_extent, (a, b))
        peak, factors = _peak(a) * _peak(b), left.factors + right.factors
        # Each multiplication can lose half the least subnormal, which later factors then scale.
        lost = factors * result.terms * self.least * peak
        result.absolute = result.absolute + np.where((a.reach != 0) & (b.reach != 0), lost, 0.0)
        disputed = _may_give_nan(a, b) | _may_give_nan(b, a)
        overflows = self._overflows(peak) | left.overflowed | right.overflowed
        result.unjudged = overflows | disputed | result.unjudged
        grid = left.grid * right.grid
        result.extent = Extent(
            np.where(grid < self.compute.min_normal * peak, 0.0, grid), peak, factors
        )
        return result

    def reciprocal(self, x: Bounded) -> Bounded:
        """The reciprocal of what overflows is 0, and a subnormal one may be flushed."""
        huge = (x.size * self.compute.min_normal > 1 - 2.0**-5) & ~(x.reach > 2 * x.size)
        overflowed = _extent(x).overflowed & ~huge
        result = super().reciprocal(replace(x, extent=replace(_extent(x), overflowed=overflowed)))
        result.absolute = np.where(huge, result.size, 0.0)
        result.unjudged = self._overflows(_finite(result.size)) | result.unjudged
        return result

    def exp(self, x: Bounded) -> Bounded:
        result = super().exp(x)
        result.extent = Extent(overflowed=np.isfinite(x.size) & self._overflows(result.reach))
        return result

    def total(self, x: Bounded, along: Along, term: Term) -> Bounded:
        result, extent = super().total(x, along, term), _extent(x)
        reach = along.sum(_finite(x.reach))
        overflowed = self._overflows(reach)
        overflowed = overflowed | along.reduce(np.logical_or, extent.overflowed)
        if np.any(overflowed):  # ∞ − ∞ is NaN, even to a reciprocal
            rising, falling = (along.sum(np.fmax(s * leading(x.value), 0)) for s in (1, -1))
            result.unjudged = self._overflows(np.minimum(rising, falling)) | result.unjudged
        # A factor that is moved inside the sum may meet any of a term's own factors first.
        peak = np.maximum(
            np.maximum(reach, 1.0), along.reduce(np.maximum, _peak(x) * (x.reach != 0))
        )
        factors = along.reduce(np.maximum, extent.factors)
        result.extent = Extent(along.reduce(np.fmin, extent.grid), peak, factors, overflowed)
        return result

    def running_mean(self, total: Bounded, size: Bounded) -> Bounded:
        result = super().running_mean(total, size)
        result.absolute = result.absolute + np.where(total.reach != 0, size.size * self.least, 0.0)
        result.unjudged = either(result.unjudged, _extent(total).overflowed)
        return result

    def dot(self, a: Bounded, b: Bounded, along: Along, term: Term) -> Bounded:
        a, b = self.closed(a), self.closed(b)
        result = super().dot(a, b, along, term)
        # A matrix unit may flush a subnormal product.
        result.absolute = result.absolute + result.summands * self.compute.min_normal
        grid = along.reduce(np.fmin, _extent(a).grid) * along.reduce(np.fmin, _extent(b).grid)
        reach = along.dot(_finite(a.reach), _finite(b.reach))
        peak = along.reduce(np.maximum, _peak(a)) * along.reduce(np.maximum, _peak(b))
        for x, other in ((a, b), (b, a)):
            if (infinite := np.isinf(x.size)).any() and np.any(zero := _may_be_zero(other)):
                result.unjudged = (along.dot(infinite, zero) > 0) | result.unjudged
        grid = np.where(grid < self.compute.min_normal, 0.0, grid)
        if np.any(aligned := _subnormal_alignment(a, b, along, term)):
            lost = self.gamma(4 * result.summands) * aligned
            result.absolute = result.absolute + np.where(result.summands > 1, lost, 0.0)
            grid = np.where(aligned >= grid / self.u, 0.0, grid)
        result.extent = Extent(grid, np.maximum(reach, peak), overflowed=self._overflows(reach))
        return result

    def round_to(self, x: Bounded, fmt: Format) -> Bounded:
        result = super().round_to(x, fmt)
        result.extent = Extent(np.where(result.error == 0, _lowest_bit(leading(result.value)), 0.0))
        return result

    def may_round(self, x: Bounded, fmt: Format, ulps: float = 0.5) -> Bounded:
        result = super().may_round(x := self.closed(x), fmt, ulps)
        result.extent = Extent(np.where(result.error == 0, _extent(x).grid, 0.0))
        return result

    def take(self, x: Bounded, index: Array, axis: int) -> Bounded:
        x = self.closed(x)
        grid = INTEGERS.take(_extent(x).grid, index, axis)
        return replace(super().take(x, index, axis), extent=Extent(grid))

    maximum, where = _keeps_grid(Bounds.maximum), _keeps_grid(Bounds.where)
