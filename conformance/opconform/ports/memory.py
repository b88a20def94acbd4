"""How the arena's bytes reach a port: as which kind of array, and on which device."""

import contextlib
import importlib
import math
from collections.abc import Iterator
from ctypes import c_void_p
from typing import Any, TypeAlias

import numpy as np

from opconform.numerics.arrays import to_numpy
from opconform.numerics.formats import Array, Format
from opconform.ports.messages import Message
from opconform.spec import Shape

Strides: TypeAlias = tuple[int, ...] | None
"""In bytes. None is dense and row-major."""


class Memory:
    """NumPy arrays over the arena itself."""

    on_device = False

    def name(self) -> str:
        """Raises if the device cannot be used."""
        return "cpu"

    def upload(self, region: Array) -> Any:
        return region

    def wait(self) -> None:
        """Returns once the device has done the work of every stream."""

    def download(self, buffer: Any, region: Array) -> None:
        """Waits for the device, so this is where its errors surface."""

    @contextlib.contextmanager
    def own_stream(self) -> Iterator[None]:
        """Gives the calling thread a stream that waits for no other."""
        yield

    @property
    def stream(self) -> c_void_p:
        """The calling thread's, for a library that takes one."""
        return c_void_p()

    @contextlib.contextmanager
    def lent(self, arrays: dict[str, Array]) -> Iterator[None]:
        """Makes these arrays device memory meanwhile, where the device must be told."""
        yield

    def lost_a_launch(self) -> bool:
        return False

    def error_name(self, status: int) -> str | None:
        """What the device calls a status that a library returned."""
        return None

    def account(self) -> Message:
        """What the device adds to the reply about the last call."""
        return {}

    def view(self, buffer: Any, offset: int, shape: Shape, fmt: Format, strides: Strides) -> Any:
        return np.ndarray(shape, fmt.dtype, buffer, offset, strides)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)


class CupyMemory(Memory):
    on_device = True

    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")
        self.device = self.cupy.cuda.runtime.getDevice()

    def name(self) -> str:
        return str(self.cupy.cuda.runtime.getDeviceProperties(self.device)["name"].decode())

    def upload(self, region: Array) -> Any:
        # `asarray` would keep a pinned copy on the host, of up to twice the size.
        buffer = self.cupy.empty(region.shape, region.dtype)
        buffer.set(region)
        self.wait()  # the port may use any stream
        return buffer

    def wait(self) -> None:
        self.cupy.cuda.runtime.deviceSynchronize()

    def download(self, buffer: Any, region: Array) -> None:
        self.wait()
        buffer.get(out=region)

    @contextlib.contextmanager
    def own_stream(self) -> Iterator[None]:
        with self.cupy.cuda.Device(self.device), self.cupy.cuda.Stream(non_blocking=True):
            yield

    def view(self, buffer: Any, offset: int, shape: Shape, fmt: Format, strides: Strides) -> Any:
        return self.cupy.ndarray(shape, fmt.dtype, buffer.data + offset, strides=strides)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)


class TorchMemory(Memory):
    def __init__(self, device: str) -> None:
        self.torch = importlib.import_module("torch")
        self.device, self.on_device = device, device == "cuda"
        self.index = self.torch.cuda.current_device() if self.on_device else None

    def name(self) -> str:
        return str(self.torch.cuda.get_device_name()) if self.on_device else "cpu"

    def upload(self, region: Array) -> Any:
        buffer = self.torch.from_numpy(region).to(self.device)
        self.wait()
        return buffer

    def wait(self) -> None:
        if self.on_device:
            self.torch.cuda.synchronize()

    def download(self, buffer: Any, region: Array) -> None:
        if self.on_device:
            self.wait()
            region[:] = to_numpy(buffer)

    @contextlib.contextmanager
    def own_stream(self) -> Iterator[None]:
        cuda = self.torch.cuda
        with cuda.stream(cuda.Stream(self.index)) if self.on_device else contextlib.nullcontext():
            yield

    def view(self, buffer: Any, offset: int, shape: Shape, fmt: Format, strides: Strides) -> Any:
        # A tensor of its own, not a view: autograd would take views of one buffer for aliases.
        tensor = self.torch.empty(0, dtype=getattr(self.torch, fmt.dtype.name), device=self.device)
        dense = [max(math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
        steps = [stride // fmt.size for stride in strides] if strides else dense
        return tensor.set_(buffer.untyped_storage(), offset // fmt.size, shape, steps)

    def address(self, array: Any) -> int:
        return int(array.data_ptr())
