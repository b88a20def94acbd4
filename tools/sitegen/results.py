"""The results of our own implementations."""

from collections.abc import Iterator, Sequence

from opconform.ops import OPS
from opconform.report.html import Run, conditions, first_dtypes, legend
from opconform.report.markup import Content, Html, table, tag
from sitegen.reports import notice
from sitegen.text import Blocks, link, op_link


def matrix(runs: Sequence[Run]) -> Html:
    """Op and dtype against port."""

    def rows() -> Iterator[list[Content]]:
        for op in OPS.values():
            dtypes = first_dtypes(op.dtypes)
            for dtype in dtypes:
                name = [tag("th", op_link(op.name), rowspan=len(dtypes))] * (dtype == dtypes[0])
                yield [*name, dtype, *(run.cell(op.name, dtype) for run in runs)]

    return table(["Op", "Dtype", *(run.name for run in runs)], rows())


def _where(run: Run) -> str:
    if run.report is None:
        return "no report"
    return run.report.declaration.unavailable or run.report.declaration.runs_on


def overview(runs: Sequence[Run], up: str = "") -> Html:
    rows = (
        [link(f"{up}results.html#run-{place}", run.name), run.verdict(run.results), _where(run)]
        for place, run in enumerate(runs)
    )
    return table(["Implementation", "Verdict", "Runs on"], rows)


def page(runs: Sequence[Run]) -> Blocks:
    yield "# Results"
    yield """`make conformance` judges the three implementations in `refops` like any other port.
    The front, which checks arguments and resizes outputs, is judged as a library. A dtype here is
    that of an op's first argument."""
    yield legend()
    yield matrix(runs)
    yield "## The runs"
    for place, run in enumerate(runs):
        yield f"### {run.name} {{ #run-{place} }}"
        yield conditions(run.report) if run.report else notice(None, "make conformance")
