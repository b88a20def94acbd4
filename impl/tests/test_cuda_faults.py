"""The emulation and its sanitizers catch faults seeded in a copy of the kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cudaemu
import refops
from sanitize import sanitized_environment

# x and y are views into larger buffers, as the suite's arrays are.
PROGRAM = """
import sys
import numpy as np
from refops.cuda import emulated

op, offset, *shape = sys.argv[1], *map(int, sys.argv[2:])
size = np.prod(shape)
x, y = (np.zeros(size + 64, np.float32)[offset : offset + size].reshape(shape) for _ in "xy")
for _ in range(2):
    x[:] = 2.0 ** np.arange(shape[0])[:, None]
    if op == "rows":
        emulated.rms_norm_forward(x, np.ones(shape[1], np.float32), 0.0, y)
    elif op == "linear":
        emulated.linear(x, np.eye(shape[1], dtype=np.float32), None, y)
        y /= x
    else:
        emulated.rms_norm_vector(x[0], 1.0, 0.0, 0.0, y[0])
    print("right" if (y == 1).all() else "wrong")
"""
ROWS = ("rows", 16, 7, 2048)
VECTOR = ("vector", 16, 1, 5000)
LINEAR = ("linear", 16, 35, 70)


@pytest.fixture
def run(tmp_path):
    """Runs PROGRAM on a copy of the package, in which a fault replaces some text of a file."""
    package = shutil.copytree(Path(refops.__file__).parent, tmp_path / "refops")

    def run(arguments, fault=None, **variables):
        if fault:
            name, right, wrong = fault
            file = package / "cuda" / name
            text = file.read_text("utf-8")
            assert text.count(right) == 1
            file.write_text(text.replace(right, wrong), "utf-8")
        paths = os.pathsep.join([str(tmp_path), str(Path(cudaemu.__file__).parents[1])])
        variables |= {"PYTHONPATH": paths, "REFOPS_CACHE_DIR": str(cache)}
        command = [sys.executable, "-c", PROGRAM, *map(str, arguments)]
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=120
        )

    cache = tmp_path.parent / "cuda-faults-cache"
    return run


@pytest.mark.parametrize("arguments", [ROWS, ("rows", 17, 7, 2048), VECTOR, LINEAR])
def test_the_kernels_as_they_are_pass_under_the_sanitizers(run, arguments):
    done = run(arguments, **sanitized_environment())
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["right", "right"], "")


@pytest.mark.parametrize(
    ("arguments", "fault", "report"),
    [
        (
            ("vector", 16, 1, 5),
            ("tile.cuh", "p * step() < int(", "p * step() <= int("),
            "AddressSanitizer: heap-buffer-overflow",
        ),
        (
            ("rows", 17, 7, 2048),
            ("ops.py", "math.gcd(width, *offsets)", "width"),
            "misaligned address",
        ),
        (ROWS, ("reduce.cuh", "values[rank]", "values[rank + MAX_THREADS]"), "out of bounds"),
        (LINEAR, ("matmul.cuh", "(row >= rows)", "(row > rows)"), "heap-buffer-overflow"),
    ],
    ids=["overrun", "misaligned vector load", "overrun of shared memory", "ragged tile"],
)
def test_the_sanitizers_catch(run, arguments, fault, report):
    done = run(arguments, fault, **sanitized_environment())
    assert done.returncode
    assert report in done.stderr


@pytest.mark.parametrize("order", ["ascending", "descending"])
@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (ROWS, ("reduce.cuh", "__syncthreads();\n", "")),
        (ROWS, ("reduce.cuh", "__syncthreads();  //", "//")),
        (VECTOR, ("rms_norm.cu", "cooperative_groups::this_grid().sync();", "")),
        (LINEAR, ("matmul.cuh", "__syncthreads();  // The panels", "//")),
        (LINEAR, ("matmul.cuh", "__syncthreads();  // They may", "//")),
    ],
    ids=[
        "before reading",
        "before overwriting",
        "across the grid",
        "before a product",
        "after one",
    ],
)
def test_a_removed_barrier_gives_a_wrong_result(run, arguments, fault, order):
    assert run(arguments, fault, REFOPS_WARP_ORDER=order).stdout.split() == ["wrong", "wrong"]


@pytest.mark.parametrize(
    ("order", "results"),
    [("ascending", "right right"), ("descending", "wrong wrong"), ("", "right wrong")],
)
def test_a_race_that_one_order_hides_shows_by_default(run, order, results):
    # The first warp publishes its sum and the others read it, with no barrier between.
    racy = "if (rank == 0) values[0] = value * (span / WARP);\n  __shfl_xor_sync(~0u, 0, 1);\n"
    fault = ("reduce.cuh", "values[rank] = value;", racy + "return values[0];")
    done = run(("rows", 16, 1, 2048), fault, REFOPS_WARP_ORDER=order)
    assert done.stdout.split() == results.split()


@pytest.mark.parametrize(
    ("arguments", "fault", "report"),
    [
        (
            ROWS,
            ("reduce.cuh", "values[rank] = value;", "if (rank < WARP) __syncthreads();"),
            "a divergent barrier",
        ),
        (VECTOR, ("ops.py", ", cooperative=True", ""), "needs a cooperative launch"),
        (ROWS, ("device.py", "np.int64(argument)", "np.int32(argument)"), "has the wrong size"),
        (ROWS, ("reduce.cuh", "~0u", "~1u"), "its mask 0xfffffffe leaves out"),
    ],
    ids=["barrier in a branch", "plain launch", "narrow argument", "partial mask"],
)
def test_the_scheduler_stops_at_what_a_gpu_would_get_wrong(run, arguments, fault, report):
    done = run(arguments, fault)
    assert done.returncode
    assert report in done.stderr
