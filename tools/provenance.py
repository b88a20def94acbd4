"""Where a recorded report came from, and whether the sources it judged have changed since."""

import hashlib
import os
import platform
import re
import subprocess
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
ALWAYS = ("opconform", "numpy", "ml_dtypes", "numba")

_DECIDING = "numerics spec inputs clauses ops judging"
SUITE = [f"conformance/opconform/{name}" for name in _DECIDING.split()]
"""The sources that decide which calls are made and what is right."""
MEASURED = ["impl/refops", "conformance/opconform", "conformance/cudaemu"]
"""Those that a whole run's verdicts and coverage rest on."""


def stamp(paths: Iterable[str], packages: Iterable[str] = (), root: Path = ROOT) -> dict[str, Any]:
    """The `date`, `commit`, `hardware`, `versions` and `sources` of a report.

    `paths` are files or folders relative to the repository. Take the stamp before the run, so that
    an edit made meanwhile leaves the report stale.
    """
    paths = sorted(paths)
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "commit": commit(paths, root),
        "hardware": hardware(),
        "versions": versions([*ALWAYS, *packages]),
        "sources": {"paths": paths, "sha256": digest(paths, root)},
    }


def commit(paths: Iterable[str], root: Path = ROOT) -> str | None:
    """The checkout's, with a mark if these paths differ from it. None where git cannot tell."""

    def git(*words: str) -> str:
        done = subprocess.run(["git", *words], cwd=root, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    try:
        edited = git("status", "--porcelain", "--", *paths)
        return git("rev-parse", "--short=12", "HEAD") + " with edits" * bool(edited)
    except (OSError, subprocess.CalledProcessError):
        return None


def is_stale(report: Mapping[str, Any], root: Path = ROOT) -> bool:
    """Whether a stamped report's sources now differ, or are gone."""
    sources = report["sources"]
    try:
        return bool(digest(sources["paths"], root) != sources["sha256"])
    except FileNotFoundError:
        return True


def digest(paths: Iterable[str], root: Path = ROOT) -> str:
    """A hash of the files' names and contents. Caches, dotfiles and CRLF do not change it."""
    total = hashlib.sha256()
    for name in sorted({name for path in paths for name in _files(path, root)}):
        content = (root / name).read_bytes().replace(b"\r\n", b"\n")
        total.update(name.encode() + b"\0" + hashlib.sha256(content).digest())
    return total.hexdigest()


def _files(path: str, root: Path) -> list[str]:
    if not (root / path).is_dir():
        return [path]
    found = (file.relative_to(root) for file in (root / path).rglob("*") if file.is_file())
    return [
        file.as_posix()
        for file in found
        if not any(part.startswith((".", "__pycache__")) for part in file.parts)
    ]


def cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def hardware() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", text, re.MULTILINE))
    cpu = fields.get("model name", platform.processor() or platform.machine())
    if "cpu family" in fields:  # A virtual machine's model name often hides the generation.
        cpu += f" (family {fields['cpu family']}, model {fields['model']})"
    return {
        "cpu": cpu,
        "cores": cores(),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 1),
        "system": f"{platform.system()} {platform.machine()}",
    }


def versions(packages: Iterable[str]) -> dict[str, str]:
    """The versions of Python and of those packages that are installed."""
    found = {"python": platform.python_version()}
    for package in packages:
        for distribution in metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    return found
