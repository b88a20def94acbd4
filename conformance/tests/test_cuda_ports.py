"""CUDA ports, on a mock driver or a stand-in for CuPy. No GPU takes part."""

import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from native import HERE, build, judged, opconform
from opconform.inputs.draw import known_call
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.numerics.formats import FP32
from opconform.ops import OPS
from opconform.ports.cuda_source import CudaOptions
from opconform.ports.port import Port

DIVISION = ("--op", "div_inplace", "--dtype", "fp32")
STORE = "opconform_store(dtype, y, i,"
ON_THE_MOCK = """
#define OPCONFORM_CUDA
#include "opconform.h"
#include <functional>

using cudaStream_t = CUstream_st *;
bool mock_enqueue(cudaStream_t stream, std::function<void()> work);
void mock_fault();
"""
QUEUED = """
const int64_t opconform_slow = 1;

int opconform_div_inplace(opconform_dtype dtype, int64_t n, void *y, const void *x,
                          cudaStream_t on) {
    if (n == 0) return OPCONFORM_OK;
    const auto work = [=] {
        for (int64_t i = 0; i < n; i++)
            opconform_store(dtype, y, i, opconform_load(dtype, y, i) / opconform_load(dtype, x, i));
    };
    return n && mock_enqueue(on, work) ? 0 : 9;
}
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    include = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart")
    source, folder = (HERE / "mock_driver.cpp").read_text(), tmp_path_factory.mktemp("driver")
    return build(folder, source, f"-I{include}", compiler="g++", name="libcuda.so.1")


@pytest.fixture
def run_example(driver, tmp_path, monkeypatch):
    """Judges a library that queues its work on the mock driver, after an edit."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.parent))

    def run(*options, old="", new=""):
        assert old in QUEUED
        library = build(tmp_path, ON_THE_MOCK + QUEUED.replace(old, new), driver, compiler="g++")
        return judged("run", "--port", library, *options)

    return run


def test_a_library_passes_on_device_pointers_and_the_stream(run_example):
    run = run_example("--dtype", "fp16")
    assert run.code == 0, run.text
    assert run.report["declaration"]["runs_on"] == "Mock GPU 7"
    assert {result["op"] for result in run.results if result["calls"]} == {"div_inplace"}


@pytest.mark.parametrize(
    ("old", "new", "clause", "message"),
    [
        ("i < n;", "i < n + (n == 33);", "sizes", "past the end of y"),
        (STORE, f"if (n == 35) mock_fault(); else {STORE}", "sizes", "ILLEGAL_ADDRESS (700)"),
        (
            "if (n == 0) return OPCONFORM_OK;",
            "",
            "empty",
            "is cudaErrorInvalidConfiguration",
        ),
        ("if (n == 0)", "if (n == 35) *(char *)y = 0;\nif (n == 0)", "sizes", "SIGSEGV"),
    ],
    ids=["overrun", "sticky error", "launch error", "host access"],
)
def test_a_fault_on_the_device_fails_its_clause_and_the_run_goes_on(
    run_example, old, new, clause, message
):
    run = run_example(*DIVISION, old=old, new=new)
    assert run.code == 1
    assert clause in run.named("failed")
    assert message in run.text
    assert "aliasing" in run.named("passed")


def test_a_large_call_that_the_device_cannot_hold_is_not_run(run_example, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**30))
    run = run_example(*DIVISION, "--large")
    assert run.code == 0, run.text
    (result,) = (r for r in run.results if r["clause"] == "div_inplace.float_indices")
    assert result["status"] == "not_run"
    assert re.match("memory ran short: .*cuMemAlloc", result["reason"])


def test_a_cupy_port_is_waited_for_and_judged_on_what_it_left_on_the_device(monkeypatch):
    queue = []

    def empty(shape, dtype):
        device_array = np.zeros(shape, dtype)
        return SimpleNamespace(
            set=lambda host: queue.append(lambda: np.copyto(device_array, host)),
            get=lambda out: np.copyto(out, device_array),
            data=Pointer(device_array),
        )

    class Pointer:
        def __init__(self, device_array):
            self.device_array = device_array

        def __add__(self, offset):
            return self.device_array[offset:]

    def synchronize():
        while queue:
            queue.pop(0)()

    def mul_inplace(y, x):
        assert not queue
        queue.append(lambda: np.errstate(all="ignore")(np.multiply)(y, x, out=y))

    runtime = SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceProperties=lambda _: {"name": b"Mock GPU"},
        deviceSynchronize=synchronize,
    )
    cupy = SimpleNamespace(empty=empty, ndarray=np.ndarray, cuda=SimpleNamespace(runtime=runtime))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    module = SimpleNamespace(DEVICE="cuda", SLOW=True, mul_inplace=mul_inplace)
    with Port.in_process(module) as port:
        runner = Runner(port, Selection(["mul_inplace"], ["fp32"]))
        statuses = {runner.verdict(*item).status for item in runner.items}
    assert statuses - {"not_run"} == {"passed"}


def test_with_no_gpu_nothing_is_run(run_example, monkeypatch):
    monkeypatch.setenv("MOCK_NO_DEVICE", "1")
    run = run_example(*DIVISION)
    assert run.code == 2
    assert {(result["status"], result["reason"]) for result in run.results} == {
        ("not_run", "no GPU: cuInit gave CUDA_ERROR_NO_DEVICE (100)")
    }


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_where_there_is_a_gpu_nvcc_builds_a_source_with_its_options(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.parent))
    monkeypatch.chdir(tmp_path)
    assert opconform("init", "cuda").text.endswith("\n  opconform run --port port.cu\n")
    (tmp_path / "opconform.h").unlink()
    (tmp_path / "more").mkdir()
    (tmp_path / "more/limits.cuh").write_text("const int64_t opconform_max_width = WIDEST;")
    with (tmp_path / "port.cu").open("a") as source:
        source.write('#include "limits.cuh"\nint elsewhere();\nint main() { return elsewhere(); }')
    with Port.open("port.cu", cuda=CudaOptions(False, [Path("more")], ["WIDEST=64"])) as port:
        declared = port.declaration
    assert (declared.runs_on, declared.limits) == ("Mock GPU 7", {"max_width": 64})
    assert declared.ops == ["div_inplace", "rms_norm_forward"]
    run = opconform("run", "--port", "port.cu")
    assert (run.code, run.text.count("\n")) == (2, 2)
    assert re.search(r"nvcc cannot build port.cu:\n.*port.cu:\d+.*limits.cuh", run.text)


TWO_KERNELS = """
#include <map>
#include <unistd.h>
#include <vector>

const int64_t opconform_concurrent = 1, opconform_slow = 1;
static std::map<cudaStream_t, std::vector<float>> scratch;

int opconform_mul_inplace(opconform_dtype, int64_t n, void *y, const void *x, cudaStream_t stream) {
    bool queued = mock_enqueue(stream, [=] { scratch[KEY].assign((float *)x, (float *)x + n); });
    usleep(20);
    return !queued || !mock_enqueue(stream, [=] {
        scratch[KEY].resize(n);
        for (int64_t i = 0; i < n; i++) ((float *)y)[i] *= scratch[KEY][i];
    });
}
"""


@pytest.mark.parametrize(("key", "kind"), [("stream", None), ("nullptr", "value")])
def test_each_thread_has_a_stream_so_scratch_must_be_per_stream(
    driver, tmp_path, monkeypatch, key, kind
):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.parent))
    library = build(tmp_path, ON_THE_MOCK + TWO_KERNELS, f"-DKEY={key}", driver, compiler="g++")
    with Port.open(str(library)) as port:
        runner = Runner(port, Selection())
        result = runner.verdict(OPS["mul_inplace"].clauses["concurrent"], (FP32,))
    assert (result.status, result.kind) == ("failed" if kind else "passed", kind), result.failure


STICKY = """
import os, sys, types
import numpy as np
from opconform.ports.memory import Memory

class Device(Memory):
    on_device, broken = True, False
    def wait(self):
        if Device.broken:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

sys.modules["opconform.ports.python"].CupyMemory = Device
DEVICE, ERROR = "cuda", RuntimeError

def TENSOR(array=None):
    return types.SimpleNamespace(array=array)

def clamp(y, lo, hi):
    if lo == 1:
        raise ValueError(os.getpid())
    Device.broken |= lo > 1
    if lo == 3:
        Device().wait()
"""


@pytest.mark.parametrize("lo", [2, 3], ids=["found by the suite", "raised by the port"])
def test_only_a_broken_device_gets_a_fresh_process_and_it_is_no_refusal(tmp_path, lo):
    (tmp_path / "port.py").write_text(STICKY)
    with Port.open(str(tmp_path / "port.py")) as port:
        first, second, broken, fresh, plain = (
            port.call(known_call(OPS["clamp"], (FP32,), {"y": [[5]], "lo": each, "hi": 9}))
            for each in (1, 1, lo, 1, 0)
        )
    assert first.message == second.message != fresh.message
    assert (broken.raised, plain.raised) == ("exception", None)
    assert "illegal memory access" in broken.message
