"""The arithmetic in which each step gives its real value and the greatest error of a legal kernel.

Each rule passes on its operands' errors in full, and its docstring, which the spec prints, says
what it adds. The numerics primer derives them. They assume that nothing overflows or underflows:
`ranges.py` adds that, and finds where no step can round.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opconform.numerics.blocks import widened
from opconform.numerics.double_double import DoubleDouble, leading
from opconform.numerics.evaluation import INTEGERS, Along, erf
from opconform.numerics.formats import FP32, FP64, Array, Format
from opconform.numerics.formula import Term, exponential_in

MOST_TERMS = 2**18
"""A longer sum can be more than 1.6% off, so its bound would admit plain faults."""
MOST_RELATIVE_ERROR = 2.0**-2
"""The operand of a root, a reciprocal or a logarithm that is less certain may be 0."""
_MOST_RESCALINGS = 16


@dataclass(frozen=True)
class Rules:
    """What a verdict may assume of a call."""

    exact_sums: bool = False
    """A sum whose partial sums are all exact has no error, even if it is then scaled."""
    flush: bool = False
    """Zero may stand for a subnormal result, since another clause is about those."""
    any_data: bool = False
    """The inputs may lie outside the op's domain."""
    depth: int | None = None
    """The kernel's longest chain of additions."""


@dataclass(slots=True)
class Bounded:
    """A real value v, which a kernel has to within relative·|v| + absolute.

    A sum stays open until a step needs its value, since a kernel may add its terms in any order
    with those of an enclosing sum. Its additions are not yet in its error.
    """

    value: Any
    relative: Any = 0.0
    absolute: Any = 0.0
    unjudged: Any = False
    """Where the contract gives no result."""
    magnitude: Any = None
    """Of a sum, or a product with a sum multiplied out: Σ|term|, as large as a kernel has them."""
    terms: int = 1
    """How many terms of an open sum are written out in the formula."""
    summands: Any = None
    """How many non-zero terms it has from sums along an axis."""
    roundings_per_term: int = 1
    extent: Any = None
    """What `ranges.py` tracks."""
    multiplications: int = 0
    """Of a product with no sum in it: how many of its roundings are in `relative`."""
    _size: Any = field(default=None, init=False)

    @property
    def is_open(self) -> bool:
        return self.terms > 1 or self.summands is not None

    @property
    def size(self) -> Any:
        if self._size is None:
            self._size = np.abs(leading(self.value))
        return self._size

    @property
    def error(self) -> Any:
        if _is_zero(self.relative):
            return self.absolute
        return _plus(self.relative * self.size, self.absolute)

    @property
    def reach(self) -> Any:
        """The most that a kernel's terms can add up to."""
        return _plus(self.size, self.error) if self.magnitude is None else self.magnitude


def _is_zero(error: Any) -> bool:
    """Most errors are the number 0, and arrays need not be made of those."""
    return isinstance(error, float) and error == 0


def _plus(a: Any, b: Any) -> Any:
    return b if _is_zero(a) else a if _is_zero(b) else a + b


def either(a: Any, b: Any) -> Any:
    return b if a is False else a if b is False else a | b


def on_matrix_unit(dot: Term) -> bool:
    return all(operand.format and operand.format.precision <= 11 for operand in dot.operands)


def _marked(where: Any) -> Any:
    return where if where.any() else False


class Bounds:
    """u is the compute type's unit roundoff, and an ulp is at most 2u."""

    dtype = np.float64

    def __init__(self, compute: Format = FP32, rules: Rules = Rules()) -> None:
        self.compute, self.rules, self.u = compute, rules, compute.u

    def gamma(self, roundings: Any) -> Any:
        """γ(n): the relative error after n roundings."""
        first_order = np.minimum(roundings * self.u, 0.5)
        return first_order / (1 - first_order)

    def argument(self, values: Any, name: str = "") -> Bounded:
        values = widened(values) if np.ndim(values) else np.float64(values)
        return Bounded(DoubleDouble.of(values) if self.compute is FP64 else values)

    def constant(self, number: Any) -> Bounded:
        """u of a constant that the compute type does not hold."""
        result = self.argument(number)
        if np.count_nonzero(self.compute.dtype.type(number) != leading(result.value)):
            result.relative = self.u
        return result

    def summed(self, x: Bounded) -> Bounded:
        """An open sum as one term, with the error of its additions."""
        if not x.is_open:
            return x
        count, unjudged = x.terms, x.unjudged
        if x.summands is not None:
            depth = self.rules.depth
            count = count + (x.summands if depth is None else np.minimum(x.summands, depth + 1))
            unjudged = either(unjudged, _marked(count > MOST_TERMS))
        error = x.error
        if x.roundings_per_term > 1:
            added = self.gamma(x.roundings_per_term * count) * x.magnitude
        elif x.summands is None and count == 2:
            added = self.u * _plus(x.size, error)
        else:
            # Before the last addition, a term passes through at most n − 2.
            added = self.gamma(np.maximum(count - 2, 0)) * x.magnitude
            added = added + (count > 1) * self.u * _plus(x.size + added, error)
        return Bounded(x.value, 0.0, _plus(error, added), unjudged, x.magnitude + added)

    def closed(self, x: Bounded) -> Bounded:
        """A value as the operand of a function, which cannot be multiplied out."""
        x = self.summed(x)
        if _is_zero(error := x.error):
            return x
        error = np.where(np.isfinite(x.size), error, 0.0)  # IEEE 754 gives those exactly
        return Bounded(x.value, 0.0, error, x.unjudged)

    def result(self, x: Bounded) -> Bounded:
        """What the store rounds."""
        return self.summed(x)

    def negate(self, x: Bounded) -> Bounded:
        return replace(x, value=-x.value)

    def add(self, a: Bounded, b: Bounded) -> Bounded:
        """For n terms, with nested sums flattened: γ(n − 2)·Σ|term| + u·|sum|. That admits any
        order, and a product multiplied out."""
        counts = [x.summands for x in (a, b) if x.summands is not None]
        return Bounded(
            a.value + b.value,
            0.0,
            _plus(a.error, b.error),
            either(a.unjudged, b.unjudged),
            a.reach + b.reach,
            a.terms + b.terms,
            sum(counts[1:], counts[0]) if counts else None,
            max(a.roundings_per_term, b.roundings_per_term),
        )

    def subtract(self, a: Bounded, b: Bounded) -> Bounded:
        return self.add(a, self.negate(b))

    def shift(self, x: Bounded, greatest: Bounded) -> Bounded:
        """u·|x − max|. It is rounded once, before anything else is added to it."""
        return self.closed(self.subtract(self.closed(x), greatest))

    def factors(self, a: Bounded, b: Bounded) -> tuple[Bounded, Bounded]:
        """A product of two sums is not multiplied out: E[x²] − E[x]² is no way to a variance."""
        if a.is_open and b.is_open:
            return self.closed(a), self.closed(b)
        a, b = (x if x.summands is None else self.summed(x) for x in (a, b))
        return a, b

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        """u of its magnitude, which for a factor that is a sum is Σ|term|. That admits any
        association, a factor moved inside a sum, and a fused multiply-add."""
        a, b = self.factors(a, b)
        value, unjudged = a.value * b.value, either(a.unjudged, b.unjudged)
        relative = _compounded(a.relative, b.relative)
        absolute = 0.0 if _is_zero(a.absolute) else a.absolute * _plus(b.size, b.error)
        if not _is_zero(b.absolute):
            absolute = _plus(absolute, b.absolute * (1 + a.relative) * a.size)
        earlier = a.multiplications + b.multiplications
        if a.magnitude is None and b.magnitude is None:
            relative, absolute = _compounded(relative, self.u), absolute * (1 + self.u)
            return Bounded(value, relative, absolute, unjudged, multiplications=earlier + 1)
        terms = a.terms * b.terms
        magnitude = a.reach * b.reach * (1 + 2 * terms * self.u)  # with the roundings to come
        absolute = _plus(absolute, self.u * magnitude)
        if earlier:  # those factors may go into the sum one by one, and round in each term
            absolute = absolute + self.gamma(earlier) * (magnitude - np.abs(leading(value)))
        return Bounded(value, relative, absolute, unjudged, magnitude, terms)

    def reciprocal(self, x: Bounded) -> Bounded:
        return self._power(x, -1.0, ulps=2)

    def divide(self, a: Bounded, b: Bounded) -> Bounded:
        """2.5 ulps, which admits a product with a reciprocal."""
        quotient = self.multiply(a, self.reciprocal(b))
        if quotient.terms > 1:  # each term may be divided, with an error of its own
            quotient.absolute = quotient.absolute + 4 * self.u * quotient.magnitude
        return quotient

    def mean(self, total: Bounded, size: Bounded) -> Bounded:
        return self.divide(total, size)

    def running_mean(self, total: Bounded, size: Bounded) -> Bounded:
        """γ(D + 6·(1 + ln D))·mean|x| in place of the errors of the sum and the division. That
        admits Welford's method, which rounds at every element, zero or not."""
        count = float(size.size)
        roundings = np.maximum(count, total.summands) + 6 * (1 + math.log(count))
        error = _plus(total.error, self.gamma(roundings) * total.magnitude)
        unjudged = either(total.unjudged, np.bool_(count > MOST_TERMS))
        return Bounded(total.value / count, 0.0, error / count, unjudged)

    def total(self, x: Bounded, along: Along, term: Term) -> Bounded:
        """For its n non-zero terms, as for any sum: γ(n − 2)·Σ|term| + u·|sum|. A sum of
        exponentials adds γ(8n)·Σ|term|, which admits a running maximum that rescales it."""
        reach = x.reach
        count = x.terms if x.summands is None else x.terms + x.summands
        magnitude = along.sum(reach)
        if x.magnitude is None and np.ndim(x.relative) == 0 and _is_zero(x.absolute):
            error = magnitude * x.relative
        else:
            error = along.sum(np.broadcast_to(x.error, reach.shape))
        summands = along.sum((reach != 0) * count)
        return Bounded(
            along.sum(x.value),
            0.0,
            error + _rescaling(term, summands) * magnitude,
            along.reduce(np.logical_or, x.unjudged),
            magnitude,
            0,
            summands,
            8 if exponential_in(term.operands[0]) else x.roundings_per_term,
        )

    def dot(self, a: Bounded, b: Bounded, along: Along, term: Term) -> Bounded:
        """That of its products and of their sum. With operands of 11 bits or fewer the sum adds
        γ(4n)·Σ|term|, which admits a matrix unit that truncates each term and partial sum. With
        exponentials as weights it adds γ(7n)·Σ|term| more, for a running maximum."""
        a, b = self.closed(a), self.closed(b)
        magnitude = along.dot(a.reach, b.reach) * (1 + self.u)
        error = self.u * magnitude
        for x, other in ((a, b.size), (b, a.reach)):
            if not _is_zero(x.error):
                error = error + along.dot(x.error, other)
        summands = along.dot(a.reach != 0, b.reach != 0)
        return Bounded(
            along.dot(a.value, b.value),
            0.0,
            error + _rescaling(term, summands) * magnitude,
            either(*(along.reduce(np.logical_or, x.unjudged) for x in (a, b))),
            magnitude,
            0,
            summands,
            (4 if on_matrix_unit(term) else 1) + (7 if exponential_in(term.operands[0]) else 0),
        )

    def _uncertainty(self, x: Bounded) -> tuple[Any, Any]:
        """The relative error of a closed value, and where that leaves it unjudged."""
        if _is_zero(x.error):
            return 0.0, x.unjudged
        ratio = np.where(x.error > 0, x.error / x.size, 0.0)
        singular = _marked(ratio > MOST_RELATIVE_ERROR)
        return np.minimum(ratio, MOST_RELATIVE_ERROR), either(x.unjudged, singular)

    def _power(self, x: Bounded, exponent: float, ulps: float) -> Bounded:
        x = self.closed(x)
        ratio, unjudged = self._uncertainty(x)
        inherited = np.abs(np.expm1(exponent * np.log1p(-ratio)))  # the lower end moves it further
        if isinstance(x.value, DoubleDouble):
            value = x.value.reciprocal() if exponent == -1 else x.value.rsqrt()
        else:
            value = 1 / x.value if exponent == -1 else np.sqrt(x.value) ** (2 * exponent)
        return Bounded(value, _compounded(inherited, 2 * ulps * self.u), 0.0, unjudged)

    def sqrt(self, x: Bounded) -> Bounded:
        """3 ulps."""
        return self._power(x, 0.5, ulps=3)

    def rsqrt(self, x: Bounded) -> Bounded:
        """2 ulps, which admits a division by the correctly rounded root."""
        return self._power(x, -0.5, ulps=2)

    def exp(self, x: Bounded) -> Bounded:
        """3 + 2·|x| ulps, which admits exp2(x·log₂e). A subnormal result may be flushed."""
        x = self.closed(x)
        value = np.exp(x.value)
        own = 2 * self.u * (3 + 2 * np.minimum(x.reach, 200.0))  # by then it is 0 or infinite
        tiny = x.value - x.error < math.log(self.compute.min_normal) + 2.0**-5
        subnormal = np.where(tiny & (value > 0), value + 3 * self.compute.min_subnormal, 0.0)
        # Far below the least subnormal even a large error in x changes nothing.
        error = np.where(x.value + x.error < -200, 0.0, x.error)
        relative = _compounded(np.expm1(np.minimum(error, 100.0)), own)
        return Bounded(value, relative, subnormal, either(x.unjudged, _marked(error > 100)))

    def approximate_exp(self, x: Bounded) -> Bounded:
        """That of exp, and 2⁻¹³ of its value. A running maximum may rescale a term of a sum with
        it up to 16 times."""
        result = self.exp(x)
        result.relative = _compounded(result.relative, 2.0**-13)
        return result

    def log(self, x: Bounded) -> Bounded:
        """3 ulps, and 2⁻²¹."""
        x = self.closed(x)
        ratio, unjudged = self._uncertainty(x)
        absolute = -np.log1p(-ratio) * (1 + 6 * self.u) + 2.0**-21
        return Bounded(np.log(x.value), 6 * self.u, absolute, unjudged)

    def _sigmoidal(self, function: Any, x: Bounded) -> Bounded:
        x = self.closed(x)
        # It is odd and flattens away from 0, so the end nearer to 0 moves it further.
        inherited = 0.0 if _is_zero(x.error) else function(x.size) - function(x.size - x.error)
        return Bounded(function(x.value), 0.0, inherited + 2.0**-19, x.unjudged)

    def tanh(self, x: Bounded) -> Bounded:
        """2⁻¹⁹, which admits a tanh that is built from exp."""
        return self._sigmoidal(np.tanh, x)

    def approximate_tanh(self, x: Bounded) -> Bounded:
        """2⁻¹¹, which admits a GPU's tanh instruction."""
        result = self.tanh(x)
        result.absolute = result.absolute + 2.0**-11
        return result

    def erf(self, x: Bounded) -> Bounded:
        """2⁻¹⁹, which admits Abramowitz and Stegun's polynomial."""
        return self._sigmoidal(erf, x)

    def round_to(self, x: Bounded, fmt: Format) -> Bounded:
        """Nothing but the rounding of both ends of its operand's interval."""
        x = self.closed(x)
        low, high = (_rounded(leading(x.value) + side * x.error, fmt) for side in (-1, 1))
        if self.rules.flush:  # as hardware that flushes subnormals would
            tiny = x.size - x.error < fmt.min_normal
            low, high = np.where(tiny, np.fmin(low, 0), low), np.where(tiny, np.fmax(high, 0), high)
        agree = (low == high) | np.isnan(low) & np.isnan(high)
        middle = np.where(agree, low, (low + high) / 2)
        return Bounded(
            DoubleDouble.of(middle) if self.compute is FP64 else middle,
            0.0,
            np.where(agree, 0.0, (high - low) / 2),
            either(x.unjudged, _marked(~agree & ~np.isfinite(middle))),
        )

    def may_round(self, x: Bounded, fmt: Format, ulps: float = 0.5) -> Bounded:
        """Half an ulp of that format, but no more than the way to a value that it holds."""
        x = self.closed(x)
        overflows = np.isfinite(x.size) & (x.reach > fmt.max)
        spacing = fmt.ulp(np.atleast_1d(x.reach)).reshape(np.shape(x.reach))
        added = np.where(x.reach != 0, ulps * spacing, 0.0)
        if ulps < 1:
            added = np.fmin(
                added, np.abs(_rounded(leading(x.value), fmt) - leading(x.value)) + x.error
            )
        else:
            added = np.where((_rounded(x.size, fmt) == x.size) & (x.error == 0), 0.0, added)
        if self.rules.flush:
            added = np.where(x.size - x.error < fmt.min_normal, np.fmax(added, x.reach), added)
        return Bounded(x.value, 0.0, x.error + added, either(x.unjudged, _marked(overflows)))

    def may_truncate(self, x: Bounded, fmt: Format) -> Bounded:
        """An ulp of that format."""
        return self.may_round(x, fmt, ulps=1.0)

    def may_round_weights(
        self, x: Bounded, least: Bounded, fmt: Format, ulps: float = 0.5
    ) -> Bounded:
        """The format's unit roundoff of its value, or half the least subnormal, as a running
        maximum may have put it in any binade. In a row of equal scores the weights are 1, and
        there it adds nothing."""
        x = self.closed(x)
        relative = 2 * ulps * fmt.u
        if ulps < 1:
            relative = np.fmin(relative, 1 - least.value + least.error + x.error)
        lost = fmt.min_normal if self.rules.flush else ulps * fmt.min_subnormal
        added = relative * x.reach + np.where(x.value < fmt.min_normal, np.fmin(lost, x.reach), 0.0)
        return Bounded(x.value, 0.0, x.error + added, x.unjudged)

    def may_truncate_weights(self, x: Bounded, least: Bounded, fmt: Format) -> Bounded:
        """Twice the format's unit roundoff of its value."""
        return self.may_round_weights(x, least, fmt, ulps=1.0)

    def rounded_once(self, x: Bounded) -> Bounded:
        return self.closed(x)

    def in_base_two(self, x: Bounded) -> Bounded:
        """4u·Σ|term|, which admits log₂e folded into the scale."""
        x = self.summed(x)
        return self.closed(replace(x, absolute=x.absolute + 4 * self.u * x.reach))

    def cancels(self, x: Bounded) -> Bounded:
        return Bounded(x.value, unjudged=x.unjudged)

    def absolute(self, x: Bounded) -> Bounded:
        x = self.closed(x)
        return replace(x, value=x.size)

    def _greatest(self, greatest: Any, operands: list[Bounded], unjudged: Any) -> Bounded:
        """An operand that is clearly less than another passes on none of its error."""
        value = greatest(*(x.value for x in operands))
        if all(_is_zero(x.error) for x in operands):
            return Bounded(value, unjudged=unjudged)
        low, high = (greatest(*(x.value + side * x.error for x in operands)) for side in (-1, 1))
        error = np.where(np.isfinite(value), np.maximum(value - low, high - value), 0.0)
        return Bounded(value, 0.0, error, unjudged)

    def maximum(self, a: Bounded, b: Bounded) -> Bounded:
        a, b = self.closed(a), self.closed(b)
        return self._greatest(np.maximum, [a, b], either(a.unjudged, b.unjudged))

    def minimum(self, a: Bounded, b: Bounded) -> Bounded:
        return self.negate(self.maximum(self.negate(a), self.negate(b)))

    def amax(self, x: Bounded, along: Along, term: Term) -> Bounded:
        x = self.closed(x)
        unjudged = along.reduce(np.logical_or, x.unjudged)
        return self._greatest(lambda values: along.reduce(np.maximum, values), [x], unjudged)

    def _compared(self, holds: np.ufunc, a: Bounded, b: Bounded) -> Bounded:
        """1 or 0, with an error of 1 where it could go either way."""
        a, b = self.closed(a), self.closed(b)
        error = a.error + b.error
        uncertain = (error > 0) & (np.abs(a.value - b.value) <= error)
        truth = holds(a.value, b.value) * 1.0
        return Bounded(truth, 0.0, uncertain * 1.0, either(a.unjudged, b.unjudged))

    def greater(self, a: Bounded, b: Bounded) -> Bounded:
        return self._compared(np.greater, a, b)

    def greater_equal(self, a: Bounded, b: Bounded) -> Bounded:
        return self._compared(np.greater_equal, a, b)

    def less(self, a: Bounded, b: Bounded) -> Bounded:
        return self._compared(np.less, a, b)

    def less_equal(self, a: Bounded, b: Bounded) -> Bounded:
        return self._compared(np.less_equal, a, b)

    def equal(self, a: Bounded, b: Bounded) -> Bounded:
        return self._compared(np.equal, a, b)

    def where(self, condition: Bounded, a: Bounded, b: Bounded) -> Bounded:
        """Nothing, but both sides are allowed where the comparison could go either way."""
        a, b, holds = self.closed(a), self.closed(b), condition.value != 0
        error = np.where(holds, a.error, b.error)
        unjudged = np.where(holds, a.unjudged, b.unjudged) | condition.unjudged
        if np.any(uncertain := condition.error > 0):
            across = np.abs(a.value - b.value) + np.where(holds, b.error, a.error)
            error = np.where(uncertain, np.maximum(error, across), error)
            unjudged = unjudged | uncertain & (a.unjudged | b.unjudged | ~np.isfinite(across))
        return Bounded(np.where(holds, a.value, b.value), 0.0, error, _marked(unjudged))

    def take(self, x: Bounded, index: Array, axis: int) -> Bounded:
        x = self.closed(x)
        value, error, unjudged = (
            INTEGERS.take(part, index, axis) for part in (x.value, x.error, x.unjudged)
        )
        return Bounded(value, 0.0, error, unjudged)


def _rescaling(term: Term, summands: Any) -> Any:
    """The relative error that a running maximum adds to a sum of approximate exponentials."""
    if exponential_in(term.operands[0]) != "approximate_exp":
        return 0.0
    return np.expm1(2.0**-13 * np.clip(summands - 1, 0, _MOST_RESCALINGS))


def _compounded(a: Any, b: Any) -> Any:
    """(1 + a)·(1 + b) − 1, without the cancellation."""
    return b if _is_zero(a) else a if _is_zero(b) else a * (1 + b) + b


def _rounded(values: Any, fmt: Format) -> Array:
    return fmt.round(np.atleast_1d(values)).reshape(np.shape(values))
