"""The oracle's arithmetic against exact rationals."""

import math
from fractions import Fraction

import numpy as np
import pytest

from exact import round_exactly
from opconform.inputs import values
from opconform.numerics.blocks import BLOCK, blocks, sums
from opconform.numerics.bounds import Bound
from opconform.numerics.double_double import DoubleDouble
from opconform.numerics.formats import BF16, FP16, FP32, FP64, wide
from opconform.numerics.intervals import Bounded, rounded

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def near_ties(rng, fmt, count):
    """FP64 values on and one FP64 step beside the format's ties, over its whole range."""
    representable = np.concatenate(
        [
            wide(values.normals(rng, fmt, (count,))),
            wide(values.subnormals(rng, fmt, (count // 4,))),
            [0.0, fmt.max, -fmt.max, fmt.min_normal, 1.0],
        ]
    )
    ties = representable + np.copysign(fmt.ulp(representable) / 2, representable)
    return np.concatenate(
        [representable, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)]
    )


@pytest.mark.parametrize("fmt", [FP32, FP16, BF16], ids=str)
def test_rounding_is_that_of_exact_arithmetic(fmt):
    rng = np.random.default_rng(0)
    tried = np.concatenate([near_ties(rng, fmt, 400), values.between(rng, FP64, (400,), -200, 200)])
    assert fmt.round(tried).tolist() == [round_exactly(Fraction(v), fmt) for v in tried]


@pytest.mark.parametrize("fmt", [FP32, FP16, BF16], ids=str)
def test_rounding_keeps_special_values_and_the_sign_of_zero(fmt):
    got = fmt.round(np.array([np.inf, -np.inf, np.nan, -0.0, -1e-300, 1e300]))
    assert [str(v) for v in got] == ["inf", "-inf", "nan", "-0.0", "-0.0", "inf"]


def test_bf16_is_rounded_once():
    just_above_a_tie = 1 + 2.0**-8 + 2.0**-40
    assert float(BF16.array(just_above_a_tie)) == 1 + 2.0**-7


@pytest.mark.parametrize("fmt", [FP32, FP16, BF16], ids=str)
def test_a_double_double_is_rounded_once(fmt):
    hi = near_ties(np.random.default_rng(1), fmt, 100)
    for lo in (hi * 2.0**-70, hi * -(2.0**-70), hi * 0):
        want = [round_exactly(Fraction(a) + Fraction(b), fmt) for a, b in zip(hi, lo, strict=True)]
        assert rounded(DoubleDouble(hi, lo), fmt).tolist() == want


def rationals(number):
    return [Fraction(a) + Fraction(b) for a, b in zip(number.hi.flat, number.lo.flat, strict=True)]


def test_double_double_has_100_bits():
    rng = np.random.default_rng(2)
    a, b, c = (np.abs(values.between(rng, FP64, (200,), -40, 40)) for _ in range(3))
    exact = [
        (Fraction(x) * Fraction(y) * Fraction(z) + Fraction(x)) / 7
        for x, y, z in zip(a, b, c, strict=True)
    ]
    number = (DoubleDouble.of(a) * b * c + a) / 7
    for got, root, want in zip(rationals(number), rationals(number.rsqrt()), exact, strict=True):
        assert abs(got / want - 1) < 2.0**-100
        assert abs(root * root * want - 1) < 2.0**-99


@pytest.mark.parametrize("width", [1, 7, BLOCK + 5])
def test_a_double_double_sum_of_squares_has_90_bits(width):
    x = values.between(np.random.default_rng(3), FP64, (2, width), -40, 40)
    (total,) = sums(lambda x: [DoubleDouble.of(x) * x], x, axis=1)
    for got, row in zip(rationals(total), x, strict=True):
        assert abs(got / sum(Fraction(v) ** 2 for v in row) - 1) < 2.0**-90


def test_double_double_follows_ieee_on_special_values():
    number = DoubleDouble.of(np.array([[np.inf, 1.0], [np.nan, 1.0], [0.0, 0.0]]))
    assert [str(v) for v in (number * number).sum(1).rsqrt().hi.flat] == ["0.0", "nan", "inf"]


@pytest.mark.parametrize(
    "shape", [(5,), (3 * BLOCK + 1,), (BLOCK, 3), (3, BLOCK + 1), (3, 200, 70)]
)
def test_blocks_cover_each_element_once(shape):
    seen = np.zeros(shape, int)
    for index in blocks(shape):
        seen[index] += 1
        assert seen[index].size <= BLOCK
    assert (seen == 1).all()


@pytest.mark.parametrize("fmt", [FP32, FP16, BF16], ids=str)
@pytest.mark.parametrize("ulps", [0, 0.001, 0.3, 0.5, 1.7])
def test_an_element_passes_just_when_it_lies_in_the_rounded_interval(fmt, ulps):
    """Powers of two matter most: there the spacing differs on the two sides."""
    rng = np.random.default_rng(4)
    powers = np.ldexp(1.0, rng.integers(fmt.emin - 2, fmt.emax + 2, 30))
    centres = np.concatenate([powers, -powers, near_ties(rng, fmt, 8)])
    v = centres + fmt.ulp(centres) * rng.integers(-8, 9, centres.size) / 8.1
    error = fmt.ulp(v) * ulps
    for step in np.arange(-3, 3.5, 0.5):
        output = fmt.array(centres + step * fmt.ulp(centres))
        for at in range(v.size):  # one at a time, so that no neighbour forces the slow path
            one = slice(at, at + 1)
            (block,) = Bounded(Bound, v[one], error[one]).compare(output[one])
            e = Fraction(error[at]) * Fraction(33, 32) + Fraction(1, 2**126)
            low, high = (round_exactly(Fraction(v[at]) + side * e, fmt) for side in (-1, 1))
            if error[at] or not math.isclose(v[at] / fmt.ulp(v[one])[0] % 1, 0.5):
                assert block.ok[0] == (low <= float(output[at]) <= high)
