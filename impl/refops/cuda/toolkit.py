"""NVIDIA's headers and its run-time compiler, NVRTC. Neither needs a GPU."""

import functools
import importlib
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from refops.cuda.cache import cached
from refops.cuda.device import DEFINES, SOURCES, Kernel, UnavailableError

INSTALL = "install opconform's `cuda` extra, or `cuda12` for CUDA 12"

# Spelled out because the contract rests on them: subnormals are kept, and / and sqrt are IEEE's.
NUMERICS = ("--ftz=false", "--prec-div=true", "--prec-sqrt=true")
# Without this, NVRTC 13.0 takes a generic lambda for host code.
LANGUAGE = ("--std=c++17", "--device-as-default-execution-space")
OPTIONS = (*LANGUAGE, "--ptxas-options=--verbose", *NUMERICS, *DEFINES)


class Binary(NamedTuple):
    """A kernel compiled for one GPU architecture."""

    cubin: Path
    symbol: str
    ptx: Path
    log: Path


def _import(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnavailableError(f"no {purpose} ({error}): {INSTALL}") from error


@functools.cache
def include_folders() -> tuple[str, ...]:
    find = _import("cuda.pathfinder", "CUDA headers").find_nvidia_header_directory
    runtime, cccl = find("cudart"), find("cccl")
    if None in (runtime, cccl):
        raise UnavailableError(f"no CUDA headers: {INSTALL}")
    # CUDA 12's wheels keep crt/ with the compiler's headers.
    crt = None if Path(runtime, "crt").is_dir() else find("nvcc")
    return tuple(filter(None, (runtime, cccl, crt)))


def version_header() -> Path:
    """A header that changes with each release of the others."""
    return Path(include_folders()[0], "cuda_runtime_api.h")


def _call(function: str, *arguments: object) -> Any:
    status, *results = getattr(_import("cuda.bindings.nvrtc", "NVRTC"), function)(*arguments)
    if status:
        raise RuntimeError(f"{function} failed with {status.name}")
    return results


def nvrtc_version() -> tuple[int, ...]:
    try:
        return tuple(_call("nvrtcVersion"))
    except UnavailableError:
        raise
    except RuntimeError as error:
        raise UnavailableError(f"no NVRTC ({error}): {INSTALL}") from error


def _output(program: object, kind: str) -> bytes:
    (size,) = _call(f"nvrtcGet{kind}Size", program)
    output = bytearray(size)
    _call(f"nvrtcGet{kind}", program, output)
    return bytes(output)


def compile_for_gpu(kernel: Kernel, block_x: int, architecture: str) -> Binary:
    """Compile for an architecture such as "sm_80". CuPy's own compilation flushes subnormals."""
    options = [*OPTIONS, f"-DBLOCK_X={block_x}", f"--gpu-architecture={architecture}"]
    version = nvrtc_version()
    # From 12.9, NVRTC has a cache where there is a driver, and a hit there leaves the log empty.
    options += ["--no-cache"] * (version >= (12, 9))
    includes = [f"-I{folder}" for folder in (SOURCES, *include_folders())]
    expression = kernel.expression.encode()

    def build(folder: Path) -> None:
        source = kernel.source
        (program,) = _call(
            "nvrtcCreateProgram", source.read_bytes(), source.name.encode(), 0, [], []
        )
        try:
            _call("nvrtcAddNameExpression", program, expression)
            flags = [option.encode() for option in (*options, *includes)]
            _call("nvrtcCompileProgram", program, len(flags), flags)
            (folder / "symbol").write_bytes(*_call("nvrtcGetLoweredName", program, expression))
            (folder / "kernel.cubin").write_bytes(_output(program, "CUBIN"))
            (folder / "kernel.ptx").write_bytes(_output(program, "PTX").rstrip(b"\0"))
            (folder / "log").write_bytes(_output(program, "ProgramLog").rstrip(b"\0"))
        except RuntimeError as error:
            log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise RuntimeError(f"NVRTC cannot compile {kernel.expression}:\n{log}") from error
        finally:
            _call("nvrtcDestroyProgram", program)

    settings = [kernel.expression, str(version), *options]
    label = f"{architecture}-{kernel.name}"
    folder = cached(label, settings, [*kernel.files, version_header()], build)
    symbol = (folder / "symbol").read_text()
    return Binary(folder / "kernel.cubin", symbol, folder / "kernel.ptx", folder / "log")
