"""gcov's counts of the CUDA sources, as the emulation runs them."""

import os
import re
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from opconform.report.coverage import gcov
from opconform.report.coverage.model import Coverage, File, Function

_DEVICE_FUNCTION = re.compile(r"\b__(?:device|global)__\b[^;{]*\{")


def _flags(names: list[str]) -> str:
    """Counters in these files alone: in NVIDIA's headers they would only cost time."""
    only = f"-fprofile-filter-files=(^|/)({'|'.join(map(re.escape, names))})$"
    return shlex.join(["--coverage", "-O0", "-Wl,-u,__gcov_dump,-u,__gcov_reset", only])


class CudaCounters:
    """Those of unit tests do not count: the clauses must cover the kernels."""

    def __init__(self, root: Path, scratch: Path, tests: bool) -> None:
        sources = sorted(root.glob("cuda/*.cu*"))
        self.sources = {} if tests else {path.name: str(path) for path in sources}
        self.prefix = scratch.resolve()
        self.launches: Counter[Any] = Counter()
        os.environ.update(
            GCOV_PREFIX=str(self.prefix),
            GCOV_PREFIX_STRIP="0",
            REFOPS_EMULATION_FLAGS=_flags([path.name for path in sources]),
        )

    def take(self) -> Coverage:
        """The counts since the last time."""
        if emulated := sys.modules.get("refops.cuda.emulated"):
            host = emulated.host
            for kernel in host.launches - self.launches:
                host.libraries[kernel]["__gcov_dump"]()
                host.libraries[kernel]["__gcov_reset"]()
            self.launches = host.launches.copy()
        coverage = Coverage()
        for path, file in gcov.harvest(self.prefix).files.items():
            if source := self.sources.get(Path(path).name):
                coverage.files[source] = file
        return coverage


def add_uncompiled(file: File, text: str) -> None:
    """gcov knows nothing of a template or inline function that nothing uses, so marks it missed."""
    code = re.sub(r"//.*", "", text)
    for found in _DEVICE_FUNCTION.finditer(code):
        first, last = (code.count("\n", 0, at) + 1 for at in found.span())
        if not any(first <= function.first <= last for function in file.functions):
            name = re.findall(r"(\w+)\W*\(", found[0])[-1]
            file.functions[Function(first, last, name)] = 0
            file.lines[first].count = 0
    if not file.lines:  # nothing of it was compiled
        file.lines[1].count = 0
