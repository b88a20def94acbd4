"""The command line."""

import argparse
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from opconform import files
from opconform.errors import UsageError
from opconform.ops import OPS
from opconform.report import html
from provenance import ROOT
from sitegen import benchmarks, clauses, navigation, ops, peers, plots, results, trust
from sitegen.coverage import Coverage
from sitegen.reports import Reports
from sitegen.text import render


def generated(reports: Reports) -> Iterator[tuple[str, str]]:
    """Each file's name and text."""
    coverage = Coverage(reports)
    yield from coverage.files()
    for op in OPS.values():
        yield f"ops/{op.name}.md", ops.page(op, reports)
        yield f"clauses/{op.name}.md", clauses.page(op, reports, coverage)
    yield from results.files(reports)
    yield from peers.files(reports)
    yield "trust.md", trust.page(reports)
    timings = {name: reports.read(name) for name in ("bench", "bench-avx2", "bench-cuda")}
    yield "benchmarks.md", benchmarks.page(*timings.values())
    for name, record in timings.items():
        if cells := benchmarks.timed(record):
            yield f"{name}.svg", plots.speedups(cells)
    yield "suite-speed.md", benchmarks.suite_page(reports.read("suite-speed"))
    yield "bounds.svg", plots.bounds()
    yield "report.css", html.stylesheet()
    # mkdocs.yml and the home page include these. A dotfile is not published by itself.
    yield ".nav.yml", navigation.settings()
    yield ".ops.html", render("home_ops.html.jinja")
    yield ".results.html", render("home_results.html.jinja", runs=reports.implementations)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("sitegen", description="Write docs/generated/.")
    parser.add_argument("--root", type=Path, default=ROOT, help="holds docs/ and reports/")
    root = parser.parse_args(argv).root
    folder = root / "docs/generated"
    try:
        texts = dict(generated(Reports(root)))
        shutil.rmtree(folder, ignore_errors=True)
        for name, text in texts.items():
            files.write(folder / name, text.encode(errors="backslashreplace"))
    except UsageError as error:
        print(f"sitegen: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
