"""Builds a .cu file into a port: with nvcc where there is a GPU, and else for the emulation."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from cudaemu.cache import cached
from cudaemu.compiler import Compiler
from cudaemu.errors import BuildError, UnavailableError
from opconform.errors import UsageError
from opconform.ports import header

_EXPORTED = f"*{header.PREFIX}*"
"""With C++'s names too, so that a wrong signature gets its note. The linker drops what these do not
use, such as a `main` or calls into the rest of a framework."""
_HAS_GPU = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
_SHOWN_ERRORS = 5


def is_cuda_source(source: str) -> bool:
    return Path(source).suffix.lower() == ".cu" and Path(source).is_file()


@dataclass(frozen=True)
class CudaOptions:
    emulate: bool = False
    include: Sequence[Path] = ()
    define: Sequence[str] = ()
    std: str | None = None

    def words(self) -> list[str]:
        """As on the command line."""
        chosen = ["--emulate"] * self.emulate + [f"--std={self.std}"] * bool(self.std)
        return [*chosen, *(f"-I{each}" for each in self.include), *(f"-D{d}" for d in self.define)]


def _cache() -> Path:
    return Path(os.environ.get("OPCONFORM_CACHE_DIR") or user_cache_path("opconform")).resolve()


def _search_and_defines(options: CudaOptions, last: str) -> list[str]:
    """`last` is the flag for a folder that holds another copy of NVIDIA's headers."""
    text = header.text()

    def write(folder: Path) -> None:
        (folder / header.FILE_NAME).write_text(text, "utf-8")

    flags = [f"-I{cached(_cache(), 'header', [text], [], write)}"]
    for folder in options.include:
        if not folder.is_dir():
            raise UsageError(f"-I {folder}: there is no such folder")
        flags += [last if (folder / "cuda_runtime.h").exists() else "-I", str(folder.resolve())]
    return [*flags, *(f"-D{each}" for each in options.define)]


def build(source: Path, options: CudaOptions, scratch: Path) -> Path:
    """The library, which is in `scratch` or in the cache."""
    if options.emulate or not (shutil.which("nvcc") and _has_gpu()):
        return build_emulated(source, options)
    return _build_for_gpu(source, options, scratch)


def _has_gpu() -> bool:
    """Asked of another process, since the driver fails in a fork of one that has used it."""
    asked = subprocess.run([sys.executable, "-ISc", _HAS_GPU], capture_output=True)
    return asked.returncode == 0


def build_emulated(source: Path, options: CudaOptions, counted_in: Path | None = None) -> Path:
    """With `counted_in`, it is built there for gcov, without the checks, which add branches."""
    flags = [f"-std={options.std.replace('c', 'gnu')}"] if options.std else []
    flags += ["-O0", "--coverage"] * bool(counted_in)
    try:
        compiler = Compiler(_cache(), checked=not counted_in, flags=flags)
        given = source.resolve(), _search_and_defines(options, "-idirafter")
        if counted_in:
            return compiler.link(compiler.preprocess(*given), _EXPORTED, counted_in.resolve())
        return compiler.library(given[0], _EXPORTED, given[1])
    except UnavailableError as error:
        raise UsageError(f"cannot emulate {source}: {error}") from None
    except (BuildError, OSError) as error:
        raise UsageError(f"cannot build {source}: {error}") from None


def _build_for_gpu(source: Path, options: CudaOptions, folder: Path) -> Path:
    (folder / "exported").write_text(f"{{ global: {_EXPORTED}; local: *; }};", "utf-8")
    command = [
        *("nvcc", "-arch=native", "-O2", "-lineinfo", f"-std={options.std or 'c++17'}"),
        *("--extended-lambda", "--expt-relaxed-constexpr", *_search_and_defines(options, "-I")),
        *("-shared", "-Xcompiler=-fPIC,-ffunction-sections,-fdata-sections"),
        *("-Xlinker=--gc-sections,--version-script=exported", "-x", "cu", str(source.resolve())),
        *("-o", "port.so"),
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        errors = [line for line in lines if "error" in line or "fatal" in line] or lines
        raise UsageError("\n  ".join([f"nvcc cannot build {source}:", *errors[:_SHOWN_ERRORS]]))
    return folder / "port.so"
