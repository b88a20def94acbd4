"""The CUDA emulation itself: what it runs, what it stops at, and what it says that it lacks."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from cudaemu.compiler import Compiler
from cudaemu.errors import BuildError
from cudaemu.faults import fault_in, lack_in
from native import HERE, emulation_cache

pytest.importorskip("cuda.pathfinder")

FAULTS = HERE / "cuda/faults.cu"
SEEDED = [
    (int(found[1]), number, found[2])
    for number, line in enumerate(FAULTS.read_text().splitlines(), 1)
    if (found := re.match(r" *case (\d+):.*// (.*)", line))
]


@pytest.fixture(scope="module")
def compiler():
    return Compiler(emulation_cache())


@pytest.fixture(scope="module")
def faulty(compiler):
    return compiler.library(FAULTS, "run")


def run(library, *arguments):
    program = f"import ctypes; ctypes.CDLL({str(library)!r}).run{arguments}"
    command = [sys.executable, "-ISc", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_legal_kernels_give_the_right_results_and_no_alarm(compiler):
    done = run(compiler.library(HERE / "cuda/legal.cu", "run"))
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["right"] * 28, done.stdout


@pytest.mark.parametrize(("case", "line", "words"), SEEDED, ids=[str(each[0]) for each in SEEDED])
def test_a_fault_is_named_with_its_line(faulty, case, line, words):
    printed = run(faulty, case).stderr
    said = (lack_in if words.startswith("lacks") else fault_in)(printed)
    assert re.match(rf"(was stopped at )?{re.escape(str(FAULTS))}:{line}\b", said or ""), printed
    assert words in said


IN_A_KERNEL = """
{before}
template <class T>
__global__ void kernel(T* x) {{
  {statement}
}}
extern "C" void run() {{ kernel<<<1,
                                  1>>>((float*)0); }}
"""


@pytest.mark.parametrize(
    ("before", "statement", "line", "words"),
    [
        ("", 'asm volatile("ex2.approx.f32 %0, %0;" : "+f"(*x));', 5, "lacks inline PTX"),
        ("#include <mma.h>", "nvcuda::wmma::fill_fragment(x, 0);", 5, "lacks tensor-core"),
        ("", "__shared__ union { int a; float b; };", 5, "lacks __shared__ variables with no"),
        ("", "*x = __no_such_intrinsic(*x);", 5, "lacks __no_such_intrinsic"),
        ("", "cudaDeviceFlushGPUDirectRDMAWrites({}, {});", 5, "lacks cudaDeviceFlushGPU"),
        ("#include <cublas_v9.h>", "", 2, "lacks CUDA's libraries"),
        ('#include "missing.h"', "", 2, "missing.h: No such file"),
        ("", "*x = __shfl_sync(x);", 5, "no matching function for call to '__shfl_sync"),
        ("void f() { kernel<<<1, 1; }", "", 2, "the code around this << is incomplete"),
        ("__global__ void f {}", "", 2, "the code around this __global__ is incomplete"),
    ],
)
def test_what_does_not_build_is_told_briefly_with_its_line(
    compiler, tmp_path, before, statement, line, words
):
    source = tmp_path / "a folder" / "kernel.cu"
    source.parent.mkdir()
    source.write_text(IN_A_KERNEL.format(before=before, statement=statement))
    with pytest.raises(BuildError) as raised:
        compiler.library(source, "run")
    first, *more = str(raised.value).splitlines()
    assert first.startswith(f"{source}:{line}: ")
    assert words in first
    assert len(more) <= 1


def test_a_source_that_is_not_there_is_told_in_the_compilers_words(compiler):
    with pytest.raises(BuildError, match=r"g\+\+ failed: .*No such file"):
        compiler.library(Path("/no/such.cu"), "run")
