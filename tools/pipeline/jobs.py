"""Runs Python commands side by side, one to a core, each with a log of its own."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from provenance import ROOT

# This checkout is judged, even in an environment that has another installed.
_FOLDERS = ("tools", "impl", "conformance", "conformance/tests")
_PATH = os.pathsep.join(str(ROOT / folder) for folder in _FOLDERS)


@dataclass
class Job:
    name: str
    arguments: Sequence[str | Path]
    """What follows `python -m`."""
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """None unsets one."""
    code: int | None = None
    seconds: float = 0.0

    def log(self, folder: Path) -> Path:
        return folder / f"{self.name.replace(' ', '-')}.log"


def run(jobs: Sequence[Job], logs: Path, cores: int) -> None:
    """Starts them in this order, so the longest should come first."""
    waiting = list(jobs)
    running: list[tuple[Job, subprocess.Popen[bytes], float]] = []
    try:
        while waiting or running:
            for job in waiting[: cores - len(running)]:
                waiting.remove(job)
                running.append((job, _start(job, logs), time.monotonic()))
            time.sleep(0.1)
            for job, process, start in running:
                before = _processor_time()
                job.code, job.seconds = process.poll(), round(time.monotonic() - start, 1)
                if job.code is not None:
                    used = _processor_time() - before
                    print(f"{job.name:20}{job.seconds:6.1f} s, CPU {used:5.1f} s", flush=True)
            running = [entry for entry in running if entry[0].code is None]
    finally:
        for _, process, _ in running:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _processor_time() -> float:
    """Of the jobs that have been waited for."""
    times = os.times()
    return times.children_user + times.children_system


def _start(job: Job, logs: Path) -> subprocess.Popen[bytes]:
    logs.mkdir(parents=True, exist_ok=True)
    variables = {**os.environ, "PYTHONPATH": _PATH, **job.variables}
    with job.log(logs).open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-m", *job.arguments],
            cwd=ROOT,
            env={name: value for name, value in variables.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,  # so that its compilers end with it
        )
