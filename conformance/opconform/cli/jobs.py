"""A run in several processes at once, each with its own process of the port."""

import contextlib
import math
import os
import re
import signal
import sys
from collections.abc import Iterator
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import Any, Self

import psutil

from opconform.cli import options
from opconform.cli.outcome import Run
from opconform.errors import UsageError
from opconform.judging import memory
from opconform.judging.schedule import Schedule
from opconform.judging.verdicts import Result
from opconform.ports import processes
from opconform.ports.declaration import Declaration
from opconform.report.terminal import printable

_CLAUSES_PER_JOB = 4
"""Fewer do not repay loading the port."""
_WORKING_BYTES = 2**30
"""What a job's calls may take, beside what it holds once the port is loaded."""
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_CONTENTION = re.compile(
    r"File(Exists|NotFound)Error|BlockingIOError|\block(ed)?\b|already in use|busy|loaded again"
)
_HINT = "If the port cannot run in several processes at once, give --jobs 1."


def cores() -> int:
    """Those that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # no quota reads "max"
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        return min(count or 1, math.ceil(quota / period))
    return count or 1


class _Job:
    def __init__(self, run: Run) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            args = str(theirs.fileno()), str(os.getpid())
            self.process = processes.start("opconform.cli.job", *args, fds=[theirs.fileno()])
        self.loaded = False
        self.code: int | None = None
        self.send(run)

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` tells how it ended
            self.connection.send(message)

    def receive(self) -> Any:
        try:
            message = self.connection.recv()
        except (EOFError, ConnectionError):
            how = processes.ending(self.wait())
            raise UsageError(f"one of the suite's jobs {how}, so there is no verdict") from None
        if isinstance(message, UsageError):
            raise message
        self.loaded = True
        return message

    def wait(self) -> int:
        if self.code is None:
            self.code = self.process.wait()
        return int(self.code or 0)

    def resident_bytes(self) -> int:
        total = 0
        with contextlib.suppress(psutil.Error):  # a port's own processes come and go
            job = psutil.Process(self.process.pid)
            for process in (job, *job.children(recursive=True)):
                total += process.memory_info().rss
        return total


class Jobs:
    """The first job loads the port alone, so that whatever that builds is built once."""

    def __init__(self, run: Run) -> None:
        self.run, self.jobs = run, [_Job(run)]

    def __enter__(self) -> Self:
        try:
            self.declaration: Declaration = self.jobs[0].receive()
        except BaseException:
            self._close(interrupt=True)
            raise
        library, claims = self.declaration.kind == "library", self.declaration.claims
        self.items = options.selection(self.run.given).items(library, claims)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(interrupt=kind is not None)

    def _close(self, interrupt: bool) -> None:
        for job in self.jobs:
            if interrupt and job.code is None:
                os.kill(job.process.pid, signal.SIGTERM)
            job.connection.close()
        for job in self.jobs:
            job.wait()

    def _count(self) -> int:
        declaration = self.declaration
        work = sum(clause.op.name in declaration.ops for clause, _ in self.items)
        most = 1 if declaration.unavailable else math.ceil(work / _CLAUSES_PER_JOB)
        if asked := self.run.given.jobs:
            return min(int(asked), most)
        if declaration.runs_on not in ("cpu", "emulated"):
            return 1
        fitting = memory.free_bytes() // (self.jobs[0].resident_bytes() + _WORKING_BYTES)
        return min(cores(), most, fitting)

    def verdicts(self) -> Iterator[Result]:
        """In the order of `items`."""
        schedule, contended = Schedule(self.items), False
        for _ in range(self._count() - 1):
            self.jobs.append(_Job(self.run))
        live = list(self.jobs)
        while not schedule.done:
            for job in live:
                idle = job.loaded and job not in schedule.running
                if idle and (index := schedule.assign(job)) is not None:
                    job.send(index)
            ready = wait([job.connection for job in live])
            for job in [job for job in live if job.connection in ready]:
                if job.loaded:
                    result: Result = job.receive()
                    contended |= bool(_CONTENTION.search(" ".join(result.failure)))
                    yield from schedule.finish(job, result)
                    continue
                try:
                    job.receive()
                except UsageError as error:
                    if len(live) == len(self.jobs):
                        _warn(f"going on with fewer jobs, since in one of them: {error}. {_HINT}")
                    live.remove(job)
        if contended and len(self.jobs) > 1:
            _warn(f"a failure speaks of something that jobs may have shared. {_HINT}")


def _warn(text: str) -> None:
    print(f"opconform: {printable(text)}", file=sys.stderr)
