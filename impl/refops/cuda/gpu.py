"""A real GPU, through CuPy: the current device and stream. No other file needs a GPU to run."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from refops.cuda import toolkit
from refops.cuda.device import THREADS, Argument, Array, Block, Device, Kernel, UnavailableError
from refops.dtypes import FP32

# Its file includes every header that any kernel needs.
_PROBE = Kernel("rms_norm", "rms_norm_backward", (4, FP32))


@functools.cache
def _cupy() -> Any:
    """CuPy, once it is known to have a GPU and a compiler. Importing it takes most of a second."""
    try:
        import cupy
    except ImportError as error:
        advice = "where there is a GPU, install opconform's `gpu` extra, or `gpu12` for CUDA 12"
        raise UnavailableError(f"no CuPy ({error}): {advice}") from error
    runtime = cupy.cuda.runtime
    if not runtime.driverGetVersion():
        raise UnavailableError("no GPU: no NVIDIA driver is installed")
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise UnavailableError(f"no usable GPU: {error}") from error
    toolkit.include_folders()
    toolkit.nvrtc_version()
    return cupy


def _current() -> int:
    return int(_cupy().cuda.runtime.getDevice())


@functools.cache
def _attributes(device: int) -> dict[str, int]:
    return dict(_cupy().cuda.Device(device).attributes)


@functools.cache
def _function(device: int, kernel: Kernel, block_x: int, cooperative: bool) -> Any:
    cupy = _cupy()
    architecture = f"sm_{cupy.cuda.Device(device).compute_capability}"
    binary = toolkit.compile_for_gpu(kernel, block_x, architecture)
    module = cupy.RawModule(path=str(binary.cubin), enable_cooperative_groups=cooperative)
    return module.get_function(binary.symbol)


@functools.cache
def _resident_blocks(device: int, kernel: Kernel, block: Block) -> int:
    function, threads = _function(device, kernel, block.x, False).kernel.ptr, block.x * block.y
    each = _cupy().cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(function, threads, 0)
    return int(each) * _attributes(device)["MultiProcessorCount"]


class Gpu(Device):
    max_blocks = 2**31 - 1

    def self_check(self) -> None:
        """Raise, saying why, if the kernels cannot run on a GPU of this machine."""
        device = _current()
        try:
            _function(device, _PROBE, THREADS, False)
        except Exception as error:  # NVRTC's, the driver's through CuPy, or the cache folder's
            raise UnavailableError(f"cannot build and load a kernel: {error}") from error

    def address(self, array: Array) -> int:
        if not isinstance(array, _cupy().ndarray):
            raise TypeError(f"the CUDA kernels take CuPy arrays, not {type(array).__name__}")
        memory = array.data
        if memory.device_id != _current():
            raise ValueError(f"an array is on GPU {memory.device_id}, and {_current()} is current")
        return int(memory.ptr)

    def scratch(self, size: int) -> Array:
        # The pool hands freed memory only to the same stream, so a queued kernel keeps it.
        return _cupy().empty(size, np.float32)

    def resident_blocks(self, kernel: Kernel, block: Block) -> int:
        return _resident_blocks(_current(), kernel, block)

    def cooperates(self) -> bool:
        return bool(_attributes(_current())["CooperativeLaunch"])

    def launch(
        self,
        kernel: Kernel,
        blocks: int,
        block: Block,
        arguments: Sequence[Argument],
        cooperative: bool = False,
    ) -> None:
        function = _function(_current(), kernel, block.x, cooperative)
        function((blocks,), tuple(block), tuple(map(self.marshal, arguments)))
