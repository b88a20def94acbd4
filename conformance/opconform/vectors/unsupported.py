"""The file in which a porter lists the ops and dtypes that they do not have."""

from dataclasses import dataclass
from pathlib import Path

from opconform import files
from opconform.errors import UsageError
from opconform.judging.waivers import check_dtypes
from opconform.ops import OPS, find_op
from opconform.spec import label
from opconform.vectors.manifest import Entry

FILE_NAME = "unsupported.txt"
MOST_BYTES = 2**20


@dataclass(frozen=True)
class Unsupported:
    op: str
    """`*` is any."""
    dtypes: tuple[str, ...]
    """Each a combination, or one dtype in any place. With none, the whole op."""

    def covers(self, entry: Entry) -> bool:
        in_dtype = not self.dtypes or {*entry.dtypes, label(entry.dtypes)} & {*self.dtypes}
        return self.op in ("*", entry.op) and bool(in_dtype)


def read(path: Path) -> list[Unsupported]:
    """One `op [dtype ...]` a line, with # comments. There need be no file."""
    lines = files.read_lines(path, MOST_BYTES, _parse) if path.exists() else []
    return [line for line in lines if line]


def _parse(line: str) -> Unsupported | None:
    if not (words := line.lower().partition("#")[0].replace(",", " ").split()):
        return None
    op, *dtypes = words
    if any(sign in word for word in words for sign in "[]():"):
        raise UsageError("expected no brackets or colon here, as in 'clamp fp16 bf16  # a reason'")
    if other := next((word for word in dtypes if word == "*" or word in OPS), None):
        stray = "remove the stray *, or " if "*" in (op, other) else ""
        raise UsageError(f"{op!r} and {other!r} both read as ops; {stray}give each its own line")
    if op == "*" and not dtypes:
        raise UsageError("a * alone would excuse everything; add the dtypes, as in '* bf16'")
    check_dtypes(dtypes)
    return Unsupported(op if op == "*" else find_op(op).name, tuple(dtypes))
