"""The kernels have no race, stray access or read of unwritten memory, by the emulation's checks."""

import subprocess
import sys

PROGRAM = """
import numpy as np
from refops.cuda.host import Host
from refops.cuda.ops import Ops

ops = Ops(Host(checked=True))
x, y, gamma = (np.ones(shape, np.float32) for shape in ((7, 2044), (7, 2044), 2044))
for _ in range(2):
    ops.rms_norm_backward(x, gamma, x, 0.0, y, gamma.copy())
    ops.rms_norm_vector(x[0], 1.0, 0.0, 0.0, y[0])
    heads = np.ones((2, 35, 40), np.float32)
    ops.attention(heads, heads, heads, None, 1.0, True, heads.copy())
print("clean", flush=True)
ops.mul_inplace(y[0], x[0, :-4])
"""


def test_reductions_grid_barriers_and_tiles_are_clean_and_a_short_array_is_not():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout == "clean\n", done.stderr
    assert "read 4 bytes out of bounds, at byte 8160 of argument" in done.stderr
