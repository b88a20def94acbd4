"""The scalar and JIT kernels, called without the front."""

import numba
import numpy as np
import pytest

from refops import jit, scalar
from refops.dtypes import BF16, FP16, FP32, FP64

both = pytest.mark.parametrize("port", [scalar, jit], ids=["scalar", "jit"])


@both
@pytest.mark.parametrize("dtype", [np.float64, np.int8, np.dtype(np.float32).newbyteorder()])
def test_a_dtype_without_a_kernel_is_declined(port, dtype):
    with pytest.raises(NotImplementedError):
        port.clamp(np.ones(3, dtype), 0.0, 1.0)
    with pytest.raises(NotImplementedError):
        port.cast(np.ones(3, np.float32), np.ones(3, dtype))


@both
def test_a_16_bit_compute_type_is_declined(port):
    x = np.ones((1, 1, 1), FP16)
    with pytest.raises(NotImplementedError):
        port.rms_norm_strided(x, x[0, 0], None, 0.0, x.copy(), None, FP16)


@both
@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3)])
def test_an_elementwise_op_takes_any_rank_and_does_not_warn(port, shape, recwarn):
    y = np.ones(shape, np.float32)
    port.div_inplace(y, np.zeros(shape, np.float32))
    assert np.isposinf(y).all()
    assert not recwarn


def test_jit_declines_an_inv_rms_that_is_not_of_the_compute_type():
    x, inv_rms = np.ones((1, 1, 1), FP16), np.ones((1, 1), FP32)
    with pytest.raises(NotImplementedError):
        jit.rms_norm_strided(x, x[0, 0], None, 0.0, x.copy(), inv_rms, FP64)


@pytest.mark.parametrize("offset", [0, 1])
def test_jit_streams_narrow_outputs_past_the_cache(offset):
    x = np.resize(np.arange(251, dtype=FP16), (8 << 20) + 77)
    for dtype, write, right in [
        (BF16, lambda y: jit.cast(x, y), x),
        (np.int8, lambda y: jit.threshold_u8(x, 100.0, y), x > 100),
    ]:
        memory = np.full(x.size + 2, -1, dtype)
        write(memory[offset : offset + x.size])
        assert (np.roll(memory, -offset) == np.append(right, [-1, -1]).astype(dtype)).all()


def test_jit_leaves_the_operators_of_other_numba_code_alone():
    with pytest.raises(numba.TypingError):
        numba.njit(lambda pair: pair / 2)((1, 2))
