"""The file in which a porter lists the ops and dtypes that they do not have."""

from dataclasses import dataclass
from pathlib import Path

from opconform import files
from opconform.errors import UsageError
from opconform.numerics.formats import FORMATS
from opconform.ops import OPS, find_op, unknown
from opconform.spec import label
from opconform.vectors.manifest import Entry

FILE_NAME = "unsupported.txt"
MOST_BYTES = 2**20
_DTYPES = {*FORMATS, *(label(each) for op in OPS.values() for each in op.dtypes + op.more_dtypes)}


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
    found = []
    text = files.read_text(path, MOST_BYTES) if path.exists() else ""
    for number, line in enumerate(text.lower().splitlines(), 1):
        if words := line.partition("#")[0].replace(",", " ").split():
            op, *dtypes = words
            try:
                if strange := set(dtypes) - _DTYPES:
                    raise unknown("dtype", min(strange), _DTYPES)
                found.append(Unsupported(op if op == "*" else find_op(op).name, tuple(dtypes)))
            except UsageError as error:
                raise UsageError(f"{path}, line {number}: {error}") from None
    return found
