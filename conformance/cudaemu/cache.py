"""Compiled files, kept between processes and outside the source tree."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock

FORMAT = "cuda-v2"


def cached(
    root: Path,
    label: str,
    settings: Iterable[str],
    files: Iterable[Path],
    build: Callable[[Path], None],
) -> Path:
    """The folder that `build` fills, once for these settings and these files' contents."""
    key = repr((list(settings), [file.read_bytes() for file in files]))
    folder = root / FORMAT / f"{label}-{hashlib.sha256(key.encode()).hexdigest()[:20]}"
    complete = folder / "complete"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not complete.exists():
            build(folder)
            complete.touch()
    return folder
