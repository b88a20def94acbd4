"""The key under which one op's run may take a port's verdicts or counts from an earlier run."""

import functools
import hashlib
import json
import os
import shutil
from pathlib import Path

import provenance
from opconform import files
from opconform.report.results import Report

_TOOLS = ["tools/pipeline", "tools/measure", "tools/sharing.py"]
_BACK_END = {"front": "jit", "cuda-emulated": "cuda"}
SETTINGS = ("REFOPS_", "NUMBA_")
"""How the names of the variables begin that change what `refops` does."""


@functools.cache
def _machine() -> object:
    compiler = shutil.which("g++")
    return (
        provenance.hardware(),
        provenance.versions([*provenance.ALWAYS, "hypothesis", "llvmlite", "nvidia-cuda-runtime"]),
        compiler and (compiler, Path(compiler).stat().st_mtime_ns),
    )


def key(name: str, root: Path = provenance.ROOT) -> str:
    """Of everything that bears on the port, which the other back ends' sources do not."""
    shared = [path.relative_to(root).as_posix() for path in root.glob("impl/refops/*.py")]
    own = [f"impl/refops/{_BACK_END.get(name, name)}"]
    own += ["conformance/cudaemu"] * name.startswith("cuda")
    sources = provenance.digest([*shared, *own, "conformance/opconform", *_TOOLS], root)
    settings = sorted(each for each in os.environ.items() if each[0].startswith(SETTINGS))
    return hashlib.sha256(repr((sources, _machine(), settings)).encode()).hexdigest()


def add_to(path: Path, **entries: object) -> None:
    files.write_json(path, {**json.loads(path.read_bytes()), **entries})


def holds(path: Path, wanted: str) -> bool:
    """Whether a JSON file was made under this key."""
    try:
        return bool(json.loads(path.read_bytes()).get("key") == wanted)
    except (FileNotFoundError, ValueError):
        return False


def verdicts(path: Path, wanted: str, op: str) -> Report | None:
    """Only passes are reused: a failure, or a clause that could not run, is tried again."""
    if not holds(path, wanted):
        return None
    report = Report.read(path)
    report.results = [result for result in report.results if result.op == op]
    settled = all(r.status == "passed" or r.cause == "declared" for r in report.results)
    return report if report.results and settled else None
