"""The processes that a port runs in, so that it can take nothing else down.

A supervisor forks a child for the port, and another whenever one dies, which is far quicker than
starting Python again. When the suite goes away the supervisor kills its whole process group.
"""

import contextlib
import dataclasses
import json
import os
import resource
import select
import signal
import sys
import warnings
from typing import NoReturn

from opconform.errors import UsageError
from opconform.ports.executor import Executor, Message, describe, load


def send(fd: int, message: Message) -> None:
    data = memoryview(json.dumps(message).encode() + b"\n")
    while data:
        data = data[os.write(fd, data) :]


def serve(source: str, requests: int, replies: int, arena: int) -> None:
    warnings.resetwarnings()  # PYTHONWARNINGS=error must not turn a port's warning into a failure
    try:
        executor = Executor(load(source), arena, protect=True)
    except UsageError as error:
        return send(replies, {"unusable": str(error)})
    except (Exception, SystemExit) as error:
        return send(replies, {"unusable": f"it does not import: {describe(error)}"})
    send(replies, {"declaration": dataclasses.asdict(executor.declaration)})
    with os.fdopen(requests, "rb") as lines:
        while line := lines.readline().strip():
            reply = executor.execute(json.loads(line))
            send(replies, reply)
            if reply["restart"]:
                os._exit(0)
    return None


def supervise(source: str, control: int, requests: int, replies: int, arena: int) -> NoReturn:
    """Each byte on `control` asks for a child."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    while os.read(control, 1):
        if not (child := os.fork()):
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            serve(source, requests, replies, arena)
            sys.exit()  # through the port's own exit handlers, such as gcov's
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


if __name__ == "__main__":
    _source, *_fds = sys.argv[1:]
    sys.argv = [_source]
    for _fd in map(int, _fds):
        os.set_inheritable(_fd, False)
    supervise(_source, *map(int, _fds))
