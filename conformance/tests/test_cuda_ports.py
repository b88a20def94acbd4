"""CUDA ports, on a mock driver or a stand-in for CuPy. No GPU takes part."""

import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from native import HERE, build, judged, opconform
from opconform.cli.commands.init import examples
from opconform.inputs.draw import known_call
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.numerics.formats import FP32
from opconform.ops import OPS
from opconform.ports.port import Port

DIVISION = ("--op", "div_inplace", "--dtype", "fp32")
STORE = "opconform_store(dtype, y, i,"


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    include = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart")
    source, folder = (HERE / "mock_driver.cpp").read_text(), tmp_path_factory.mktemp("driver")
    return build(folder, source, f"-I{include}", compiler="g++", name="libcuda.so.1")


@pytest.fixture
def run_example(driver, tmp_path, monkeypatch):
    """Judges the CUDA example after an edit, with a grid small enough that its kernels loop."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.parent))

    def run(*options, old="", new=""):
        source = (examples() / "cuda_port.cu").read_text()
        assert old in source
        source = source.replace(old, new).replace("65535", "3").replace("= 128;", "= 8;")
        source = re.sub(r"(\w+)<<<(.*)>>>(.*);", r"launch(\2, [=] { \1\3; });", source)
        source += "const int64_t opconform_slow = 1;"
        flags = ("-include", HERE / "mock_runtime.h", driver)
        return judged("run", "--port", build(tmp_path, source, *flags, compiler="g++"), *options)

    return run


def test_the_example_passes_on_device_pointers_and_the_stream(run_example):
    run = run_example("--dtype", "fp16")
    assert run.code == 0, run.text
    assert run.report["declaration"]["runs_on"] == "Mock GPU 7"
    passed = {result["op"] for result in run.results if result["status"] == "passed"}
    assert passed == {"div_inplace", "rms_norm_forward"}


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
def test_the_starter_builds_with_the_command_that_init_prints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = opconform("init", "cuda").text.splitlines()[1].split()
    subprocess.run([*command, "-Werror", "all-warnings"], check=True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = judged("run", "--port", "port.so", *DIVISION)
    assert run.report["declaration"]["ops"] == ["div_inplace", "rms_norm_forward"]
    assert (run.code, run.report["declaration"]["unavailable"][:7]) == (2, "no GPU:")


TWO_KERNELS = """
#define OPCONFORM_CUDA
#include "opconform.h"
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
    flags = ("-include", HERE / "mock_runtime.h", f"-DKEY={key}", driver)
    with Port.open(str(build(tmp_path, TWO_KERNELS, *flags, compiler="g++"))) as port:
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
