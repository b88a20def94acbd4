"""Tells a shortage of memory from a fault of the port."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from opconform.judging.properties import Property
from opconform.spec import Shape

OUT_OF_MEMORY = re.compile(
    r"SIGKILL|MemoryError|bad_alloc|out.of.memory|(can't|cannot|failed to|unable to) allocate",
    re.IGNORECASE,
)
"""In what a port raises or dies of. SIGKILL is how Linux ends a process that takes too much."""

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""The limit, the usage and the cache that can be dropped, by controller: version 2 names none."""


def shortage(prop: Property) -> str:
    """Why the clause's largest call would not fit, if so.

    This is asked beforehand because Linux enforces a limit by killing, and may pick the suite.
    """
    op = prop.clause.op

    def bytes_needed(shape: Shape) -> int:
        sizes = dict(zip(op.axes, shape, strict=True))
        return sum(
            math.prod(map(sizes.__getitem__, a.axes), start=a.format(prop.dtypes).size)
            for a in op.arrays
        )

    needed = 1.25 * max(bytes_needed(case.shape) for case in prop.listed) / 2**30
    free = free_bytes() / 2**30
    if needed <= free:
        return ""
    return f"needs {needed:.3g} GiB of memory, and {free:.3g} GiB is free"


def free_bytes() -> int:
    return int(max(min([psutil.virtual_memory().available, *_left_in_cgroups()]), 0))


def _left_in_cgroups() -> Iterator[int]:
    """The bytes left under each limit that binds this process, of which psutil knows nothing."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        limit, usage, cache = _CGROUP_NAMES[controller]
        own = Path(path.lstrip("/"))
        for group in (_CGROUPS / controller / folder for folder in (own, *own.parents)):
            # A container does not see the groups above its own, and no limit reads "max".
            with contextlib.suppress(OSError, ValueError):
                counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                used = int((group / usage).read_text()) - int(counts.get(cache, 0))
                yield int((group / limit).read_text()) - used
