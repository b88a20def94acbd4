"""What the ops ask of a device, be it a GPU or its emulation on the host."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cudaemu.errors import UnavailableError as UnavailableError
from refops.dtypes import BF16, FP16, FP32, FP64, INT8, DType

# A NumPy array in the emulation, a CuPy array on a GPU.
Array: TypeAlias = Any
Argument: TypeAlias = Array | int | float | None

SOURCES = Path(__file__).resolve().parent

THREADS = 128  # in a block, unless a row or column needs more
MAX_THREADS = 512
ELEMENTS = 16  # that a thread holds in registers
DEFINES = (f"-DTHREADS={THREADS}", f"-DMAX_THREADS={MAX_THREADS}", f"-DELEMENTS={ELEMENTS}")

C_TYPES: dict[DType, str] = {
    FP64: "double",
    FP32: "float",
    FP16: "__half",
    BF16: "__nv_bfloat16",
    INT8: "signed char",
    np.dtype(np.int16): "short",
    np.dtype(np.int32): "int",
}


class Kernel(NamedTuple):
    """One instance of a kernel template. Its parameters are a pack size and dtypes."""

    family: str
    name: str
    parameters: tuple[int | DType, ...]

    @property
    def expression(self) -> str:
        names = (str(p) if isinstance(p, int) else C_TYPES[p] for p in self.parameters)
        return f"{self.name}<{', '.join(names)}>"

    @property
    def source(self) -> Path:
        return SOURCES / f"{self.family}.cu"

    @property
    def files(self) -> list[Path]:
        """Every file of ours that its compilation may read."""
        return [self.source, *sorted(SOURCES.glob("*.cuh"))]


class Block(NamedTuple):
    x: int
    y: int = 1


class Device(ABC):
    """Memory and launches. The ops decide everything else, the same way for every device."""

    max_blocks: int
    """The largest grid."""

    @abstractmethod
    def address(self, array: Array) -> int:
        """Where an array starts. An array that this device cannot use is an error."""

    @abstractmethod
    def scratch(self, size: int) -> Array:
        """Uninitialised FP32 memory that belongs to one call."""

    @abstractmethod
    def resident_blocks(self, kernel: Kernel, block: Block) -> int:
        """How many blocks of a kernel the device holds at once."""

    @abstractmethod
    def cooperates(self) -> bool:
        """Whether resident blocks can wait for one another."""

    @abstractmethod
    def launch(
        self,
        kernel: Kernel,
        blocks: int,
        block: Block,
        arguments: Sequence[Argument],
        cooperative: bool = False,
    ) -> None:
        """Queue a kernel behind those launched before it."""

    def marshal(self, argument: Argument) -> np.generic:
        """An argument as the kernel takes it: a bool, an Index, a float or a pointer."""
        if isinstance(argument, bool):
            return np.bool_(argument)
        if isinstance(argument, int):
            return np.int64(argument)
        if isinstance(argument, float):
            return np.float32(argument)
        if argument is None:
            return np.uint64(0)
        return np.uint64(self.address(argument))
