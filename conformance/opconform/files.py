"""The suite's files: checked on the way in, and whole or absent on the way out."""

import contextlib
import dataclasses
import functools
import json
import os
import stat
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from opconform.errors import UsageError
from opconform.numerics.formats import Array

T = TypeVar("T")


@contextlib.contextmanager
def _reported(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (OSError, ValueError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot {verb} {path}: {why}") from None


def write(path: Path, data: bytes) -> None:
    with _reported("write", path):
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(data)
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Says before a run what `write` would say after it."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if not (folder.is_dir() and os.access(path if path.exists() else folder, os.W_OK)):
        raise UsageError(f"cannot write {path}: {folder} is not a folder that may be written to")


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    write(path, json.dumps(document, indent=1).encode() + b"\n")


def write_tensors(path: Path, tensors: Mapping[str, Array], metadata: dict[str, str]) -> None:
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    write(path, safetensors.numpy.save(contiguous, metadata))


def _check_size(path: Path, most_bytes: int) -> None:
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise UsageError(f"cannot read {path}: it is not a file")
    if found.st_size > most_bytes:
        raise UsageError(f"cannot read {path}: it is over the limit of {most_bytes >> 20} MiB")


def read_text(path: Path, most_bytes: int, errors: str = "strict") -> str:
    with _reported("read", path):
        _check_size(path, most_bytes)
        return path.read_text(encoding="utf-8-sig", errors=errors)


def read_lines(path: Path, most_bytes: int, parse_line: Callable[[str], T]) -> list[T]:
    """Skips blank lines and # comments, and adds the line's number to a UsageError."""
    parsed = []
    for number, line in enumerate(read_text(path, most_bytes).splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            try:
                parsed.append(parse_line(line))
            except UsageError as error:
                raise UsageError(f"{path}, line {number}: {error}") from None
    return parsed


def read_bytes(path: Path, most_bytes: int) -> bytes:
    with _reported("read", path):
        _check_size(path, most_bytes)
        return path.read_bytes()


def read_json(path: Path, what: str, version: int, most_bytes: int) -> dict[str, Any]:
    with _reported("read", path):
        document = json.loads(read_bytes(path, most_bytes))
    found = document.get("format_version") if isinstance(document, dict) else None
    check_version(path, what, found, version)
    return dict(document)


def read_tensors(path: Path, most_bytes: int) -> tuple[dict[str, Array], dict[str, str]]:
    with _reported("read", path):
        _check_size(path, most_bytes)
        with safetensors.safe_open(path, "numpy") as file:
            try:
                tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            except AttributeError:  # how safetensors says that NumPy lacks FP8
                raise ValueError("it holds a dtype that the contract does not know") from None
            return tensors, file.metadata() or {}


def check_version(path: Path, what: str, found: object, version: int) -> None:
    if found is None:
        raise UsageError(f"{path} is not a {what}: it has no format version")
    if str(found) != str(version):
        raise UsageError(
            f"{path} has format version {found}; this opconform reads version {version}"
        )


def parse(cls: type[T], value: Any) -> T:
    """A dataclass from JSON. Raises TypeError where a field is missing or of the wrong type."""
    parsed: T = _parse(cls, value, "the file")
    return parsed


def _parse(hint: Any, value: Any, where: str) -> Any:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _parse(args[0], value, where)
    if dataclasses.is_dataclass(hint) and isinstance(hint, type) and isinstance(value, dict):
        hints = _hints(hint)
        return hint(**{k: _parse(hints[k], v, k) for k, v in value.items() if k in hints})
    if origin in (list, tuple) and isinstance(value, list):
        return origin(_parse(args[0], item, where) for item in value)
    if origin in (dict, Mapping) and isinstance(value, dict):
        return {key: _parse(args[1], item, where) for key, item in value.items()}
    if origin is typing.Literal and value in args:
        return value
    if hint is Any or type(value) is hint or (hint, type(value)) == (float, int):
        return value
    raise TypeError(f"{where} cannot be {str(value)[:60]!r}")


_hints = functools.cache(typing.get_type_hints)
