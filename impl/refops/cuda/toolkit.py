"""NVIDIA's run-time compiler, NVRTC, which needs no GPU."""

from pathlib import Path
from typing import Any, NamedTuple

from cudaemu.headers import INSTALL, import_nvidia, version_header
from cudaemu.headers import include_folders as include_folders
from refops.cuda.cache import cached
from refops.cuda.device import DEFINES, SOURCES, Kernel, UnavailableError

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


def _call(function: str, *arguments: object) -> Any:
    status, *results = getattr(import_nvidia("cuda.bindings.nvrtc", "NVRTC"), function)(*arguments)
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
