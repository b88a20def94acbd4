"""A stand-in for CuPy: its memory is the host's, and refops' kernels run in the emulation."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from refops.cuda import gpu
from refops.cuda.device import Block
from refops.cuda.host import Host


class Pointer:
    device_id = 0

    def __init__(self, memory):
        self.memory, self.ptr = memory, memory.ctypes.data

    def __add__(self, offset):
        return Pointer(self.memory[offset:])


class Device(contextlib.nullcontext):
    id = 0
    attributes = {"CooperativeLaunch": 1}  # noqa: RUF012


class ndarray:
    device = Device()

    def __init__(self, shape, dtype, memptr, strides=None):
        self.data, self.host = memptr, np.ndarray(shape, dtype, memptr.memory, 0, strides)

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "size", "ndim", "itemsize", "nbytes", "flags", "strides"):
            raise AttributeError(name)
        return getattr(self.host, name)

    def reshape(self, *shape):
        return ndarray(self.host.reshape(*shape).shape, self.dtype, self.data)

    def view(self, dtype):
        return ndarray(self.host.view(dtype).shape, dtype, self.data)

    def max(self):
        return self.host.max()

    def copy(self):
        copied = empty(self.shape, self.dtype)
        copied.set(self.host)
        return copied

    def set(self, source):
        self.host[...] = source

    def get(self, out):
        out[...] = self.host


def empty(shape, dtype):
    if np.dtype(dtype).name.startswith("float8"):
        raise ValueError(f"Unsupported dtype {dtype}")
    # With room to spare, so that the planted overrun harms nothing.
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize + 64
    return ndarray(shape, dtype, Pointer(np.zeros(size, np.uint8)))


class Emulation(Host):
    def marshal(self, argument):
        return argument


def function(device, kernel, block_x, cooperative):
    return lambda grid, block, arguments: emulation.launch(
        kernel, *grid, Block(*block), arguments, cooperative
    )


zeros, emulation = empty, Emulation()
runtime = SimpleNamespace(
    driverGetVersion=lambda: 13000,
    getDeviceCount=lambda: 1,
    getDevice=lambda: 0,
    getDeviceProperties=lambda _: {"name": b"Mock GPU"},
    deviceSynchronize=lambda: None,
)
cuda = SimpleNamespace(
    runtime=runtime, Device=Device, set_allocator=lambda _: Path("unpooled").touch()
)
gpu._function, gpu._resident_blocks = function, lambda *_: Host.max_blocks
