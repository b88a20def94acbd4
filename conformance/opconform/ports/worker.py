"""The processes that a port runs in, so that it can take nothing else down.

A supervisor forks a child for the port, and another whenever one dies, which is far quicker than
starting Python again. On macOS, whose system libraries do not survive a fork, it does start Python
again. When the suite goes away the supervisor kills its whole process group.
"""

import contextlib
import ctypes
import dataclasses
import gc
import json
import os
import resource
import select
import signal
import sys
import warnings
from pathlib import Path
from typing import NoReturn

from opconform.errors import UsageError
from opconform.importing import describe
from opconform.numerics.allocator import keep_freed_memory
from opconform.numerics.fp_mode import default_mode
from opconform.ops import load_spec
from opconform.ports.executor import Executor, load
from opconform.ports.isolated import WORKER, arguments
from opconform.ports.messages import send
from opconform.ports.processes import command

_LIBC = ctypes.CDLL(None)


def _flush_output() -> None:
    """So that the suite can tell what the port printed in this call."""
    _LIBC.fflush(None)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # the port took it away
            stream.flush()


def serve(source: str, requests: int, replies: int, arena: int) -> None:
    warnings.resetwarnings()  # PYTHONWARNINGS=error must not turn a port's warning into a failure
    try:
        with default_mode():
            executor = Executor(load(source), arena, protect=True)
    except UsageError as error:
        return send(replies, {"unusable": str(error)})
    except (Exception, SystemExit) as error:
        return send(replies, {"unusable": f"it does not import: {describe(error)}"})
    _flush_output()
    send(replies, {"declaration": dataclasses.asdict(executor.declaration)})
    with os.fdopen(requests, "rb") as lines:
        while line := lines.readline().strip():
            reply = executor.execute(json.loads(line))
            _flush_output()
            send(replies, reply)
            if reply["restart"]:
                os._exit(0)
    return None


def _start_child(source: str, *fds: int) -> int:
    if sys.platform == "darwin":
        for fd in fds:
            os.set_inheritable(fd, True)
        return os.posix_spawn(sys.executable, command(WORKER, *arguments(source, *fds)), os.environ)
    if child := os.fork():
        return child
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    serve(source, *fds)
    sys.exit()  # through the port's own exit handlers, such as gcov's


def supervise(source: str, control: int, requests: int, replies: int, arena: int) -> NoReturn:
    """Each byte on `control` asks for a child."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.freeze()  # or each child spends most of its exit collecting the modules that it inherits
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    while os.read(control, 1):
        child = _start_child(source, requests, replies, arena)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if control in select.select([control, woken], [], [])[0]:
                os.killpg(0, signal.SIGKILL)
            os.read(woken, 64)
        with contextlib.suppress(BrokenPipeError):
            send(replies, {"died": os.waitstatus_to_exitcode(ended[1])})
    os.killpg(0, signal.SIGKILL)
    sys.exit()


def main() -> None:
    """Only a supervisor is given a control pipe, before the three descriptors of its child."""
    source, fds = sys.argv[1], [int(fd) for fd in sys.argv[3:]]
    keep_freed_memory()
    for spec in json.loads(sys.argv[2]):
        load_spec(Path(spec))
    sys.argv = [source]
    for fd in fds:
        os.set_inheritable(fd, False)
    if len(fds) == 3:
        serve(source, *fds)
    else:
        supervise(source, *fds)


if __name__ == "__main__":
    main()
