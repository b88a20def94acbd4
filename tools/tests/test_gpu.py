"""`make gpu`, with stand-ins for the driver, CuPy and compute-sanitizer. No GPU takes part."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import provenance
from gpu import __main__ as command
from gpu import benchmark, sanitizer, steps, suite, verdicts
from gpu.parts import NotRun, Outcome, Shell, attempt
from opconform.judging.verdicts import Result
from opconform.ops import OPS
from opconform.ports.declaration import Declaration
from opconform.report.results import Report
from pipeline import record
from sitegen.reports import Reports

ONE = ["--op", "clamp", "--dtype", "fp32"]
CLEAN = "ERROR SUMMARY: 0 errors"


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path / "part", time.monotonic() + 300)


@pytest.fixture
def port(tmp_path, monkeypatch):
    """Writes a quick form of a port, which runs on the stand-in for CuPy."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("stand_ins")), prepend=":")

    def write(module, more=""):
        lines = [f"from {module} import *", f"from {module} import self_check", "DEVICE = 'cuda'"]
        lines += ["SLOW = True", more]
        (tmp_path / "quick.py").write_text("\n".join(lines))
        return str(tmp_path / "quick.py")

    return write


def judged(shell, port):
    return attempt(lambda shell: suite.judge(shell, port, ONE), shell)


@pytest.mark.parametrize("module", ["gpu.ports.front", "gpu.ports.unpooled", "gpu.ports.overrun"])
def test_each_port_runs_on_device_arrays(shell, port, module):
    outcome = judged(shell, port(module))
    assert (outcome.status, outcome.failures) == ("passed", []), shell.output()
    assert outcome.counts["passed"] > 5
    assert (shell.folder / "unpooled").exists() == (module != "gpu.ports.front")


ON_DEVICE = """
import cupy, ml_dtypes, numpy as np, refops

def tensor(values, dtype="float32"):
    array = cupy.empty(np.shape(values), dtype)
    array.set(values)
    return refops.Tensor(array)

y, codes = refops.Tensor(), refops.Tensor()
cos, sin = tensor([[1], [0]]), tensor([[0], [1]])
refops.rope(tensor([[[3, 500]]]), cos, sin, tensor([1], "int64"), True, y)
refops.quantize_fp8(y, 1.0, codes, ml_dtypes.float8_e4m3fn)
print(codes.array.dtype, *codes.array.host.astype(int).ravel())
"""


@pytest.mark.usefixtures("port")
def test_the_front_takes_positions_and_makes_fp8_on_the_device():
    done = subprocess.run([sys.executable, "-c", ON_DEVICE], capture_output=True, text=True)
    assert done.stdout.split() == ["float8_e4m3fn", "-448", "3"], done.stderr


def test_failures_are_listed_and_passes_only_counted(shell, port):
    outcome = judged(shell, port("refops.cuda", "def clamp(y, lo, hi): pass"))
    assert outcome.status == "failed"
    assert len(outcome.failures) == outcome.counts["failed"]
    assert any(line.startswith("clamp.formula [fp32]: ") for line in outcome.failures)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("def self_check(): raise OSError('no board')", "no board"),
        ("EMULATED = True", "the port did not use the GPU"),
        ("import no_such_module", "no_such_module"),
    ],
)
def test_a_port_that_did_not_run_on_the_gpu_is_no_pass(shell, port, more, reason):
    outcome = judged(shell, port("refops.cuda", more))
    assert outcome.status == "not run"
    assert reason in outcome.reason


def program(folder, monkeypatch, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("part", "said", "clauses", "status"),
    [
        ("clamp.fp32", [CLEAN], "passed", "passed"),
        ("clamp.fp32", ["RACECHECK SUMMARY: 0 hazards displayed (0 errors)"], "passed", "passed"),
        ("clamp.fp32", ["RACECHECK SUMMARY: 2 hazards displayed (0 errors)"], "passed", "failed"),
        ("clamp.fp32", [CLEAN, "ERROR SUMMARY: 1 error"], "passed", "failed"),
        ("clamp.fp32", ["ERROR SUMMARY: 10 errors"], "not run", "failed"),
        ("clamp.fp32", [CLEAN], "failed", "failed"),
        ("clamp.fp32", [CLEAN], "not run", "not run"),
        ("clamp.fp32", [], "passed", "not run"),
        ("clamp.fp32", ["Device not supported", "ERROR SUMMARY: 1 error"], "failed", "not run"),
        ("planted-overrun", ["Invalid __global__ read", "ERROR SUMMARY: 1 "], "not run", "passed"),
        ("planted-overrun", [CLEAN], "passed", "failed"),
        ("planted-overrun", [CLEAN], "not run", "not run"),
    ],
)
def test_a_sanitized_run_needs_a_clean_summary_and_passed_clauses(
    shell, tmp_path, monkeypatch, part, said, clauses, status
):
    def judge(shell, port, options, under):
        shell.run(under)
        if clauses == "not run":
            raise NotRun("no context")
        return Outcome(clauses)

    script = "\n".join(f"echo '========= {line}'" for line in said)
    program(tmp_path, monkeypatch, "compute-sanitizer", script)
    monkeypatch.setattr(sanitizer, "judge", judge)
    assert attempt(sanitizer.parts("memcheck")[part], shell).status == status


def test_a_missing_tool_is_named(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    parts = {"compute-sanitizer": sanitizer.parts("initcheck")["cast.bf16"]}
    for name, part in (parts | {"nvcc": suite.starters()["cuda"]}).items():
        assert attempt(part, shell) == Outcome("not run", f"no {name} on the PATH")


def test_a_starter_that_does_not_build_fails(shell, tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "nvcc", 'test -f port.cu && echo "refused $1"; exit 1')
    outcome = attempt(suite.starters()["cuda"], shell)
    assert (outcome.status, outcome.failures[-1]) == ("failed", "refused -arch=all-major")


def test_at_the_deadline_a_part_ends_with_all_its_processes(tmp_path):
    shell = Shell(tmp_path / "part", time.monotonic() + 1)
    script = "setsid sleep 100 & echo $!; wait"
    assert attempt(lambda shell: shell.run(["sh", "-c", script]), shell).status == "cut short"
    with contextlib.suppress(psutil.NoSuchProcess):
        sleeper, patience = psutil.Process(int(shell.last_line())), time.monotonic() + 30
        while sleeper.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < patience


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a step whose parts end as told. Gives the exit status, what ran and the report."""
    path = tmp_path / "recorded/gpu/step.json"

    def run(*options, gpu="Mock GPU", sources="Makefile", **statuses):
        ran = []

        def part(name):
            def end(shell):
                ran.append(name)
                if statuses[name] == "slow":
                    shell.run(["sleep", "100"])
                return Outcome(statuses[name])

            return end

        step = steps.Step({name: part(name) for name in statuses}, [sources], alone=True)
        monkeypatch.setattr(steps, "steps", lambda reports: {"step": step})
        monkeypatch.setattr(command, "DriverMemory", lambda: SimpleNamespace(name=lambda: gpu))
        code = command.main(options, tmp_path)
        return code, "".join(ran), json.loads(path.read_bytes()) if path.exists() else None

    return run


def test_a_step_that_was_cut_short_says_so_and_goes_on(run):
    code, ran, report = run("--seconds=1", a="passed", b="slow", c="passed")
    assert (code, ran, report["complete"]) == (2, "ab", False)
    assert [part["status"] for part in report["parts"].values()] == [
        "passed",
        "cut short",
        "not run",
    ]
    code, ran, report = run(a="passed", b="passed", c="differs")
    assert (code, ran, report["complete"]) == (0, "cb", True)
    assert report["hardware"]["gpu"] == "Mock GPU"
    assert not provenance.is_stale(report)
    assert run(a="failed", b="passed", c="not run")[:2] == (1, "abc")
    assert run(a="passed", b="passed", c="passed")[:2] == (1, "c")


@pytest.mark.parametrize("change", [{"gpu": "Another"}, {"sources": "README.md"}])
def test_parts_are_kept_only_for_the_same_sources_and_gpu(run, change):
    run(a="passed", b="not run")
    assert run(**change, a="passed", b="passed")[:2] == (0, "ab")


def test_a_run_of_nothing_leaves_the_recorded_report(run):
    *_, recorded = run(a="passed")
    assert run(a="not run") == (2, "a", recorded)


@pytest.mark.parametrize("options", [["stepp"], ["--seconds=0"], ["--jobs=x"]])
def test_bad_arguments_are_refused(run, capsys, options):
    with pytest.raises(SystemExit, match="2"):
        run(*options, a="passed")
    assert "gpu: error:" in capsys.readouterr().err


def test_the_times_of_each_op_add_up_to_one_report():
    def timed(op, machine="same"):
        cell = {"op": op, "dtype": "fp32", "shape_name": "large", "ceiling_share": 1}
        cell["shape"] = [8192, 4096]
        cell["speedup"] = 0.5 if op == "clamp" else 2
        conditions = dict.fromkeys(["sources", "hardware", "versions"], machine)
        times = {"cells": [cell], "probes": {op: {"synchronises": False}}}
        return {**conditions, **times, "threads": 8, "device": "cuda"}

    report = {}
    for op in ["cast", *benchmark.OPS]:
        assert not report.get("complete")
        report = benchmark.merged(timed(op), report)
    assert report["complete"]
    assert [cell["op"] for cell in report["cells"]] == list(benchmark.OPS)
    worst = next(
        target for target in report["summary"] if target["name"] == "Basic ops, worst cell"
    )
    assert (worst["value"], worst["met"]) == (0.5, False)
    for old in (report, benchmark.merged(timed("clamp", "another"), {})):
        assert list(benchmark.merged(timed("cast"), old)["probes"]) == ["cast"]


def test_the_verdicts_on_each_op_add_up_to_the_sites_column(tmp_path, monkeypatch):
    def report(op):
        status = "failed" if op == "cast" else "passed"
        results = [Result(op, f"{op}.formula", ["fp32"], status)]
        return Report("port", Declaration("kernel", list(OPS), "H100"), 0, "default", results)

    def shown():
        run = next(run for run in Reports(tmp_path).implementations if run.name == "CUDA")
        return sorted((result.op, result.status) for result in run.results)

    path, stamp = tmp_path / "reports/recorded/cuda.json", provenance.stamp([], root=tmp_path)
    for op in ["cast", *OPS]:
        verdicts.add(report(op), stamp, path)
    assert shown() == sorted((op, "failed" if op == "cast" else "passed") for op in OPS)
    recorded = json.loads(path.read_bytes())
    assert (recorded["complete"], len(recorded["results"])) == (True, 1)

    # `make record` keeps the results of `make conformance` in the same form.
    monkeypatch.setattr(record, "GPU_RESULTS", tmp_path / "cuda.json")
    report("clamp").write(record.GPU_RESULTS)
    path.write_bytes(record.contents(record.GPU_RESULTS))
    assert (shown(), json.loads(path.read_bytes())["results"]) == ([("clamp", "passed")], [])


def test_with_no_gpu_every_step_says_not_run(tmp_path):
    """`make test ARGS=...` hands its variables down to this make, unless they are set here."""
    done = subprocess.run(
        ["make", "--silent", "gpu", f"VENV={sys.prefix}", "ARGS=", "STEP="],
        cwd=provenance.ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode
    lines = [line.split(": ")[:3] for line in done.stdout.splitlines()]
    assert lines == [[name, "not run", "no GPU"] for name in steps.steps(tmp_path)]
