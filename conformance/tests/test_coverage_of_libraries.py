"""`opconform coverage` on a C++ library behind a Python port, and on a .cu file."""

import json
import platform
import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest

from native import emulation_cache, only_clauses
from opconform.cli import main
from opconform.cli.counting import threads
from opconform.cli.counting.sources import Sources
from opconform.errors import UsageError
from opconform.report.coverage import gcov
from opconform.report.coverage.model import Coverage, Line

KERNELS = """#include <math.h>
#include <pthread.h>
struct Guard { ~Guard() {} };
void check(long size, long width);
static int loaded() { return 1; }  // on loading
int ready = loaded();
static void *spin(void *) {
  for (volatile int i = 0; i < 5000; i = i + 1)
    asm("");  // in threads
  return nullptr;
}
extern "C" int forward(const float *x, const float *gamma, long size, double eps, float *y,
                       long rows, long width) try {
  Guard guard;
  check(size, width);  // may throw
  for (long row = 0; row < rows; ++row, x += width, y += width) {
    double squares = 0;
    for (long j = 0; j < width; ++j) squares += (double)x[j] * x[j];
    for (long j = 0; j < width; ++j) y[j] = x[j] / sqrt(squares / width + eps) * gamma[j];
  }
  pthread_t other;
  pthread_create(&other, nullptr, spin, nullptr);
  spin(nullptr);
  return pthread_join(other, nullptr);  // each call
} catch (int) {
  return 1;
}
extern "C" void backward() { ready = 2; }  // never judged
"""
CHECKS = """void check(long size, long width) {
  if (size != width)
    throw 1;  // an error
}
"""
PORT = """
import ctypes as c, numpy as np, os
lib, SLOW, ERROR, CLAIMS = c.CDLL("./lib.so"), True, ValueError, ["concurrent"]
lib.backward()

class TENSOR:
    def __init__(self, array=np.empty(0, "f4")):
        if array.dtype != "f4":
            raise NotImplementedError
        self.array = array.copy()

def rms_norm_forward(x, gamma, eps, y):
    x, gamma = x.array, gamma.array
    out = np.empty(x.shape, "f4")
    sizes = map(c.c_long, (len(x), x.shape[1]))
    arguments = x.ctypes, gamma.ctypes, c.c_long(gamma.size), c.c_double(eps), out.ctypes, *sizes
    if lib.forward(*arguments):
        raise ValueError("rms_norm_forward: Gamma does not fit")
    if y.array.shape != x.shape:
        y.array = out
    y.array[...] = out

def rms_norm_backward(*_):
    lib.backward()
"""
CLAUSES = ["formula", "stateless", "concurrent", "shape_mismatch"]
NO_CLANG = not (shutil.which("clang++") and shutil.which("llvm-cov"))
COMPILERS = ["g++", pytest.param("clang++", marks=pytest.mark.skipif(NO_CLANG, reason="no clang"))]


def at(words, text=KERNELS):
    return text[: text.index(words)].count("\n") + 1


@pytest.fixture
def coverage(tmp_path, monkeypatch):
    """The command, on a library that is compiled in a folder of its own, and on a few clauses."""
    only_clauses(monkeypatch, *CLAUSES)
    monkeypatch.chdir(tmp_path)
    texts = {"src/kernels.cpp": KERNELS, "src/checks.cpp": CHECKS, "deps/z.cpp": "void z() {}\n"}
    for name, text in (texts | {"build/notes": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def coverage(compiler, flags, *options, port=PORT):
        (tmp_path / "port.py").write_text(port)
        build, sources = [compiler, "--coverage", "-fPIC", *flags], [f"../{it}" for it in texts]
        subprocess.run([*build, "-c", *sources], cwd="build", check=True)
        objects = (tmp_path / "build").glob("*.o")
        subprocess.run([*build, "-shared", *objects, "-o", "lib.so"], check=True)
        chosen = ["--op=rms_norm_forward", "--dtype=fp32", "--json=results.json"]
        return main(["coverage", "--port=port.py", "-o=out", *chosen, *options])

    return coverage


@pytest.mark.parametrize("compiler", COMPILERS)
def test_exactly_the_judged_calls_count(compiler, coverage, tmp_path, capsys):
    assert coverage(compiler, [threads.FLAG], "--exclude=deps", "--exclude=*.hpp") == 0
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    good = sum(it["calls"] for it in results if "mismatch" not in it["clause"])
    counted = Coverage.read(tmp_path / "out/coverage.json")
    assert list(counted.files) == ["src/checks.cpp", "src/kernels.cpp"]
    checks, kernels = (file.lines for file in counted.files.values())
    assert kernels[at("each call")].count == good
    assert kernels[at("in threads")].count == good * 2 * 5000
    assert kernels[at("never judged")].count == kernels[at("on loading")].count == 0
    assert checks[at("an error", CHECKS)].clauses == {"rms_norm_forward.shape_mismatch"}
    calls = {each.name: count for each, count in counted.files["src/kernels.cpp"].functions.items()}
    assert (calls["forward"], calls["backward"]) == (sum(it["calls"] for it in results), 0)
    assert counted.not_measured == {"deps": "1 file left out by --exclude"}
    printed = capsys.readouterr().out
    assert "No counted file matches *.hpp." in printed
    assert not list(tmp_path.rglob("*.gcda"))
    if compiler == "g++":
        call = kernels[at("may throw")]
        assert (call.taken, call.thrown) == ([], [calls["forward"] - good])
        assert f"which are not among the branches: {counted.throws()}." in printed
        exported = ElementTree.parse(tmp_path / "out/cobertura.xml").getroot()
        assert int(exported.get("branches-valid")) == counted.totals().branches.total


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the check reads x86-64 code")
def test_threads_with_counters_that_are_not_atomic_are_refused(coverage, capsys):
    assert coverage("g++", []) == 2
    assert (
        f"starts threads, which lose counts: build it with {threads.FLAG}"
        in capsys.readouterr().err
    )


def test_patterns_that_leave_no_file_are_refused(coverage, capsys):
    assert coverage("g++", [threads.FLAG], "--only=source") == 2
    assert "leave no file; one is named deps/z.cpp" in capsys.readouterr().err


def test_counts_that_a_process_took_along_are_said_to_be_lost(coverage, capsys):
    port = PORT.replace("raise ValueError(", "atexit.register(os._exit, 0); raise ValueError(")
    assert coverage("g++", [threads.FLAG], "--only=checks.*", port="import atexit" + port) == 0
    assert "lost counts, in rms_norm_forward.shape_mismatch." in capsys.readouterr().out


CUDA = """#define OPCONFORM_CUDA
#include "opconform.h"
namespace outer { extern "C" { __shared__ float unused; } }
__device__ float staged(float x) {
  __shared__ float own[THREADS];
  return own[threadIdx.x] = x;
}
__global__ void multiply(int64_t n, float *y, const float *x) {
  int64_t first = threadIdx.x;
  extern __shared__ float dynamic[];
  for (int64_t i = first; i < n; i += THREADS)
    y[i] *= staged(x[i]);
  if (n == -7)  // in each thread
    y[0] = 0;
}
int opconform_mul_inplace(opconform_dtype, int64_t n, void *y, const void *x, cudaStream_t stream) {
  multiply<<<1, THREADS, 0, stream>>>(n, (float *)y, (const float *)x);
  return cudaGetLastError();
}
"""


def test_a_cuda_file_is_built_and_counted_in_the_emulation(tmp_path, monkeypatch):
    pytest.importorskip("cuda.pathfinder")
    only_clauses(monkeypatch, "inputs_unchanged")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPCONFORM_CACHE_DIR", str(emulation_cache()))
    (tmp_path / "k.cu").write_text(CUDA)
    chosen = ["--op=mul_inplace", "--dtype=fp32", "--json=results.json"]
    assert main(["coverage", "--port=k.cu", "-DTHREADS=4", "-o=out", *chosen]) == 0
    (result,) = json.loads((tmp_path / "results.json").read_text())["results"]
    ((name, file),) = Coverage.read(tmp_path / "out/coverage.json").files.items()
    test = at("in each thread", CUDA)
    assert (name, file.misses()) == ("k.cu", [test, test + 1])
    assert file.lines[test].taken == [0, 4 * result["calls"]]
    assert [n for n, line in sorted(file.lines.items()) if line.taken] == [at("for (", CUDA), test]
    assert "emulated" in (tmp_path / "out/index.html").read_text()


def test_a_count_below_zero_is_refused():
    counted = Coverage()
    counted.files["a.c"].lines[7] = Line(1, Counter({(0,): -3}))
    with pytest.raises(UsageError, match=r"a\.c:7 has a count below zero"):
        threads.check_counts(counted)


LISTING = """        -:    0:Source:../a.cpp
function int sign<int>(int) called 3 returned 100% blocks executed 75%
        3:    2:template <class T> int sign(T x) { return x < 0 ? -1 : 1; }
branch  0 taken 3
branch  1 never executed
        -:    3:// branch  2 taken 9
function unused() called 0 returned 0% blocks executed 0%
    #####:    4:void unused() {
    #####:    5:}
"""


def test_clangs_listing_is_read_where_its_sources_are_found(tmp_path, monkeypatch):
    """A stand-in for llvm-cov, like it, finds a source only from the compiler's folder."""
    notes = tmp_path / "build/objects/a.gcno"
    counters = tmp_path / "counts" / notes.with_suffix(".gcda").relative_to("/")
    for path, text in {
        notes: "oncg*804",
        counters: "",
        tmp_path / "build/listing": LISTING,
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.setenv("LLVM_COV", "sh -c 'cat listing; true'")
    file = gcov.read(tmp_path / "counts", counters).files[str(tmp_path / "a.cpp")]
    assert file.functions == {(2, 2, "sign"): 3, (4, 5, "unused"): 0}
    assert (file.lines[2].taken, file.misses()) == ([3, 0], [2, 4, 5])
    for program, words in {
        "sh -c 'cat absent; true'": "run opconform where the compiler ran",
        "false": "cannot read the counters",
        str(tmp_path / "absent"): "set LLVM_COV",
    }.items():
        monkeypatch.setenv("LLVM_COV", program)
        with pytest.raises(UsageError, match=words):
            gcov.read(tmp_path / "counts", counters)


def test_an_exception_edge_takes_its_calls_return_out_of_the_branches():
    kinds = ["", "fallthrough", "fallthrough", "throw", "", "", "throw", "fallthrough"]
    edges = [
        {"count": n, "throw": kind == "throw", "fallthrough": kind == "fallthrough"}
        for n, kind in enumerate(kinds)
    ]
    assert gcov._apart(edges) == ([0, 1, 4, 5], [3, 6])


@pytest.mark.parametrize(
    ("include", "exclude", "shown"),
    [
        (["./src/"], [], "src/a.c src/cpu/b.c"),
        (["src/*.c"], ["cpu"], "src/a.c"),
        (["a.c", "b.?"], [], "src/a.c src/cpu/b.c"),
        ([], ["src"], "srcs/data.c"),
    ],
)
def test_a_pattern_stands_for_whole_names(include, exclude, shown, tmp_path):
    counted = Coverage()
    for name in "src/a.c", "src/cpu/b.c", "srcs/data.c", "opconform.h", "../outside.c":
        counted.files[str(tmp_path / name)].lines[1] = Line()
    assert list(Sources(tmp_path, include, exclude).shown(counted).files) == shown.split()
