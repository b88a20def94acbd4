"""What the front does with arguments that the contract does not speak of."""

import copy
import sys
from fractions import Fraction
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import legal_calls
import refops
from refops import Error, Tensor, backends
from refops.front import with_shortcut

SCALAR = {"backend": "scalar"}
# The front also takes the dtypes of outputs, and any dtype by its name.
NAMED_DTYPES = {
    "cast": {"dtype": "float32"},
    "rms_norm_strided": {"compute": "float32"},
    "quantize_fp8": {"dtype": "float8_e4m3fn"},
}
CALLS = {op: call | NAMED_DTYPES.get(op, {}) for op, call in legal_calls.CALLS.items()}
ROW_OPS = [
    "add_row_bias_inplace",
    "modulate",
    "broadcast_mul",
    "rms_norm_forward",
    "rms_norm_backward",
    "softmax",
    "log_softmax",
    "layer_norm",
    "add_rms_norm",
]


def named(kind):
    return [(op, n) for op, call in CALLS.items() for n, v in call.items() if isinstance(v, kind)]


TENSORS = named(tuple)
WRITTEN = [(op, n) for op, n in TENSORS if n in legal_calls.WRITTEN]
READ = [pair for pair in TENSORS if pair not in WRITTEN]
PAIRS = [(op, n, other) for op, n in WRITTEN for o, other in TENSORS if o == op and other != n]


def arguments(op):
    call = legal_calls.arguments(op) | NAMED_DTYPES.get(op, {})
    return {name: Tensor(v) if isinstance(v, np.ndarray) else v for name, v in call.items()}


def contents(call):
    return [value.array.tobytes() for value in call.values() if isinstance(value, Tensor)]


def result(op, call):
    getattr(refops, op)(**call, **SCALAR)
    return contents(call)


def assert_refused(op, call, words):
    before = contents(call)
    with pytest.raises(Error, match=rf"^{op}: .*\b{words}\b"):
        getattr(refops, op)(**SCALAR | call)
    assert contents(call) == before


@pytest.mark.parametrize(("op", "name"), TENSORS)
def test_a_bare_array_is_refused(op, name):
    call = arguments(op)
    assert_refused(op, call | {name: call[name].array}, f"{name} has type ndarray")


@pytest.mark.parametrize(("op", "name"), TENSORS)
def test_an_array_with_gaps_is_refused(op, name):
    call = arguments(op)
    call[name].array = call[name].array.repeat(2, axis=-1)[..., ::2]
    assert_refused(op, call, f"{name} must be C-contiguous")


def test_an_unaligned_array_is_refused():
    y = Tensor(np.zeros(17, np.uint8)[1:].view(np.float32))
    assert_refused("clamp", arguments("clamp") | {"y": y}, "aligned")


@pytest.mark.parametrize(("op", "name"), READ)
def test_a_byte_swapped_input_is_refused(op, name):
    call = arguments(op)
    call[name].array = call[name].array.astype(np.dtype(np.float32).newbyteorder())
    assert_refused(op, call, f"{name} has dtype")


@pytest.mark.parametrize(("op", "name"), WRITTEN)
def test_an_output_that_became_read_only_is_refused(op, name):
    call = arguments(op)
    call[name].array.flags.writeable = False
    assert_refused(op, call, f"{name} is read-only")


@pytest.mark.parametrize(("op", "name"), READ)
def test_an_input_may_be_read_only(op, name):
    call = arguments(op)
    call[name].array.flags.writeable = False
    assert result(op, call) == result(op, arguments(op))


@pytest.mark.parametrize(("op", "name", "other"), PAIRS)
def test_one_shared_element_is_refused(op, name, other):
    call, memory = arguments(op), np.ones(64, np.float32)
    first, second = call[other].array, call[name].array
    call[other].array = memory.view(first.dtype)[: first.size].reshape(first.shape)
    last = -(-first.nbytes // 4) - 1
    call[name].array = memory[last:].view(second.dtype)[: second.size].reshape(second.shape)
    assert_refused(op, call, f"({name} overlaps {other}|{other} overlaps {name})")


def test_the_first_rows_of_x_are_not_the_very_same_array():
    x = np.ones((4, 4), np.float32)
    with pytest.raises(refops.Error, match="y overlaps x in part"):
        refops.broadcast_mul(Tensor(x), Tensor(x[0].copy()), Tensor(x[:2]), **SCALAR)


@pytest.mark.parametrize("step", [1, -1])
def test_neighbours_do_not_overlap(step):
    memory = np.array([2, 3], np.float32)
    y, x = [Tensor(memory[:1]), Tensor(memory[1:])][::step]
    refops.mul_inplace(y, x, **SCALAR)
    assert memory.tolist()[::step] == [6, x.array.item()]

    memory = np.array([2, 3], np.int8)
    refops.cast(*[Tensor(memory[:1]), Tensor(memory[1:])][::step], np.int8, **SCALAR)
    assert memory[0] == memory[1]


def test_an_empty_view_overlaps_nothing():
    memory = np.ones(2, np.float32)
    dst = Tensor(memory[:0])
    refops.cast(Tensor(memory), dst, np.float32, **SCALAR)
    assert dst.array.tolist() == [1, 1]


def test_an_empty_call_reaches_no_kernel(monkeypatch):
    monkeypatch.delattr(backends.choose("cast", "scalar", "cpu"), "cast")
    dst = Tensor(np.ones(2, np.float32))
    refops.cast(Tensor(np.ones((0, 3), np.float32)), dst, np.float32, **SCALAR)
    assert dst.array.shape == (0, 3)


def test_a_new_tensor_has_no_elements():
    assert Tensor().array.size == 0


def test_a_subclass_of_array_is_taken_as_a_plain_one():
    assert type(Tensor(np.ma.ones(2)).array) is np.ndarray


def test_a_vector_of_one_element_may_have_no_axis():
    y = Tensor(np.ones((2, 1), np.float32))
    refops.add_row_bias_inplace(y, Tensor(np.ones((), np.float32)), **SCALAR)
    assert y.array.tolist() == [[2], [2]]


def test_one_empty_tensor_cannot_be_two_outputs():
    call, empty = arguments("rms_norm_strided"), Tensor()
    assert_refused("rms_norm_strided", call | {"y": empty, "inv_rms": empty}, "overlaps")


def test_a_tensor_cannot_be_cast_onto_itself():
    t = Tensor(np.ones(3, np.float32))
    assert_refused("cast", {"src": t, "dst": t, "dtype": np.float16}, "dst overlaps src")


@pytest.mark.parametrize("value", ["1", None, 1j, [1.0], np.ones(2), 10**400], ids=type)
@pytest.mark.parametrize(("op", "name"), named(float))
def test_a_scalar_must_be_a_real_number(op, name, value):
    assert_refused(op, arguments(op) | {name: value}, name)


@pytest.mark.parametrize("value", ["no", None, 1, 1.0])
@pytest.mark.parametrize(("op", "name"), named(bool))
def test_a_boolean_must_be_one(op, name, value):
    assert_refused(op, arguments(op) | {name: value}, f"{name} has type")
    assert result(op, arguments(op) | {name: np.bool_(CALLS[op][name])}) == result(
        op, arguments(op)
    )


@pytest.mark.parametrize("value", [2, Fraction(2), np.float16(2), ml_dtypes.bfloat16(2), 2 - 1e-12])
def test_any_real_number_is_rounded_to_fp32(value):
    call = arguments("threshold_u8") | {"t": value}
    assert result("threshold_u8", call) == result("threshold_u8", arguments("threshold_u8"))


def test_eps_is_fp32_under_fp64_compute():
    x, scale, r = Tensor(np.zeros((1, 1, 1))), Tensor(np.ones(1)), Tensor()
    refops.rms_norm_strided(x, scale, None, 0.1, Tensor(), r, np.float64, **SCALAR)
    assert r.array.item() == 1 / np.sqrt(float(np.float32(0.1)))


@pytest.mark.parametrize("value", [None, "fp32", [1], "f4,(", np.int32])
@pytest.mark.parametrize(("op", "name"), named(str))
def test_a_dtype_must_be_one_that_the_op_has(op, name, value):
    assert_refused(op, arguments(op) | {name: value}, name)


def test_none_is_not_taken_for_fp64():
    call = arguments("rms_norm_strided") | {"x": Tensor(np.ones((2, 4, 3))), "compute": None}
    assert_refused("rms_norm_strided", call, "compute is None")


@pytest.mark.parametrize("op", ROW_OPS)
def test_a_row_op_takes_any_rank_and_a_vector_any_shape(op):
    call = arguments(op)
    for name, shape in CALLS[op].items():
        if isinstance(shape, tuple):
            call[name].array = call[name].array.reshape((2, 1, 4) if len(shape) == 2 else (2, 2))
    assert result(op, call) == result(op, arguments(op))


@pytest.mark.parametrize("op", ROW_OPS)
def test_rows_of_no_elements_may_have_any_rank(op):
    call = arguments(op)
    for name, shape in CALLS[op].items():
        if isinstance(shape, tuple):
            call[name].array = call[name].array[None, ..., :0]
    assert not any(result(op, call))


@pytest.mark.parametrize(
    "op", [*ROW_OPS, "rms_norm_vector", "rms_norm_strided", "rope", "linear", "attention"]
)
def test_an_op_that_needs_axes_refuses_a_tensor_without(op):
    name = next(iter(CALLS[op]))
    assert_refused(op, arguments(op) | {name: Tensor(np.ones((), np.float32))}, f"{name} has shape")


def test_linear_keeps_the_leading_axes_of_x():
    for leading in (), (2, 1, 3):
        call = arguments("linear") | {"x": Tensor(np.ones((*leading, 4), np.float32))}
        result("linear", call)
        assert np.array_equal(call["y"].array, np.broadcast_to([11, 28, 45], (*leading, 3)))


def reshaped(op, **shapes):
    """Its y is yet to be resized."""
    changed = {name: Tensor(np.ones(shape, np.float32)) for name, shape in shapes.items()}
    return arguments(op) | changed | {"y": Tensor()}


@pytest.mark.parametrize(
    ("op", "shapes", "words"),
    [
        ("rope", {"cos": (3, 3), "sin": (3, 3)}, "cos has shape .* half"),
        ("rope", {"sin": (4, 2)}, "sin has shape"),
        ("rope", {"cos": (0, 2), "sin": (0, 2)}, "cos has shape .* at least one element"),
        ("rope", {"cos": (3, 0), "sin": (3, 0)}, "cos has shape .* at least one element"),
        ("linear", {"x": (2, 0), "weight": (3, 0)}, "x has shape .* at least one element"),
        ("linear", {"weight": (2, 4)}, "bias has size 3; expected 2"),
        ("attention", {"k": (3, 2, 4), "v": (3, 2, 4)}, "k has shape .* divides"),
        ("attention", {"k": (0, 2, 4), "v": (0, 2, 4)}, "k has shape .* at least one element"),
        ("attention", {"k": (2, 0, 4), "v": (2, 0, 4), "mask": (3, 0)}, "k has shape"),
        ("attention", {"mask": (2, 3)}, "mask has shape"),
    ],
)
def test_sizes_that_leave_no_result_are_refused(op, shapes, words):
    assert_refused(op, reshaped(op, **shapes), words)


def test_a_shape_changed_in_place_is_seen():
    call = arguments("broadcast_mul")
    call["x"].array.shape = (4, 2)
    assert_refused("broadcast_mul", call, "v has size 4; expected 2")


def test_a_wrapped_array_cannot_move():
    tensor = Tensor(np.ones(4, np.float32))
    with pytest.raises(ValueError, match="cannot resize"):
        tensor.array.resize(1 << 20, refcheck=False)


def test_a_deep_copy_does_not_overlap_its_original():
    src = Tensor(np.ones(2, np.float32))
    dst = copy.deepcopy(src)
    src.array[:] = 5
    refops.cast(src, dst, np.float32, **SCALAR)
    assert repr(dst) == "Tensor(array([5., 5.], dtype=float32))"


@pytest.mark.parametrize("op", CALLS)
def test_a_subclass_of_tensor_will_do(op):
    class Parameter(Tensor):
        pass

    call = {n: Parameter(v.array) if isinstance(v, Tensor) else v for n, v in arguments(op).items()}
    assert result(op, call) == result(op, arguments(op))


@pytest.mark.parametrize("cupy", [{}, {"cupy": SimpleNamespace(ndarray=dict)}])
def test_a_tensor_wraps_only_arrays(cupy, monkeypatch):
    monkeypatch.setattr("refops.tensor.sys", SimpleNamespace(modules=cupy))
    with pytest.raises(Error, match="not list"):
        Tensor([1.0])


@pytest.mark.parametrize("backend", ["gpu", "", "front", 1, ["jit"]])
def test_an_unknown_backend_is_refused_before_any_resize(backend):
    call = arguments("cast") | {"dst": Tensor(), "backend": backend}
    assert_refused("cast", call, "backend must be one of scalar, jit, cuda")


class DeviceArray:
    """As much of a CuPy array as the front looks at."""

    def __init__(self, shape, dtype, device=0):
        self.host = np.ones(shape, dtype)
        self.flags = SimpleNamespace(c_contiguous=True)
        self.data = SimpleNamespace(ptr=self.host.ctypes.data)
        self.device = Device(device)

    def __getattr__(self, name):
        return getattr(self.host, name)

    def view(self, dtype):
        viewed = DeviceArray(0, dtype, self.device.id)
        viewed.host, viewed.data = self.host.view(dtype), self.data
        return viewed


class Device:
    current = 0

    def __init__(self, number):
        self.id = number

    def __enter__(self):
        Device.current = self.id

    def __exit__(self, *error):
        Device.current = 0


def unchecked(kernel):
    """The front has made its own checks, so it goes past those of a kernel module."""
    return SimpleNamespace(unchecked=kernel)


@pytest.fixture
def cuda(monkeypatch):
    """A stand-in for the CUDA back end, with one for CuPy in place."""
    cupy = SimpleNamespace(ndarray=DeviceArray, empty=lambda *a: DeviceArray(*a, Device.current))
    port = SimpleNamespace(**dict.fromkeys(CALLS, unchecked(None)))
    port.cast = unchecked(lambda src, dst: np.copyto(dst.host, src.host * 7))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "refops.cuda", port)
    monkeypatch.setattr(backends, "_loaded", {name: {} for name in backends._loaded})
    return port


@pytest.mark.parametrize("size", [0, 3])
def test_device_arrays_go_to_cuda_and_outputs_are_made_beside_them(cuda, size):
    src, dst = Tensor(DeviceArray(size, np.float32, device=1)), Tensor()
    for _ in "resized", "kept":
        refops.cast(src, dst, np.float32)
        assert (dst.array.device.id, dst.array.host.tolist()) == (1, [7] * size)


@pytest.mark.parametrize(
    ("op", "name"), [(op, n) for op, n in TENSORS if n != next(iter(CALLS[op]))]
)
def test_devices_cannot_be_mixed(cuda, op, name):
    call = arguments(op)
    call[name].array = DeviceArray(call[name].array.shape, call[name].array.dtype)
    assert_refused(op, call, f"{name} has device cuda:0; expected cpu")


def test_one_device_tensor_may_be_two_arguments(cuda):
    calls, t = [], Tensor(DeviceArray(2, np.float32))
    cuda.mul_inplace = cuda.broadcast_mul = unchecked(lambda *arrays: calls.append(len(arrays)))
    refops.mul_inplace(t, t)
    refops.broadcast_mul(t, t, Tensor())
    refops.broadcast_mul(t, Tensor(DeviceArray(2, np.float32)), t)
    assert calls == [2, 3, 3]


def test_the_shortcut_is_set_up_by_jit_calls_alone(cuda, monkeypatch):
    steps = []
    monkeypatch.setattr("refops.jit.shortcut._compiled", lambda _: steps.append("connect") or id)
    cast = with_shortcut(refops.cast.__wrapped__)
    cast(Tensor(DeviceArray(2, np.float32)), Tensor(), np.float32)
    cast(Tensor(), Tensor(), np.float32, **SCALAR)
    assert steps == []
    cast(Tensor(), Tensor(), np.float32)
    assert steps == ["connect"]


def test_a_backend_takes_only_its_own_device(cuda):
    call = arguments("clamp")
    assert_refused("clamp", call | {"backend": "cuda"}, "cannot take arrays that are on cpu")
    assert_refused("clamp", call | {"y": Tensor(DeviceArray(1, np.float32))}, "on cuda:0")


def test_a_backend_that_cannot_run_says_why(cuda):
    def self_check():
        raise RuntimeError("no driver")

    cuda.self_check = self_check
    assert_refused("clamp", arguments("clamp") | {"backend": "cuda"}, "cannot run: no driver")


def test_jit_says_when_numba_is_switched_off(cuda, monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", 1)
    call = arguments("cast") | {"dst": Tensor(), "backend": "jit"}
    assert_refused("cast", call, "NUMBA_DISABLE_JIT")
