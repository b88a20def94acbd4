"""RETURNS, and LIMITS on any of an op's sizes."""

import pytest

from native import judged, opconform
from opconform.errors import UsageError
from opconform.inputs.limits import Limits
from opconform.judging.properties import Property
from opconform.numerics.formats import BF16
from opconform.ops import OPS
from opconform.vectors.manifest import Manifest

RETURNING = """
import numpy as np
SLOW = RETURNS = True
np.seterr(all="ignore")

def broadcast_mul(x, v):
    return RESULT

def cast(x, dtype):
    return x.astype("f4").astype(dtype)

def mul_inplace(y, x):
    y[...] = y.astype("f4") * x.astype("f4")
"""
PRODUCT = '(x.astype("f4") * v.astype("f4"))'
RIGHT = f"{PRODUCT}.astype(x.dtype)"
CHOSEN = ("--op", "broadcast_mul", "--dtype", "fp16")


def run(folder, source, *options):
    (folder / "p.py").write_text(source)
    return judged("run", "--port", folder / "p.py", *options)


def test_a_port_may_return_its_outputs(tmp_path):
    options = ("--op", "cast", "--op", "mul_inplace", *CHOSEN)
    found = run(tmp_path, RETURNING.replace("RESULT", RIGHT), *options)
    assert found.code == 0, found.text
    absent = {r["clause"] for r in found.results if "does not apply" in r["reason"]}
    assert {"cast.overwrites", "broadcast_mul.overwrites"} <= absent
    assert "mul_inplace.aliasing" not in absent


def test_a_pytorch_port_may_return_its_outputs(tmp_path):
    pytest.importorskip("torch")
    source = "ARRAYS, RETURNS, SLOW = 'torch', True, True\ndef broadcast_mul(x, v): return x * v"
    assert run(tmp_path, source, "--op", "broadcast_mul", "--dtype", "bf16").code == 0


@pytest.mark.parametrize(
    ("result", "said"),
    [
        (PRODUCT, "returned float32"),
        (f"{RIGHT}[:1]", "not float16"),
        ("None", "returned NoneType for y"),
        (f"{RIGHT}, x", "returned 2 results"),
        ("np.multiply(x, v, out=x)", "changed its input x"),
    ],
)
def test_what_is_returned_is_not_mended(tmp_path, result, said):
    found = run(tmp_path, RETURNING.replace("RESULT", result), *CHOSEN)
    assert (found.code, said in found.text) == (1, True), found.text


def test_a_port_that_returns_and_does_not_say_so_is_told(tmp_path):
    found = run(tmp_path, "def broadcast_mul(x, v): return x * v")
    assert (found.code, "declare RETURNS = True" in found.text) == (2, True)


LIMITED = {
    "attention": {"attention.D": [64, 128], "attention.Lk": {"multiple": 16, "max": 256}},
    "linear": {"linear.K": {"multiple": 32}, "linear.N": {"multiple": 8}, "linear.M": [1, 4]},
    "rope": {"rope.D": [64], "rope.H": [16, 32]},
}


@pytest.mark.parametrize("name", LIMITED)
def test_every_call_keeps_to_the_limits_and_every_listed_size_is_met(name):
    op, limits, calls = OPS[name], Limits.parse(LIMITED[name]), []
    assert Limits.parse(limits.declared()) == limits
    for clause in op.clauses.values():
        if clause.tier == "kernel" and clause.only((BF16,)):
            prop = Property(clause, (BF16,), limits, slow=True)
            prop.run(lambda call: calls.append(call.shape))
            assert prop.listed or not clause.any_shape, clause.id
    assert all(limits.admits(op, shape) for shape in calls)
    for key, listed in LIMITED[name].items():
        met = {shape[op.axes.index(key.partition(".")[2])] for shape in calls}
        assert isinstance(listed, dict) or met >= set(listed)


def test_vectors_take_limits(tmp_path):
    options = ("--op", "linear", "--dtype", "fp16", "--limits", '{"linear.N": [5]}')
    assert opconform("vectors", tmp_path / "v", *options).code == 0
    entry = Manifest.read(tmp_path / "v").entries[0]
    assert {call.sizes["N"] for call in entry.read_calls(tmp_path / "v")} == {5}


@pytest.mark.parametrize(
    ("declared", "said"),
    [
        ({"D": [64]}, "an op's size such as"),
        ({"attention.head": [64]}, "the sizes of attention are H, Lq, D, G, Lk"),
        ({"atention.D": [64]}, "did you mean attention"),
        ({"attention.D": 64}, "must be a list of sizes"),
        ({"attention.D": []}, "must be a list of sizes"),
        ({"attention.D": [0]}, "positive integer"),
        ({"linear.K": {"multiple": 8, "max": 4}}, "at most max"),
    ],
)
def test_mistyped_limits_are_refused(declared, said):
    with pytest.raises(UsageError, match=said):
        Limits.parse(declared)
