"""Times the suite itself, through the interfaces that a porter calls: `make suite-speed`."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from opconform import assert_conforms
from opconform.cli.commands.init import examples
from opconform.numerics.formats import BF16, FP32, Format
from opconform.ops import OPS

_ALWAYS_WRONG = """
right = widen
def widen(*args): return right(*args) * 1.01
"""


def command(port: Path, *options: str) -> float:
    """Seconds from the command to the verdict."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run = [sys.executable, "-m", "opconform", "run", "--port", str(port), *options]
        if subprocess.run(run, cwd=folder, stdout=subprocess.DEVNULL).returncode > 1:
            sys.exit(f"{port} could not be judged")
        return time.perf_counter() - start


def spot_check(rows: int, fmt: Format) -> str:
    x = np.random.default_rng(0).standard_normal((rows, 4096), np.float32).astype(fmt.dtype)
    gamma, wide = x[0], x.astype(np.float32)
    wide /= np.sqrt(np.einsum("ij,ij->i", wide, wide)[:, None] / 4096 + np.float32(1e-6))
    y = (wide * gamma.astype(np.float32)).astype(fmt.dtype)
    start = time.perf_counter()
    assert_conforms("rms_norm_forward", (x, gamma, 1e-6), y)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    assert_conforms("rms_norm_forward", (x, gamma, 1e-6), y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f} s, {peak / 2**20:.1f} MiB"


def main() -> None:
    port = examples() / "numpy_port.py"
    print(f"run, NumPy example: {command(port):.1f} s")
    for op in OPS:
        print(f"run --op {op}: {command(port, '--op', op):.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        wrong = Path(folder, "wrong.py")
        wrong.write_text(port.read_text() + _ALWAYS_WRONG)
        print(f"run, every op wrong: {command(wrong):.1f} s")
    for fmt in (FP32, BF16):
        for rows in (4096, 40960):
            print(f"assert_conforms, {rows} × 4096 RMSNorm in {fmt}: {spot_check(rows, fmt)}")


if __name__ == "__main__":
    main()
