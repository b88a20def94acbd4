"""Device memory for a CUDA library, through the driver alone."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from opconform.numerics.formats import Array, Format
from opconform.ports.memory import Memory, Strides
from opconform.spec import Shape

_NON_BLOCKING = 1
"""CU_STREAM_NON_BLOCKING, so that the default stream does not order a port's work for it."""
OUT_OF_MEMORY = 2
_RUNTIME_ERRORS = {
    9: "cudaErrorInvalidConfiguration",
    13: "cudaErrorInvalidSymbol",
    21: "cudaErrorInvalidMemcpyDirection",
    35: "cudaErrorInsufficientDriver",
    98: "cudaErrorInvalidDeviceFunction",
}
"""The common ones that the driver cannot name. It has the runtime's number for most others."""


class OutOfMemoryError(RuntimeError):
    """Named as CuPy's and PyTorch's are, which is how the runner tells it from a port's fault."""


class DeviceArray(NamedTuple):
    address: int
    shape: Shape


class DriverMemory(Memory):
    on_device = True

    def __init__(self) -> None:
        try:
            self.driver = ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise RuntimeError("the CUDA driver, libcuda.so.1, is not installed") from None
        self.device, self.context, self._thread = c_int(), c_void_p(), threading.local()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(self.device), 0)
        # The CUDA runtime in the port uses the primary context too.
        self._call("cuDevicePrimaryCtxRetain", byref(self.context), self.device)
        self._create_stream()

    @property
    def stream(self) -> c_void_p:
        """The calling thread's."""
        stream: c_void_p = self._thread.stream
        return stream

    def _create_stream(self) -> None:
        self._thread.stream = c_void_p()
        self._call("cuCtxSetCurrent", self.context)
        self._call("cuStreamCreate", byref(self.stream), _NON_BLOCKING)

    @contextlib.contextmanager
    def own_stream(self) -> Iterator[None]:
        self._create_stream()
        yield
        self._call("cuStreamDestroy_v2", self.stream)

    def _call(self, function: str, *args: Any) -> None:
        if status := self.driver[function](*args):
            error = OutOfMemoryError if status == OUT_OF_MEMORY else RuntimeError
            raise error(f"{function} gave {self.error_name(status) or 'an error'} ({status})")

    def error_name(self, status: int) -> str | None:
        name = c_char_p()
        self.driver.cuGetErrorName(status, byref(name))
        return name.value.decode() if name.value else _RUNTIME_ERRORS.get(status)

    def name(self) -> str:
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), self.device)
        return name.value.decode()

    def upload(self, region: Array) -> Any:
        buffer, size = c_uint64(), c_size_t(region.nbytes)
        self._call("cuMemAlloc_v2", byref(buffer), size)
        self._call("cuMemcpyHtoD_v2", buffer, c_void_p(region.ctypes.data), size)
        self.wait()  # a copy from pageable memory may return before it is done
        return buffer

    def wait(self) -> None:
        self._call("cuCtxSynchronize")

    def download(self, buffer: Any, region: Array) -> None:
        self.wait()
        self._call("cuMemcpyDtoH_v2", c_void_p(region.ctypes.data), buffer, c_size_t(region.nbytes))
        self._call("cuMemFree_v2", buffer)

    def view(self, buffer: Any, offset: int, shape: Shape, fmt: Format, strides: Strides) -> Any:
        return DeviceArray(buffer.value + offset, shape)

    def address(self, array: Any) -> int:
        return int(array.address)
