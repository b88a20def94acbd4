"""The verdict does not depend on the floating-point mode of the user's process, which is kept."""

import ctypes
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from native import build, judged, opconform
from opconform import assert_conforms
from opconform.errors import UsageError
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.numerics import fp_mode
from opconform.numerics.formats import FP32
from opconform.ops import CLAUSES
from opconform.ports.port import Port

SOURCE = """
#include <fenv.h>
void upward(void) { fesetround(FE_UPWARD); }
void downward(void) { fesetround(FE_DOWNWARD); }
void toward_zero(void) { fesetround(FE_TOWARDZERO); }
#ifdef __x86_64__
void flush(void) { __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); }
void flush_results(void) { __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8000); }
#else
void flush(void) { __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24); }
void flush_results(void) { flush(); }
#endif
"""
MULTIPLY = "SLOW = True\ndef mul_inplace(y, x):\n    {}\n    y *= x\n"
CHOSEN = ("--op", "mul_inplace", "--dtype", "fp32")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("modes"), SOURCE)


@pytest.fixture
def modes(library):
    with fp_mode.restored_mode():
        yield ctypes.CDLL(str(library))


@pytest.fixture
def flush(library):
    return f"import ctypes; ctypes.CDLL({str(library)!r}).flush()"


@pytest.mark.parametrize("name", ["flush", "flush_results", "upward", "downward", "toward_zero"])
def test_a_spot_check_is_judged_in_the_default_mode_and_leaves_the_users(modes, name):
    y, x = FP32.array([[2**-126, 1 / 3, -1 / 3]]), FP32.array([[0.25, 1 / 7, 1 / 7]])
    right = y * x
    modes[name]()
    unusual, wrong = fp_mode.departures(), y * x
    assert unusual == ["flush-to-zero" if "flush" in name else "directed rounding"]
    assert assert_conforms("mul_inplace", (y, x), right) == 0
    with pytest.raises(AssertionError, match="does not conform"):
        assert_conforms("mul_inplace", (y, x), wrong)
    assert fp_mode.departures() == unusual


def test_a_mode_that_cannot_be_set_gives_no_verdict(modes, monkeypatch):
    modes.flush()
    monkeypatch.setattr(fp_mode, "_DEFAULT", None)
    with pytest.raises(UsageError, match="flush-to-zero could not be turned off"):
        assert_conforms("mul_inplace", (np.ones(1, "f4"),) * 2, np.ones(1, "f4"))
    assert opconform("header").code == 2


def test_vectors_are_the_same_from_a_process_that_flushed_before_the_import(tmp_path, flush):
    options = ["--op", "cast", "--op", "clamp", "--dtype", "fp32"]
    script = f"{flush}; from opconform.cli import main; main({['vectors', 'b', *options]})"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    opconform("vectors", tmp_path / "a", *options)
    assert len({(tmp_path / name / "manifest.json").read_text() for name in "ab"}) == 1


def test_a_worker_does_not_inherit_the_mode(tmp_path, modes):
    (tmp_path / "port.py").write_text(MULTIPLY.format("pass"))
    modes.flush()
    found = judged("run", "--port", tmp_path / "port.py", *CHOSEN)
    assert (found.code, found.report["declaration"]["notes"]) == (0, [])
    assert fp_mode.departures() == ["flush-to-zero"]


@pytest.mark.parametrize("place", ["conftest.py", "test_own.py", "in a test"])
def test_under_pytest_the_users_mode_hides_no_fault_and_no_clause(tmp_path, flush, place):
    (tmp_path / "port.py").write_text(MULTIPLY.format(flush))
    own = f"def test_first():\n    {flush if place == 'in a test' else 'pass'}\n"
    (tmp_path / "test_own.py").write_text(own + (flush if place == "test_own.py" else ""))
    (tmp_path / "conftest.py").write_text(flush if place == "conftest.py" else "")
    command = [sys.executable, "-m", "pytest", "-p", "opconform.plugin", "test_own.py"]
    options = ["port=port.py", "json=out.json", "op=mul_inplace", "op=cast", "dtype=fp32"]
    subprocess.run([*command, *(f"--opconform-{each}" for each in options)], cwd=tmp_path)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert len(results) == len(Selection(["mul_inplace", "cast"], ["fp32"]).items())
    assert [r["clause"] for r in results if r["status"] == "failed"] == ["mul_inplace.subnormals"]


def test_a_python_port_that_flushes_on_import_is_judged_so_with_a_note(tmp_path, flush):
    (tmp_path / "port.py").write_text(f"{flush}\n{MULTIPLY.format('pass')}")
    found = judged("run", "--port", tmp_path / "port.py", *CHOSEN)
    assert found.named("failed") == {"subnormals"}
    assert "Its kernels run with flush-to-zero on" in found.text


def test_a_port_in_this_process_keeps_its_mode_to_itself(modes):
    def mul_inplace(y, x):
        y *= x
        modes.flush()  # so only its later calls go wrong

    with Port.in_process(SimpleNamespace(mul_inplace=mul_inplace)) as port:
        runner = Runner(port, Selection())
        assert runner.verdict(CLAUSES["mul_inplace.subnormals"], (FP32,)).status == "failed"
    assert fp_mode.departures() == []
