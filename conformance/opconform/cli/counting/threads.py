"""Counters that threads share lose counts, unless each increment is atomic.

gcov works out most counts from the others, so a lost one can show a line as run that never ran.
"""

import contextlib
import mmap
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from opconform.errors import UsageError
from opconform.report.coverage.model import Coverage

FLAG = "-fprofile-update=atomic"
_STARTS_THREADS = re.compile(
    rb"\0(pthread_create|thrd_create|GOMP_parallel|__kmpc_fork_call|_ZNSt6thread15_M_start_thread)"
)
_ATOMIC_INCREMENT = re.compile(rb"\xf0\x48(\x83\x05....\x01|\xff\x05)", re.DOTALL)
"""On x86-64, `lock addq $1` or `lock incq` of a static variable."""
_LEAST_INCREMENTS = 3
"""A library may have a static atomic counter or two of its own."""


def _libraries(pid: int) -> Iterator[str]:
    for process in psutil.Process(pid).children():
        yield from (each.path for each in process.memory_maps() if re.search(r"\.so\b", each.path))


def check_build(pid: int) -> None:
    """Refuses a counted library, loaded by a child of `pid`, that starts threads and lacks FLAG."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return
    for path in _libraries(pid):
        with contextlib.suppress(OSError), Path(path).open("rb") as file:
            code = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            threaded = code.find(b".gcda\0") >= 0 and _STARTS_THREADS.search(code)
            if threaded and len(_ATOMIC_INCREMENT.findall(code)) < _LEAST_INCREMENTS:
                raise UsageError(f"{path} starts threads, which lose counts: build it with {FLAG}")


def check_counts(coverage: Coverage) -> None:
    """For threads that something else starts: lost counts often leave others below zero."""
    for name, file in coverage.files.items():
        for number, line in file.lines.items():
            if min(line.count, *line.taken, 0) < 0:
                raise UsageError(
                    f"{name}:{number} has a count below zero, as when threads lose counts:"
                    f" build it with {FLAG}"
                )
