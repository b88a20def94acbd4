"""gpu.py against a stand-in for CuPy. This checks what is asked of CuPy, not what a GPU does."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import refops.cuda
from refops.cuda import gpu
from refops.cuda.device import UnavailableError
from refops.cuda.ops import TILE
from refops.dtypes import BF16, FP32


class Array:
    """Has no way to read its elements, so an op that waited for a result could not run."""

    def __init__(self, size, dtype, device=0, ptr=2**47):
        self.size, self.dtype, self.itemsize = size, np.dtype(dtype), np.dtype(dtype).itemsize
        self.shape, self.nbytes = (size,), size * self.itemsize
        self.data = SimpleNamespace(ptr=ptr, device_id=device)
        self.flags = SimpleNamespace(c_contiguous=True)


@pytest.fixture
def cupy(monkeypatch):
    """A GPU of 4 multiprocessors that each hold 2 blocks. `launched` lists what it was given."""

    def raw_module(*, path, enable_cooperative_groups):
        def get_function(symbol):
            def launch(grid, block, arguments):
                cupy.launched.append((enable_cooperative_groups, grid, block, arguments))

            assert symbol.encode() + b"\0" in Path(path).read_bytes()
            launch.kernel = SimpleNamespace(ptr=1)
            return launch

        return SimpleNamespace(get_function=get_function)

    attributes = {"MultiProcessorCount": 4, "CooperativeLaunch": 1}
    runtime = SimpleNamespace(
        driverGetVersion=lambda: 13000,
        getDeviceCount=lambda: 2,
        getDevice=lambda: 0,
        CUDARuntimeError=OSError,
    )
    cuda = SimpleNamespace(
        runtime=runtime,
        driver=SimpleNamespace(occupancyMaxActiveBlocksPerMultiprocessor=lambda f, t, s: 2),
        Device=lambda _: SimpleNamespace(attributes=attributes, compute_capability="90"),
    )
    cupy = SimpleNamespace(cuda=cuda, ndarray=Array, empty=Array, RawModule=raw_module, launched=[])
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    caches = (gpu._cupy, gpu._attributes, gpu._function, gpu._resident_blocks)
    for cache in caches:
        cache.cache_clear()
    yield cupy
    for cache in caches:
        cache.cache_clear()


def test_an_array_past_32_bits_is_launched_with_typed_arguments(cupy):
    refops.cuda.clamp(Array(2**33, BF16), 0, 1)
    ((cooperative, grid, block, arguments),) = cupy.launched
    assert (cooperative, grid, block) == (False, (2**33 // TILE,), (128, 1))
    assert arguments == (2**33, 2**47, 0, 1)
    assert list(map(type, arguments)) == [np.int64, np.uint64, np.float32, np.float32]


@pytest.mark.parametrize(
    ("size", "expected"),
    [(8 * TILE, [(True, (8,))]), (9 * TILE, [(False, (8,)), (False, (1,)), (False, (9,))])],
)
def test_a_cooperative_grid_never_exceeds_what_is_resident(cupy, size, expected):
    refops.cuda.rms_norm_vector(Array(size, FP32), 1, 0, 0, Array(size, FP32, ptr=2**46))
    assert [launch[:2] for launch in cupy.launched] == expected


def test_arrays_that_are_elsewhere_are_refused(cupy):
    with pytest.raises(TypeError, match="take CuPy arrays, not ndarray"):
        refops.cuda.clamp(np.ones(4, FP32), 0, 1)
    with pytest.raises(ValueError, match="on GPU 1, and 0 is current"):
        refops.cuda.clamp(Array(4, FP32, device=1), 0, 1)


def test_self_check_loads_a_kernel_and_launches_none(cupy):
    loaded, load = [], cupy.RawModule
    cupy.RawModule = lambda **given: loaded.append(given["path"]) or load(**given)
    refops.cuda.self_check()
    assert [Path(path).read_bytes()[:4] for path in loaded] == [b"\x7fELF"]
    assert cupy.launched == []


def test_a_gpu_that_nvrtc_does_not_know(cupy):
    cupy.cuda.Device = lambda _: SimpleNamespace(compute_capability="10")
    with pytest.raises(UnavailableError, match=r"(?s)cannot build and load.*gpu-architecture"):
        refops.cuda.self_check()


def test_a_driver_that_refuses_the_kernel(cupy):
    def refuse(**_):
        raise OSError("CUDA_ERROR_NO_BINARY_FOR_GPU")

    cupy.RawModule = refuse
    with pytest.raises(UnavailableError, match="load a kernel: CUDA_ERROR_NO_BINARY_FOR_GPU"):
        refops.cuda.self_check()


def test_no_driver(cupy):
    cupy.cuda.runtime.driverGetVersion = lambda: 0
    with pytest.raises(UnavailableError, match="no NVIDIA driver"):
        refops.cuda.self_check()


def test_no_device(cupy):
    def fail():
        raise OSError("cudaErrorNoDevice")

    cupy.cuda.runtime.getDeviceCount = fail
    with pytest.raises(UnavailableError, match="no usable GPU: cudaErrorNoDevice"):
        refops.cuda.self_check()


def test_the_ports_import_without_cupy_or_the_cuda_packages():
    program = (
        "import sys; sys.modules.update(cupy=None, cuda=None);"
        "import refops.cuda.emulated; refops.cuda.self_check()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "UnavailableError: no CuPy" in done.stderr.splitlines()[-1]
