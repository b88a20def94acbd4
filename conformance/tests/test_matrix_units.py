"""What `linear`'s bound admits of a matrix unit, and what it does not."""

import numpy as np
import pytest

from opconform import assert_conforms


def test_a_subnormal_factor_may_truncate_the_other_terms():
    # The products are 2⁻¹⁰, 2⁻²⁴ and −2⁻¹⁰. The first is aligned as if it were 1.
    x = np.array([[2**-24, 2**-12, -(2**-10)]], np.float16)
    inputs = {"x": x, "weight": np.array([[2**14, 2**-12, 1]], np.float16), "bias": None}
    assert_conforms("linear", inputs, {"y": np.zeros((1, 1), np.float16)})
    with pytest.raises(AssertionError):
        assert_conforms("linear", inputs, {"y": np.full((1, 1), 2**-18, np.float16)})


def test_normal_factors_leave_the_same_products_exact():
    x = np.array([[2**-10, 2**-12, -(2**-10)]], np.float16)
    inputs = {"x": x, "weight": np.array([[1, 2**-12, 1]], np.float16), "bias": None}
    assert_conforms("linear", inputs, {"y": np.full((1, 1), 2**-24, np.float16)})
    with pytest.raises(AssertionError):
        assert_conforms("linear", inputs, {"y": np.zeros((1, 1), np.float16)})


def test_a_long_sum_of_short_operands_is_exact_under_tf32():
    ones = np.ones((1, 4096), np.float32)
    inputs = {"x": ones, "weight": ones, "bias": None}
    assert_conforms("linear", inputs, {"y": np.float32([[4096]])}, conventions=["tf32"])
    with pytest.raises(AssertionError):
        assert_conforms("linear", inputs, {"y": np.float32([[4095]])}, conventions=["tf32"])
