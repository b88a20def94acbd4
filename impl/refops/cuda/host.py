"""The emulated device: the .cu files compiled by g++ against the shim, and run on the CPU."""

import ctypes
import functools
import os
import shlex
import shutil
import subprocess
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from refops.cuda import toolkit
from refops.cuda.cache import cached
from refops.cuda.device import (
    DEFINES,
    SOURCES,
    Argument,
    Array,
    Block,
    Device,
    Kernel,
    UnavailableError,
)

SHIM = SOURCES / "shim"
FLAGS = (
    "-std=c++17",
    "-O1",
    "-fPIC",
    "-fno-exceptions",  # gcov would count a branch for each call that might throw
    "-fno-strict-aliasing",  # packs are read through pointers to elements
    "-pipe",
)
# Whether warps run last to first, in a kernel's even and odd launches.
WARP_ORDERS = {"alternate": (False, True), "ascending": (False, False), "descending": (True, True)}


def _run(command: Sequence[str], folder: Path) -> str:
    # A preloaded sanitizer is meant for the kernels, not for the compiler.
    environment = {**os.environ, "LD_PRELOAD": ""}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout.decode(errors="replace")


def _flags(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


class Compiler:
    """g++, with the scheduler built and NVIDIA's headers precompiled."""

    def __init__(self) -> None:
        program = shutil.which("g++")
        if program is None:
            raise UnavailableError("no g++ on the PATH: the CUDA emulation is compiled with it")
        self._command = [program, *FLAGS, *(f"-isystem{f}" for f in toolkit.include_folders())]
        self._version = _run([program, "--version"], SHIM) + _run([program, "-dumpmachine"], SHIM)
        self._flags = [*DEFINES, "-fvisibility=hidden", *_flags("REFOPS_EMULATION_FLAGS")]

        shim = {file.name: file.read_text("utf-8") for file in sorted(SHIM.iterdir())}
        link = [
            "-O2",
            *_flags("REFOPS_SCHEDULER_FLAGS"),
            "-shared",
            "scheduler.cpp",
            "-o",
            "scheduler.so",
        ]
        self.scheduler = self._build("scheduler", link, shim) / "scheduler.so"
        precompile = [*self._flags, "-c", "-xc++-header", "device.h"]
        self._headers = self._build("headers", precompile, shim)

    def _build(
        self, label: str, arguments: list[str], texts: dict[str, str], reads: Sequence[Path] = ()
    ) -> Path:
        """The folder in which g++ has run on `texts`, which may include the files `reads`."""
        command = [*self._command, *arguments]

        def build(folder: Path) -> None:
            for name, text in texts.items():
                (folder / name).write_text(text, "utf-8")
            _run(command, folder)

        settings = [self._version, *command, *texts.values()]
        return cached(f"host-{label}", settings, [*reads, toolkit.version_header()], build)

    def library(self, kernel: Kernel) -> Path:
        entry = f'#include "{kernel.source.name}"\nEXPORT_KERNEL({kernel.expression})\n'
        includes = [f"-I{self._headers}", f"-I{SOURCES}", "-include", "device.h"]
        link = ["-shared", "kernel.cpp", str(self.scheduler), "-o", "kernel.so"]
        arguments = [*self._flags, *includes, *link]
        folder = self._build(kernel.name, arguments, {"kernel.cpp": entry}, kernel.files)
        return folder / "kernel.so"


class Host(Device):
    """A device so small that a few thousand elements reach the grid-stride loops."""

    max_blocks = 3
    # The scheduler's state is global.
    _busy = threading.Lock()

    def __init__(self) -> None:
        self.libraries: dict[Kernel, ctypes.CDLL] = {}
        self.launches: Counter[Kernel] = Counter()

    @functools.cached_property
    def _compiler(self) -> Compiler:
        return Compiler()

    def self_check(self) -> None:
        """Raise, saying why, if the emulation cannot run on this machine."""
        self._warp_order()
        ctypes.CDLL(str(self._compiler.scheduler))

    @staticmethod
    def _warp_order() -> tuple[bool, bool]:
        order = os.environ.get("REFOPS_WARP_ORDER") or "alternate"
        if order not in WARP_ORDERS:
            raise ValueError(f"REFOPS_WARP_ORDER is {order!r}, not one of {', '.join(WARP_ORDERS)}")
        return WARP_ORDERS[order]

    def address(self, array: Array) -> int:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"the CUDA emulation takes NumPy arrays, not {type(array).__name__}")
        return array.ctypes.data

    def scratch(self, size: int) -> Array:
        # NaN, so that a read before a write shows.
        return np.full(size, np.nan, np.float32)

    def resident_blocks(self, kernel: Kernel, block: Block) -> int:
        return self.max_blocks

    def cooperates(self) -> bool:
        return True

    def launch(
        self,
        kernel: Kernel,
        blocks: int,
        block: Block,
        arguments: Sequence[Argument],
        cooperative: bool = False,
    ) -> None:
        # Each is an Argument of scheduler.cpp: its bits, their size, and the size of its array.
        words = []
        for argument in arguments:
            value = self.marshal(argument)
            bits = int.from_bytes(value.tobytes(), "little")
            words += [bits, value.nbytes, getattr(argument, "nbytes", 0)]
        with self._busy:
            if kernel not in self.libraries:
                self.libraries[kernel] = ctypes.CDLL(str(self._compiler.library(kernel)))
            library = self.libraries[kernel]
            descending = self._warp_order()[self.launches[kernel] % 2]
            self.launches[kernel] += 1
            given = (ctypes.c_uint64 * len(words))(*words)
            library.launch(
                library.kernel, blocks, *block, cooperative, descending, given, len(arguments)
            )
