"""Evaluates a formula for one element in exact rationals, and rounds as a legal kernel may.

Nothing here comes from the oracle. A number is a Fraction, or a float if it is infinite or NaN.
"""

import functools
import itertools
import math
import operator
from fractions import Fraction

import mpmath

from exact import round_exactly
from opconform.numerics.formats import FP32, FP64

_COMPARISONS = {
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
}
_AT_INFINITIES = {
    "sqrt": (math.nan, math.inf),
    "rsqrt": (math.nan, 0),
    "reciprocal": (0, 0),
    "exp": (0, math.inf),
    "log": (math.nan, math.inf),
    "tanh": (-1, 1),
    "erf": (-1, 1),
}
_FUNCTIONS = {"rsqrt": lambda x: 1 / mpmath.sqrt(x), "reciprocal": lambda x: 1 / x}


def number(value):
    return Fraction(value) if math.isfinite(value) else float(value)


def _special(*values):
    return any(isinstance(value, float) for value in values)


def _sign(value):
    return value if _special(value) else float((value > 0) - (value < 0))


def plus(a, b):
    return _sign(a) + _sign(b) if _special(a, b) else a + b


def times(a, b):
    return _sign(a) * _sign(b) if _special(a, b) else a * b


def nearest(value, fmt):
    return value if _special(value) else number(round_exactly(value, fmt))


def ulp(value, fmt):
    exponent = math.frexp(value)[1] - 1 if value else fmt.emin
    return Fraction(2) ** (max(exponent, fmt.emin) - fmt.precision + 1)


def toward(value, side, fmt):
    """Rounded up for a side of 1, and down for −1."""
    spacing = ulp(value, fmt)
    return nearest(side * math.ceil(side * value / spacing) * spacing, fmt)


def greatest(values):
    return math.nan if any(value != value for value in values) else max(values)


class SignOfZeroMatters(Exception):
    """The contract leaves that sign free, so a reciprocal of 0 is either infinity."""


class Kernel:
    """One kernel's choices, drawn from `random`. `at` gives the position along each axis."""

    def __init__(self, random, arguments, sizes):
        self.random, self.arguments, self.sizes = random, arguments, sizes
        self.wide, self.fusing, self.expanding = (random.choice((0, 0, 0.5, 1)) for _ in range(3))
        self.wide *= random.random() < 0.3
        self.sides = random.choice(([1], [-1], [1, -1]))

    def chance(self, probability):
        return self.random.random() < probability

    def round(self, value):
        return nearest(value, FP64 if self.chance(self.wide) else FP32)

    def value(self, term, at):
        return self.sum([self.product(factors) for factors in self.terms(term, at)])

    def combine(self, parts, operation):
        """In a random tree, or in a chain, where errors build up most."""
        parts, chain = self.random.sample(parts, len(parts)), self.chance(0.5)
        while len(parts) > 1:
            result = operation(self.round(parts.pop()), self.fused(parts.pop()))
            parts.insert(len(parts) if chain else self.random.randint(0, len(parts)), result)
        return parts[0]

    def fused(self, value):
        return value if self.chance(self.fusing) else self.round(value)

    def sum(self, parts):
        return self.round(self.combine(parts, plus))

    def product(self, factors):
        """Not yet rounded, so that an addition can fuse with it. A sign is no factor."""
        sign = math.prod(each for each in factors if type(each) is int)
        parts = [each for each in factors if type(each) is not int]
        return times(Fraction(sign), self.combine(parts, lambda a, b: times(a, self.round(b))))

    def along(self, term, at):
        return [at | {term.detail: index} for index in range(self.sizes[term.detail])]

    def terms(self, term, at):
        """The term as a sum of products."""
        step, operands = term.step, term.operands
        if step == "negate":
            return [[-1, *factors] for factors in self.terms(operands[0], at)]
        if step in ("add", "subtract"):
            sign = 1 if step == "add" else -1
            right = [[sign, *factors] for factors in self.terms(operands[1], at)]
            return self.terms(operands[0], at) + right
        if step == "total":
            return [t for each in self.along(term, at) for t in self.terms(operands[0], each)]
        if step == "multiply":
            return self.multiplied(term, at, *(self.terms(each, at) for each in operands))
        if step in ("divide", "mean"):
            divisor = self.value(operands[1], at)
            if self.chance(0.3):
                return [[self.quotient(self.value(operands[0], at), divisor)]]
            reciprocal = [[self.function("reciprocal", divisor)]]
            return self.multiplied(term, at, self.terms(operands[0], at), reciprocal)
        return [[self.step(term, at)]]

    def multiplied(self, term, at, left, right):
        def added(terms):
            return [[self.sum([self.product(factors) for factors in terms])]]

        if (_is_sum(term.operands[0]) and _is_sum(term.operands[1])) or not self.chance(
            self.expanding
        ):
            left, right = (added(each) if len(each) > 1 else each for each in (left, right))
        terms = [a + b for a, b in itertools.product(left, right)]
        # A sum along an axis that is scaled is finished before anything else is added to it.
        return added(terms) if len(terms) > 1 and any(map(_has_total, term.operands)) else terms

    def step(self, term, at):
        step, fmt = term.step, term.detail
        if step == "argument":
            return number(float(self.arguments[term.name][tuple(at[a] for a in term.detail)]))
        if step in ("constant", "size"):
            return self.round(Fraction(self.sizes[fmt] if step == "size" else term.detail))
        if step == "amax":
            return greatest([self.value(term.operands[0], each) for each in self.along(term, at)])
        if step == "dot":
            pairs = [[self.value(x, each) for x in term.operands] for each in self.along(term, at)]
            return self.sum([times(*pair) for pair in pairs])
        values = [self.value(operand, at) for operand in term.operands]
        x = values[0]
        if step in _COMPARISONS:
            return Fraction(_COMPARISONS[step](*values))
        if step in _AT_INFINITIES:
            return self.function(step, x)
        return {
            "shift": lambda: self.round(plus(x, -values[1])),
            "running_mean": lambda: self.quotient(*values),
            "absolute": lambda: abs(x),
            "maximum": lambda: greatest(values),
            "minimum": lambda: -greatest([-value for value in values]),
            "where": lambda: values[1] if x else values[2],
            "round_to": lambda: nearest(x, fmt),
            "may_round": lambda: self.random.choice([x, nearest(x, fmt)]),
            "may_truncate": lambda: x if _special(x) else toward(x, self.side(), fmt),
        }[step]()

    def side(self):
        return self.random.choice(self.sides)

    def pushed(self, real, ulps, absolute=0):
        """The furthest FP32 value within so many ulps. Subnormals are rounded to nearest."""
        if not FP32.min_normal <= abs(real) <= FP32.max and not absolute:
            return nearest(real, FP32)
        side = self.side()
        return toward(real + side * (ulps * ulp(real, FP32) + Fraction(absolute)), -side, FP32)

    def quotient(self, a, b):
        if _special(a, b) or b == 0:
            return times(a, self.function("reciprocal", b))
        return self.pushed(a / b, Fraction(5, 2))

    def function(self, name, x):
        if _special(x):
            return x if x != x else number(_AT_INFINITIES[name][x > 0])
        if x == 0 and name in ("reciprocal", "rsqrt"):
            raise SignOfZeroMatters
        if x <= 0 and name in ("sqrt", "rsqrt", "log"):
            return math.nan if x else number(0 if name == "sqrt" else -math.inf)
        real = _real(name, max(-400, min(x, 400)) if name in ("exp", "tanh", "erf") else x)
        if name in ("exp", "reciprocal") and abs(real) < FP32.min_normal and self.chance(0.5):
            return Fraction(0)
        if name in ("tanh", "erf"):
            return self.pushed(real, 0, 2.0**-19)
        if name == "log":
            return self.pushed(real, 3, 2.0**-21)
        return self.pushed(real, {"exp": 3 + 2 * abs(x), "sqrt": 3}.get(name, 2))


@functools.cache
def _real(name, x):
    with mpmath.workprec(120):
        function = _FUNCTIONS.get(name) or getattr(mpmath, name)
        result = function(mpmath.mpf(x.numerator) / x.denominator)
        return int(mpmath.sign(result)) * int(result.man) * Fraction(2) ** int(result.exp)


def _through_products(term, steps):
    if term.step in steps:
        return True
    inside = {"multiply": 2, "add": 2, "subtract": 2, "negate": 1, "divide": 1}.get(term.step, 0)
    return any(_through_products(operand, steps) for operand in term.operands[:inside])


def _is_sum(term):
    return _through_products(term, ("add", "subtract", "total", "mean"))


def _has_total(term):
    return _through_products(term, ("total", "mean"))
