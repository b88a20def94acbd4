"""gcov's counts of the CUDA sources, as the emulation runs them."""

import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from opconform.coverage import gcov
from opconform.coverage.model import Coverage, File, Function

FLAGS = "--coverage -O0 -Wl,-u,__gcov_dump,-u,__gcov_reset"
KERNELS = r"-fprofile-filter-files='\.cuh?$'"
_DEVICE_FUNCTION = re.compile(r"\b__(?:device|global)__\b[^;{]*\{")


class CudaCounters:
    def __init__(self, scratch: Path) -> None:
        self.prefix = scratch.resolve()
        self.launches: Counter[Any] = Counter()
        os.environ["GCOV_PREFIX"] = str(self.prefix)
        os.environ.pop("GCOV_PREFIX_STRIP", None)
        os.environ["REFOPS_EMULATION_FLAGS"] = f"{FLAGS} {KERNELS}"

    def take(self) -> Coverage:
        """The counts since the last time."""
        if emulated := sys.modules.get("refops.cuda.emulated"):
            host = emulated.host
            for kernel in host.launches - self.launches:
                host.libraries[kernel]["__gcov_dump"]()
                host.libraries[kernel]["__gcov_reset"]()
            self.launches = host.launches.copy()
        return gcov.harvest(self.prefix)


def add_uncompiled(file: File, text: str) -> None:
    """gcov knows nothing of a template or inline function that nothing uses, so marks it missed."""
    code = re.sub(r"//.*", "", text)
    for found in _DEVICE_FUNCTION.finditer(code):
        first, last = (code.count("\n", 0, at) + 1 for at in found.span())
        if not any(first <= function.first <= last for function in file.functions):
            name = re.findall(r"(\w+)\W*\(", found[0])[-1]
            file.functions[Function(first, last, name)] = 0
            file.lines[first].count = 0
