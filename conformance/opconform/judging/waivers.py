"""Failures that a porter expects, each with a reason."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opconform import files
from opconform.errors import UsageError
from opconform.judging.verdicts import KINDS, Result
from opconform.numerics.formats import FORMATS
from opconform.ops import CLAUSES, OPS, unknown
from opconform.spec import label

MOST_BYTES = 2**20
_LINE = re.compile(
    r"(?P<pattern>[^\s:#\[]+)\s*(?:\[(?P<scope>[^\]]*)\])?\s*(?P<separator>[:#]?)\s*(?P<reason>.*)"
)
_DTYPE = re.compile(r"((b?fp?|b?float|u?int)\d+(-|$))+|half|float|double")
"""As anyone might spell one, not only as we do."""


@dataclass(frozen=True)
class Waiver:
    pattern: str
    dtypes: frozenset[str]
    """Whole combinations such as fp32-bf16, or dtypes of the first argument. Empty means any."""
    kinds: frozenset[str]
    reason: str

    def matches(self, result: Result) -> bool:
        in_dtype = not self.dtypes or bool({result.dtypes[0], label(result.dtypes)} & self.dtypes)
        return in_dtype and fnmatch.fnmatchcase(result.clause, self.pattern)


def read(path: Path) -> list[Waiver]:
    """One `pattern [dtype or kind, ...]: reason` a line, or a # comment."""
    return files.read_lines(path, MOST_BYTES, _parse)


def check_dtypes(names: Iterable[str]) -> None:
    """Each must name a dtype, or a combination that some op has."""
    combinations = (each for op in OPS.values() for each in op.all_dtypes)
    known = {*FORMATS, *map(label, combinations)}
    if strange := set(names) - known:
        raise unknown("dtype", min(strange), known)


def _parse(line: str) -> Waiver:
    if not (match := _LINE.fullmatch(line)):
        raise UsageError("expected a clause id or pattern, a colon and a reason")
    pattern, reason = match["pattern"].lower(), match["reason"]
    if "," in pattern:
        raise UsageError(f"{pattern!r} has a comma; give each pattern a line of its own")
    if pattern in OPS:
        raise UsageError(f"{pattern} is an op; name one of its clauses, or all as '{pattern}.*'")
    if not fnmatch.filter(CLAUSES, pattern):
        raise unknown("clause", pattern, CLAUSES)
    if not reason:
        raise UsageError(f"{pattern} needs a reason, as in '{pattern}: the hardware has none'")
    if match["separator"]:
        _check_reason(pattern, reason)
    else:
        _check_missing_colon(pattern, reason, bracketed=match["scope"] is not None)
    return Waiver(pattern, *_scope(match["scope"]), reason)


def _scope(text: str | None) -> tuple[frozenset[str], frozenset[str]]:
    """The dtypes and the kinds of failure between the brackets."""
    names = frozenset(re.findall(r"[^\s,]+", (text or "").lower()))
    if text is not None and not names:
        raise UsageError("empty brackets may mean no dtype or all; name the dtypes, or drop them")
    dtypes = names.difference(KINDS)
    try:
        check_dtypes(dtypes)
    except UsageError as error:
        raise UsageError(f"{error} Brackets hold dtypes and these: {', '.join(KINDS)}.") from None
    return dtypes, names - dtypes or frozenset({"value"})


def _words(text: str) -> list[str]:
    return [word.rstrip(".") for word in re.findall(r"[\w*][\w*?.-]*", text.lower())]


def _is_pattern(word: str) -> bool:
    return word in OPS or bool(fnmatch.filter(CLAUSES, word))


def _refuse_scope_in(words: Sequence[str], pattern: str) -> None:
    """These words stand where they may be meant to narrow the waiver, which they would not."""
    if other := next(filter(_is_pattern, words), None):
        stray = "remove the stray *, or " if "*" in (pattern, other) else ""
        raise UsageError(
            f"{pattern!r} and {other!r} both read as patterns; {stray}give each a line of its own"
        )
    if dtypes := ", ".join(filter(_DTYPE.fullmatch, words)):
        raise UsageError(
            f"{dtypes} may be a dtype or part of the reason; dtypes go in one pair of brackets "
            f"before the colon, as in '{pattern} [{dtypes}]: the reason'"
        )


def _check_missing_colon(pattern: str, rest: str, bracketed: bool) -> None:
    """The colon may be left out only before plain prose."""
    before, *after = re.split(r":(?!//)", rest, maxsplit=1)
    if rest.startswith("[") and "]" not in before:
        raise UsageError("the [ is not closed; put a ] before the colon")
    _refuse_scope_in(_words(before), pattern)
    if after or rest.startswith("["):
        raise UsageError(
            f"{before.strip()!r} stands before the colon, where only a pattern and one pair of "
            f"brackets may, as in '{pattern} [fp16, crash]: the reason'"
        )
    if not (pattern.strip("*") or bracketed):
        raise UsageError(f"the * may be a bullet; remove it, or to waive all write '*: {rest}'")


def _check_reason(pattern: str, reason: str) -> None:
    """Prose may speak of dtypes and clauses, but a bare list of them is out of place."""
    opening = re.split(r"[:#;)\]]|\s-+\s", reason)[0]
    for part in (opening, *re.findall(r"\[([^][]*)\]", reason)):
        words = [word for word in _words(part) if word not in ("and", "for", "in", "only", "or")]
        if all(_DTYPE.fullmatch(word) or _is_pattern(word) for word in words):
            _refuse_scope_in(words, pattern)


def covering(waivers: Sequence[Waiver], result: Result, kind: str | None) -> Waiver | None:
    return next((each for each in waivers if kind in each.kinds and each.matches(result)), None)


def apply(waivers: Sequence[Waiver], result: Result) -> None:
    if result.status != "failed":
        return
    if waiver := covering(waivers, result, result.kind):
        result.status, result.reason = "xfailed", waiver.reason
    elif any(each.matches(result) for each in waivers):
        result.failure.append(f"Its waiver does not cover this kind of failure: [{result.kind}].")


def notes(waivers: Sequence[Waiver], results: Sequence[Result]) -> Iterator[str]:
    """On each waiver that is not needed, or that waived more than its reason speaks of."""
    for waiver in waivers:
        matched = [result for result in results if waiver.matches(result)]
        statuses = {result.status for result in matched}
        if "passed" in statuses and not statuses & {"xfailed", "failed"}:
            yield f"The waiver for {waiver.pattern} is not needed: it now passes."
        named = [word for word in _words(waiver.reason) if word in FORMATS]
        waived = (r for r in matched if (r.status, r.reason) == ("xfailed", waiver.reason))
        others = dict.fromkeys(label(r.dtypes) for r in waived if not {*r.dtypes} & {*named})
        if named and others and not waiver.dtypes:
            yield (
                f"The waiver for {waiver.pattern} speaks of {named[0]} but also waived "
                f"{', '.join(others)}. To narrow it, write [{named[0]}] before the colon."
            )
