"""Every kernel module refuses a call that its kernels could not make safely."""

import inspect
import itertools

import numpy as np
import pytest

import refops.cuda
from legal_calls import CALLS, WRITTEN, V, arguments, ramp
from refops import Error, jit, prototypes, scalar
from refops.cuda import emulated
from refops.dtypes import FP32, FP64
from refops.kernel_checks import checked

OPTIONAL = {"bias": ("rms_norm_strided", "linear"), "inv_rms": CALLS, "mask": CALLS}
Y_MAY_BE_X = {
    *("mul_inplace", "div_inplace", "axpby_inplace"),
    *("modulate", "broadcast_mul", "rms_norm_forward"),
    *("softmax", "log_softmax", "layer_norm", "add_rms_norm"),
    *("gelu", "gelu_tanh", "silu_and_mul", "rope"),
}
ANY_RANK = {"clamp", "mul_inplace", "div_inplace", "axpby_inplace", "threshold_u8", "cast"}
ANY_RANK |= {"gelu", "gelu_tanh", "silu_and_mul", "quantize_fp8"}

each_op = pytest.mark.parametrize("op", CALLS)
each_port = pytest.mark.parametrize("port", [scalar, jit, emulated], ids=lambda m: m.__name__)


@pytest.fixture(scope="module", autouse=True)
def shortcut_knows_the_legal_calls():
    """So that the JIT's refusals are tested with it in the way."""
    for op in [*CALLS] * 2:
        getattr(jit, op)(*arguments(op).values())


def arrays(call):
    return {name: value for name, value in call.items() if isinstance(value, np.ndarray)}


def contents(call):
    return [array.tobytes() for array in arrays(call).values()]


def assert_refused(port, op, call, words, error=Error):
    before = contents(call)
    with pytest.raises(error, match=rf"^{op}: .*\b{words}\b"):
        getattr(port, op)(*call.values())
    assert contents(call) == before


def received(op, call):
    """What a kernel of that op is given."""
    given = []

    def kernel(*args):
        given.extend(args)

    kernel.__name__ = op
    checked(kernel)(*call.values())
    return dict(zip(call, given, strict=True))


@pytest.mark.parametrize("port", [scalar, jit, emulated, refops.cuda], ids=lambda m: m.__name__)
def test_a_module_has_every_op_with_the_parameters_of_its_prototype(port):
    assert port.__all__ == list(CALLS)
    for op, parameters in prototypes.PARAMETERS.items():
        spec = inspect.getfullargspec(inspect.unwrap(getattr(port, op)))
        names = [name for name in spec.args if name != "self"]
        assert names == [parameter.name for parameter in parameters] == list(CALLS[op])
        assert (spec.kwonlydefaults or {}) == dict.fromkeys(prototypes.OPTIONS.get(op, ()), False)


@each_port
@each_op
def test_a_shape_that_does_not_agree(port, op):
    call = arguments(op)
    for name, array in arrays(call).items() if op != "clamp" else ():
        shapes = [(), (1, *array.shape), (*array.shape, 1), (array.size + 1,)]
        for axis, size in itertools.product(range(array.ndim), (0, 1, 5)):
            shapes.append((*array.shape[:axis], size, *array.shape[axis + 1 :]))
        for shape in shapes:
            if (op, name, shape[1:]) != ("add_row_bias_inplace", "y", V):  # any number of rows
                assert_refused(port, op, call | {name: ramp(shape, array.dtype)}, "has shape")


@each_port
@pytest.mark.parametrize("op", sorted(CALLS.keys() - ANY_RANK))
def test_shapes_that_agree_but_have_another_rank(port, op):
    call = arguments(op)
    call |= {name: array[None] for name, array in arrays(call).items()}
    assert_refused(port, op, call, f"{next(iter(call))} has shape")


@each_port
@each_op
def test_an_array_with_gaps_or_unaligned(port, op):
    call = arguments(op)
    for name, a in arrays(call).items():
        others = [a[::-1], a.repeat(2, axis=-1)[..., ::2], np.broadcast_to(a[:1], a.shape)]
        if a.itemsize > 1:
            others.append(np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape))
        for other in others:
            assert_refused(port, op, call | {name: other}, f"C-contiguous .* copy {name}")


@each_port
@each_op
def test_an_argument_of_the_wrong_type(port, op):
    call = arguments(op)
    for name, array in arrays(call).items():
        optional = op in OPTIONAL.get(name, ())
        for other in array.tolist(), np.float32(1), refops.Tensor(array), 1 if optional else None:
            assert_refused(port, op, call | {name: other}, f"{name}: .* NumPy arrays", TypeError)
    for name in (name for name, value in call.items() if isinstance(value, float)):
        for other in "1", None, ramp(2):
            assert_refused(port, op, call | {name: other}, f"{name} has type")
    for name in (name for name, value in call.items() if isinstance(value, bool)):
        for other in "no", None, 1, 1.0:
            assert_refused(port, op, call | {name: other}, f"{name} has type")


@each_port
@each_op
def test_only_an_input_may_be_read_only(port, op):
    for name in arrays(arguments(op)):
        call = arguments(op)
        call[name].flags.writeable = False
        if name in WRITTEN:
            assert_refused(port, op, call, f"{name} is read-only")
        else:
            assert received(op, call)[name] is call[name]


@each_port
@each_op
def test_two_arrays_at_every_distance(port, op):
    first = next(iter(CALLS[op]))
    names = [name for name in arrays(arguments(op)) if name != "positions"]  # its values matter
    for pair in itertools.combinations(names, 2):
        for distance in range(-25, 26):
            call, memory = arguments(op), ramp(80)
            for name, start in zip(pair, (25, 25 + distance), strict=True):
                was = call[name]
                call[name] = memory[start:].view(was.dtype)[: was.size].reshape(was.shape)
            in_place = (
                op in Y_MAY_BE_X
                and set(pair) - {"y"} == {"x" if first == "y" else first}
                and not distance
            )
            if WRITTEN & set(pair) and np.shares_memory(*map(call.get, pair)) and not in_place:
                assert_refused(port, op, call, "overlaps")
            else:
                assert contents(received(op, call)) == contents(call)


@each_port
def test_y_is_not_x_if_its_elements_are_of_another_size(port):
    y = ramp(8)
    assert_refused(port, "mul_inplace", {"y": y, "x": y.view(np.float16)[:8]}, "x in part")


@pytest.mark.parametrize("port", [scalar, jit], ids=["scalar", "jit"])
@pytest.mark.parametrize(("rows", "width"), [(0, 4), (2, 0)])
def test_no_elements_may_lie_anywhere_and_change_nothing(port, rows, width):
    x = np.frombuffer(bytes(1), np.uint8)[1:].view(FP32).reshape(rows, width)
    dgamma = ramp(width)
    port.rms_norm_backward(x, ramp(width), x, 0.5, x, dgamma)
    assert np.array_equal(dgamma, ramp(width))


@each_port
@each_op
def test_an_unsupported_dtype_is_declined(port, op):
    call = arguments(op)
    for name, array in arrays(call).items():
        for dtype in np.int32, object, FP32.newbyteorder():
            changed = call | {name: array.astype(dtype)}
            before = contents(changed)
            with pytest.raises(NotImplementedError):
                getattr(port, op)(*changed.values())
            assert contents(changed) == before


def test_a_kernel_gets_plain_arrays_fp32_scalars_and_a_dtype():
    changes = {"x": np.ma.ones((2, 4, 3)), "bias": None, "eps": 0.1, "compute": np.float64}
    given = received("rms_norm_strided", arguments("rms_norm_strided") | changes)
    assert (type(given["x"]), given["bias"]) == (np.ndarray, None)
    assert given["eps"] == float(np.float32(0.1))
    assert given["compute"] is FP64


def test_arguments_may_be_named_but_not_left_out():
    y = ramp(4)
    scalar.clamp(hi=np.float16(3), y=y, lo=2)
    assert y.tolist() == [2, 2, 3, 3]
    assert_refused(scalar, "clamp", {"y": y[::2], "lo": 0, "hi": 1}, "copy y")
    with pytest.raises(TypeError, match="hi"):
        scalar.clamp(y, 0.0)


@each_port
def test_sizes_that_do_not_go_together(port):
    tables = {"cos": ramp((3, 3)), "sin": ramp((3, 3))}
    assert_refused(port, "rope", arguments("rope") | tables, "cos has shape")
    groups = {"k": ramp((3, 2, 4)), "v": ramp((3, 2, 4))}
    assert_refused(port, "attention", arguments("attention") | groups, "k has shape")


@each_port
@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("rope", {"cos": (0, 2), "sin": (0, 2)}),
        ("rope", {"cos": (3, 0), "sin": (3, 0)}),
        ("linear", {"x": (2, 0), "weight": (3, 0)}),
        ("attention", {"k": (0, 2, 4), "v": (0, 2, 4)}),
        ("attention", {"k": (2, 0, 4), "v": (2, 0, 4), "mask": (3, 0)}),
    ],
)
def test_an_empty_input_changes_nothing(port, op, shapes):
    call = arguments(op) | {name: ramp(shape) for name, shape in shapes.items()}
    call["y"] += 0.5
    before = contents(call)
    getattr(port, op)(*call.values())
    assert contents(call) == before


def test_a_mistyped_prototype_is_an_error():
    with pytest.raises(ValueError, match="cannot read"):
        prototypes.parse("output y[D]")
