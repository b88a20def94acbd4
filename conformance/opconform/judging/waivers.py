"""Failures that a porter expects, each with a reason."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from opconform import files
from opconform.errors import UsageError
from opconform.judging.verdicts import Result
from opconform.numerics.formats import FORMATS
from opconform.ops import CLAUSES, OPS, unknown
from opconform.spec import label

MOST_BYTES = 2**20
_DTYPES = {*FORMATS, *(label(each) for op in OPS.values() for each in op.dtypes + op.more_dtypes)}
_LINE = re.compile(
    r"(?P<pattern>[^\s:#\[]+)\s*(?:\[(?P<dtypes>[^\]]*)\])?\s*[:#]?\s*(?P<reason>.*)"
)


@dataclass(frozen=True)
class Waiver:
    pattern: str
    dtypes: frozenset[str]
    """Whole combinations such as fp32-bf16, or dtypes of the first argument. Empty means any."""
    reason: str

    def covers(self, result: Result) -> bool:
        in_dtype = not self.dtypes or bool({result.dtypes[0], label(result.dtypes)} & self.dtypes)
        return in_dtype and fnmatch.fnmatchcase(result.clause, self.pattern)


def read(path: Path) -> list[Waiver]:
    """One `pattern [dtype, ...]: reason` a line, or a # comment. The dtypes may be left out."""
    return files.read_lines(path, MOST_BYTES, _parse)


def check_dtypes(names: Iterable[str]) -> None:
    """Each must name a dtype, or a combination that some op has."""
    if strange := set(names) - _DTYPES:
        raise unknown("dtype", min(strange), _DTYPES)


def _parse(line: str) -> Waiver:
    if not (match := _LINE.fullmatch(line)):
        raise UsageError("expected a clause id or pattern, a colon and a reason")
    pattern = match["pattern"].lower()
    dtypes = frozenset(re.findall(r"[^\s,]+", (match["dtypes"] or "").lower()))
    if not fnmatch.filter(CLAUSES, pattern):
        raise unknown("clause", pattern, CLAUSES)
    check_dtypes(dtypes)
    if not match["reason"] or match["reason"].startswith("["):
        raise UsageError(f"{pattern} needs a reason, as in '{pattern}: the hardware has none'")
    return Waiver(pattern, dtypes, match["reason"])


def apply(waivers: Sequence[Waiver], result: Result) -> None:
    reasons = (waiver.reason for waiver in waivers if waiver.covers(result))
    if result.status == "failed" and (reason := next(reasons, None)):
        result.status, result.reason = "xfailed", reason


def needless(waivers: Sequence[Waiver], results: Sequence[Result]) -> list[str]:
    """A note for each waiver whose clauses ran and all passed."""
    notes = []
    for waiver in waivers:
        statuses = {result.status for result in results if waiver.covers(result)}
        if "passed" in statuses and "xfailed" not in statuses:
            notes.append(f"The waiver for {waiver.pattern} is not needed: it now passes.")
    return notes
