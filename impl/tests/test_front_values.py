"""What a repeated call must not take from the calls before it: its options and its positions."""

import itertools

import numpy as np
import pytest

import refops
from refops import Error, Tensor, backends, jit, scalar
from refops.cuda import emulated
from refops.dtypes import BF16, FP32
from refops.tensor import CPU

OPTIONS = ("round_before_gamma", "one_plus_gamma")
GAMMA = np.array([2.03125, 0], BF16)  # with which each set of options has another result
each_norm = pytest.mark.parametrize("op", ["rms_norm_forward", "add_rms_norm"])
each_port = pytest.mark.parametrize(
    "port", [refops, scalar, jit, emulated], ids=lambda module: module.__name__
)


def call(port, op, *args, **options):
    wrap = port is refops
    given = [Tensor(arg) if wrap and isinstance(arg, np.ndarray) else arg for arg in args]
    getattr(port, op)(*given, **options)


def normalised(port, op, **options):
    """r is 1/√2.5, so x·r is 0.63246, or 0.63281 in BF16."""
    x, y = np.array([[1, 2]], BF16), np.zeros((1, 2), BF16)
    residual = [np.zeros_like(x)] * (op == "add_rms_norm")
    call(port, op, x, *residual, GAMMA, 0.0, y, **options)
    return y[0, 0]


@each_port
@each_norm
def test_each_call_follows_its_own_options(port, op):
    found = set()
    for _, rounds, plus in itertools.product(range(3), (False, True), (False, np.True_)):
        right = BF16.type((0.6328125 if rounds else 0.4**0.5) * (float(GAMMA[0]) + plus))
        assert normalised(port, op, round_before_gamma=rounds, one_plus_gamma=plus) == right
        found.add(float(right))
    assert len(found) == 4


@each_port
@each_norm
@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_is_a_boolean_given_by_name(port, op, name):
    with pytest.raises(Error, match=f"^{op}: {name} has type str"):
        normalised(port, op, **{name: "no"})
    with pytest.raises(TypeError, match="one_plus"):
        normalised(port, op, **{name: True, "one_plus": True})


def test_a_repeated_call_with_an_option_needs_no_python_kernel(monkeypatch):
    results = [normalised(refops, "rms_norm_forward", one_plus_gamma=True) for _ in range(2)]
    monkeypatch.delattr(backends.choose("rms_norm_forward", None, CPU), "rms_norm_forward")
    assert normalised(refops, "rms_norm_forward", one_plus_gamma=True) == results[0]


def test_only_the_front_takes_a_backend_and_naming_the_jit_costs_no_python_kernel(monkeypatch):
    results = [normalised(port, "rms_norm_forward") for port in (refops, jit) for _ in range(3)]
    with pytest.raises(TypeError, match="backend"):
        normalised(jit, "rms_norm_forward", backend="jit")
    monkeypatch.delattr(backends.choose("rms_norm_forward", None, CPU), "rms_norm_forward")
    assert normalised(refops, "rms_norm_forward", backend="jit") == results[0]


def test_an_overlap_is_called_partial_only_where_a_whole_one_is_allowed():
    x = np.ones(6, FP32)
    with pytest.raises(Error, match=r"y overlaps x in part$"):
        call(refops, "gelu", x[:4], x[2:])
    with pytest.raises(Error, match=r"y overlaps v$"):
        call(refops, "broadcast_mul", np.ones((1, 6), FP32), x, x[None])


@each_port
@pytest.mark.parametrize("position", [-1, 3, 2**32, -(2**63), 2**63 - 1])
def test_a_position_outside_the_tables_is_refused_after_good_calls(port, position):
    x, table, positions = np.ones((2, 1, 4), FP32), np.ones((3, 2), FP32), np.array([0, 2])
    y = np.zeros_like(x)
    for _ in range(3):
        call(port, "rope", x, table, table, positions, False, y)
    y[...], positions[1] = 7, position
    with pytest.raises(Error, match=f"^rope: positions has the index {position}; expected 0 to 2"):
        call(port, "rope", x, table, table, positions, False, y)
    assert (y == 7).all()


def test_a_wrong_position_resizes_nothing():
    x, table, y = Tensor(np.ones((1, 1, 2), FP32)), Tensor(np.ones((1, 1), FP32)), Tensor()
    with pytest.raises(Error, match="positions"):
        refops.rope(x, table, table, Tensor(np.array([1])), False, y, backend="scalar")
    assert y.array.size == 0
