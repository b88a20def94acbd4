"""`assert_conforms` on a porter's own data."""

import itertools
import runpy
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from catalogue import LEGAL
from opconform import NotJudged, assert_conforms
from opconform.cli.commands.init import examples
from opconform.numerics.formats import BF16
from opconform.ops import OPS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def forward(x, gamma, eps):
    wide = x.astype(np.float64)
    return (wide / np.sqrt((wide**2).mean(-1, keepdims=True) + eps) * gamma).astype(x.dtype)


X, GAMMA = normal(2, 3, 4096), normal(4096, seed=1)
Y = forward(X, GAMMA, 1e-6)


def test_arguments_come_by_name_or_in_order_and_in_any_rank():
    by_name = assert_conforms("rms_norm_forward", {"x": X, "gamma": GAMMA, "eps": 1e-6}, {"y": Y})
    assert by_name == assert_conforms("rms_norm_forward", (X, GAMMA, 1e-6), Y) < 1e-3
    other_order = np.asfortranarray(X).astype(">f4")
    assert assert_conforms("rms_norm_forward", [other_order, GAMMA[None], 1e-6], [Y]) == by_name


def test_the_share_is_of_the_bound_and_depth_tightens_it():
    off = Y * np.float32(1 + 6e-5)
    assert assert_conforms("rms_norm_forward", (X, GAMMA, 1e-6), off) == pytest.approx(
        0.489, abs=0.01
    )
    with pytest.raises(AssertionError, match=r"y\[0,0\] = .* ulps above"):
        assert_conforms("rms_norm_forward", (X, GAMMA, 1e-6), off, depth=12)


def test_one_wrong_element_is_found():
    y = Y.copy()
    y[1, 2, 4095] = np.nan
    with pytest.raises(AssertionError, match=r"y\[5,4095\] = nan"):
        assert_conforms("rms_norm_forward", (X, GAMMA, 1e-6), y)


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_frameworks_bf16_arrays(framework):
    module = pytest.importorskip(framework)

    def convert(array):
        if framework == "jax":
            return module.numpy.asarray(array)
        return module.tensor(array.astype(np.float32), requires_grad=True).bfloat16()

    x, gamma = X.astype(BF16.dtype), GAMMA.astype(BF16.dtype)
    inputs = convert(x), convert(gamma), 1e-6
    assert 0 <= assert_conforms("rms_norm_forward", inputs, convert(forward(x, gamma, 1e-6))) < 1
    with pytest.raises(AssertionError, match="x·r is rounded to bf16"):
        assert_conforms("rms_norm_forward", inputs, convert(forward(x, 1, 1e-6) * gamma))


def test_a_device_array_is_fetched():
    class OnDevice:
        def get(self):
            return X

    OnDevice.__module__ = "cupy"
    assert assert_conforms("threshold_u8", (OnDevice(), 0.5), X > 0.5) == 0


def test_an_in_place_op_needs_its_old_values():
    y = X.copy()
    y *= Y
    assert assert_conforms("mul_inplace", (X, Y), y) == 0
    with pytest.raises(ValueError, match="a copy from before the call"):
        assert_conforms("mul_inplace", (y, Y), y)


COPY = "shares memory with the output .* pass a copy from before the call"


@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_no_input_of_any_op_may_share_memory_with_an_output(op):
    dtypes = op.dtypes[0]
    for read, written in itertools.product(op.inputs, op.outputs):
        inputs = {a.name: np.ones([2] * len(a.axes), a.format(dtypes).dtype) for a in op.operands}
        outputs = {a.name: np.ones([2] * len(a.axes), a.format(dtypes).dtype) for a in op.outputs}
        memory = np.zeros(1024, np.uint8)
        for given, name in ((inputs, read.name), (outputs, written.name)):
            given[name] = np.ndarray(given[name].shape, given[name].dtype, memory)
        with pytest.raises(ValueError, match=f"the input {read.name} {COPY}"):
            assert_conforms(op.name, inputs, outputs)


class DeviceArray:
    """Like CuPy's, it tells its address, and gives the host only a copy."""

    __module__ = "cupy"

    def __init__(self, array):
        self.get, self.data = array.copy, SimpleNamespace(ptr=array.ctypes.data)
        self.shape, self.strides, self.itemsize = array.shape, array.strides, array.itemsize


@pytest.mark.parametrize("kind", ["numpy", "device", "float32", "bfloat16"])
@pytest.mark.parametrize(
    ("views", "shared"),
    [
        (lambda memory: (memory, memory), True),
        (lambda memory: (memory, memory.T), True),
        (lambda memory: (memory[:4, :4], memory[3:7, 3:7]), True),  # one element
        (lambda memory: (memory[::2, ::2], memory[2:6, 2:6].T), True),
        (lambda memory: (memory[:4], memory[4:]), False),
        (lambda memory: (memory[:, :4], memory[:, 4:]), False),
        (lambda memory: (memory[:, ::2], memory[:, 1::2]), False),
    ],
    ids=range(7),
)
def test_views_are_refused_just_when_they_have_a_byte_in_common(kind, views, shared):
    memory = np.zeros((8, 8), np.float32)
    if "float" in kind:
        torch = pytest.importorskip("torch")
        memory = torch.zeros(8, 8, dtype=getattr(torch, kind))
    x, y = views(memory)
    gamma = memory[0, : x.shape[1]] + 1
    if kind == "device":
        x, y = DeviceArray(x), DeviceArray(y)
    if shared:
        with pytest.raises(ValueError, match=f"the input x {COPY}"):
            assert_conforms("rms_norm_forward", (x, gamma, 1e-6), y)
    else:
        assert assert_conforms("rms_norm_forward", (x, gamma, 1e-6), y) == 0


def test_a_tensor_and_an_array_on_the_same_memory_are_refused():
    x = X.copy()
    with pytest.raises(ValueError, match=COPY):
        assert_conforms("mul_inplace", (x[::-1], Y), pytest.importorskip("torch").from_numpy(x))


def test_a_large_call_is_judged_in_little_memory():
    x, y = (np.tile(each[0, :1], (2048, 1)) for each in (X, Y))
    tracemalloc.start()
    try:
        assert assert_conforms("rms_norm_forward", (x, GAMMA, 1e-6), y) < 1
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 8
    finally:
        tracemalloc.stop()


def test_the_strided_op_takes_its_compute_type_from_the_arguments():
    x, scale = normal(2, 64, 3), np.ones(64, np.float32)
    r = 1 / np.sqrt((x * x).mean(1))
    inputs, y = {"x": x, "scale": scale, "eps": 0}, x * r[:, None]
    assert assert_conforms("rms_norm_strided", inputs, (y, r)) < 1
    with pytest.raises(AssertionError, match="fp32-fp32-fp32-fp64"):
        assert_conforms("rms_norm_strided", inputs | {"compute": np.float64}, y)


@pytest.mark.parametrize(
    ("inputs", "output", "error", "said"),
    [
        ((X, GAMMA), Y, ValueError, "eps is missing"),
        ({"x": X, "gama": GAMMA}, Y, ValueError, "did you mean gamma"),
        ((X, GAMMA[1:], 0), Y, ValueError, r"gamma is fp32\[4095\]"),
        ((X.astype(float), GAMMA, 0), Y, ValueError, "not defined for fp64"),
        ((X, 0, GAMMA), Y, ValueError, "eps must be a scalar"),
        ((X, GAMMA, 0), {}, ValueError, "y is missing"),
        ((X, GAMMA, 0), Y[0], AssertionError, r"y is fp32\[3×4096\]"),
        ((X, GAMMA, 0), Y.astype(np.float16), AssertionError, "y is fp16"),
    ],
)
def test_bad_arguments_are_named(inputs, output, error, said):
    with pytest.raises(error, match=said):
        assert_conforms("rms_norm_forward", inputs, output)


@pytest.mark.parametrize(
    ("x", "gamma", "eps"),
    [
        (X * np.float32(1e20), GAMMA, 1e-6),  # the squares overflow
        (X * np.float32(1e-25), GAMMA, 0),  # they underflow
        (X, GAMMA * np.inf, 1e-6),
        (normal(1, 2**18 + 1), normal(2**18 + 1), 1e-6),
    ],
    ids=range(4),
)
def test_what_cannot_be_judged_does_not_pass(x, gamma, eps):
    with pytest.raises(NotJudged):
        assert_conforms("rms_norm_forward", (x, gamma, eps), forward(x, gamma, eps))


def test_a_long_row_is_judged_given_its_depth():
    x = normal(2**18 + 1)
    assert assert_conforms("rms_norm_vector", (x, 1, 0, 0), forward(x, 1, 0), depth=30) < 1


def called(port, op, scales, seed):
    """The op's inputs, each scaled by a power of two, and what the port makes of them."""
    dims = {"rows": 5, "D": 24, "outer": 2, "inner": 24, "stride": 3, "M": 5, "K": 24, "N": 3}
    dims |= {"H": 2, "Lq": 3, "G": 1, "Lk": 5, "tokens": 3, "heads": 2, "P": 3}
    args = {}
    for n, arg in enumerate(op.args):
        value = normal(*(dims[axis] for axis in arg.axes), seed=seed + n) * np.float32(
            2.0 ** scales[n]
        )
        args[arg.name] = (
            value if arg.axes else abs(float(value)) if arg.role == "scalar" else np.dtype("f4")
        )
        if not arg.is_float and arg.role != "dtype":
            args[arg.name] = np.arange(value.size) if arg.axes else bool(seed % 2)
    inputs = {
        a.name: np.copy(args[a.name]) if a.axes else args[a.name]
        for a in op.args
        if a.role != "out"
    }
    if getattr(port, "RETURNS", False):
        return inputs, {"y": getattr(port, op.name)(*inputs.values())}
    getattr(port, op.name)(*args.values())
    return inputs, {arg.name: args[arg.name] for arg in op.outputs}


def op_param(op):
    """The two longest reach no line of the suite that shorter tests do not."""
    marks = [pytest.mark.no_cover] * (op.name in ("attention", "rms_norm_backward"))
    return pytest.param(op, id=op.name, marks=marks)


@pytest.mark.parametrize("op", [op_param(op) for op in OPS.values() if not op.exact])
def test_no_legal_kernel_is_wrong_anywhere_in_fp32s_range(op):
    rng, judged = np.random.default_rng(0), 0
    # Beyond the domain the bound assumes gradual underflow, and the rest take other arguments.
    apart = ("lane_sum", "expanded_modulate", "only_fp16", "declares_limits")
    ports = [port.build() for port in LEGAL if not port.name.startswith(apart)]
    ports.append(SimpleNamespace(**runpy.run_path(str(examples() / "numpy_port.py"))))
    for port in (port for port in ports if hasattr(port, op.name) and not hasattr(port, "TENSOR")):
        conventions = getattr(port, "CONVENTIONS", {}).get(op.name, ())
        for seed in range(180):
            scales = rng.integers(-145, 100, len(op.args)) * rng.integers(0, 2, len(op.args))
            try:
                made = called(port, op, scales.tolist(), seed)
                assert_conforms(op.name, *made, conventions=conventions)
                judged += 1
            except NotJudged:
                pass
    assert judged > 100


def test_small_gradients_are_judged_as_sharply_as_any():
    port, op = LEGAL[0].build(), OPS["rms_norm_backward"]
    inputs, outputs = called(port, op, [0, 0, -100, -20, 0, -100], 0)
    assert assert_conforms(op.name, inputs, outputs) < 1
    for name, output in outputs.items():
        with pytest.raises(AssertionError, match=rf"{name}\[0"):
            assert_conforms(op.name, inputs, outputs | {name: output * np.float32(1.0001)})
