"""Finding the compilers, caching what they build, and saying why when they cannot run."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda import pathfinder
from cuda.bindings import nvrtc

from refops.cuda import emulated, toolkit
from refops.cuda.cache import cached
from refops.cuda.device import Kernel, UnavailableError
from refops.cuda.host import Compiler, Host
from refops.dtypes import FP32

CLAMP = Kernel("elementwise", "clamp", (4, FP32))
MISSING = Kernel("elementwise", "no_such_kernel", (4, FP32))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REFOPS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def headers_forgotten():
    toolkit.include_folders.cache_clear()
    yield
    toolkit.include_folders.cache_clear()


def test_a_build_is_made_once_for_its_settings_and_contents(empty_cache, tmp_path):
    source, builds = tmp_path / "a.cu", []

    def folder(flag, text):
        source.write_text(text)
        return cached("a", [flag], [source], builds.append)

    first = folder("-O1", "one")
    assert first.is_relative_to(empty_cache)
    assert folder("-O1", "one") == first
    assert [first, folder("-O2", "one"), folder("-O1", "two")] == builds


def test_a_failed_build_is_not_kept(empty_cache):
    with pytest.raises(ZeroDivisionError):
        cached("a", [], [], lambda folder: 1 / 0)
    builds = []
    assert [cached("a", [], [], builds.append)] == builds


def test_callers_at_once_wait_for_one_build(empty_cache):
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)
        (folder / "output").write_text("whole")

    def read(_):
        return (cached("a", [], [], build) / "output").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(4))) == ["whole"] * 4
    assert len(builds) == 1


def test_the_emulation_builds_from_nothing(empty_cache):
    library = Compiler().library(CLAMP)
    assert library.is_relative_to(empty_cache)
    assert library.read_bytes().startswith(b"\x7fELF")


def test_nvrtc_builds_from_nothing(empty_cache):
    binary = toolkit.compile_for_gpu(CLAMP, 128, "sm_80")
    assert binary.cubin.is_relative_to(empty_cache)
    assert binary.symbol.encode() + b"\0" in binary.cubin.read_bytes()


def test_a_compiler_error_carries_the_compilers_words():
    with pytest.raises(RuntimeError, match=r"instance:1: .*'no_such_kernel' was not declared"):
        Compiler().library(MISSING)
    with pytest.raises(RuntimeError, match='identifier "no_such_kernel" is undefined'):
        toolkit.compile_for_gpu(MISSING, 128, "sm_80")


def test_no_gxx(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnavailableError, match=r"no g\+\+"):
        Host().self_check()


def test_no_headers(monkeypatch, headers_forgotten):
    monkeypatch.setattr(pathfinder, "find_nvidia_header_directory", lambda name: None)
    with pytest.raises(UnavailableError, match=r"no CUDA headers.*`cuda` extra"):
        Host().self_check()


@pytest.mark.parametrize(("holder", "more"), [("cudart", []), ("nvcc", ["nvcc"])])
def test_the_compilers_headers_are_added_only_if_the_runtimes_lack_crt(
    monkeypatch, headers_forgotten, tmp_path, holder, more
):
    (tmp_path / holder / "crt").mkdir(parents=True)
    monkeypatch.setattr(pathfinder, "find_nvidia_header_directory", lambda name: tmp_path / name)
    assert [folder.name for folder in toolkit.include_folders()] == ["cudart", "cccl", *more]


def test_no_cuda_packages(monkeypatch, headers_forgotten):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    with pytest.raises(UnavailableError, match=r"no CUDA headers.*`cuda` extra"):
        Host().self_check()
    with pytest.raises(UnavailableError, match=r"no NVRTC.*`cuda` extra"):
        toolkit.nvrtc_version()


def test_no_nvrtc_library(monkeypatch):
    def fail():
        raise pathfinder.DynamicLibNotFoundError("libnvrtc.so is missing")

    monkeypatch.setattr(nvrtc, "nvrtcVersion", fail)
    with pytest.raises(UnavailableError, match=r"no NVRTC \(libnvrtc.so is missing"):
        toolkit.nvrtc_version()


def test_an_unknown_warp_order(monkeypatch):
    emulated.self_check()
    monkeypatch.setenv("REFOPS_WARP_ORDER", "sideways")
    with pytest.raises(ValueError, match="'sideways', not one of alternate, ascending, descending"):
        emulated.self_check()


@pytest.mark.parametrize(
    "array", [np.ones(8, FP32)[::2], np.ones(17, np.uint8)[1:].view(FP32)], ids=["strided", "odd"]
)
def test_an_array_that_a_kernel_cannot_walk_is_refused(array):
    with pytest.raises(ValueError, match="C-contiguous arrays of aligned elements"):
        emulated.clamp(array, 0.0, 1.0)


def test_an_array_of_another_library_is_refused():
    class Foreign:
        dtype, size = FP32, 4

    with pytest.raises(TypeError, match="takes NumPy arrays, not Foreign"):
        emulated.clamp(Foreign(), 0.0, 1.0)
