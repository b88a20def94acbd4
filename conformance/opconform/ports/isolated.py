"""The suite's end of a worker: it turns a crash, a hang or a flood into a reply."""

import contextlib
import json
import os
import re
import select
import signal
import time

from cudaemu.faults import fault_in, lack_in
from opconform.errors import UsageError
from opconform.ops import SPEC_FILES
from opconform.ports import processes
from opconform.ports.concurrent import MOST_SECONDS
from opconform.ports.declaration import Declaration
from opconform.ports.messages import Message, send

IMPORT_SECONDS = 60.0
EXIT_SECONDS = 5.0
FLOOD_BYTES = 2**28
"""Of output in one call."""
WORKER = "opconform.ports.worker"
KEPT_OUTPUT = 8000
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FRAME = re.compile(r"(frame )?#\d+:? .*|\S+\(\S*\) ?\[0x[\da-f]+\]")
"""A line of a backtrace, as gdb, the sanitizers, PyTorch and glibc print it."""


def arguments(source: str, *fds: int) -> list[str]:
    """For a worker that knows the same ops as this process."""
    return [source, json.dumps(list(map(str, SPEC_FILES))), *map(str, fds)]


class Isolated:
    def __init__(self, source: str, arena: int, timeout: float, name: str | None = None) -> None:
        """`name` is what the user calls the port, if `source` was built from that."""
        self.source, self.arena, self.timeout = source, arena, timeout
        self.process: processes.Process | None = None
        self.serving = False
        try:
            greeting = self._start()
            if "unusable" in greeting:
                self._receive(EXIT_SECONDS)  # so that it exits in its own way
            if "declaration" not in greeting:
                why = greeting.get("unusable") or f"while it was imported, it {greeting['message']}"
                raise UsageError(f"cannot use the port {name or source}: {why}")
        except BaseException:
            self.close()
            raise
        self.declaration = Declaration(**greeting["declaration"])

    def execute(self, request: Message) -> Message:
        if not self.serving and "declaration" not in (greeting := self._start()):
            self._kill()
            why = greeting.get("unusable") or greeting["message"]
            return {"raised": "crash", "message": f"could not be loaded again: {why}"}
        self.serving = False  # so that after an interrupt nothing waits for the port
        send(self.requests, request)
        seconds = self.timeout * max(1.0, request["cost"] / 2**20)
        if self.declaration.emulates_source and request["cost"] > 2**16:
            seconds *= 4  # each of that many rows may take a block of threads
        if others := len(request["concurrent"]):  # a port may take the threads' calls one by one
            seconds = seconds * (others + 2) + MOST_SECONDS
        reply = self._receive(seconds)
        if reply.get("restart"):
            self._kill()
        self.serving = reply.get("restart") is False
        return reply

    def restart(self) -> None:
        """Lets an idle port exit in its own way. The next request loads it again."""
        if self.serving:
            self.serving = False
            os.write(self.requests, b"\n")
            self._receive(EXIT_SECONDS)

    def close(self) -> None:
        """Lets an idle port exit in its own way, then ends whatever is left."""
        try:
            if self.serving:
                self.serving = False
                os.close(self.requests)
                self.pipes.remove(self.requests)
                self._receive(EXIT_SECONDS)
        finally:
            self._kill()

    def _start(self) -> Message:
        if self.process is None:
            self._spawn()
        # A child that died while idle has left its request unread.
        while select.select([self.unread], [], [], 0)[0]:
            os.read(self.unread, 2**16)
        os.write(self.control, b"+")
        greeting = self._receive(max(self.timeout, IMPORT_SECONDS))
        self.serving = "declaration" in greeting
        return greeting

    def _spawn(self) -> None:
        (control, self.control), (self.unread, self.requests) = os.pipe(), os.pipe()
        (self.replies, replies), (self.output, output) = os.pipe(), os.pipe()
        self.pipes = [self.control, self.unread, self.requests, self.replies, self.output]
        self.pending = bytearray()
        fds = (control, self.unread, replies, self.arena)
        self.process = processes.start(
            WORKER, *arguments(self.source, *fds), fds=fds, output=output
        )
        processes.forbid_forks()  # from here on this process holds calls and their answers
        for fd in (control, replies, output):
            os.close(fd)

    def _kill(self) -> None:
        if self.process is not None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self.process.pid, signal.SIGKILL)  # a fork may have no group yet
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            for fd in self.pipes:
                os.close(fd)
        self.process, self.serving = None, False

    def _receive(self, seconds: float) -> Message:
        deadline, printed, tail = time.monotonic() + seconds, 0, b""
        while (end := self.pending.find(b"\n")) < 0:
            left = min(deadline - time.monotonic(), 3600)
            if left <= 0:
                return self._ended("hang", f"did not return within {seconds:.3g} s")
            if printed > FLOOD_BYTES:
                return self._ended(
                    "flood", f"printed more than {FLOOD_BYTES >> 20} MiB in one call"
                )
            ready = select.select([self.replies, self.output], [], [], left)[0]
            if self.output in ready:
                chunk = os.read(self.output, 2**16)
                printed, tail = printed + len(chunk), (tail + chunk)[-KEPT_OUTPUT:]
            if self.replies in ready:
                if not (chunk := os.read(self.replies, 2**20)):
                    return self._ended("crash", "killed the process that watches it", tail)
                self.pending += chunk
        line = self.pending[:end]
        del self.pending[: end + 1]
        try:
            message: Message = json.loads(line)
        except ValueError:
            return self._ended("crash", "wrote to a file descriptor that is not its own")
        if message.get("raised") == "exception":
            message["message"] += last_words(tail)
        if "died" not in message:
            return message
        printed_last = tail.decode(errors="replace")
        if lack := lack_in(printed_last):
            raise UsageError(f"there is no verdict: {lack}")
        how = fault_in(printed_last) or processes.ending(message["died"]) + last_words(tail)
        return {"raised": "crash", "message": how}

    def _ended(self, kind: str, message: str, tail: bytes = b"") -> Message:
        self._kill()
        return {"raised": kind, "message": message + last_words(tail)}


def last_words(tail: bytes) -> str:
    text = _COLOUR.sub("", tail.decode(errors="replace"))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    lines = [line for line in lines if not _FRAME.fullmatch(line)] or lines
    return f"; it last printed: {' / '.join(lines[-3:])[-400:]}" if lines else ""
