"""The JIT kernels in the conditions that only a new process can set up."""

import os
import shutil
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

import refops

PRELUDE = """
import numpy as np, refops

def check(value=3, dtype=np.float32):
    x, y = np.full((301, 1001), value, dtype), refops.Tensor()
    gamma = np.arange(1001, dtype=dtype)
    for _ in range(3):  # resized by the front, and then by way of the shortcut
        y.array[...] = 0
        refops.broadcast_mul(refops.Tensor(x), refops.Tensor(gamma), y)
    assert (y.array == x * gamma).all()
"""


def run(program, **environment):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(program)],
        env=os.environ | {"NUMBA_NUM_THREADS": "3"} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_refops_loads_no_back_end():
    assert run("import sys; print({'numba', 'cupy'} & set(sys.modules))") == "set()"


def test_a_cpu_with_no_extensions_gives_the_scalar_results():
    program = """
        from refops import jit, scalar
        from refops.dtypes import BF16, FP16, FP32
        check(dtype=np.float16)
        x = np.random.default_rng(0).integers(-9, 9, (2, 37, 3)).astype(FP16)
        ys = np.empty((2, *x.shape), BF16)
        for port, y in zip((jit, scalar), ys):
            port.rms_norm_strided(x, np.ones(37, FP16), None, 0.5, y, None, FP32)
        print((ys[0] == ys[1]).all())
    """
    assert run(program, NUMBA_CPU_NAME="generic") == "True"


def test_softmax_of_a_wide_row_stays_within_its_stack_without_the_optimiser():
    program = """
        from refops import jit
        x = np.zeros((1, 1 << 20), np.float32)
        jit.softmax.unchecked(x, x)
        print((x == 2.0**-20).all())
    """
    assert run(program, NUMBA_OPT="0", NUMBA_NUM_THREADS="1") == "True"


def test_several_python_threads_at_once():
    program = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as threads:
            print(len(list(threads.map(check, range(400)))))
    """
    assert run(program) == "400"


def test_threads_that_learn_and_evict_signatures_at_once():
    program = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-6)

        def wrong(seed):
            count = 0
            for size in np.random.default_rng(seed).integers(1, 200, 2000).tolist():
                y = np.zeros(256, np.float32)
                refops.clamp(refops.Tensor(y[:size]), float(size), 999.0)
                count += y.tolist() != [size] * size + [0] * (256 - size)
            return count

        with ThreadPoolExecutor(4) as threads:
            print(sum(threads.map(wrong, range(4))))
    """
    assert run(program) == "0"


def test_a_child_forked_during_a_call_has_its_own_helpers():
    program = """
        import os, threading
        check()
        threading.Thread(target=lambda: [check() for _ in range(300)]).start()
        for _ in range(10):
            if os.fork() == 0:
                check()
                os._exit(threading.active_count())
            print(os.waitstatus_to_exitcode(os.wait()[1]), end="", flush=True)
    """
    assert run(program) == "3" * 10


def test_a_call_while_python_exits():
    program = "import atexit; atexit.register(lambda: print(check(), 'done')); check()"
    assert run(program) == "None done"


def test_an_install_with_nowhere_to_write(tmp_path):
    copy = tmp_path / "refops"
    shutil.copytree(
        Path(refops.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = copy / "jit" / "__pycache__"
    blocked.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert run("check(); print(refops.__path__[0])", PYTHONPATH=str(tmp_path), **folders) == str(
        copy
    )


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_beside_pytorch():
    program = """
        import torch
        for value in range(20):
            total = torch.ones(1 << 20).mul(2).sum()
            check(value)
        print(total.item())
    """
    assert run(program) == "2097152.0"
