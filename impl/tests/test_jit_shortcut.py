"""The compiled shortcut must do what the front does, or else nothing."""

import contextlib
import functools
import itertools

import numpy as np
import pytest

import refops
from refops import Error, Tensor, backends, jit
from refops.jit import shortcut
from refops.jit.pool import POOL
from refops.shortcut import DECLINED, DONE, UNKNOWN, with_shortcut
from refops.tensor import CPU

F32 = np.dtype(np.float32)
MATRIX, VECTOR = (2, 4), (4,)
# Each op's arguments: a tensor's shape, or a plain value.
CALLS = {
    "clamp": [MATRIX, 2.0, 5.0],
    "mul_inplace": [MATRIX, MATRIX],
    "div_inplace": [MATRIX, MATRIX],
    "axpby_inplace": [MATRIX, MATRIX, 2.0, 3.0],
    "threshold_u8": [MATRIX, 2 - 1e-12, MATRIX],
    "cast": [MATRIX, MATRIX, F32],
    "add_row_bias_inplace": [MATRIX, VECTOR],
    "modulate": [MATRIX, VECTOR, VECTOR, MATRIX],
    "broadcast_mul": [MATRIX, VECTOR, MATRIX],
    "rms_norm_forward": [MATRIX, VECTOR, 0.5, MATRIX],
    "rms_norm_backward": [MATRIX, VECTOR, MATRIX, 0.5, MATRIX, VECTOR],
    "rms_norm_vector": [VECTOR, 2.0, 3.0, 0.5, VECTOR],
    "rms_norm_strided": [(2, 4, 1), VECTOR, VECTOR, 0.1, (2, 4, 1), (2, 1), F32],
}
each_op = pytest.mark.parametrize("op", CALLS)


def ramp(shape, dtype=F32):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def arguments(op):
    args = [Tensor(ramp(arg)) if isinstance(arg, tuple) else arg for arg in CALLS[op]]
    if op == "threshold_u8":
        args[2] = Tensor(ramp(MATRIX, np.int8))
    return args


def state(args):
    arrays = [arg.array for arg in args if isinstance(arg, Tensor)]
    return [(array.shape, array.dtype, array.tobytes()) for array in arrays]


def by_front(op, args):
    try:
        getattr(refops, op).__wrapped__(*args)
    except (Error, TypeError):
        return "refused"
    return state(args)


def taken(op, make, warmed_by=None):
    """Whether the shortcut takes `make()` once it has been shown two calls.

    It must leave the arguments as the front would, or else untouched.
    """
    known = shortcut.Shortcut()
    for args in (warmed_by or (lambda: arguments(op)))(), make():
        if known.attempt(tuple(args)) == UNKNOWN:
            with contextlib.suppress(Error, TypeError):
                known.learn(getattr(refops, op).__wrapped__, tuple(args))
    args = make()
    before = state(args)
    done = known.attempt(tuple(args)) == DONE
    assert state(args) == (by_front(op, make()) if done else before)
    return done


def admit(op, make):
    for _ in range(2):
        getattr(refops, op)(*make())


def read_only(array):
    array.flags.writeable = False
    return array


ARRAY_CHANGES = [
    read_only,
    lambda a: a.repeat(2, axis=-1)[..., ::2],
    lambda a: np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape),
    lambda a: a.astype(a.dtype.newbyteorder()),
    lambda a: a.astype(np.int32),
    lambda a: a.astype(np.float16),
    lambda a: a.reshape(-1, 1),
    lambda a: a.reshape(1, -1),
    lambda a: a[None],
    lambda a: a[..., None],
    lambda a: a[1:],
    lambda a: a[:0],
    lambda a: a.repeat(2, axis=-1),
    lambda a: np.array(a.flat[0]),
]


@each_op
def test_one_argument_changed(op):
    assert taken(op, lambda: arguments(op))
    for k, arg in enumerate(arguments(op)):
        others = [lambda _, v=v: v for v in (None, 1, "1", np.float16, np.ones(4, F32))]
        if isinstance(arg, Tensor):
            others += [lambda t, change=change: Tensor(change(t.array)) for change in ARRAY_CHANGES]
        for other in others:
            taken(op, lambda: [other(a) if j == k else a for j, a in enumerate(arguments(op))])  # noqa: B023
    for count in range(len(CALLS[op])):
        assert not taken(op, lambda: arguments(op)[:count])  # noqa: B023
    assert not taken(op, lambda: [*arguments(op), None, None])


@each_op
def test_a_known_signature_runs_on_the_new_arrays_and_scalars(op):
    def other():
        """Its scalars are all equal, so that only their order tells them apart."""
        args = [1.0 if isinstance(arg, float) else arg for arg in arguments(op)]
        return [Tensor(arg.array * 2) if isinstance(arg, Tensor) else arg for arg in args]

    assert taken(op, lambda: arguments(op), warmed_by=other)


@each_op
def test_two_arguments_at_every_distance(op):
    def placed(j, k, distance):
        args, memory = arguments(op), ramp(32)
        for tensor, start in (args[j], 12), (args[k], 12 + distance):
            was = tensor.array
            tensor.array = memory[start:].view(was.dtype)[: was.size].reshape(was.shape)
        return args

    tensors = [k for k, arg in enumerate(CALLS[op]) if isinstance(arg, tuple)]
    for (j, k), distance in itertools.product(itertools.combinations(tensors, 2), range(-9, 10)):
        legal = by_front(op, placed(j, k, distance)) != "refused"
        done = taken(op, functools.partial(placed, j, k, distance))
        assert done == legal if abs(distance) in (0, 9) else legal or not done


def test_changes_to_a_wrapped_array_are_seen():
    admit("broadcast_mul", lambda: arguments("broadcast_mul"))
    for k, change, words in [
        (0, lambda a: setattr(a, "shape", (4, 2)), "v has size"),
        (1, lambda a: setattr(a, "dtype", np.int32), "v has dtype"),
        (2, read_only, "y is read-only"),
    ]:
        args = arguments("broadcast_mul")
        refops.broadcast_mul(*args)
        change(args[k].array)
        with pytest.raises(Error, match=words):
            refops.broadcast_mul(*args)


def test_a_tensor_without_a_numpy_array_is_declined():
    tensor, attempt = Tensor.__new__(Tensor), shortcut.Shortcut().attempt
    assert attempt((tensor, 0.0, 1.0)) == DECLINED
    tensor._array = [1.0]
    assert attempt((tensor, 0.0, 1.0)) == DECLINED


def test_a_signature_too_long_to_hold_is_declined():
    assert not taken("clamp", lambda: [Tensor(ramp((1,) * 30)), 2.0, 5.0])


def test_plain_calls_need_no_python_kernel_however_they_are_spelled(monkeypatch):
    y = Tensor(ramp(8))
    admit("clamp", lambda: (y, 0.0, 9.0))
    for backend in None, "jit":
        monkeypatch.delattr(backends.choose("clamp", backend, CPU), "clamp")
    refops.clamp(y, 2.0, np.float64(7))
    refops.clamp(hi=6.0, y=y, lo=3.0, backend="jit")
    assert y.array.tolist() == [3, 3, 3, 4, 5, 6, 6, 6]
    with pytest.raises(TypeError, match="multiple values"):
        refops.clamp(y, 0.0, 1.0, lo=2.0)


def test_a_kernel_takes_no_backend_even_when_its_signature_is_known():
    kernel, args = with_shortcut(jit.clamp.__wrapped__, shortcut.Shortcut), (ramp(8), 0.0, 9.0)
    for _ in range(3):
        kernel(*args)
    with pytest.raises(TypeError, match="backend"):
        kernel(*args, backend="jit")


def test_eps_is_fp32_under_fp64_compute():
    def make():
        x, one = np.zeros((1, 1, 1)), np.ones(1)
        return *map(Tensor, (x, one, one)), 0.1, Tensor(x.copy()), Tensor(x[0].copy()), np.float64

    assert taken("rms_norm_strided", make)


@pytest.mark.parametrize(
    ("op", "shape", "plain"),
    [
        ("broadcast_mul", (9, 2000), True),
        ("broadcast_mul", (2000, 9), False),
        ("rms_norm_forward", (2000, 9), True),
        ("rms_norm_forward", (1, 1 << 17), True),
    ],
)
def test_a_shape_that_needs_preparing_goes_to_the_kernel_port(op, shape, plain, monkeypatch):
    # Whether a helper is still awake depends on the timing. A pool of one has none to wait for.
    monkeypatch.setattr(shortcut, "POOL", type(POOL)(1))

    def make():
        return [
            Tensor(ramp({MATRIX: shape, VECTOR: shape[1]}[a])) if a != 0.5 else a for a in CALLS[op]
        ]

    assert taken(op, make) == plain


def test_a_call_that_has_to_wake_helpers_goes_to_the_kernel_port(monkeypatch):
    monkeypatch.setattr(POOL, "threads", 2)
    for threads in 1, 2:
        pool = type(POOL)(threads)  # whose helpers nothing wakes
        monkeypatch.setattr(shortcut, "POOL", pool)
        assert taken("clamp", lambda: [Tensor(ramp(1 << 17)), 2.0, 5.0]) == (threads == 1)


def test_the_oldest_signature_makes_way():
    known, last = shortcut.Shortcut(), shortcut.MOST_SIGNATURES + 1
    calls = [(Tensor(ramp(size)), 2.0, 5.0) for size in range(1, last + 1)]
    for args in calls:
        known.learn(refops.clamp.__wrapped__, args)
    assert [known.attempt(args) for args in calls] == [UNKNOWN] + [DONE] * (last - 1)
