"""Progress, failures and the closing table, as text."""

import shlex
import sys
import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from opconform.explain.diagnose import clause_about
from opconform.judging.verdicts import STATUSES, Result, overall, tally
from opconform.numerics.formats import FORMATS
from opconform.ops import CLAUSES, SPEC_FILES
from opconform.report.results import Report
from opconform.spec import label

_QUIET_SECONDS = 30
"""After so long, a log gets a line to show that the run goes on."""
_MOST_LISTED = 5
WORDS = {"xfailed": "waived", "not_run": "not run"}


def printable(text: str) -> str:
    """A port's own words cannot move the cursor or forge a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def first_few(items: Sequence[str], separator: str = ", ") -> str:
    more = len(items) - _MOST_LISTED
    return separator.join(items[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def command(*words: str) -> str:
    """One that the user can paste, which knows the same ops as this run."""
    specs = [word for path in SPEC_FILES for word in ("--spec", str(path))]
    return shlex.join(["opconform", *words, *specs])


def failure_text(result: Result, port: str, options: Sequence[str] = (), sentence: str = "") -> str:
    lines = [sentence or CLAUSES[result.clause].sentence, *result.failure]
    own = (key for key in result.limits if "." not in key or key.startswith(f"{result.op}."))
    if limits := {key: result.limits[key] for key in own}:
        lines.append(f"Within LIMITS = {limits}")
    if result.conventions:
        lines.append(f"Judged with {' and '.join(result.conventions)}")
    if result.failure_file:
        lines.append(command("replay", result.failure_file, "--port", port, *options))
    heading = f"FAILED {result.clause} [{label(result.dtypes)}]"
    return "\n  ".join(map(printable, [heading, *lines]))


def _faults(failed: Sequence[Result]) -> Iterator[tuple[Result, list[Result]]]:
    """For one op in one dtype: each failure worth telling, and those that it likely explains."""
    by_name = {CLAUSES[result.clause].name: result for result in failed}
    lead = next((by_name[name] for name in ("formula", "sizes") if name in by_name), None)
    alike = []
    if lead:
        alike = [r for r in failed if r.kind == lead.kind and r.diagnosis in (None, lead.diagnosis)]
        # Of the clauses that show the same, the one whose name says most.
        specific = by_name.get(clause_about(CLAUSES[lead.clause].op, lead.diagnosis))
        if specific and (specific.kind, specific.diagnosis) == (lead.kind, lead.diagnosis):
            lead = specific
        yield lead, [result for result in alike if result is not lead]
    yield from ((result, []) for result in failed if result not in alike)


def failure_texts(
    results: Iterable[Result], port: str, options: Sequence[str] = ()
) -> Iterator[str]:
    """A fault is told once. The other clauses and dtypes that show it are listed under it."""
    by_dtype = defaultdict(list)
    for result in results:
        if result.status == "failed":
            by_dtype[result.op, label(result.dtypes)].append(result)
    by_fault = defaultdict(list)
    for failed in by_dtype.values():
        for lead, alike in _faults(failed):
            by_fault[lead.clause, lead.kind, lead.diagnosis].append((lead, alike))
    for same in by_fault.values():
        lines = [failure_text(same[0][0], port, options)]
        if dtypes := [label(lead.dtypes) for lead, _ in same[1:]]:
            lines.append(_listed("This clause also failed in", dtypes))
        if names := dict.fromkeys(CLAUSES[r.clause].name for _, alike in same for r in alike):
            lines.append(_listed("Also failed, likely for the same reason:", names))
        yield "\n".join(lines)


def _listed(heading: str, names: Iterable[str]) -> str:
    text = f"{heading} {', '.join(names)}."
    return textwrap.fill(
        text, 100, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )


def counted(results: Iterable[Result]) -> str:
    counts = tally(results)
    return ", ".join(
        f"{counts[s]} {WORDS.get(s, s)}" for s in STATUSES if counts[s] or s in STATUSES[:2]
    )


class Progress:
    """One line that is rewritten on a terminal, and a plain line for each op in a log."""

    def __init__(self, port: str, total: int, options: Sequence[str] = ()) -> None:
        self.port, self.total, self.options = port, total, options
        self.live = sys.stdout.isatty()
        self.results: list[Result] = []
        self._printed = time.monotonic()

    def add(self, result: Result) -> None:
        if self.results and self.results[-1].op != result.op:
            self.end_op()
        self.results.append(result)
        line = f"[{len(self.results)}/{self.total}] {result.clause} [{label(result.dtypes)}]"
        if self.live:
            print(f"\r\x1b[K{line[:79]}", end="", flush=True)
        elif time.monotonic() - self._printed > _QUIET_SECONDS:
            self._print(line)

    def end_op(self) -> None:
        latest = [result for result in self.results if result.op == self.results[-1].op]
        for text in failure_texts(latest, self.port, self.options):
            self._print(text + "\n")
        if any(result.status != "not_run" for result in latest):
            self._print(f"{latest[0].op}: {counted(latest)}")
        elif self.live:
            print("\r\x1b[K", end="", flush=True)

    def _print(self, text: str) -> None:
        self._printed = time.monotonic()
        print(("\r\x1b[K" if self.live else "") + text, flush=True)


def _cell(results: Sequence[Result]) -> str:
    if not results:
        return "-"
    status, counts = overall(results), tally(results)
    word = "FAILED" if status == "failed" else WORDS.get(status, status)
    if counts[status] == len(results):
        return word
    return ", ".join(
        f"{counts[s]} {word if s == status else WORDS.get(s, s)}" for s in STATUSES if counts[s]
    )


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def table(results: Sequence[Result]) -> list[str]:
    """Op by the dtype of its first argument."""
    cells = defaultdict(list)
    for result in results:
        cells[result.op, result.dtypes[0]].append(result)
    dtypes = [name for name in FORMATS if any(name == dtype for _, dtype in cells)]
    ops = dict.fromkeys(op for op, _ in cells)
    rows = [
        ["op, by first dtype", *dtypes],
        *([op, *(_cell(cells[op, d]) for d in dtypes)] for op in ops),
    ]
    return aligned(rows)


def remarks(report: Report) -> list[str]:
    """What was waived, left out or not run, and why."""
    absent = dict.fromkeys(r.op for r in report.results if r.op not in report.declaration.ops)
    present = [result for result in report.results if result.op not in absent]
    reasons = Counter((r.status, r.reason) for r in present if r.status in WORDS)
    lines = [f"{count} {WORDS[status]}: {reason}" for (status, reason), count in reasons.items()]
    if absent:
        lines.append(f"Not implemented, so not run: {', '.join(absent)}.")
    if partly := sum(bool(r.reason) for r in report.results if r.status == "passed"):
        lines.append(f"{partly} passed only in part; the JSON says what was left out, and why.")
    return [*lines, *report.declaration.notes, *report.notes]


def summary(report: Report) -> str:
    declaration = report.declaration
    heading = f"{report.port} ({declaration.runs_on}), profile {report.profile}, seed {report.seed}"
    if declaration.limits:
        heading += f", within LIMITS = {declaration.limits}"
    if declaration.claims:
        heading += f", with CLAIMS = {declaration.claims}"
    if declaration.conventions:
        heading += f", following CONVENTIONS = {declaration.conventions}"
    lines = ["", heading]
    present = [result for result in report.results if result.op in declaration.ops]
    lines += [*table(present), ""] if present else []
    lines += remarks(report)
    lines.append(f"{counted(report.results)} in {report.seconds:.1f} s")
    return "\n".join(map(printable, lines))
