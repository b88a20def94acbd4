"""Conventions: how a port declares one, and how a report names the one that a port follows."""

import functools
import types

import ml_dtypes
import numpy as np
import pytest

from native import build, judged, opconform
from opconform import assert_conforms
from opconform.explain.explainer import Explainer
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.numerics.formats import FP16
from opconform.ops import CLAUSES, OPS
from opconform.ports.port import Port
from test_vectors import run_vectors

CHOSEN = ("--op", "rms_norm_forward", "--dtype", "bf16")
LINE = 'CONVENTIONS = {"rms_norm_forward": ["round_before_gamma"]}'
OPTION = ("--convention", "rms_norm_forward=round_before_gamma")
LLAMA = """
import numpy as np
SLOW = True

@np.errstate(all="ignore")
def rms_norm_forward(x, gamma, eps, y):
    h = x.astype("f4")
    h = h / np.sqrt((h * h).sum(1, keepdims=True) / np.float32(x.shape[1]) + np.float32(eps))
    y[...] = h.astype(x.dtype).astype("f4") * gamma.astype("f4")
"""
DROPS_COLUMNS = LLAMA + "    y[:, 1024:] = 0\n"
PLAIN = LLAMA.replace('h.astype(x.dtype).astype("f4")', "h")
GEMMA_IN_C = """
#include <math.h>
#include "opconform.h"
const int64_t opconform_slow = 1;
DECLARED
int opconform_rms_norm_forward(opconform_dtype t, int64_t rows, int64_t D, const void *x,
                               const void *gamma, float eps, void *y) {
    for (int64_t i = 0; i < rows * D; i += D) {
        float squares = 0, v;
        for (int64_t j = 0; j < D; j++) v = opconform_load(t, x, i + j), squares += v * v;
        float r = 1 / sqrtf(squares / D + eps);
        for (int64_t j = 0; j < D; j++) {
            v = opconform_load(t, x, i + j) * r * (1 + opconform_load(t, gamma, j));
            opconform_store(t, y, i + j, v);
        }
    }
    return 0;
}
"""


def port(folder, source):
    (folder / "p.py").write_text(source)
    return folder / "p.py"


def test_a_report_gives_the_line_that_makes_a_llama_kernel_pass(tmp_path):
    found = judged("run", "--port", port(tmp_path, LLAMA), *CHOSEN)
    assert found.code == 1
    assert "The convention round_before_gamma explains every output." in found.text
    assert LINE in found.text
    found = judged("run", "--port", port(tmp_path, LLAMA + LINE), *CHOSEN)
    assert (found.code, found.results[0]["conventions"]) == (0, ["round_before_gamma"])
    assert "following CONVENTIONS" in found.text


def test_a_convention_does_not_hide_another_fault(tmp_path):
    found = judged("run", "--port", port(tmp_path, DROPS_COLUMNS), *CHOSEN)
    assert "explains every output" not in found.text
    assert "would still fail" in found.text
    assert "sizes" in judged("run", "--port", tmp_path / "p.py", *CHOSEN, *OPTION).named("failed")


SUMS_IN_FP16 = """import numpy as np
def log_softmax(x, y):
    shifted = x.astype("f") - x.astype("f").max(-1, keepdims=True, initial=-np.inf)
    y[...] = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True).astype("e").astype("f"))
"""


def test_an_explanation_fits_the_example_beside_it():
    """The call as drawn has a subnormal result, and the one that it shrinks to has none."""
    exec(SUMS_IN_FP16, vars(module := types.ModuleType("port")))
    with Port.in_process(module) as opened:
        explainer = functools.partial(Explainer, least_seconds=60)
        runner = Runner(opened, Selection(["log_softmax"]), explainer=explainer)
        result = runner.verdict(CLAUSES["log_softmax.subnormals"], (FP16,))
    assert (result.status, result.diagnosis) == ("failed", None)
    assert "approximate" not in " ".join(result.failure)


def test_a_port_that_declares_a_convention_is_held_to_it(tmp_path):
    found = judged("run", "--port", port(tmp_path, PLAIN + LINE), *CHOSEN)
    assert "formula" in found.named("failed")
    assert "The default explains every output." in found.text


def test_explain_gives_each_convention_of_an_op():
    text = opconform("explain", "rms_norm_forward").text
    assert "The convention round_before_gamma: " in text
    assert "The convention one_plus_gamma: " in text


def test_a_c_port_is_told_the_macro(tmp_path):
    line = 'OPCONFORM_CONVENTIONS({"rms_norm_forward": ["one_plus_gamma"]});'
    library = build(tmp_path, GEMMA_IN_C.replace("DECLARED", ""))
    assert line in judged("run", "--port", library, *CHOSEN).text
    library = build(tmp_path, GEMMA_IN_C.replace("DECLARED", line), compiler="g++", name="b.so")
    assert judged("run", "--port", library, *CHOSEN).code == 0
    library = build(tmp_path, GEMMA_IN_C.replace("DECLARED", "OPCONFORM_CONVENTIONS(a);"))
    assert "takes a JSON object" in judged("run", "--port", library, *CHOSEN).text


def test_a_failure_is_replayed_as_saved_unless_its_op_now_has_a_declaration(tmp_path):
    path, saved = port(tmp_path, PLAIN), tmp_path / "saved"
    opconform("run", "--port", path, *CHOSEN, *OPTION, "--failures", saved)
    file = next(saved.rglob("*formula*.safetensors"))
    assert opconform("replay", file, "--port", path).code == 1
    port(tmp_path, PLAIN + 'CONVENTIONS = {"rms_norm_forward": []}')
    assert opconform("replay", file, "--port", path).code == 0


def test_vectors_are_judged_by_the_conventions_that_they_were_exported_with(tmp_path):
    exec(LLAMA, kernels := {})
    for name, options, code in (("a", (), 1), ("b", OPTION, 0)):
        assert opconform("vectors", tmp_path / name, *CHOSEN, *options).code == 0
        run_vectors(tmp_path / name, tmp_path / f"{name}.out", **kernels)
        found = judged("check", tmp_path / name, tmp_path / f"{name}.out")
        assert (found.code, " ".join(OPTION) in found.text) == (code, code == 1)


def test_a_spot_check_takes_conventions_and_names_one():
    exec(LLAMA, kernels := {})
    x = np.random.default_rng(0).normal(size=(9, 64)).astype(ml_dtypes.bfloat16)
    kernels["rms_norm_forward"](*(inputs := (x, x[0], 1e-6)), y := np.empty_like(x))
    with pytest.raises(AssertionError, match=r"conventions=\['round_before_gamma'\]"):
        assert_conforms("rms_norm_forward", inputs, y)
    assert_conforms("rms_norm_forward", inputs, y, conventions=["round_before_gamma"])


def test_fp32_weights_change_the_dtype_that_a_port_is_given(tmp_path):
    path = port(tmp_path, PLAIN + "    assert gamma.dtype == 'f4'\nCLAIMS = ['concurrent']\n")
    option = ("--convention", "RMS_norm_forward = FP32_weights")
    assert judged("run", "--port", path, *CHOSEN, *option).code == 0


@pytest.mark.parametrize(
    ("declared", "options", "said"),
    [
        ("CONVENTIONS = ['round_before_gamma']", (), "must be a dict such as"),
        ("CONVENTIONS = {'rms_norm_forward': 'one_plus_gamma'}", (), "must be a dict such as"),
        ("CONVENTIONS = {'rms_norm': []}", (), "there is no op 'rms_norm'"),
        ("CONVENTIONS = {'rms_norm_forward': ['tf32']}", (), "its conventions are round_before"),
        ("CONVENTION = {}", (), "did you mean CONVENTIONS"),
        ("", ("--convention", "top_left"), "takes OP=NAME"),
        ("", ("--convention", "cast=top_left"), "it has none"),
    ],
)
def test_a_mistyped_declaration_gives_no_verdict(tmp_path, declared, options, said):
    found = judged("run", "--port", port(tmp_path, LLAMA + declared), *CHOSEN, *options)
    assert (found.code, said in found.text) == (2, True), found.text


@pytest.mark.parametrize("op", [op for op in OPS.values() if op.conventions], ids=str)
def test_an_ops_conventions_combine(op):
    names = [convention.name for convention in op.conventions]
    variant = op.following(reversed(names))
    assert variant is op.following(names) and variant.following([]) is op
    assert {clause.op for clause in variant.clauses.values()} == {variant}
