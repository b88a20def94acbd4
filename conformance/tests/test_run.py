"""`opconform run`, `replay`, `explain` and the pytest plugin, as a porter calls them."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from native import only_clauses
from opconform.cli import main
from opconform.judging.properties import Property
from opconform.ops import CLAUSES
from opconform.report.results import Report
from opconform.spec import call_file

PORT = """
import ctypes, os, sys, time, warnings
import numpy as np
{header}
def mul_inplace(y, x):
{body}
    y[...] = y.astype("f4") * x.astype("f4")

def threshold_u8(x, t, y):
    y[...] = x.astype("f4") > np.float32(t)
"""
FLUSH = "y[...] = y * x; y[abs(y) < 2.0**-126] *= 0; return"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Judges a port whose mul_inplace starts with `body`, and gives the clauses that failed.

    With no `header` of its own it is spared the large shapes, which take most of the time.
    """
    monkeypatch.chdir(tmp_path)

    def run(body="pass", *options, header="SLOW = True", dtype="fp32"):
        source = PORT.format(header=header, body=textwrap.indent(body, "    "))
        (tmp_path / "port.py").write_text(source)
        ops = [] if "--op" in options else ["--op", "mul_inplace"]
        run.code = main(
            ["run", "--port", "port.py", *ops, "--dtype", dtype, "--json", "out.json", *options]
        )
        run.out, run.err = capsys.readouterr()
        results = (
            Report.read(tmp_path / "out.json").results if (tmp_path / "out.json").exists() else []
        )
        run.results = {r.clause.removeprefix("mul_inplace."): r for r in results}
        return {name for name, result in run.results.items() if result.status == "failed"}

    return run


def statuses(run):
    return {result.status for result in run.results.values()}


def test_a_right_port_passes_whatever_it_prints(run, monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "error::UserWarning")
    noise = 'print("FAILED" * 20); os.write(2, b"\\xff" * 70_000); warnings.warn("careful")'
    assert run(noise, header="from typing import cast") == set()
    assert (run.code, statuses(run)) == (0, {"passed"})
    assert "FAILED" not in run.out
    document = json.loads(Path("out.json").read_text())
    assert document["format_version"] == 1
    assert document["declaration"]["ops"] == ["mul_inplace", "threshold_u8"]
    assert document["results"][0]["dtypes"] == ["fp32"]


@pytest.mark.parametrize(
    ("act", "said"),
    [
        ("ctypes.string_at(0)", "died of SIGSEGV"),
        (
            "print('\\x1b[1;31mlast words', flush=True); os.abort()",
            "SIGABRT; it last printed: last words",
        ),
        (
            "print('k.c:9: n > 0 failed', *['/k.so(f+0x1a)[0x7f3c]', '#1 0x7f3c in f ()'] * 3,"
            " sep='\\n', flush=True); os.abort()",
            "SIGABRT; it last printed: k.c:9: n > 0 failed\n",
        ),
        ("os._exit(0)", "exit(0)"),
        ("sys.exit(0)", "SystemExit"),
        ("raise KeyboardInterrupt", "died of SIGINT"),
        ("os.kill(os.getppid(), 9); os._exit(0)", "killed the process that watches it"),
        ("time.sleep(600)", "did not return within 3 s"),
        ("while True: os.write(1, bytes(2**20))", "printed more than"),
        (
            "raise RuntimeError('bad\\x1b[2J launch')",
            "RuntimeError: bad\\x1b[2J launch (port.py, line",
        ),
        ("raise NotImplementedError", "though it takes other inputs"),
    ],
)
def test_a_port_that_misbehaves_fails_that_clause_and_the_run_goes_on(run, monkeypatch, act, said):
    only_clauses(monkeypatch, "formula", "empty", "stateless")
    timeout = "3" if "sleep" in act else "60"
    assert run(f"if not y.size:\n    {act}", "--timeout", timeout) == {"empty"}
    assert run.code == 1
    assert said in run.out
    assert "y = fp32[0×8]" in run.out
    assert run.results["stateless"].status == "passed"


def test_an_op_that_always_hangs_is_given_up(run):
    failed = run("time.sleep(600)", "--timeout", "1", "--op", "mul_inplace", "--op", "threshold_u8")
    assert failed == {"formula", "regular_data"}
    assert "hung in formula and regular_data" in run.results["sizes"].reason
    assert run.results["threshold_u8.strict"].status == "passed"


@pytest.mark.parametrize("place", ["x.nbytes", "-1"])
def test_a_read_outside_an_array_is_caught_though_it_changes_nothing(run, place):
    assert run(f"x.size and ctypes.string_at(x.ctypes.data + {place}, 1)") == {"in_bounds"}


def test_a_scalar_reaches_the_port_with_its_sign_even_if_it_is_nan(run):
    header = "SLOW = True\ndef clamp(y, lo, hi):\n    assert not (lo != lo and np.signbit(lo))"
    run("pass", "--op", "clamp", header=f"{header}\n    y[y < lo] = lo\n    y[y > hi] = hi")
    assert [r.clause for r in run.results.values() if r.status == "failed"] == ["clamp.nan_bound"]


def test_a_fault_that_shows_once_is_a_failure_with_its_input(run):
    body = "calls.append(0)\nif len(calls) == 5: return"
    assert len(run(body, header="SLOW, calls = True, []")) == 1
    assert "state kept between calls" in run.out
    assert run.results["formula"].failure_file


def test_a_failure_is_shrunk_to_the_size_at_which_it_begins(run, monkeypatch):
    monkeypatch.setattr("opconform.explain.explainer.FIRST_SECONDS", 1e4)
    run("if y.shape[1] > 1000: return")
    assert "y = fp32[1×1001]" in run.out
    assert run.out.count("FAILED mul_inplace") == 1


def test_an_unsupported_dtype_is_no_verdict(run):
    run("if y.size: raise NotImplementedError", header="")
    assert (run.code, statuses(run)) == (2, {"unsupported"})


def test_a_port_cannot_pass_by_taking_only_the_easy_inputs(run, monkeypatch):
    only_clauses(monkeypatch, "formula", "empty", "wide_rows")
    assert "formula" in run("if y.shape[1] % 8: raise NotImplementedError")
    assert "formula" in run("if y.shape[1] < 30_000: raise NotImplementedError", header="")
    assert statuses(run) == {"passed", "failed"}


def test_limits_are_obeyed_and_shown(run):
    limits = {"width_multiple": 8, "max_width": 512, "alignment": 16}
    body = "assert not (y.shape[1] % 8 or y.shape[1] > 512 or x.ctypes.data % 16)"
    assert run(body, header=f"LIMITS = {limits}") == set()
    assert run.results["wide_rows"].status == "not_run"
    assert all(result.limits == limits for result in run.results.values())


def test_a_slow_port_is_spared_the_large_shapes_and_says_so(run):
    assert run("assert y.size < 100_000", header="SLOW = EMULATED = True") == set()
    assert run.results["many_elements"].status == "not_run"
    assert "slow port" in run.results["nan"].reason
    assert "(emulated)" in run.out


def test_large_is_not_run_where_memory_is_short(run, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: type("", (), {"available": 2**30}))
    run("pass", "--large")
    assert run.results["float_indices"].status == "passed"
    assert run.results["index_width"].status == "not_run"
    assert "20 GiB" in run.results["index_width"].reason


def test_a_port_that_runs_out_of_memory_on_a_large_call_is_not_run(run, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: type("", (), {"available": 2**30}))
    assert run("if y.size > 2**24: raise MemoryError", "--large") == set()
    assert run.results["float_indices"].status == "not_run"


def test_a_port_that_cannot_run_here_says_why(run):
    run(header="def self_check(): raise OSError('no board attached')")
    assert (run.code, statuses(run)) == (2, {"not_run"})
    assert "no board attached" in run.out


@pytest.mark.parametrize(
    ("header", "said"),
    [
        ("import missing_module", "does not import: ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("os.abort()", "while it was imported, it died of SIGABRT"),
        ("sys.exit(0)", "does not import"),
        ("def clamp(y, lo): ...", "wrong signature clamp(y, lo); the suite calls clamp(y, lo, hi)"),
        ("LIMITS = {'width': 8}", "the keys are width_multiple"),
        ("LIMITS = {'alignment': 3}", "power of two"),
        ("DEVICE = 'tpu'", "DEVICE is 'tpu'"),
        ("TENSOR = list", "declares ERROR"),
    ],
)
def test_a_port_that_cannot_be_used_gets_one_line_and_exit_2(run, header, said):
    run(header=header)
    assert run.code == 2
    assert said in run.err
    assert run.err.count("\n") == 1


def test_a_near_miss_of_an_ops_name_is_pointed_out(tmp_path, capsys):
    (tmp_path / "near.py").write_text("def rmsnorm_forward(x, gamma, eps, y): ...")
    assert main(["run", "--port", str(tmp_path / "near.py")]) == 2
    assert "did you mean rms_norm_forward?" in capsys.readouterr().err


def test_complete_wants_every_core_dtype(run):
    run("pass", "--complete", "--op", "mul_inplace", "--op", "clamp")
    assert run.code == 1
    assert "lacks clamp [fp32]" in run.out


def test_a_report_that_cannot_be_written_is_refused_before_the_run(run):
    run("pass", "--json", "port.py/out.json")
    assert (run.code, run.out) == (2, "")


def test_a_waiver_file_as_windows_saves_it(run, monkeypatch, tmp_path):
    only_clauses(monkeypatch, "formula", "nan", "subnormals")
    text = "\ufeff# ours\r\n\r\n *.Subnormals [FP32, bf16] : flushed \r\nmul_inplace.nan: none\r\n"
    (tmp_path / "w.txt").write_bytes(text.encode())
    assert run(FLUSH) == {"subnormals"}
    assert run(FLUSH, "--waivers", "w.txt") == set()
    waived = run.results["subnormals"]
    assert (run.code, waived.status, waived.reason) == (0, "xfailed", "flushed")
    assert "The waiver for mul_inplace.nan is not needed" in run.out
    (tmp_path / "w.txt").write_text("*.subnormals [fp16]: flushed")
    assert run(FLUSH, "--waivers", "w.txt") == {"subnormals"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (b"\nclamp.nans: why", "line 2: there is no clause 'clamp.nans'; did you mean clamp.nan?"),
        (b"clamp.nan", "needs a reason"),
        (b"clamp.nan [half]: why", "there is no dtype 'half'"),
        ("clamp.nan: why".encode("utf-16"), "utf-8"),
        (b"#" * (2**20 + 1), "over the limit"),
    ],
    ids=range(5),
)
def test_a_bad_waiver_file_is_an_error(run, tmp_path, text, said):
    (tmp_path / "w.txt").write_bytes(text)
    run("pass", "--waivers", "w.txt")
    assert run.code == 2
    assert said in run.err


def test_replay_fails_until_the_port_is_fixed(run, tmp_path, capsys):
    assert run("if x.ctypes.data % 16: return") == {"alignment"}
    saved = run.results["alignment"]
    command = ["replay", saved.failure_file, "--port", "port.py"]
    assert main(command) == 1
    assert saved.failure[2] in capsys.readouterr().out
    run()
    assert main(command) == 0
    path = tmp_path / saved.failure_file
    path.write_bytes(path.read_bytes()[:-1])
    assert main(command) == 2


@pytest.mark.parametrize(
    "clause_id",
    [
        "cast.nan",
        "cast.resize",
        "clamp.nan_bound",
        "modulate.aliasing",
        "rms_norm_backward.overlap",
        "rms_norm_strided.compute_type",
        "rms_norm_strided.optional_arguments",
        "rms_norm_vector.exact_sums",
        "threshold_u8.empty",
    ],
)
def test_a_failure_file_keeps_the_whole_call(tmp_path, clause_id):
    clause = CLAUSES[clause_id]
    prop = Property(clause, clause.op.dtypes[2])
    for call in map(prop.call, prop.listed[:4]):
        call_file.save(tmp_path / "f", clause, call)
        same, loaded, _ = call_file.load(tmp_path / "f")
        (tensors, settings), (again, settings_again) = call_file.pack(call), call_file.pack(loaded)
        assert (same, settings) == (clause, settings_again)
        assert {n: t.tobytes() for n, t in tensors.items()} == {
            n: t.tobytes() for n, t in again.items()
        }


def test_explain(capsys):
    assert main(["explain", "Threshold_u8.strict"]) == 0
    assert "A value equal to t gives 0" in capsys.readouterr().out
    assert main(["explain", "threshold_u8.stric"]) == 2
    assert "did you mean threshold_u8.strict?" in capsys.readouterr().err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_and_no_report(tmp_path, stop):
    body = "    os.system('touch started; sleep 600')"
    (tmp_path / "port.py").write_text(PORT.format(header="", body=body))
    command = [sys.executable, "-m", "opconform", "run", "--port", "port.py", "--json", "out.json"]
    with psutil.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as suite:
        while not (tmp_path / "started").exists() and suite.poll() is None:
            time.sleep(0.05)
        family = suite.children(recursive=True)
        os.kill(suite.pid, stop)
        assert suite.wait(30) in (130, -signal.SIGKILL)
    assert len(family) >= 3
    alive = psutil.wait_procs(family, timeout=3)[1]
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert {path.name for path in tmp_path.iterdir()} == {"port.py", "started"}


def test_the_suite_runs_under_pytest_with_k_n_and_junit(tmp_path):
    (tmp_path / "port.py").write_text(PORT.format(header="", body=f"    {FLUSH}"))
    options = [
        "--opconform-port",
        "port.py",
        "--opconform-json",
        "out.json",
        "--junitxml",
        "out.xml",
        "-n",
        "2",
    ]
    chosen = "(mul_inplace or clamp) and (subnormals or formula) and fp32"
    command = [sys.executable, "-m", "pytest", "-p", "opconform.plugin", *options, "-k", chosen]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 1
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["4", "1", "2"]
    results = Report.read(tmp_path / "out.json").results
    assert [r.status for r in results] == ["not_run", "not_run", "passed", "failed"]
