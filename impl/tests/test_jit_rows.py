"""What no clause sees of the JIT's transformer ops: their launches, options and refusals."""

import ctypes

import numpy as np
import pytest

import refops
from refops import Error, Tensor, jit, scalar
from refops.dtypes import BF16, E4M3, FP32
from refops.jit.pool import PASS, POOL, STEP, Pool, recording
from refops.jit.shortcut import Shortcut
from refops.shortcut import DONE

WORDS = ctypes.POINTER(ctypes.c_int64)
TASK = ctypes.CFUNCTYPE(None, WORDS, ctypes.c_int64, ctypes.c_int64)


def normal(*shape, dtype=FP32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("step", [2, 9])
def test_a_pass_begins_when_the_one_before_has_ended(step):
    seen, pool = [], Pool(3)

    @TASK
    def task(words, start, stop):
        notes = ctypes.cast(words[1], WORDS)
        seen.append((notes[PASS], start, notes[STEP]))

    pool.run(ctypes.cast(task, ctypes.c_void_p).value, 9, step, (9, 0), passes=3)
    pool.close()
    assert [number for number, *_ in seen] == sorted(number for number, *_ in seen)
    assert sorted(seen) == [(n, start, step) for n in range(3) for start in range(0, 9, step)]


@pytest.mark.parametrize("width", [32000, 128256])
def test_threads_share_a_row_as_wide_as_a_vocabulary(width):
    x = normal(1, width)
    x[0, : width * 3 // 4] = -np.inf  # all of some pieces
    right = np.exp(x.astype(float))
    with recording() as launches:
        jit.softmax.unchecked(x, x)
    (launch,) = launches
    assert -(-width // launch.step) >= min(POOL.threads, width // 16000)
    np.testing.assert_allclose(x, right / right.sum(), 1e-5)


def rope_call(positions):
    arrays = normal(2, 1, 4), normal(3, 2), normal(3, 2), np.array(positions), normal(2, 1, 4)
    x, cos, sin, positions, y = map(Tensor, arrays)
    return x, cos, sin, positions, False, y


@pytest.mark.parametrize("wrong", [3, -1, 1 << 32, -(1 << 63)])
def test_the_shortcut_takes_no_position_outside_the_tables(wrong):
    known, args = Shortcut(), rope_call([0, wrong])
    known.learn(refops.rope.__wrapped__, rope_call([0, 1]))
    assert known.attempt(rope_call([2, 0])) == DONE
    assert known.attempt(args) != DONE
    for _ in range(3):
        refops.rope(*rope_call([0, 1]))
    with pytest.raises(Error, match="positions"):
        refops.rope(*args)
    np.testing.assert_array_equal(args[-1].array, normal(2, 1, 4))


def test_rope_with_empty_tables_changes_nothing():
    x, y, table = normal(2, 1, 4), np.zeros((2, 1, 4), FP32), normal(0, 2)
    jit.rope(x, table, table, np.array([5, 6]), False, y)
    assert not y.any()


@pytest.mark.parametrize("op", ["rms_norm_forward", "add_rms_norm"])
@pytest.mark.parametrize(("rounds", "adds_one"), [(True, False), (False, True), (True, True)])
def test_options_round_where_the_scalar_kernel_does(op, rounds, adds_one):
    def outputs(port):
        # Small integers have one sum of squares in any order.
        x, residual = (normal(2, 5, 40) * 8).round().astype(BF16)
        inputs = (x, residual) if op == "add_rms_norm" else (x,)
        options = {"round_before_gamma": rounds, "one_plus_gamma": adds_one}
        getattr(port, op)(*inputs, normal(40, dtype=BF16), 0.5, x, **options)
        return x.tobytes(), residual.tobytes()

    assert outputs(jit) == outputs(scalar)


def test_fp8_is_only_written():
    for source, target in (E4M3, E4M3), (FP32, FP32):
        with pytest.raises(NotImplementedError):
            jit.quantize_fp8(np.zeros(4, source), 1.0, np.zeros(4, target))
