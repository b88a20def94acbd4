"""Where refops keeps its compiled files."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from platformdirs import user_cache_path

from cudaemu import cache


def root() -> Path:
    return Path(os.environ.get("REFOPS_CACHE_DIR") or user_cache_path("refops")).resolve()


def cached(
    label: str, settings: Iterable[str], files: Iterable[Path], build: Callable[[Path], None]
) -> Path:
    """The folder that `build` fills, once for these settings and these files' contents."""
    return cache.cached(root(), label, settings, files, build)
