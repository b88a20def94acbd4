"""The JIT's `linear` and `attention` where their paths and tiles change, on exact inputs."""

import threading
import tracemalloc

import numpy as np
import pytest

from refops import jit
from refops.dtypes import BF16, FP16, FP32


def linear(x, weight):
    y = np.full((len(x), len(weight)), np.nan, x.dtype)
    jit.linear(x, weight, None, y)
    return y


def attention(q, k, v, mask=None, causal=False):
    y = np.full_like(q, np.nan)
    jit.attention(q, k, v, mask, 1.0, causal, y)
    return y


@pytest.mark.parametrize("m", [1, 3, 8, 9, 48, 129])
@pytest.mark.parametrize(("k", "n"), [(1, 1), (33, 5), (513, 289), (1055, 97)])
def test_linear_is_exact_on_small_integers(m, k, n):
    draw = np.random.default_rng(0).integers
    x, weight = draw(-3, 4, (m, k)), draw(-3, 4, (n, k))
    found = linear(x.astype(BF16), weight.astype(BF16))
    np.testing.assert_array_equal(found, (x @ weight.T).astype(BF16))


@pytest.mark.parametrize("column", [0, 31, 512, 540])
@pytest.mark.parametrize("exponents", [(-130, 100), (100, -130), (-65, -65), (-56, -72)])
def test_bf16_keeps_a_subnormal_factor_or_product(column, exponents):
    x, weight = np.zeros((20, 541), BF16), np.zeros((13, 541), BF16)
    x[17, column], weight[7, column] = (2.0**e for e in exponents)
    right = np.zeros((20, 13))
    right[17, 7] = 2.0 ** sum(exponents)
    np.testing.assert_array_equal(linear(x, weight).astype(float), right)


@pytest.mark.parametrize("queries", [2, 20])
def test_a_hidden_score_may_overflow(queries):
    q, k = np.full((1, queries, 16), 1e30, FP32), np.zeros((1, 2, 16), FP32)
    k[0, 1], v = 1e30, np.array([[[3] * 16, [100] * 16]], FP32)
    mask = np.array([[0, -np.inf]] * queries, FP32)
    assert (attention(q, k, v, mask) == 3).all()
    assert (attention(q, k, v, causal=True)[0, -2] == 3).all()


@pytest.mark.parametrize("width", [16, 130, 600])
@pytest.mark.parametrize(("heads", "queries"), [(2, 1), (6, 2), (6, 45), (2, 230)])
def test_each_causal_query_finds_its_last_key(heads, queries, width):
    """The scores rise so fast that the earlier keys have no weight."""
    keys = 200
    q, k = np.zeros((heads, queries, width), FP32), np.zeros((2, keys, width), FP32)
    q[..., -1], k[..., -1] = 128, np.arange(keys)
    v = np.random.default_rng(0).integers(1, 99, k.shape).astype(FP32)
    last = np.arange(queries) + keys - queries
    right = np.where(last[:, None] < 0, 0, v[:, last].repeat(heads // 2, 0))
    np.testing.assert_array_equal(attention(q, k, v, causal=True), right)


def test_attention_allocates_no_scores():
    q = np.ones((1, 1024, 16), FP32)
    y = attention(q, q, q)
    tracemalloc.start()
    try:
        jit.attention.unchecked(q, q, q, None, 1.0, False, y)
        assert tracemalloc.get_traced_memory()[1] < q.nbytes
    finally:
        tracemalloc.stop()
    assert (y == 1).all()


def test_the_factors_share_a_dtype():
    one = np.ones((1, 1, 1), BF16)
    with pytest.raises(NotImplementedError):
        linear(one[0], one[0].astype(FP16))
    with pytest.raises(NotImplementedError):
        attention(one, one.astype(FP16), one)


def test_an_empty_sum_changes_nothing():
    assert np.isnan(linear(np.ones((2, 0), FP32), np.ones((3, 0), FP32))).all()
    for groups, keys in (1, 0), (0, 1):
        k = np.ones((groups, keys, 600), FP32)
        assert np.isnan(attention(np.ones((2, 9, 600), FP32), k, k)).all()


def test_a_thread_with_512_kib_of_stack_will_do():
    q, results = np.ones((1, 200, 128), FP32), []

    def call():
        results.append((linear(q[0], q[0]) == 128).all() and (attention(q, q, q) == 1).all())

    call()  # which compiles
    before = threading.stack_size(512 << 10)
    try:
        (thread := threading.Thread(target=call)).start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert results == [True, True]
