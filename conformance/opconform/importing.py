"""Imports a user's file, and tells where in it an exception came from."""

import ast
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

_PACKAGE = Path(__file__).parent


def import_file(path: Path, edit: Callable[[ast.Module], ast.Module] | None = None) -> ModuleType:
    """As Python would run it, with its folder on the path."""
    path = path.resolve()
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_port"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    # From source each time: Python's cache misses an edit of the same size in the same second.
    source = edit(ast.parse(path.read_bytes(), path)) if edit else path.read_bytes()
    exec(loader.source_to_code(source, str(path)), vars(module))
    return module


def describe(error: BaseException) -> str:
    """The exception on one line, with the place in the user's code that raised it."""
    text = " ".join("".join(traceback.format_exception_only(error)).split())[:600]
    outside = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename[0] != "<" and not _is_ours(Path(frame.filename))
        if not frame.filename.endswith("_ufunc_config.py")  # np.errstate as a decorator
    ]
    own = [frame for frame in outside if frame.filename == outside[0].filename]
    text = text.removeprefix("opconform.errors.UsageError: ")
    return f"{text} ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else text


def _is_ours(path: Path) -> bool:
    return path.is_relative_to(_PACKAGE) and not path.is_relative_to(_PACKAGE / "examples")
