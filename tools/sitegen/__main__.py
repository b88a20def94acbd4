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
from sitegen.text import document


def generated(reports: Reports) -> Iterator[tuple[str, str]]:
    """Each file's name and text."""
    coverage = Coverage(reports)
    yield from coverage.files()
    for op in OPS.values():
        yield f"ops/{op.name}.md", document(ops.page(op, reports))
        yield f"clauses/{op.name}.md", document(clauses.page(op, reports, coverage), searched=False)
    yield "results.md", document(results.page(reports.implementations), wide=True)
    yield "peers.md", document(peers.page(reports))
    yield "trust.md", document(trust.page(reports))
    timings = {name: reports.read(name) for name in ("bench", "bench-cuda")}
    yield "benchmarks.md", document(benchmarks.page(*timings.values()))
    for name, record in timings.items():
        if cells := benchmarks.timed(record):
            yield f"{name}.svg", plots.speedups(cells)
    yield "bounds.svg", plots.bounds()
    yield "report.css", html.stylesheet()
    # mkdocs.yml and the home page include these. A dotfile is not published by itself.
    yield ".nav.yml", navigation.settings()
    yield ".ops.html", document([ops.overview("generated/")])
    yield ".results.html", document([results.overview(reports.implementations, "generated/")])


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
