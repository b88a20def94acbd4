"""A mistyped op, call or saved file gets an error that names the cause."""

from dataclasses import replace

import numpy as np
import pytest

from native import opconform
from opconform import assert_conforms, cli, files, strategies
from opconform.errors import UsageError
from opconform.inputs.draw import known_call
from opconform.inputs.limits import Limits
from opconform.ops import CLAUSES, OPS
from opconform.spec import (
    BF16,
    FP16,
    FP32,
    MATRIX,
    Arg,
    Misuse,
    Op,
    call_file,
    dot,
    position,
    take,
)

X, Y = Arg("x", "in", "", MATRIX), Arg("y", "out", "", MATRIX)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"formula": "x + 1"}, "must be the formula"),
        ({"args": ["x", "y"]}, "a list of `Arg`"),
        ({"args": [X, X, Y]}, "have one name"),
        ({"args": [X, *(replace(Y, name=f"y{n}") for n in range(8))]}, "at most 8 arrays"),
        ({"args": [X, replace(Y, typed=1)]}, "typed by a place"),
        ({"left_open": ("z",)}, "has no argument 'z'"),
        ({"shapes": [(1, 2, 3)]}, "must give rows × D"),
        ({"formula": lambda x: x + position("K")}, "names the axis 'K'"),
        ({"formula": lambda x: x**0.5}, "positive integer"),
        ({"formula": lambda x: x % 2}, "only indices and sizes"),
        ({"formula": lambda x: dot(x, x, "K")}, "both its operands"),
        ({"formula": lambda x: take(x, "D", x)}, "needs an index"),
    ],
)
def test_a_mistyped_op(changes, said):
    with pytest.raises(UsageError, match=said):
        Op(**{"name": "mine", "formula": lambda x: -x, "args": [X, Y]} | changes)


def test_a_formulas_own_error_is_not_blamed_on_numpy():
    with pytest.raises(TypeError, match="NoneType"):
        Op("mine", lambda x: x * len(None), [X, Y])


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"name": "a b"}, "needs a name"),
        ({"axes": ("D", "D")}, "an axis twice"),
        ({"typed": "fp16"}, "neither a format nor a number"),
        ({"domain": (3, 3)}, "which is empty"),
        ({"indexes": "D", "typed": FP32}, "INT32 or INT64"),
        ({"role": "scalar", "axes": (), "typed": FP16}, "FP32, an integer or BOOL"),
    ],
)
def test_a_mistyped_argument(changes, said):
    with pytest.raises(UsageError, match=said):
        replace(X, **changes)


def ones(*shape):
    return np.ones(shape, np.float32)


def rotation(**changes):
    inputs = {"x": ones(1, 1, 2), "cos": ones(1, 1), "sin": ones(1, 1), "positions": np.array([0])}
    return "rope", inputs | {"interleaved": False} | changes, ones(1, 1, 2)


@pytest.mark.parametrize(
    ("call", "options", "said"),
    [
        (rotation(), {"depth": -1}, "a count of additions"),
        (("gelu", [ones(2)] * 2, ones(2)), {}, "got 2 inputs"),
        (("gelu", [ones(2).astype(complex)], ones(2)), {}, "the contract does not know"),
        (rotation(interleaved=0.5), {}, "is no bool"),
        (rotation(x=ones(1, 2)), {}, "must have the axes"),
        (rotation(cos=ones(1)), {}, "must have the axis"),
        (rotation(cos=ones(1, 2), sin=ones(1, 2)), {}, "does not take the sizes"),
        (rotation(positions=np.array([1])), {}, "must lie from 0 to 0"),
    ],
)
def test_a_mistyped_spot_check(call, options, said):
    with pytest.raises(UsageError, match=said):
        assert_conforms(*call, **options)


def product():
    return known_call(OPS["broadcast_mul"], (FP16,), {"x": [[1, 2, 3]], "v": [1, 1, 1]})


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("dtypes", ["int8"], "has no dtypes"),
        ("dtypes", ["bf16"], "wrong shape or dtype"),
        ("layout", {"offsets": {"x": 2**20}}, "too far"),
        ("layout", {"shared": ["x", "x"]}, "not two arrays"),
        ("layout", {"shared": ["y", "x"], "concurrent": [[1, 1]]}, "apart and not empty"),
        ("misuse", {"passed": {"z": None}, "blame": []}, "has no argument z"),
    ],
)
def test_a_saved_call_that_was_changed(key, value, said):
    tensors, settings = call_file.pack(product())
    with pytest.raises(ValueError, match=said):
        call_file.unpack(OPS["broadcast_mul"], tensors, settings | {key: value})


def test_a_call_that_is_too_large_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(call_file, "MOST_BYTES", 2**20)
    with pytest.raises(UsageError, match="over the limit"):
        call_file.save(tmp_path / "f", CLAUSES["broadcast_mul.formula"], product())
    assert not list(tmp_path.iterdir())


NORM = known_call(OPS["rms_norm_forward"], (BF16,), {"x": [[1]], "gamma": [1], "eps": 0})
FP32_WEIGHTS = "CONVENTIONS = {'rms_norm_forward': ['fp32_weights']}"
MULTIPLIES = "def broadcast_mul(x, v, y): pass\n"


@pytest.mark.parametrize(
    ("call", "source", "said"),
    [
        (product(), "def clamp(y, lo, hi): pass", "has no broadcast_mul"),
        (product(), MULTIPLIES + "LIMITS = {'max_width': 2}", "beyond the LIMITS"),
        (replace(product(), misuse=Misuse({"y": None}, ())), MULTIPLIES, "for library ports"),
        (NORM, f"def rms_norm_forward(*args): pass\n{FP32_WEIGHTS}", "has other dtypes"),
        (product(), MULTIPLIES + "RETURNS = 'yes'", "True or False"),
        (
            product(),
            MULTIPLIES + "RETURNS, TENSOR, ERROR = True, list, OSError",
            "given its outputs",
        ),
    ],
)
def test_a_port_that_cannot_replay_a_call(tmp_path, call, source, said):
    call_file.save(tmp_path / "f.safetensors", call.op.clauses["formula"], call)
    (tmp_path / "p.py").write_text(source)
    found = opconform("replay", tmp_path / "f.safetensors", "--port", tmp_path / "p.py")
    assert (found.code, said in found.text) == (2, True), found.text


def test_a_port_that_is_refused_still_runs_its_exit_handlers(tmp_path):
    lock = tmp_path / "lock"
    lock.touch()
    (tmp_path / "p.py").write_text(f"import atexit, os\natexit.register(os.remove, {str(lock)!r})")
    assert opconform("run", "--port", tmp_path / "p.py").code == 2
    assert not lock.exists()


@pytest.mark.parametrize("option", ["--timeout=0", "--seed=-1"])
def test_a_number_out_of_range(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["run", "--port=p.py", option])
    assert f"argument {option.partition('=')[0]}: invalid" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("attempt", "said"),
    [
        (lambda folder: Limits.parse([8]), "must be a dict"),
        (lambda folder: Limits.parse({"alignment": 24}), "a power of two"),
        (lambda folder: strategies.shapes("gelu", max_elements=0), "at least 1"),
        (lambda folder: files.read_bytes(folder, 100), "not a file"),
        (lambda folder: files.clear(folder, files.RESULTS), "is a folder"),
        (lambda folder: files.check_version(folder, "results file", None, 1), "no format version"),
    ],
)
def test_other_mistakes(tmp_path, attempt, said):
    with pytest.raises(UsageError, match=said):
        attempt(tmp_path)
