"""The emulated device: the .cu files compiled by g++, and run on the CPU by `cudaemu`."""

import ctypes
import functools
import os
import shlex
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cudaemu import compiler
from refops.cuda import cache
from refops.cuda.device import DEFINES, Argument, Array, Block, Device, Kernel

FLAGS = (
    *DEFINES,
    "-DBLOCK_X=blockDim.x",  # one build serves every block shape
    "-fno-exceptions",  # gcov would count a branch for each call that might throw
    "-D_GLIBCXX_BITS_SPECFUN_H",  # C++17's Bessel functions would take a third of each build
)
_HEADERS = "#include <cooperative_groups.h>\n#include <cuda_bf16.h>\n"
# Whether warps run last to first, in a kernel's even and odd launches.
WARP_ORDERS = {"alternate": (False, True), "ascending": (False, False), "descending": (True, True)}


def _flags(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


class Compiler:
    """g++, with the emulation's runtime built and the headers precompiled."""

    def __init__(self, checked: bool = False) -> None:
        flags = [*FLAGS, *_flags("REFOPS_EMULATION_FLAGS")]
        self._gxx = compiler.Compiler(
            cache.root(), checked, flags, _flags("REFOPS_SCHEDULER_FLAGS")
        )
        self._gxx.precompile(_HEADERS)
        self.runtime = self._gxx.runtime

    def library(self, kernel: Kernel) -> Path:
        entry = f'# 1 "instance"\nauto kernel = &{kernel.expression};\n'
        settings = [*self._gxx.key(), str(kernel.source), str(self.runtime)]

        def preprocess(folder: Path) -> None:
            (folder / "text").write_text(self._gxx.preprocess(kernel.source), "utf-8")

        def build(folder: Path) -> None:
            family = cache.cached(f"host-{kernel.family}", settings, kernel.files, preprocess)
            self._gxx.link((family / "text").read_text("utf-8") + entry, "kernel", folder)

        label = f"host-{kernel.name}"
        return cache.cached(label, [*settings, entry], kernel.files, build) / "kernels.so"


class Host(Device):
    """A device so small that a few thousand elements reach the grid-stride loops."""

    max_blocks = 3

    def __init__(self, checked: bool = False) -> None:
        """`checked` has each load and store checked, which takes several times as long."""
        self._checked, self._busy = checked, threading.Lock()
        self.libraries: dict[Kernel, ctypes.CDLL] = {}
        self.launches: Counter[Kernel] = Counter()

    @functools.cached_property
    def _compiler(self) -> Compiler:
        return Compiler(self._checked)

    def self_check(self) -> None:
        """Raise, saying why, if the emulation cannot run on this machine."""
        self._warp_order()
        ctypes.CDLL(str(self._compiler.runtime))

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
        # Each is an Argument of launch.cpp: its bits, their size, and the size of its array.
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
            function = ctypes.c_void_p.in_dll(library, "kernel")
            library.cudaemu_launch(
                function, blocks, *block, cooperative, descending, given, len(arguments)
            )
