"""NVIDIA's headers, and what the emulation puts in front of each."""

import functools
import importlib
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType

from cudaemu.errors import UnavailableError

INSTALL = "install opconform's `cuda` extra, or `cuda12` for CUDA 12"
INCLUDE = Path(__file__).resolve().with_name("include")

_ON_HOST = (
    '#include "cudaemu/host_only_begin.h"\n#include_next <{name}>\n'
    '#include "cudaemu/host_only_end.h"\n'
)
_ATOMIC = f'#include "cudaemu/atomics_begin.h"\n{_ON_HOST}#include "cudaemu/atomics_end.h"\n'
_STAND_INS = {
    "cooperative_groups*": '#include "cudaemu/groups.h"\n',
    "cub/version.cuh": _ON_HOST,
    "cub/*": '#include "cudaemu/cub.h"\n',
    "cuda_pipeline*": '#include "cudaemu/pipeline.h"\n',
    # The prelude has these.
    "device_*_functions.h": "",
    "device_functions.h": "",
    "device_launch_parameters.h": "",
    "math_functions.h": "",
    "sm_*": "",
    # Including these does no harm. `diagnosis` names what uses them.
    "mma.h": "namespace nvcuda {{}}\n",
    "cuda_awbarrier*": "",
    "cuda/barrier": "",
    "cuda/pipeline": "",
    "cuda/ptx": "",
    "thrust/*": "",
    "cuda_fp[468].h": "#include <cuda_bf16.h>\n" + _ON_HOST,
    "cuda/atomic": _ATOMIC,
    "cuda/std/atomic": _ATOMIC,
    "cuda/*": _ON_HOST,
    "cuComplex.h": _ON_HOST,
    "nv/target": _ON_HOST,
}
"""For each pattern of NVIDIA's headers, the first that matches, the text that takes its place."""
_PUBLIC = ("*", "*/*", "cub/*/*", "cuda/std/*")


def import_nvidia(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnavailableError(f"no {purpose} ({error}): {INSTALL}") from error


@functools.cache
def include_folders() -> tuple[str, ...]:
    find = import_nvidia("cuda.pathfinder", "CUDA headers").find_nvidia_header_directory
    runtime, cccl = find("cudart"), find("cccl")
    if None in (runtime, cccl):
        raise UnavailableError(f"no CUDA headers: {INSTALL}")
    # CUDA 12's wheels keep crt/ with the compiler's headers.
    crt = None if Path(runtime, "crt").is_dir() else find("nvcc")
    return tuple(filter(None, (runtime, cccl, crt)))


def version_header() -> Path:
    """A header that changes with each release of the others."""
    return Path(include_folders()[0], "cuda_runtime_api.h")


def write_stand_ins(folder: Path) -> None:
    for theirs in map(Path, include_folders()):
        for path in (path for each in _PUBLIC for path in theirs.glob(each)):
            name = path.relative_to(theirs).as_posix()
            text = next((text for each, text in _STAND_INS.items() if fnmatch(name, each)), None)
            if text is not None and path.is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text.format(name=name), "utf-8")
