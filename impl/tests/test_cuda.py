"""What the clauses do not ask of the CUDA kernels: each path by name, every type, any rank."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refops.cuda
from refops.cuda import emulated
from refops.cuda.host import Host
from refops.cuda.ops import TILE, Ops
from refops.dtypes import BF16, FP16, FP32, FP64, INT8

STORAGE = [FP32, FP16, BF16]


def signs(*shape, dtype=FP32):
    """±2 at random, so that r is exactly 1/2 and every result is exact in every dtype."""
    return np.random.default_rng(0).choice([-2.0, 2.0], shape).astype(dtype)


class WithoutCooperation(Host):
    def cooperates(self):
        return False


def test_both_ports_export_the_same_ops():
    assert refops.cuda.__all__ == emulated.__all__
    assert sorted(emulated.__all__) == sorted(name for name in vars(Ops) if name[0] != "_")
    for port in (refops.cuda, emulated):
        assert [getattr(port, name).__name__ for name in port.__all__] == port.__all__


THREE_KERNELS = ["vector_squares", "vector_inverse_rms", "vector_normalize"]


@pytest.mark.parametrize("dtype", STORAGE, ids=str)
@pytest.mark.parametrize(
    ("device", "size", "kernels"),
    [
        (Host, 1, ["vector_cooperative"]),
        (Host, 3 * TILE, ["vector_cooperative"]),
        (Host, 3 * TILE + 1, THREE_KERNELS),
        (Host, 20 * TILE, THREE_KERNELS),
        (WithoutCooperation, 1, THREE_KERNELS),
        (WithoutCooperation, 3 * TILE, THREE_KERNELS),
    ],
)
def test_each_path_of_the_vector_op(device, size, kernels, dtype):
    host, x, y = device(), signs(size, dtype=dtype), np.empty(size, dtype)
    Ops(host).rms_norm_vector(x, 3.0, 1.0, 0.0, y)
    assert [kernel.name for kernel in host.launches] == kernels
    assert np.array_equal(y.astype(FP32), x.astype(FP32) * 1.5 + 1)


def test_all_100_type_combinations_of_the_strided_op():
    types = [*STORAGE, FP64]
    combinations = [
        (x, scale, y, compute)
        for x, scale, y, compute in itertools.product(types, types, types, [FP32, FP64])
        if compute == FP64 or FP64 not in (x, scale)
    ]
    assert len(combinations) == 100
    # Both kernels, with and without packs. Five, so as not to keep step with the four types.
    shapes = itertools.cycle([(3, 16, 1), (3, 5, 1), (2, 9, 8), (2, 9, 3), (1, 64, 16)])
    for (x_type, scale_type, y_type, compute), shape in zip(combinations, shapes, strict=False):
        x, y = signs(*shape, dtype=x_type), np.empty(shape, y_type)
        scale = np.arange(shape[1]).astype(scale_type)
        inv_rms = np.empty(shape[::2], compute)
        emulated.rms_norm_strided(x, scale, scale, 0.0, y, inv_rms, compute)
        expected = (x.astype(FP64) / 2 + 1) * scale.astype(FP64)[:, None]
        assert np.array_equal(y.astype(FP64), expected), (x_type, scale_type, y_type, compute)
        assert (inv_rms == 0.5).all()


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4, 5), (2, 0, 3)])
def test_elementwise_ops_take_any_rank(shape):
    x = np.array(signs(*shape))
    y, narrow = x.copy(), np.empty(shape, FP16)
    emulated.mul_inplace(y, x)
    emulated.cast(x, narrow)
    assert (y == 4).all()
    assert np.array_equal(narrow, x)


def zeros(*dtypes):
    return [np.zeros((1, 1, 1), dtype) for dtype in dtypes]


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("clamp", [*zeros(FP64), 0.0, 1.0]),
        ("clamp", [*zeros(FP32.newbyteorder()), 0.0, 1.0]),
        ("mul_inplace", zeros(FP32, FP16)),
        ("threshold_u8", [*zeros(FP32), 0.0, *zeros(FP32)]),
        ("cast", zeros(INT8, FP32)),
        ("cast", zeros(FP64, FP64)),
        ("broadcast_mul", zeros(FP32, BF16, FP32)),
        ("rms_norm_strided", [*zeros(FP32, FP32), None, 0.0, *zeros(FP32), None, FP16]),
        ("rms_norm_strided", [*zeros(FP64, FP32), None, 0.0, *zeros(FP32), None, FP32]),
        ("rms_norm_strided", [*zeros(FP32, FP32, FP16), 0.0, *zeros(FP32), None, FP32]),
        ("rms_norm_strided", [*zeros(FP32, FP32), None, 0.0, *zeros(FP32, FP32), FP64]),
    ],
)
def test_other_dtypes_are_declined(op, arguments):
    with pytest.raises(NotImplementedError, match="dtype"):
        getattr(emulated, op).unchecked(*arguments)


def test_python_threads_take_turns_on_the_emulated_device():
    def normalize(gain):
        x, y = signs(64, 600), np.empty((64, 600), FP32)
        emulated.rms_norm_forward(x, np.full(600, gain, FP32), 0.0, y)
        return np.array_equal(y, x * gain / 2)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(normalize, range(32)))
