"""The counters: exact on a known program, in step with coverage.py, and not blind to dead code."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from measure.merge import PACKAGE, merge, misses
from opconform.report.coverage.model import Coverage
from provenance import ROOT


def python(folder, *arguments, **variables):
    path = os.pathsep.join(str(ROOT / each) for each in ("tools", "impl", "conformance"))
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=folder, env=environment, capture_output=True
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


KNOWN = '''\
def loop(n):
    """The docstring stays first."""
    total = 0
    for i in numba.prange(n):
        if i % 4 == 0 and not i % 8 == 0:
            total += 1
        elif i < 0:
            total += 100
        total += 2 if i < 10 else 0
    while n > 990:
        n -= 1
    return total
import numba
'''


@pytest.mark.parametrize("wrap", ["", "numba.njit", "numba.njit(parallel=True)"])
def test_counts_are_exact(tmp_path, wrap):
    (tmp_path / "known").mkdir()
    (source := tmp_path / "known/__init__.py").write_text(KNOWN)
    (tmp_path / "test_it.py").write_text(
        f"from known import *\ndef test(): assert loop.__doc__ and {wrap}(loop)(1000) == 145"
    )
    python(tmp_path, "measure", "c.json", "--root", "known", "--tests", "test_it.py")
    file = Coverage.read(tmp_path / "c.json").files[str(source)]
    assert {number: (line.count, *line.taken) for number, line in file.lines.items()} == {
        1: (1,),
        3: (1,),
        4: (1, 1000, 1),
        5: (1000, 250, 750, 125, 125),
        6: (125,),
        7: (875, 0, 875),
        8: (0,),
        9: (1000, 10, 990),
        10: (1, 10, 1),
        11: (10,),
        12: (1,),
        13: (1,),
    }
    assert file.functions == {(1, 12, "loop"): 1}


# Short of everything, so that the two must also agree on what did not run.
SOME_CALLS = """
import functools, types
import refops
from opconform.ops import OPS
from opconform.ports.port import Port
from opconform.judging.properties import Property
from opconform.judging.selection import Selection

def test():
    ops = {op: functools.partial(getattr(refops, op), backend="scalar") for op in OPS}
    del ops["modulate"]
    library = types.SimpleNamespace(TENSOR=refops.Tensor, ERROR=refops.Error, **ops)
    with Port.in_process(library) as port:
        for clause, dtypes in Selection(list(ops), ["fp32"]).items(library=True):
            if clause.tier == "library" or clause.name == "formula":
                prop = Property(clause, dtypes, slow=True)
                for case in prop.listed[:2]:
                    assert port.call(prop.call(case)).raised != "exception"
"""


def test_the_counters_agree_with_pytest_cov(tmp_path):
    (tmp_path / "test_it.py").write_text(SOME_CALLS)
    python(tmp_path, "measure", "ours.json", "--tests", "test_it.py")
    python(
        tmp_path, "pytest", f"--cov={PACKAGE}", "--cov-branch", "--cov-report=json", "test_it.py"
    )
    ours = Coverage.read(tmp_path / "ours.json").files
    theirs = json.loads((tmp_path / "coverage.json").read_text())["files"]
    compared = set()
    for path in [*PACKAGE.glob("*.py"), *PACKAGE.glob("scalar/*.py")]:
        lines, other = ours[str(path)].lines, theirs[str(path)]
        text = dict(enumerate(map(str.strip, path.read_text().splitlines()), 1))
        # coverage.py takes a decorator and an `except` for statements too.
        for kind, ran in ("executed_lines", True), ("missing_lines", False):
            statements = {n for n in other[kind] if not text[n].startswith(("@", "except"))}
            assert {n for n, line in lines.items() if bool(line.count) == ran} == statements, path
        partial = {origin for origin, _ in other["missing_branches"]}
        for number in partial | {origin for origin, _ in other["executed_branches"]}:
            taken = lines[number].taken
            assert taken
            if len(taken) == 2:  # it does not look inside `and` and `or`
                assert all(taken) == (number not in partial), (path, number)
                compared.add(all(taken))
    assert compared == {True, False}


DEAD = {
    "scalar/elementwise.py": ("        y[i] = v\n", "        if y.size < 0:\n            v = 0\n"),
    "jit/sweep.py": ("    j = start % width\n", "    if start < 0:\n        start = 0\n"),
    "cuda/elementwise.cu": ("  map<N>(size, y, clamped, y);\n", "  if (size < 0)\n    return;\n"),
}


def test_dead_code_of_each_kind_is_reported(tmp_path):
    root = shutil.copytree(PACKAGE, tmp_path / "impl/refops")
    (root / "unused.py").write_text("x = 1\n")
    (root / "cuda/unused.cuh").write_text("template <class T>\n__device__ T f(T x) { return x; }\n")
    seeded = {}
    for name, (before, dead) in DEAD.items():
        head, tail = (root / name).read_text().split(before)
        (root / name).write_text(head + dead + before + tail)
        seeded[name] = head.count("\n") + 1
    ports = [f"--port=refops.{name}" for name in ("scalar", "jit", "cuda.emulated")]
    chosen = ["--root", root, "--op=clamp", "--dtype=fp32", *ports]
    python(tmp_path, "measure", "c.json", *chosen, REFOPS_CACHE_DIR=str(tmp_path / "cache"))

    coverage = merge([tmp_path / "c.json"], root)
    for name, number in seeded.items():
        file = coverage.files[f"impl/refops/{name}"]
        test, body = file.lines[number], file.lines[number + 1]
        assert (test.taken, body.count) == ([0, test.count], 0), name
        assert "clamp.formula" in test.clauses
        assert not body.clauses
        around = max(f for f in file.functions if f.first <= number <= f.last)
        assert file.within(around).misses() == [number, number + 1]
    assert misses(coverage, ["unused.*"]) == [
        "impl/refops/unused.py:1",
        "impl/refops/cuda/unused.cuh:2",
    ]


def test_with_no_compiler_every_cuda_source_is_missed(tmp_path):
    python(tmp_path, "measure", "c.json", "--port=refops.cuda.emulated", PATH=str(tmp_path))
    coverage = merge([tmp_path / "c.json", tmp_path / "never written.json"])
    assert list(coverage.not_measured) == ["impl/refops/cuda/gpu.py"]
    sources = [
        p for p in PACKAGE.rglob("*") if p.is_file() and p.suffix not in (".pyc", ".nbi", ".nbc")
    ]
    assert {ROOT / name for name in (*coverage.files, *coverage.not_measured)} == set(sources)
    for name, file in coverage.files.items():
        assert Path(name).suffix == ".py" or file.misses(), name
