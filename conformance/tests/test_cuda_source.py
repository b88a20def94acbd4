"""A .cu file as the port, in the emulation."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from native import emulation_cache, judged, only_clauses, opconform
from opconform.cli.commands.init import examples
from opconform.judging import budget
from opconform.ports.cuda_source import CudaOptions, build_emulated

pytest.importorskip("cuda.pathfinder")

LAUNCH = "#define LAUNCH(kernel, grid, ...) kernel<<<grid, THREADS, 0, stream>>>(__VA_ARGS__)\n"
# Each op has a fault of its own, so that one build serves every test.
PORT = """#define OPCONFORM_CUDA
#include "opconform.h"
#include "launch.cuh"
#define FP32_ONLY if (dtype != OPCONFORM_FP32) return OPCONFORM_UNSUPPORTED

__global__ void multiply(int64_t n, float *y, const float *x) {
    const int64_t i = blockIdx.x * THREADS + threadIdx.x;
    const float factor = x[i];
    __syncthreads();
    if (i < n) y[i] *= factor;
}
int opconform_mul_inplace(opconform_dtype dtype, int64_t n, void *y, const void *x,
                          cudaStream_t stream) {
    FP32_ONLY;
    if (n) LAUNCH(multiply, (n - 1) / THREADS + 1, n, (float *)y, (const float *)x);
    return cudaGetLastError();
}

__global__ void add_bias(int64_t D, float *y, const float *bias) {
    for (int64_t j = threadIdx.x; j < D; j += THREADS) y[blockIdx.y * D + j] += bias[j];
}
int opconform_add_row_bias_inplace(opconform_dtype dtype, int64_t rows, int64_t D, void *y,
                                   const void *bias, cudaStream_t stream) {
    FP32_ONLY;
    LAUNCH(add_bias, dim3(1, rows), D, (float *)y, (const float *)bias);
    return 0;
}

__global__ void divide(int64_t n, float *y, const float *x) {
    for (int64_t i = 0; i < n; i++)
        if (threadIdx.x == 0) y[i] /= __shfl_down_sync(1, x[i], 1);
}
int opconform_div_inplace(opconform_dtype dtype, int64_t n, void *y, const void *x,
                          cudaStream_t stream) {
    FP32_ONLY;
    LAUNCH(divide, 1, n, (float *)y, (const float *)x);
    return cudaGetLastError();
}

__global__ void nested(cudaStream_t stream) { LAUNCH(divide, 1, 0, nullptr, nullptr); }
int opconform_clamp(opconform_dtype, int64_t, void *, float, float, cudaStream_t stream) {
    LAUNCH(nested, 1, stream);
    return 0;
}

int opconform_gelu(opconform_dtype, int64_t, const void *, void *, cudaStream_t stream) {
    nested<<<1, 2048>>>(stream);
    return cudaGetLastError();
}
"""
OPTIONS = ("--emulate", "-Imy headers", "-DTHREADS=4")


@pytest.fixture(autouse=True)
def shared_cache(monkeypatch):
    monkeypatch.setenv("OPCONFORM_CACHE_DIR", str(emulation_cache()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    (folder / "my headers").mkdir()
    (folder / "my headers/launch.cuh").write_text(LAUNCH)
    (folder / "port.cu").write_text(PORT)
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)

    def run(op, *clauses, command=judged):
        only_clauses(monkeypatch, *clauses)
        return command("run", "--port", "port.cu", *OPTIONS, "--op", op, "--dtype", "fp32")

    return run


def at(text):
    return f"port.cu:{PORT[: PORT.index(text)].count(chr(10)) + 1}"


def test_the_starter_passes_and_is_labelled(monkeypatch):
    only_clauses(monkeypatch, "formula", "empty", "alignment", "aliasing", "wide_rows")
    run = judged("run", "--port", examples() / "cuda_port.cu", "--emulate", "--dtype", "fp16")
    assert run.code == 0, run.text
    assert run.report["declaration"]["runs_on"] == "emulated"
    passed = {result["clause"] for result in run.results if result["status"] == "passed"}
    assert {"div_inplace.formula", "rms_norm_forward.wide_rows"} <= passed


def test_a_stray_read_that_changes_no_result_fails_and_its_command_replays_it(run):
    failed = run("mul_inplace", "formula", command=opconform)
    words = f"{at('= x[i];')}: thread (1, 0, 0) of block (0, 0, 0) read 4 bytes out of bounds"
    assert failed.code == 1
    assert f"{words}, at byte 4 of x, which has 4 bytes" in failed.text
    command = next(line for line in failed.text.splitlines() if "opconform replay" in line)
    replayed = opconform(*shlex.split(command)[1:])
    assert (replayed.code, words in replayed.text) == (1, True)


def test_many_rows_run_by_default_and_show_a_launch_whose_error_is_ignored(run):
    failed = run("add_row_bias_inplace", "many_rows", "empty", "formula")
    assert (failed.named("failed"), failed.named("passed")) == ({"many_rows"}, {"empty", "formula"})
    assert f"{at('LAUNCH(add_bias')} was refused: a grid of (1, " in failed.text


@pytest.mark.parametrize(("profile", "calls"), [("default", 1), ("thorough", 6)])
def test_a_clause_on_large_sizes_ends_once_the_emulation_has_worked_long_enough(
    folder, monkeypatch, profile, calls
):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(budget, "STEPS", 1000)
    only_clauses(monkeypatch, "wide_rows")
    chosen = "--op=add_row_bias_inplace", "--dtype=fp32", f"--profile={profile}"
    (result,) = judged("run", "--port", "port.cu", *OPTIONS, *chosen).results
    assert (result["status"], result["calls"]) == ("passed", calls)
    assert ("5 of its inputs are too large for the emulation" in result["reason"]) == (calls == 1)


def test_threads_that_call_at_once_share_the_device(monkeypatch, tmp_path):
    source = (examples() / "cuda_port.cu").read_text() + "const int64_t opconform_concurrent = 1;"
    (tmp_path / "port.cu").write_text(source)
    only_clauses(monkeypatch, "concurrent")
    chosen = "--emulate", "--op=rms_norm_forward", "--dtype=fp32"
    assert judged("run", "--port", tmp_path / "port.cu", *chosen).named("passed") == {"concurrent"}


def test_a_launch_error_has_its_name_and_reason(run):
    text = run("gelu", "formula").text
    assert "in CUDA is cudaErrorInvalidConfiguration" in text
    assert f"{at('nested<<<')} was refused: a block of (2048, 1, 1) is past the limit" in text


def test_a_wrong_result_is_traced_to_an_undefined_shuffle(run):
    text = run("div_inplace", "formula").text
    assert f"{at('__shfl_down')}, thread (0, 0, 0) of block (0, 0, 0) shuffled from lane 1" in text


def test_a_construct_that_is_lacked_only_when_it_runs_gives_no_verdict(run):
    stopped = run("clamp", "formula")
    assert (stopped.code, stopped.report) == (2, None)
    assert f"{at('void nested')}: the emulation lacks launches from a kernel" in stopped.text


@pytest.mark.parametrize(
    ("op", "code", "said"),
    [("gelu", 1, f"--port port.cu {shlex.join(OPTIONS)}"), ("clamp", 2, "the emulation lacks")],
)
def test_the_pytest_plugin_takes_the_options_and_passes_them_on(folder, op, code, said):
    options = ["port=port.cu", "emulate", "include=my headers", "define=THREADS=4", "dtype=fp32"]
    command = [sys.executable, "-m", "pytest", "-p", "opconform.plugin", "-k", "formula"]
    command += [f"--opconform-{each}" for each in (*options, f"op={op}")]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, said in done.stdout) == (code, True), done.stdout


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--port", "port.cu", "--emulate"], "port.cu:3: g++ cannot build"),
        (["--port", "port.cu", "-I", "nowhere"], "-I nowhere: there is no such folder"),
        (["--port", "other.cu", "--emulate"], "there is no such file"),
        (["--port", "refops.scalar", "-DN=1"], "-DN=1 is for a .cu file"),
    ],
)
def test_a_mistake_gives_no_verdict(folder, monkeypatch, words, said):
    monkeypatch.chdir(folder)
    done = opconform("run", *words)
    assert (done.code, said in done.text) == (2, True), done.text


def test_a_macro_needs_a_name():
    with pytest.raises(SystemExit, match="2"):
        opconform("run", "--port", "port.cu", "-D=1")


def test_with_no_compiler_it_says_so(folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    done = opconform("run", "--port", folder / "port.cu")
    assert (done.code, "cannot emulate" in done.text, "no g++" in done.text) == (2, True, True)


def test_an_old_compiler_is_named(folder, monkeypatch, tmp_path):
    (tmp_path / "g++").write_text("#!/bin/sh\necho 9.4.0")
    (tmp_path / "g++").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "g++ is 9.4.0, older than 11" in opconform("run", "--port", folder / "port.cu").text


def test_a_build_for_gcov_keeps_its_files_in_the_folder(folder, tmp_path):
    options = CudaOptions(True, [folder / "my headers"], ["THREADS=4"], "c++20")
    library = build_emulated(folder / "port.cu", options, tmp_path)
    subprocess.run([sys.executable, "-ISc", f"import ctypes; ctypes.CDLL({str(library)!r})"])
    assert {".gcno", ".gcda"} <= {path.suffix for path in Path(tmp_path).iterdir()}
