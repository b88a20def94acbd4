"""The mutation tool, on a few mutants of one op whose fates are known."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest

from mutation import ledger
from mutation.__main__ import SURVIVORS
from mutation.mutants import Mutant, mutants, users
from mutation.targets import targets
from opconform.judging.selection import Selection

CUDA, SCALAR, FRONT = targets()
PYTHON = '''
def f(x: int | None, n):
    """Text."""
    y = x
    if n < 1:  # why
        y = -y
    return y
'''
KERNELS = """
__device__ void wait() { __syncthreads(); __syncthreads(); }
template <class T> struct Box { __device__ void open() { wait(); } };
template <int N> __global__ void near(int* y) { Box<int>().open(); }
__global__ void far(int* y) {}
"""


def changes(file, source):
    return [mutant.change for mutant in mutants(file, source)]


def test_code_is_changed_and_annotations_docstrings_and_first_bindings_are_not():
    assert changes("a.py", PYTHON) == [
        "f: if «n < 1 → True»:",
        "f: if n «< → <=» 1:",
        "f: if n «< → >» 1:",
        "f: if n < «1 → 0»:",
        "f: if n < «1 → 2»:",
        "f: «y = -y → pass»",
        "f: y = «-y → y»",
    ]
    assert mutants("a.py", PYTHON)[1].source == PYTHON.replace("<", "<=")


def test_a_change_keeps_its_name_when_lines_move():
    assert changes("a.py", "# √ moves the bytes too\n" + PYTHON) == changes("a.py", PYTHON)


def test_like_changes_have_names_of_their_own():
    source = "__device__ void f() {\n  __syncthreads();\n  __syncthreads();\n}"
    assert changes("a.cu", source) == ["f: «__syncthreads(); → ;»", "f: «__syncthreads(); → ;» (2)"]


def test_a_change_is_reached_through_others():
    assert users("wait", {"a.cu": KERNELS}) == {"wait", "Box", "near"}


def test_a_source_that_does_not_parse_is_refused():
    with pytest.raises(ValueError, match=r"cannot parse a\.py, line 2"):
        mutants("a.py", "x = 1\ndef f(:\n")


def settle(target, edits, folder, digest="one"):
    """The fates of the edits to clamp."""
    made = []
    for name, old, new in edits:
        file = f"impl/refops/{name}"
        assert old in target.sources[file]
        made.append(Mutant(file, 1, "clamp", new, target.sources[file].replace(old, new, 1)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        selection = Selection(["clamp"], ["fp32"])
        fates = pool.submit(
            ledger.settle, target, dict.fromkeys(made, True), digest, folder, selection
        ).result()
    return list(fates.values())


def test_each_fate_of_a_python_mutant(tmp_path):
    edits = {
        ("scalar/elementwise.py", "v < low", "v <= low"): "killed",
        ("scalar/elementwise.py", "if v < low", "while v <= low"): "killed",
        ("scalar/elementwise.py", "@kernel(FLOATS)", "@kernel(())"): "declined",
        ("scalar/elementwise.py", "@kernel(FLOATS)", "@kernel(FLOATS_AND_INT8)"): "unit_tested",
        ("scalar/elementwise.py", "@kernel(FLOATS)", "@kernel("): "not_built",
        ("scalar/elementwise.py", "v < low", "low > v"): "survived",
    }
    assert settle(SCALAR, edits, tmp_path) == list(edits.values())


def test_each_fate_of_a_cuda_mutant(tmp_path):
    edits = {
        ("cuda/elementwise.cu", "value < lo", "value <= lo"): "killed",
        ("cuda/elementwise.cu", "(size, y, clamped", "(size, y - (1LL << 46), clamped"): "killed",
        ("cuda/elementwise.cu", "value = lo;", "{ float a[1]; value = a[size]; }"): "trapped",
        ("cuda/elementwise.cu", "value < lo", "value < low"): "not_built",
        ("cuda/elementwise.cu", "value < lo", "lo > value"): "survived",
    }
    assert settle(CUDA, edits, tmp_path) == list(edits.values())


def test_a_fate_stands_until_the_digest_changes(tmp_path):
    wrong = ("scalar/elementwise.py", "v < low", "v > high")
    harmless = ("scalar/elementwise.py", "v > high", "v > high")  # under the same name
    assert settle(SCALAR, [wrong], tmp_path) == ["killed"]
    assert settle(SCALAR, [harmless], tmp_path) == ["killed"]
    assert settle(SCALAR, [harmless], tmp_path, "two") == ["survived"]


def test_survivors_and_the_list_must_agree():
    one = Mutant("a.py", 1, "f", "listed", "")
    fates = {one: "survived", replace(one, change="new"): "survived"}
    fates |= {replace(one, change="dead"): "killed"}
    listed = {("a.py", change): "Why." for change in ("listed", "dead")}
    report = ledger.summary({"t": fates}, listed)
    counts = {kind: count for kind, count in report["targets"][0].items() if count}
    assert counts == {"name": "t", "mutants": 3, "killed": 1, "equivalent": 1, "unexplained": 1}
    assert ledger.complaints(report["survivors"], listed) == [
        "survives unexplained: a.py new",
        "listed, but no survivor: a.py dead",
    ]


def test_every_listed_survivor_is_a_mutant_of_the_sources():
    sources = CUDA.sources | SCALAR.sources | FRONT.sources
    made = {(file, change) for file, text in sources.items() for change in changes(file, text)}
    assert set(ledger.read_listed(SURVIVORS)) - made == set()
