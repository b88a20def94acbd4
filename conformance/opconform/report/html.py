"""Results as HTML: the badges and tables of the site, and a page for one port."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import resources

from opconform.judging.verdicts import Result, overall, tally
from opconform.numerics.formats import FORMATS
from opconform.ops import CLAUSES
from opconform.report.markup import (
    Content,
    Html,
    bullets,
    folded,
    joined,
    markup,
    table,
    tag,
    whole_page,
)
from opconform.report.results import Report
from opconform.report.terminal import WORDS, counted, printable, remarks
from opconform.spec import label

BADGES = {
    "passed": ("✓", "Every call conformed."),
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


def badge(kind: str, text: str = "") -> Html:
    return tag(f"span.status.{kind.replace(' ', '-')}", f"{BADGES[kind][0]} {text or kind}")


def legend() -> Html:
    rows = ([badge(kind), meaning] for kind, (_, meaning) in BADGES.items())
    counts = """A count such as 20/22 says how many of a cell's results, one for each clause and
    combination of dtypes, have the status shown. The worst status stands for a cell."""
    return folded("What the statuses mean", table(["Status", "Meaning"], rows), tag("p", counts))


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

    def verdict(self, results: Sequence[Result]) -> Html:
        """One badge for some of its results. An emulated or stale pass never looks like a pass."""
        status = overall(results)
        word, count = WORDS.get(status, status), tally(results)[status]
        marks = ["emulated"] * self.emulated + ["stale"] * self.stale if word != "not run" else []
        kind = marks[-1] if marks and status == "passed" else word
        share = tag("small", f" {count}/{len(results)}") if count < len(results) else None
        return tag("span.verdict", badge(kind, ", ".join([word, *marks])), share)

    def cell(self, op: str, dtype: str) -> Html:
        """The verdict on an op, by the dtype of its first argument."""
        return self.verdict([result for result in self.of[op] if result.dtypes[:1] == [dtype]])


def first_dtypes(combinations: Iterable[Sequence[object]]) -> list[str]:
    firsts = dict.fromkeys(label(dtypes[:1]) for dtypes in combinations)
    return [name for name in FORMATS | firsts if name in firsts]


def by_dtype(heading: str, rows: Sequence[tuple[Content, Run, str]]) -> Html:
    """A column for each dtype, and a row for each title, run and op."""
    asked: defaultdict[str, set[str]] = defaultdict(set)
    for _, run, op in rows:
        asked[op].update(first_dtypes(result.dtypes for result in run.of[op]))
    dtypes = first_dtypes([name] for names in asked.values() for name in names)
    if not dtypes:
        return tag("p", badge("not run"))
    body = (
        [title, *(run.cell(op, name) if name in asked[op] else "" for name in dtypes)]
        for title, run, op in rows
    )
    return table([heading, *dtypes], body)


def failure(result: Result) -> Html:
    return tag("pre.failure", "\n".join(map(printable, result.failure)))


def conditions(report: Report) -> Html:
    """What a reader of the verdicts must also know."""
    declaration = report.declaration
    lines = [
        f"Not run: {declaration.unavailable}"
        if declaration.unavailable
        else f"{counted(report.results)}. Runs on: {declaration.runs_on}.",
        f"Profile {report.profile}, seed {report.seed}, {report.seconds:.0f} s, "
        f"on {report.date} with opconform {report.opconform}.",
        *[f"Judged only within LIMITS = {declaration.limits}."] * bool(declaration.limits),
        *([] if declaration.unavailable else remarks(report)),
    ]
    return bullets(lines)


def _sentence(result: Result) -> str:
    """A file from another version may name a clause that this one lacks."""
    return CLAUSES[result.clause].sentence if result.clause in CLAUSES else ""


def _failed(run: Run, result: Result) -> Html:
    title = tag("code", f"{result.clause} [{label(result.dtypes)}]")
    return markup(
        tag("h3", run.verdict([result]), " ", title),
        tag("p", _sentence(result)),
        failure(result),
        tag("p", "Waived: ", result.reason) if result.status == "xfailed" else None,
        tag("p", "Saved as ", tag("code", result.failure_file)) if result.failure_file else None,
    )


def _clauses(run: Run, op: str) -> Html:
    rows: list[list[Content]] = [
        [tag("code", r.clause), label(r.dtypes), run.verdict([r]), r.calls, r.reason]
        for r in run.of[op]
    ]
    summary = [tag("code", op), ": ", counted(run.of[op])]
    return folded(summary, table(["Clause", "Dtypes", "Status", "Calls", "Note"], rows))


def page(report: Report) -> str:
    """One file that needs no other, and no script."""
    run = Run(report.port, report)
    ops = list(dict.fromkeys(result.op for result in report.results))
    failed = [r for status in ("failed", "xfailed") for r in report.results if r.status == status]
    style = tag("style", Html(stylesheet()))
    body = [
        tag("h1", report.port),
        tag("p", run.verdict(report.results)),
        conditions(report),
        by_dtype("Op", [(tag("code", op), run, op) for op in ops]),
        legend(),
        [tag("h2", "Failures"), (_failed(run, result) for result in failed)] if failed else None,
        tag("h2", "Every clause"),
        (_clauses(run, op) for op in ops),
    ]
    return whole_page(f"{report.port}: opconform", style, joined(Html("\n"), body), "report")
