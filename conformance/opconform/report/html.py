"""Results as HTML: what the badges and tables of the site show, and a page for one port."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import resources

from opconform.judging.verdicts import Result, overall, tally
from opconform.numerics.formats import FORMATS
from opconform.ops import CLAUSES
from opconform.report.results import Report
from opconform.report.templating import Templates
from opconform.report.terminal import WORDS, counted, printable, remarks
from opconform.spec import label

BADGES = {
    "passed": ("✓", "Every call conformed."),
    "in part": ("◐", "The clauses that ran passed, and others did not run."),
    "failed": ("✗", "A call broke the clause."),
    "waived": ("!", "It failed, and a waiver gives the reason."),
    "unsupported": ("⊘", "The port turns these dtypes down."),
    "not run": ("○", "Nothing was judged, so it says nothing either way."),
    "emulated": ("≈", "GPU code that ran on a CPU. It is not a GPU result."),
    "stale": ("↻", "The sources have changed since the result was recorded."),
}
"""Each status has its own sign, word and outline, so none depends on colour."""


def stylesheet() -> str:
    return (resources.files(__package__) / "report.css").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Verdict:
    badge: str
    words: str
    count: int
    """How many of the results have the status shown."""
    total: int


@dataclass(frozen=True)
class Run:
    """A port's results under the name that a table gives it. With no report it was not run."""

    name: str
    report: Report | None = None
    stale: bool = False

    @property
    def emulated(self) -> bool:
        return self.report is not None and self.report.declaration.runs_on == "emulated"

    @property
    def results(self) -> list[Result]:
        return self.report.results if self.report else []

    @cached_property
    def of(self) -> defaultdict[str, list[Result]]:
        """The results of an op, or of a clause."""
        groups = defaultdict(list)
        for result in self.results:
            groups[result.op].append(result)
            groups[result.clause].append(result)
        return groups

    def verdict(self, results: Sequence[Result]) -> Verdict:
        """One badge for some results. A partial, emulated or stale pass never looks like a pass."""
        status = overall(results)
        word, count = WORDS.get(status, status), tally(results)[status]
        marks = ["emulated"] * self.emulated + ["stale"] * self.stale if word != "not run" else []
        badge = word
        if status == "passed" and count < len(results):
            badge, word = "in part", "passed in part"
        if status == "passed" and marks:
            badge = marks[-1]
        return Verdict(badge, ", ".join([word, *marks]), count, len(results))

    def in_cell(self, op: str, dtype: str) -> list[Result]:
        """The results of an op, by the dtype of its first argument."""
        return [result for result in self.of[op] if result.dtypes[:1] == [dtype]]

    def cell(self, op: str, dtype: str) -> Verdict:
        return self.verdict(self.in_cell(op, dtype))


def exceptions(results: Sequence[Result]) -> dict[str, list[str]]:
    """The clauses behind a verdict that did not pass, by status. A reason goes with `not run`."""
    found = defaultdict[str, dict[str, None]](dict)
    if overall(results) not in ("unsupported", "not_run"):
        for each in (result for result in results if result.status != "passed"):
            why = f" ({each.reason})" if each.status == "not_run" and each.reason else ""
            found[WORDS.get(each.status, each.status) + why][each.clause] = None
    return {status: list(clauses) for status, clauses in found.items()}


def first_dtypes(combinations: Iterable[Sequence[object]]) -> list[str]:
    firsts = dict.fromkeys(label(dtypes[:1]) for dtypes in combinations)
    return [name for name in FORMATS | firsts if name in firsts]


def asked_dtypes(runs: Sequence[Run], ops: Sequence[str]) -> list[str]:
    """The first dtypes in which any of these runs has a result for any of these ops."""
    return first_dtypes(result.dtypes for run in runs for op in ops for result in run.of[op])


TEMPLATES = Templates(
    {"BADGES": BADGES, "CLAUSES": CLAUSES, "exceptions": exceptions}
    | {helper.__name__: helper for helper in (asked_dtypes, counted, label, printable, remarks)}
)


def page(report: Report) -> str:
    """One file that needs no other, and no script."""
    run = Run(report.port, report)
    ops = list(dict.fromkeys(result.op for result in report.results))
    failed = [r for status in ("failed", "xfailed") for r in report.results if r.status == status]
    return TEMPLATES.render(
        "report.html.jinja", title=report.port, run=run, ops=ops, failed=failed, css=stylesheet()
    )
