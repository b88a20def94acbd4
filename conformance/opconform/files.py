"""The suite's files: checked on the way in, and whole or absent on the way out.

Only a file that opconform wrote, or an empty one, is ever replaced. Each kind is known by its
contents, with marks that the files of every release have.
"""

import contextlib
import json
import os
import re
import stat
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from opconform.errors import UsageError
from opconform.numerics.formats import BF16, E4M3, E5M2, Array

_TENSOR_DTYPES: dict[str, Any] = {
    **{f"{kind}{8 * size}": f"{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    "F16": "f2",
    "F32": "f4",
    "F64": "f8",
    "BOOL": "?",
    "BF16": BF16.dtype,
    "F8_E4M3": E4M3.dtype,
    "F8_E5M2": E5M2.dtype,
}

T = TypeVar("T")
_MOST_JSON_BYTES = 2**28
_MARKED_BYTES = 2**16


@dataclass(frozen=True)
class Kind:
    name: str
    recognises: Callable[[Path], bool]


def _json_with(*keys: str) -> Callable[[Path], bool]:
    def recognises(path: Path) -> bool:
        document = json.loads(read_bytes(path, _MOST_JSON_BYTES))
        return isinstance(document, dict) and document.keys() >= {"format_version", *keys}

    return recognises


def _marked(*marks: bytes) -> Callable[[Path], bool]:
    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(_MARKED_BYTES)
        return any(re.search(mark, start) for mark in marks)

    return recognises


RESULTS = Kind("a results file", _json_with("opconform", "declaration", "results"))
TIMES = Kind("a file of times", _json_with("port", "ours", "runs_on", "cells"))
COUNTS = Kind("a coverage file", _json_with("gcovr/format_version", "files"))
COUNTS_BY_CLAUSE = Kind("a coverage file", _json_with("clauses", "lines", "not_measured"))
FAILURE = Kind(
    "a failure file",
    lambda path: read_metadata(path).keys() >= {"format_version", "clause", "call"},
)
PAGE = Kind(
    "a page",
    _marked(
        rb'(?s)\A<!doctype html>((?!<body).)*<meta name="generator" content="opconform">',
        rb'\A<!doctype html>\n<html lang="en" class="(report|cov-page)"><head>'
        rb'<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        rb'<link rel="icon" href="data:,">',
    ),
)
ASSET = Kind(
    "a style sheet or script",
    _marked(rb"\A/\* Light unless mkdocs-material's", rb"\A// Sorting, the jump to the next miss"),
)
# Unlike the exports of a user's own gcovr or lcov, ours name a function `name:line`.
EXPORT = Kind("an export", _marked(rb'<method name="[^"]*:\d+"', rb"(?m)^FN:\d+,.*:\d+$"))


@contextlib.contextmanager
def _reported(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (OSError, ValueError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot {verb} {path}: {why}") from None


def is_ours(path: Path, kind: Kind) -> bool:
    """Whether opconform wrote the file at `path`, or the one to which it links."""
    with contextlib.suppress(UsageError), _reported("read", path):
        return path.is_file() and kind.recognises(path)
    return False


def is_vacant(path: Path) -> bool:
    """Whether nothing is there, or an empty file."""
    with _reported("write", path):
        return not path.exists() or holds(path, b"")


def holds(path: Path, data: bytes) -> bool:
    with _reported("read", path):
        return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def check_writable(path: Path, kind: Kind) -> None:
    """Says before a run what `write` would say after it."""
    with _reported("write", path):
        if _is_stream(path):
            return
        if path.is_dir():
            raise ValueError("it is a folder")
        if not (is_vacant(path) or is_ours(path, kind)):
            raise ValueError(
                f"it exists and is not {kind.name} that opconform wrote; "
                "remove it, or choose another place"
            )
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError("it is read-only")
        check_folder(path.resolve().parent)


def check_folder(path: Path) -> None:
    """The folder need not exist yet."""
    with _reported("write in", path):
        nearest = next(each for each in (path, *path.resolve().parents) if each.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise ValueError(f"{nearest} is not a folder that may be written to")


def discard(path: Path, kind: Kind) -> None:
    """Removes an earlier run's file, lest it be taken for this one's. Any other file stays."""
    if is_ours(path, kind):
        with _reported("remove", path):
            path.resolve().unlink(missing_ok=True)


def clear(path: Path, kind: Kind) -> None:
    """Makes way for a file that a run will write at its end."""
    check_writable(path, kind)
    discard(path, kind)


def create(path: Path) -> bool:
    """Makes an empty file, unless the name is taken. Of two processes, only one can succeed."""
    with _reported("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            return True
    return False


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def write(path: Path, data: bytes, kind: Kind | None = None) -> None:
    """Without `kind`, the caller vouches that whatever is at `path` may be replaced."""
    if kind:
        check_writable(path, kind)
    with _reported("write", path):
        if _is_stream(path):
            path.write_bytes(data)
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".opconform-{uuid.uuid4().hex}")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, document: Mapping[str, Any], kind: Kind | None = None) -> None:
    write(path, json.dumps(document, indent=1).encode() + b"\n", kind)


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
        # The library's own reader for NumPy has no FP8.
        found = dict(safetensors.deserialize(path.read_bytes()))  # type: ignore[no-untyped-call]
        if strange := {each["dtype"] for each in found.values()} - _TENSOR_DTYPES.keys():
            raise ValueError(f"it holds a dtype that the contract does not know: {min(strange)}")
        tensors = {
            name: np.frombuffer(each["data"], _TENSOR_DTYPES[each["dtype"]]).reshape(each["shape"])
            for name, each in sorted(found.items())
        }
    return tensors, read_metadata(path)


def read_metadata(path: Path) -> dict[str, str]:
    with _reported("read", path), safetensors.safe_open(path, "numpy") as file:
        return file.metadata() or {}


def check_version(path: Path, what: str, found: object, version: int) -> None:
    if found is None:
        raise UsageError(f"{path} is not a {what}: it has no format version")
    if str(found) != str(version):
        raise UsageError(
            f"{path} has format version {found}; this opconform reads version {version}"
        )
