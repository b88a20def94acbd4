"""The vectorised functions against FP64, on every 16-bit value and a sweep of FP32."""

import math

import numpy as np
import pytest
from llvmlite import ir

from refops.dtypes import BF16, FP16, FP32
from refops.jit.cache import inline
from refops.jit.formats import F32, LANES, TARGET
from refops.jit.kernel import Kernel
from refops.jit.math import _on_lanes, exp, exp2_for, log, normal_tail, times_sigmoid
from refops.jit.simd import greatest, maximum, padded
from refops.jit.sweep import map_rows

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EVERY = np.arange(1 << 16, dtype=np.uint16)
TINY, HUGE = 2.0**-126, float(np.finfo(FP32).max)


@pytest.fixture(scope="module")
def x():
    sweep = np.arange(0, 1 << 32, 8191).astype(np.uint32).view(FP32)
    dense = np.linspace(-130, 130, 1 << 19, dtype=FP32)
    return np.concatenate([EVERY.view(FP16), EVERY.view(BF16), sweep, dense], dtype=FP32)


def apply(formula, x):
    y = np.empty_like(x)
    Kernel(map_rows, formula).run(FP32, LANES, x.size, x.size, y, x)
    return y.astype(float)


def assert_within(found, right, allowed):
    np.testing.assert_array_equal(np.isnan(found), np.isnan(right))
    wrong = abs(found - right) > allowed
    assert not wrong.any(), (found[wrong][:5], right[wrong][:5])


def assert_power(found, right, ulps):
    """A result below the normal range may be 0, and one above it is infinite."""
    assert (found[right > HUGE * 1.0001] == np.inf).all()
    assert (found[right == 0] == 0).all()
    inside = ~((right > HUGE * 0.9999) | (right == 0))
    allowed = np.where(right < TINY, TINY, ulps * np.spacing(right.astype(FP32)))
    assert_within(found[inside], right[inside], allowed[inside])


exp2_here, exp2_anywhere = _on_lanes(exp2_for(TARGET[2])), _on_lanes(exp2_for(""))


@inline
def power_here(t):
    return exp2_here(t)


@inline
def power_anywhere(t):
    return exp2_anywhere(t)


@pytest.mark.parametrize("power", [power_here, power_anywhere])
def test_exp2(power, x):
    assert_power(apply(power, x), np.exp2(x.astype(float)), 3)
    whole = np.arange(-126, 128, dtype=FP32)
    np.testing.assert_array_equal(apply(power, whole), np.exp2(whole.astype(float)))


@pytest.mark.parametrize(
    ("features", "used"),
    [("+avx,+avx512f,+avx512dq", True), ("+avx,+avx512f,-avx512dq", False), ("+avx2", False)],
)
def test_avx512_is_used_only_where_it_exists(features, used):
    function = ir.Function(ir.Module(), ir.FunctionType(F32, [F32]), "power")
    exp2_for(features)(ir.IRBuilder(function.append_basic_block()), function.args[0])
    assert ("avx512" in str(function)) == used


def test_exp(x):
    assert_power(apply(exp, x), np.exp(x.astype(float)), 3 + 2 * abs(x))


def test_log(x):
    x = np.concatenate([x[(x >= TINY) & (x <= 1 / TINY)], x[np.isnan(x)]])
    right = np.log(x.astype(float))
    assert_within(apply(log, x), right, 3 * abs(np.spacing(right.astype(FP32))))


@inline
def tanh(x):
    return times_sigmoid(2, 2 * x) - 1


def test_tanh_from_the_sigmoid(x):
    assert_within(apply(tanh, x), np.tanh(x.astype(float)), 2.0**-21)


def test_erf_from_the_normal_tail(x):
    right = np.array([math.erfc(each / math.sqrt(2)) / 2 for each in abs(x).tolist()])
    found = apply(normal_tail, abs(x))
    assert_within(found, right, 2.0**-21)
    assert (found[abs(x) > 20] == 0).all()


@inline
def greatest_of_five(x):
    return greatest(maximum(padded(x, 5, -math.inf), -math.inf))


def test_the_maximum_passes_over_padding_and_nan():
    rows = np.random.default_rng(0).uniform(-9, -1, (7, LANES)).astype(FP32)
    rows[:5, :5][np.diag_indices(5)] = np.nan
    raw = np.empty(rows.size + LANES, FP32)  # aligned, so that each vector is one row
    y = raw[-raw.ctypes.data // 4 % LANES :][: rows.size]
    Kernel(map_rows, greatest_of_five).run(FP32, LANES, rows.size, rows.size, y, rows)
    np.testing.assert_array_equal(y, np.nanmax(rows[:, :5], axis=1).repeat(LANES))
