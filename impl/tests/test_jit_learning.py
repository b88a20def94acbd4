"""The shortcut repeats a launch only if nothing but the signature decided it."""

import math
import sysconfig
from fractions import Fraction

import numpy as np
import pytest

import refops
from refops import Error, Tensor, checks, jit, kernel_checks
from refops.front import with_shortcut
from refops.jit import elementwise, shortcut
from refops.shortcut import DECLINED, DONE, UNKNOWN
from refops.watched import Watched

clamp = jit.clamp.unchecked


def ramp(size=8):
    return np.arange(size, dtype=np.float32)


def twice(y, t):
    clamp(y, t, 9.0)
    if t > 1:
        clamp(y, 0.0, 3.0)


# With t = 1, each of these launches what `clamp(y, t, 9.0)` does.
READERS = {
    "reciprocal": lambda y, t: clamp(y, 1 / t, 9.0),
    "square": lambda y, t: clamp(y, t * t, 9.0),
    "C function": lambda y, t: clamp(y, math.sqrt(t), 9.0),
    "ufunc": lambda y, t: clamp(y, np.sqrt(t), 9.0),
    "NumPy scalar": lambda y, t: clamp(y, float(np.float16(t)), 9.0),
    "array": lambda y, t: clamp(y, np.array([t]).item(), 9.0),
    "method": lambda y, t: clamp(y, t if t.is_integer() else 0.0, 9.0),
    "the lesser": lambda y, t: clamp(y, min(t, 2.0), 9.0),
    "size": lambda y, t: clamp(y[: y.size // math.ceil(t)], t, 9.0),
    "kernel": lambda y, t: (clamp if t == 1 else choose_another)(y, t, 9.0),
    "look-up": lambda y, t: {1.0: clamp}.get(t, choose_another)(y, t, 9.0),
    "second launch": twice,
}


def choose_another(y, a, b):
    elementwise.axpby_inplace(y, y, a, b)


def front(kernel):
    def op(y, *scalars):
        kernel(y.array, *(checks.scalar("op", "t", t) for t in scalars))

    return op


def assert_right_on_each(op, *calls):
    public = with_shortcut(op)
    for scalars in calls:
        y, right = Tensor(ramp()), Tensor(ramp())
        public(y, *scalars)
        op(right, *scalars)
        assert y.array.tolist() == right.array.tolist()


@pytest.mark.parametrize("kernel", READERS.values(), ids=READERS)
def test_a_launch_that_depends_on_a_value_is_not_repeated(kernel):
    assert_right_on_each(front(kernel), [1.0], [1.0], [1.0], [2.3], [0.25])


@pytest.mark.parametrize(
    "kernel",
    [
        lambda y, a, b: clamp(y, b, a),
        lambda y, a, b: clamp(y, b, b),
        lambda y, a, b: clamp(y, 1.0, a),
    ],
    ids=["swapped", "repeated", "constant"],
)
def test_scalars_are_followed_to_their_places(kernel):
    op, known, y, right = front(kernel), shortcut.Shortcut(), Tensor(ramp()), Tensor(ramp())
    known.learn(op, (Tensor(ramp()), 1.0, 1.0))
    assert known.attempt((y, 5.0, 2.0)) == DONE
    op(right, 5.0, 2.0)
    assert y.array.tolist() == right.array.tolist()


def test_a_scalar_that_was_not_rounded_is_not_repeated():
    known, args = shortcut.Shortcut(), (Tensor(ramp()), 1.0)
    known.learn(lambda y, t: clamp(y.array, t, 9.0), args)
    assert known.attempt(args) == DECLINED


def test_an_int_is_a_constant_of_its_signature():
    known, y = shortcut.Shortcut(), Tensor(ramp(4))
    known.learn(refops.clamp.__wrapped__, (Tensor(ramp(4)), 1, 5.0))
    assert [known.attempt((y, 0, 2.0)), known.attempt((y, 1, 2.0))] == [UNKNOWN, DONE]
    assert y.array.tolist() == [1, 1, 2, 2]


def test_a_numpy_scalar_is_not_learned():
    assert shortcut.Shortcut().attempt((Tensor(ramp()), np.float32(1), 9.0)) == DECLINED


def test_a_kernel_on_bare_arrays_has_the_shortcut_too(monkeypatch):
    for _ in range(2):
        jit.mul_inplace(ramp(4), ramp(4))
    with pytest.raises(TypeError, match="not Tensor"):
        jit.mul_inplace(ramp(4), Tensor(ramp(4)))
    with pytest.raises(TypeError, match="backend"):
        jit.mul_inplace(ramp(4), ramp(4), backend="jit")
    monkeypatch.delattr(kernel_checks, "_check")
    y = ramp(4)
    jit.mul_inplace(x=ramp(4), y=y)
    assert y.tolist() == [0, 1, 4, 9]


def test_a_launch_on_no_elements_is_not_repeated():
    known, args = shortcut.Shortcut(), (ramp(0), 1.0, 9.0)
    known.learn(jit.clamp.__wrapped__, args)
    assert known.attempt(args) == DECLINED


def test_a_number_that_can_change_is_no_constant():
    class Dial(Fraction):
        def __float__(self):
            return self.setting

    dial, public = Dial(), with_shortcut(refops.clamp.__wrapped__)
    for dial.setting in 1.0, 2.0, 3.0:
        y = Tensor(ramp())
        public(y, dial, 9.0)
        assert y.array[0] == dial.setting


def test_a_watched_scalar_computes_as_its_float():
    reads = []
    t = Watched(0.5, 3, reads).rounded()
    assert reads == []
    assert (ramp() * t).dtype == (t * ramp()).dtype == np.float32
    assert (isinstance(t, float), f"{t:.2f}", -t, 2 - t) == (True, "0.50", -0.5, 1.5)
    assert set(reads) == {3}


def test_an_error_names_the_type_that_the_caller_gave():
    with pytest.raises(Error, match="y has type float"):
        shortcut.Shortcut().learn(refops.clamp.__wrapped__, (1.0, 2.0, 3.0))


def test_a_resize_is_made_and_left_to_the_front():
    known, x, y = shortcut.Shortcut(), Tensor(ramp(3)), Tensor()
    known.learn(refops.threshold_u8.__wrapped__, (x, 1.0, y))
    assert y.array.tolist() == [0, 0, 1]
    assert known.attempt((x, 1.0, Tensor())) == DECLINED


def test_a_tensor_that_another_thread_changes_meanwhile_teaches_nothing_wrong():
    known, memory = shortcut.Shortcut(), ramp()
    y = Tensor(memory)

    def interrupted(*args):
        refops.clamp.__wrapped__(*args)
        y.array = memory[:2]

    known.learn(interrupted, (y, 0.0, 9.0))
    assert known.attempt((y, 9.0, 9.0)) == UNKNOWN
    assert known.attempt((Tensor(memory), 9.0, 9.0)) == DONE
    assert memory.tolist() == [9] * 8


def test_a_call_does_not_wait_for_another_to_store_what_it_learned():
    known, args = shortcut.Shortcut(), (Tensor(ramp(3)), 1.0, 9.0)
    with known._storing:
        known.learn(refops.clamp.__wrapped__, args)
    assert (args[0].array.tolist(), known.attempt(args)) == ([1, 1, 2], UNKNOWN)


def test_without_the_gil_every_call_goes_to_the_front(monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
    assert shortcut.Shortcut().attempt((Tensor(ramp()), 1.0, 9.0)) == DECLINED
