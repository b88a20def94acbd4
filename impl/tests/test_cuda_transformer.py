"""What the clauses do not ask of the CUDA transformer ops."""

import numpy as np
import pytest

from refops import scalar
from refops.cuda import emulated
from refops.cuda.device import ELEMENTS, MAX_THREADS
from refops.cuda.host import Host
from refops.cuda.ops import Ops
from refops.dtypes import BF16, E4M3, FP16, FP32, INT8, INT64


@pytest.mark.parametrize("one_plus_gamma", [False, True])
@pytest.mark.parametrize("round_before_gamma", [False, True])
@pytest.mark.parametrize("width", [24, ELEMENTS * MAX_THREADS + 8])
@pytest.mark.parametrize("op", ["rms_norm_forward", "add_rms_norm"])
def test_the_options_give_the_scalar_kernels_bits(op, width, round_before_gamma, one_plus_gamma):
    # The squares of small integers sum exactly, in any order.
    random = np.random.default_rng(0)
    rows = random.integers(-9, 10, (1 + (op == "add_rms_norm"), 1, width)).astype(BF16)
    gamma = random.normal(size=width).astype(BF16)
    gamma[0] = -0.0
    options = {"round_before_gamma": round_before_gamma, "one_plus_gamma": one_plus_gamma}

    def written(port):
        inputs, y = rows.copy(), np.empty((1, width), BF16)
        getattr(port, op)(*inputs, gamma, 0.25, y, **options)
        return inputs.tobytes(), y.tobytes()

    assert written(emulated) == written(scalar)


def attend(q, k, v, mask):
    y = np.empty((1, 1, 1), FP32)
    q, k, v = (np.array(each, FP32).reshape(1, -1, 1) for each in (q, k, v))
    emulated.attention(q, k, v, np.array([mask], FP32), 1.0, False, y)
    return y.item()


def test_a_masked_key_has_no_weight_where_its_score_overflows():
    assert attend([2.0**100], [2.0**100, 0], [1, 5], [-np.inf, 0]) == 5


def test_the_least_finite_mask_hides_nothing_from_a_query_that_has_no_other():
    least = np.finfo(FP32).min
    assert attend([0], [0, 0, 0], [1, 5, 100], [least, least, -np.inf]) == 3


def arguments(op, zero=None, **dtypes):
    """Of a call whose size named `zero` is 0, with other dtypes for the arguments named."""

    def array(name, axes, dtype=FP32):
        return np.zeros([0 if axis == zero else 2 for axis in axes], dtypes.get(name, dtype))

    x, y = array("x", "thd"), array("y", "thd")
    cos, sin = (array(name, "pi")[:, :1] for name in ("cos", "sin"))
    return {
        "rope": [x, cos, sin, array("positions", "t", INT64), False, y],
        "linear": [array("x", "mk"), array("weight", "nk"), array("bias", "n"), array("y", "mn")],
        "attention": [x, array("k", "gld"), array("v", "gld"), array("mask", "hl"), 1.0, False, y],
        "quantize_fp8": [x, 1.0, array("y", "thd", E4M3)],
    }[op]


@pytest.mark.parametrize(
    ("op", "zero"),
    [
        (op, zero)
        for op, sizes in {"rope": "thdpi", "linear": "mkn", "attention": "thdgl"}.items()
        for zero in sizes
    ],
)
def test_a_call_with_a_size_of_0_launches_nothing(op, zero):
    host = Host()
    getattr(Ops(host), op)(*arguments(op, zero))
    assert not host.launches


@pytest.mark.parametrize(
    ("op", "name", "dtype"),
    [
        ("rope", "cos", FP16),
        ("rope", "sin", FP16),
        ("rope", "positions", np.int32),
        ("linear", "bias", FP16),
        ("attention", "mask", FP16),
        ("quantize_fp8", "y", INT8),
    ],
)
def test_other_dtypes_are_declined(op, name, dtype):
    with pytest.raises(NotImplementedError, match="dtype"):
        getattr(emulated, op).unchecked(*arguments(op, **{name: dtype}))
