"""The command's end of the worker: it turns a crash or a hang of the kernel into a failure."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any

from opconform.api.verifying.verification import Verification
from opconform.cli.verifying.job import Job
from opconform.errors import UsageError
from opconform.judging.verdicts import Result
from opconform.ports import processes
from opconform.ports.isolated import EXIT_SECONDS, KEPT_OUTPUT, last_words
from opconform.report.terminal import failure_text

WORKER = "opconform.cli.verifying.worker"
_SENTENCE = "The kernel returns from every call."


@contextlib.contextmanager
def _worker() -> Iterator[tuple[processes.Process, Connection, int]]:
    """With its connection, and what it prints. It ends itself if that connection closes."""
    (ours, theirs), (output, printed) = Pipe(), os.pipe()
    process = processes.start(WORKER, str(theirs.fileno()), fds=[theirs.fileno()], output=printed)
    theirs.close()
    os.close(printed)
    try:
        yield process, ours, output
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        ours.close()
        os.close(output)


def supervised(job: Job, timeout: float) -> tuple[Verification, str]:
    """The verdict and the device. The worker says what it is doing, and last what it found."""
    if not hasattr(os, "killpg"):
        raise UsageError("this command needs Linux, macOS or WSL; opconform.verify works here")
    state: dict[str, Any] = {"loading": job.reference}
    deadline, tail = time.monotonic() + timeout, b""
    with _worker() as (process, connection, output):
        connection.send(job)
        sources: list[Any] = [connection, output]
        while "found" not in state:
            timed = state["loading"] or state.get("clause")
            left = deadline - time.monotonic() if timed else None
            if (left or 0) < 0 or not (ready := wait(sources, left)):
                return _stopped(state, "hang", f"did not return within {timeout:g} s")
            if output in ready:
                tail = (tail + (chunk := os.read(output, 2**16)))[-KEPT_OUTPUT:]
                sources = sources if chunk else [connection]
            if connection in ready:
                try:
                    state |= connection.recv()
                except (EOFError, OSError):
                    ending = processes.ending(process.wait())
                    return _stopped(state, "crash", ending + last_words(tail))
                deadline = time.monotonic() + timeout
        connection.poll(EXIT_SECONDS)  # so that it exits in its own way
    if isinstance(state["found"], str):
        raise UsageError(state["found"])
    return state["found"], state["device"]


def _stopped(state: dict[str, Any], kind: str, how: str) -> tuple[Verification, str]:
    if state["loading"]:
        raise UsageError(f"cannot use {state['loading']}: while it was loaded, it {how}")
    if not (clause := state.get("clause")):
        raise UsageError(f"while the kernel was not running, its worker {how}")
    result = Result(state["name"], f"{state['name']}.{clause}", state["dtypes"], "failed", 1)
    result.kind, result.failure = kind, [f"the kernel {how}"]
    found = Verification(result.op, [result], failure=failure_text(result, "", sentence=_SENTENCE))
    found.failed_in = clause
    return found, state["device"]
