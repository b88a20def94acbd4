"""The oracle's arithmetic against exact rationals."""

from fractions import Fraction

import numpy as np
import pytest

from exact import round_exactly
from opconform.numerics.blocks import BLOCK, blocks
from opconform.numerics.double_double import DoubleDouble
from opconform.numerics.formats import BF16, E4M3, E5M2, FP16, FP32, wide
from opconform.numerics.intervals import Block, rounded

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def between(rng, shape, low, high):
    """Of either sign, with magnitudes from 2**low to 2**high."""
    significands = rng.choice([-1, 1], shape) * (1 + rng.random(shape))
    return np.ldexp(significands, rng.integers(low, high, shape))


def near_ties(rng, fmt, count):
    """FP64 values on and one FP64 step beside the format's ties, over its whole range."""
    representable = np.concatenate(
        [
            fmt.round(between(rng, count, fmt.emin, fmt.emax)),
            fmt.round(between(rng, count // 4, fmt.emin - fmt.precision + 1, fmt.emin)),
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
    tried = np.concatenate([near_ties(rng, fmt, 400), between(rng, (400,), -200, 200)])
    assert fmt.round(tried).tolist() == [round_exactly(Fraction(v), fmt) for v in tried]


@pytest.mark.parametrize("fmt", [FP32, FP16, BF16], ids=str)
def test_rounding_keeps_special_values_and_the_sign_of_zero(fmt):
    got = fmt.round(np.array([np.inf, -np.inf, np.nan, -0.0, -1e-300, 1e300]))
    assert [str(v) for v in got] == ["inf", "-inf", "nan", "-0.0", "-0.0", "inf"]


@pytest.mark.parametrize(("fmt", "most", "least"), [(E4M3, 448, -9), (E5M2, 57344, -16)], ids=str)
def test_fp8_rounds_exactly_at_and_beside_every_value_and_tie(fmt, most, least):
    held = wide(np.arange(256, dtype=np.uint8).view(fmt.dtype))
    held = held[np.isfinite(held)]
    assert (fmt.max, fmt.min_subnormal) == (held.max(), held[1]) == (most, 2.0**least)
    ties = held + np.copysign(fmt.ulp(held) / 2, held)
    tried = np.concatenate([held, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
    tried = np.append(tried, [1e300, -1e300, 1e-300, 2.0 * most])
    want = [round_exactly(Fraction(v), fmt) for v in tried]
    np.testing.assert_array_equal(fmt.round(tried), want)
    np.testing.assert_array_equal(wide(fmt.array(tried)), want)
    special = [str(v) for v in fmt.round(np.array([-np.inf, np.nan, -0.0, -1e-300]))]
    assert special == ["-inf" if fmt.has_infinity else "nan", "nan", "-0.0", "-0.0"]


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
    a, b, c = (np.abs(between(rng, (200,), -40, 40)) for _ in range(3))
    exact = [
        (Fraction(x) * Fraction(y) * Fraction(z) + Fraction(x)) / 7
        for x, y, z in zip(a, b, c, strict=True)
    ]
    number = (DoubleDouble.of(a) * b * c + a) * DoubleDouble.of(np.float64(7)).reciprocal()
    for got, root, want in zip(rationals(number), rationals(number.rsqrt()), exact, strict=True):
        assert abs(got / want - 1) < 2.0**-100
        assert abs(root * root * want - 1) < 2.0**-99


@pytest.mark.parametrize("width", [1, 7, BLOCK + 5])
def test_a_double_double_sum_of_squares_has_90_bits(width):
    x = between(np.random.default_rng(3), (2, width), -40, 40)
    total = (DoubleDouble.of(x) * x).sum(1)
    for got, row in zip(rationals(total), x, strict=True):
        assert abs(got / sum(Fraction(v) ** 2 for v in row) - 1) < 2.0**-90


def test_a_double_double_sum_that_cancels_has_90_bits_of_its_terms():
    half = between(np.random.default_rng(5), (300, 2), -40, 40)
    x = np.concatenate([half, -half[::-1] * (1 + 2.0**-50)])
    for got, column in zip(rationals((DoubleDouble.of(x) * 0.1 - x).sum(0)), x.T, strict=True):
        terms = [Fraction(v) * (Fraction(0.1) - 1) for v in column]
        assert abs(got - sum(terms)) < sum(map(abs, terms)) / 2**90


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


@pytest.mark.parametrize("fmt", [FP32, FP16, BF16, E5M2], ids=str)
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
            block = Block((one,), output[one], v[one], error[one])
            ends = (Fraction(v[at]) + side * Fraction(error[at]) for side in (-1, 1))
            low, high = (round_exactly(end, fmt) for end in ends)
            assert block.ok[0] == (low <= float(output[at]) <= high)
