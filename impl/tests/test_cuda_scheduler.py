"""The emulation's scheduler, in processes of its own, since it stops one at a bad launch."""

import os
import signal
import subprocess
import sys

import pytest

from sanitize import sanitized_environment

LAUNCH = """
import numpy as np
from refops.cuda.device import Block, Kernel
from refops.cuda.emulated import clamp, host

x, y = np.full(5000, -9, np.float32), np.zeros(5000, np.float32)
clamp(x, -2.0, 0.0)
kernel = Kernel("rms_norm", "vector_cooperative", (4, x.dtype))
given = dict(blocks=3, block=Block(128), cooperative=True)
given["arguments"] = x.size, x, 3.0, 1.0, 0.0, y, host.scratch(3)
for _ in range(2):
    host.launch(kernel, **given | dict({changes}))
    print(*np.unique(y))
"""


def launch(changes="", **variables):
    command = [sys.executable, "-c", LAUNCH.format(changes=changes)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("sanitizer", [False, True])
def test_a_grid_sums_across_lanes_warps_and_blocks_in_both_orders(sanitizer):
    # With the sanitizer merely loaded, each array is moved to the heap and back.
    variables = sanitized_environment() if sanitizer else {}
    variables.pop("REFOPS_EMULATION_FLAGS", None)
    done = launch(**variables)
    assert (done.stdout, done.stderr) == ("-2.0\n-2.0\n", "")


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ("blocks=0", "a grid of (0, 1, 1) is empty"),
        ("block=Block(0)", "a block of (0, 1, 1) is empty"),
        ("block=Block(32, 33)", "past the limit of 1024 threads"),
        ("cooperative=False", "needs a cooperative launch"),
        ("arguments=[]", "too few arguments"),
    ],
)
def test_a_launch_that_a_gpu_would_refuse_stops_the_process(changes, fault):
    done = launch(changes)
    assert done.returncode == -signal.SIGABRT
    assert fault in done.stderr
