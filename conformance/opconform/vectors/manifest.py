"""What a folder of vectors holds, and how its tensors are named."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import msgspec

from opconform import files
from opconform.errors import UsageError
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import Array
from opconform.ops import OPS, find_clause
from opconform.spec import Call, Layout, call_file, label
from opconform.version import VERSION

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"
MOST_MANIFEST_BYTES = 2**24
MOST_FILE_BYTES = 2**30
_AGAIN = "export the vectors again"


@dataclass
class Entry:
    """One clause in one combination of dtypes."""

    op: str
    clause: str
    dtypes: list[str]
    file: str | None = None
    """Of the inputs, and in the other folder of the outputs. None if nothing was exported."""
    calls: int = 0
    sha256: str | None = None
    rules: Rules = Rules()
    reason: str = ""
    """What was left out, and why."""

    @property
    def file_name(self) -> str:
        return f"{self.clause}-{label(self.dtypes)}.safetensors"

    def read_calls(self, folder: Path, conventions: Sequence[str] = ()) -> list[Call]:
        path = folder / self.file_name
        tensors = by_call(files.read_tensors(path, MOST_FILE_BYTES)[0])
        settings = asdict(
            call_file.Settings(self.dtypes, Layout(), self.rules, None, (*conventions,))
        )
        op = find_clause(self.clause).op
        try:
            return [call_file.unpack(op, tensors[str(n)], settings) for n in range(self.calls)]
        except (TypeError, KeyError, ValueError) as error:
            raise UsageError(f"{path} does not hold the calls of {self.clause}: {error}") from None


def by_call(tensors: Mapping[str, Array]) -> defaultdict[str, dict[str, Array]]:
    """The tensor `3.x` is the argument x of call 3."""
    calls: defaultdict[str, dict[str, Array]] = defaultdict(dict)
    for key, tensor in tensors.items():
        number, _, name = key.partition(".")
        calls[number][name] = tensor
    return calls


def digest(path: Path) -> str:
    return hashlib.sha256(files.read_bytes(path, MOST_FILE_BYTES)).hexdigest()


@dataclass
class Manifest:
    ops: list[str]
    """With `dtypes`, `profile`, `seed` and `limits`: what was asked for."""
    dtypes: list[str]
    profile: str
    seed: int
    limits: dict[str, Any]
    entries: list[Entry]
    opconform: str = VERSION
    conventions: dict[str, list[str]] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        arguments = {
            entry.op: [{"name": arg.name, "role": arg.role} for arg in OPS[entry.op].args]
            for entry in self.entries
        }
        head = {"format_version": FORMAT_VERSION, "checksum": _checksum(asdict(self))}
        files.write_json(folder / FILE_NAME, {**head, "arguments": arguments, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Refuses a manifest, or a file that it lists, that is not as it was exported."""
        path = folder / FILE_NAME
        document = files.read_json(path, "vectors manifest", FORMAT_VERSION, MOST_MANIFEST_BYTES)
        try:
            manifest = msgspec.convert(document, cls)
        except ValueError as error:
            raise UsageError(f"{path} is not a vectors manifest: {error}") from None
        if document.get("checksum") != _checksum(document):
            raise UsageError(f"{path} was changed after it was written; {_AGAIN}")
        for entry in manifest.entries:
            clause = find_clause(entry.clause)
            known = [[fmt.name for fmt in each] for each in clause.op.all_dtypes]
            # A path is made of names that the suite knows, so it cannot leave the folder.
            if entry.dtypes not in known or entry.file not in (None, entry.file_name):
                raise UsageError(f"{path} has a wrong file or dtypes for {clause.id}; {_AGAIN}")
            if entry.file and digest(folder / entry.file) != entry.sha256:
                raise UsageError(f"{folder / entry.file} is not the file in {path}; {_AGAIN}")
        return manifest


def _checksum(document: Mapping[str, Any]) -> str:
    """Of the document's own values: neither its layout nor a field added since then changes it."""
    values = {each.name: document[each.name] for each in fields(Manifest) if each.name in document}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
