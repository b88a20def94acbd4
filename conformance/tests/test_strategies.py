"""The exported strategies draw what they say, and Hypothesis steers and shrinks the clauses."""

import runpy
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import find, given, settings

from opconform import assert_conforms, strategies
from opconform.errors import UsageError
from opconform.explain.explainer import Explainer
from opconform.explain.shrink import Shrinker
from opconform.inputs import shapes as listed
from opconform.judging import properties
from opconform.judging.properties import Property
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.numerics.formats import E4M3, FP16, FP32, wide
from opconform.ops import CLAUSES
from opconform.ports.port import Port
from opconform.spec import call_file
from opconform.strategies import arrays, calls, shapes
from own_ops import CROSS_ENTROPY, SPEC, own_numpy

quick = settings(max_examples=20, deadline=None, database=None, derandomize=True)
cross_entropy = runpy.run_path(CROSS_ENTROPY)["op"]


@quick
@given(calls(cross_entropy, "bf16", clause="range", limits={"width_multiple": 8}))
def test_calls_of_an_op_that_no_spec_loaded_suit_assert_conforms(call):
    logits, target, loss = call.arguments().values()
    assert (logits.dtype.name, logits.shape[1] % 8) == ("bfloat16", 0)
    own_numpy.cross_entropy(logits, target, loss)
    assert_conforms(cross_entropy, (logits, target), loss)


@quick
@given(shapes(cross_entropy, limits={"cross_entropy.rows": [4, 8]}))
def test_limits_may_name_an_op_that_no_spec_loaded(shape):
    assert shape[0] in (4, 8)


@quick
@given(calls("clamp", FP16, clause="nan", values={"lo": -1, "hi": strategies.one_of(2, 3)}))
def test_calls_hold_the_clauses_values_and_the_users(call):
    assert np.isnan(call["y"]).any()
    assert (call["lo"], call["hi"]) in [(-1, 2), (-1, 3)]


@quick
@given(shapes(runpy.run_path(SPEC)["cross_attention"], max_elements=100))
def test_shapes_are_related(shape):
    assert len(shape) == 5
    assert shape[0] % shape[3] == 0


@pytest.mark.parametrize("fmt", [FP32, FP16, E4M3], ids=str)
@pytest.mark.parametrize(
    ("kind", "holds"),
    [
        (strategies.nans, lambda size, fmt: np.isnan(size)),
        (strategies.zeros, lambda size, fmt: size == 0),
        (strategies.subnormals, lambda size, fmt: (size > 0) & (size < fmt.min_normal)),
        (strategies.normals, lambda size, fmt: (size >= fmt.min_normal) & (size <= fmt.max)),
        (strategies.magnitudes(-2, 1), lambda size, fmt: (size >= 0.25) & (size <= 2)),
    ],
)
@np.errstate(all="ignore")
def test_arrays_hold_their_kind_of_value(fmt, kind, holds):
    @quick
    @given(arrays(fmt, shapes("clamp", max_elements=64), kind))
    def check(array):
        assert (array.dtype, array.ndim, array.flags.writeable) == (fmt.dtype, 2, True)
        assert array.size <= 64
        assert holds(np.abs(wide(array)), fmt).all()

    check()


def test_an_array_shrinks_to_plain_numbers():
    found = find(arrays("fp32", (2,)), lambda array: array[1] < -2, settings=quick)
    assert found.tolist() == [1, -3]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dtype": "fp64"}, "it has fp32, fp16, bf16"),
        ({"clause": "nann"}, "did you mean nan?"),
        ({"clause": "empty"}, "needs its own shapes"),
        ({"clause": "overflow"}, "does not apply to fp32"),
        ({"values": {"scales": 1}}, "did you mean scale?"),
        ({"limits": {"width": 8}}, "LIMITS has the key"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(options, words):
    with pytest.raises(UsageError, match=words):
        calls("modulate", **{"dtype": "fp32"} | options)


def test_hypothesis_shrinks_a_failure_that_only_its_own_calls_show(tmp_path, monkeypatch):
    def mul_inplace(y, x):
        y *= x
        y += len(y) >= 5 and y.shape[1] >= 3

    monkeypatch.setattr(Shrinker, "run", lambda _: None)
    monkeypatch.setattr(Shrinker, "out_of_time", False)
    clause = replace(CLAUSES["mul_inplace.formula"], shapes=listed.listed((1, 1)), examples=30)
    found = {}
    with Port.in_process(SimpleNamespace(mul_inplace=mul_inplace)) as port:
        for explainer in (None, Explainer):
            result = Runner(port, Selection(), (), tmp_path, explainer).verdict(clause, (FP32,))
            found[explainer] = call_file.load(tmp_path / result.failure_file)[1].shape
    assert found[Explainer] in [(5, 3), (5, 4)]
    assert np.prod(found[None]) > 20


def test_target_steers_toward_the_edge_of_the_bound(monkeypatch):
    def kernel(call):
        x, scale, shift, _ = call.arguments().values()
        return {"y": x * (1 + scale) + shift}

    def mean_utilisation():
        scores = [[] for _ in range(4)]
        for seed, each in enumerate(scores):
            Property(CLAUSES["modulate.formula"], (FP32,), seed=seed).run(kernel, each)
        return np.mean([score for each in scores for score in each[len(each) // 2 :]])

    steered = mean_utilisation()
    monkeypatch.setattr(properties.hypothesis, "target", lambda *_, **__: None)
    assert steered > mean_utilisation()


LOGGING_PORT = """
import zlib
SLOW = True
def axpby_inplace(y, x, a, b):
    with open("calls.txt", "a") as log:
        print(y.shape, a, b, zlib.crc32(y.tobytes() + x.tobytes()), file=log)
    y[...] = a * y + b * x
"""
CONFTEST = """
import hypothesis, constants
hypothesis.settings.register_profile("mine", max_examples=1, derandomize=True)
hypothesis.settings.load_profile("mine")
"""


def test_a_seed_gives_the_same_calls_under_pytest_whatever_is_imported(tmp_path):
    (tmp_path / "port.py").write_text(LOGGING_PORT)
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "constants.py").write_text(f"N = {[*range(101, 999), 0.37, 1.75, 5.5]}")
    options = ["port=port.py", "op=axpby_inplace", "dtype=fp32", "seed=5"]
    logs = []
    for command, prefix in (
        (["opconform", "run"], "--"),
        (["pytest", "-p", "opconform.plugin", "-k", "formula or range"], "--opconform-"),
    ):
        words = [sys.executable, "-m", *command, *(prefix + option for option in options)]
        subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
        logs.append(set((tmp_path / "calls.txt").read_text().splitlines()))
        (tmp_path / "calls.txt").unlink()
    assert len(logs[1]) > 60
    assert logs[1] < logs[0]
    assert not (tmp_path / ".hypothesis").exists()
