"""`opconform bench`: who gets a figure. No test here depends on what a figure is."""

import json

import numpy as np
import pytest

from opconform import cli
from opconform.cli.commands.bench import _repeatable
from opconform.inputs.choices import RandomSource
from opconform.inputs.draw import Draw
from opconform.numerics.formats import FP16
from opconform.ops import OPS

PORT = """
import os
import numpy as np

LIMITS = {"width_multiple": 2, "max_width": 64}

def mul_inplace(y, x):
    if y.dtype != np.float32:
        raise NotImplementedError
    if y.shape == (77, 62):
        os.abort()
    y *= x

def div_inplace(y, x):
    y *= 1 / x
"""

TF32_PORT = """
CONVENTIONS = {"linear": ["tf32"]}
SLOW = True

def linear(x, weight, bias, y):
    y[...] = x @ weight.T if bias is None else x @ weight.T + bias
"""


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "port.py").write_text(PORT)

    def run(*words):
        code = cli.main(["bench", "--port", "port.py", "--json", "times.json", *words])
        report = json.loads((tmp_path / "times.json").read_text())
        assert (report["format_version"], report["ours"]) == (1, "refops.jit")
        return code, report["cells"]

    return run


def test_only_what_conforms_and_ran_gets_a_figure(bench, capsys):
    shapes = [f"--shape={shape}" for shape in ("3x8", "3x7", "2x4x3", "77x62")]
    code, cells = bench("--dtype=fp32", "--dtype=fp16", *shapes)
    assert code == 1
    assert [(cell["op"], cell["status"], "port_seconds" in cell) for cell in cells] == [
        ("div_inplace", "failed", False),
        ("mul_inplace", "timed", True),
        ("mul_inplace", "not_run", False),
        ("mul_inplace", "failed", False),
        ("mul_inplace", "unsupported", False),
    ]
    assert cells[1]["bytes"] == 3 * 3 * 8 * 4
    assert {"ours_seconds", "copy_seconds"} < set(cells[1])
    assert "SIGABRT" in cells[3]["reason"]
    assert capsys.readouterr().out.count("no figure") == 4


def test_the_exit_status_says_whether_anything_was_timed(bench):
    assert bench("--op=mul_inplace", "--dtype=fp32", "--shape=1x2")[0] == 0
    code, cells = bench("--op=clamp", "--dtype=fp32")
    assert (code, cells[0]["reason"]) == (2, "not implemented")


def test_an_op_with_sizes_of_its_own_is_timed_under_its_conventions(bench, tmp_path):
    (tmp_path / "port.py").write_text(TF32_PORT)
    code, cells = bench("--dtype=fp32", "--shape=2x8", "--shape=2x8x3")
    assert (code, [(cell["status"], cell["shape"]) for cell in cells]) == (
        0,
        [("timed", [2, 8, 3])],
    )
    code, cells = bench("--dtype=fp32", "--shape=2x8")
    assert (code, cells[0]["reason"][-5:]) == (2, "MxKxN")


def test_attention_gets_the_same_work_from_either_corner():
    for queries in 1, 6:
        shape, source = (4, queries, 8, 2, 6), RandomSource(np.random.default_rng(0))
        call = _repeatable(Draw(OPS["attention"], (FP16,), shape, source))
        assert (call["mask"], call["causal"]) == (None, queries == 6)


def test_an_emulation_and_a_huge_shape_are_refused(tmp_path, capsys):
    (tmp_path / "port.py").write_text(PORT + "EMULATED = True")
    for more, words in ([], "it is emulated"), (["--shape=99999x99999"], "at most"):
        assert cli.main(["bench", "--port", str(tmp_path / "port.py"), *more]) == 2
        assert words in capsys.readouterr().err


def test_repeats_in_place_neither_overflow_nor_fade():
    def drawn(op):
        return _repeatable(Draw(OPS[op], (FP16,), (3, 8), RandomSource(np.random.default_rng(0))))

    assert (abs(drawn("div_inplace")["x"]) == 1).all()
    assert abs(drawn("axpby_inplace")["a"]) < 1
