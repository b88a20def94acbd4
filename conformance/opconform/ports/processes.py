"""Starts a module of this package in a process and a session of its own."""

import ctypes
import gc
import importlib
import itertools
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Sequence
from typing import TypeAlias

import psutil

Process: TypeAlias = subprocess.Popen[bytes] | psutil.Process
_pristine = False


def allow_forks() -> None:
    """For a process that has run only the suite's code, so that a fork of it is as good as a new
    Python and saves the imports. macOS's system libraries do not survive a fork."""
    global _pristine
    _pristine = sys.platform == "linux"
    if _pristine and not sys.flags.safe_path:
        del sys.path[0]  # as -P does


def forbid_forks() -> None:
    global _pristine
    _pristine = False


def command(module: str, *args: str) -> list[str]:
    return [sys.executable, "-P", "-m", module, *args]


def start(module: str, *args: str, fds: Sequence[int], output: int | None = None) -> Process:
    """Runs the module's `main`. It inherits only `fds`, and prints to `output` if there is one."""
    if not _pristine:
        return subprocess.Popen(
            command(module, *args),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=fds,
            start_new_session=True,
        )
    main = importlib.import_module(module).main
    sys.stdout.flush()
    gc.freeze()  # or a collection would copy every page that has an object
    if child := os.fork():
        return psutil.Process(child)
    code = 1
    try:
        _detach(fds, output)
        sys.argv = [module, *args]
        main()
        code = 0
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        # Through the exit handlers, but not through the callers, whose clean-up is the parent's.
        ctypes.pythonapi.Py_Exit(code)
    raise AssertionError("Py_Exit does not return")


def _detach(fds: Sequence[int], output: int | None) -> None:
    os.setsid()
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if output is not None:
        os.dup2(output, 1)
        os.dup2(output, 2)
    highest = max(map(int, os.listdir("/proc/self/fd")))  # noqa: PTH208
    for kept, following in itertools.pairwise([2, *sorted(fds), highest + 1]):
        os.closerange(kept + 1, following)


def ending(code: int) -> str:
    """How a process with this return code ended."""
    if code >= 0:
        return f"ended its process with exit({code})"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    hint = ", as from a read or write outside its arrays" if -code == signal.SIGSEGV else ""
    return f"died of {name}{hint}"
