"""The coverage pages, and the links between their lines and the clauses."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import provenance
from opconform import files
from opconform.report.coverage import exports, model, pages
from sitegen.reports import Reports
from sitegen.text import clause_url, download, render


def _stem(path: str) -> str:
    """All the pages lie in one folder, and a name in a link needs no quoting."""
    return "".join(c if c.isalnum() or c in "._" else "-" for c in path).lstrip(".")


def _runs(numbers: Sequence[int], measured: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The first and last of each run of lines that no other measured line breaks."""
    for ran, group in itertools.groupby(measured, set(numbers).__contains__):
        if ran:
            lines = list(group)
            yield lines[0], lines[-1]


class Coverage:
    def __init__(self, reports: Reports) -> None:
        self.root, self.record = reports.root, reports.read("coverage")
        self.suite = reports.read("suite-coverage")
        self.counts = model.Coverage.read(self.record.path) if self.record else model.Coverage()

    def lines_of(self, clause: str) -> Iterator[tuple[str, str, str]]:
        """For a page in clauses/: each file that a clause ran, a link into it, and the lines."""
        for path, numbers in self.counts.lines_of(clause).items():
            runs = list(_runs(numbers, sorted(self.counts.files[path].lines)))
            url = f"../coverage/{_stem(path)}.html?clause={clause}#L{runs[0][0]}"
            yield path, url, ", ".join(f"{a}–{b}" if a < b else str(a) for a, b in runs)

    def _listing(self, path: str) -> str:
        source, file = self.root / path, self.counts.files[path]
        text = files.read_text(source, pages.MOST_SOURCE_BYTES) if source.exists() else ""
        # A stale report may count lines that are gone, and links to them must still resolve.
        text += "\n" * (max(file.lines, default=0) - text.count("\n"))
        return render(
            "listing.md.jinja",
            record=self.record,
            path=Path(path),
            emulated=file.group == "cuda" and source.suffix != ".py",
            title=_stem(Path(path).name),
            listing=pages.listing(path, file, text, lambda clause: clause_url(clause, "../")),
        )

    def _summary_is_stale(self) -> bool:
        """Of docs/coverage-summary.md, which `make record` writes with a digest of the sources."""
        summary, sources = self.root / "docs/coverage-summary.md", provenance.MEASURED
        if not all(path.exists() for path in (summary, *map(self.root.joinpath, sources))):
            return True
        return f"`{provenance.digest(sources, self.root)[:12]}`" not in summary.read_text("utf-8")

    def files(self) -> Iterator[tuple[str, str]]:
        yield from ((asset.name, asset.read_text(encoding="utf-8")) for asset in pages.ASSETS)
        summary = pages.summary(
            self.counts, lambda path: f"{_stem(path)}.html", exports.available()
        )
        index = render("coverage.md.jinja", record=self.record, summary=summary, suite=self.suite)
        yield "coverage/index.md", index
        yield ".summary.html", render("summary_notice.html.jinja", stale=self._summary_is_stale())
        for path in self.counts.files:
            yield f"coverage/{_stem(path)}.md", self._listing(path)
        if self.record:
            with tempfile.TemporaryDirectory() as folder:
                for name in exports.export(self.record.path, Path(folder), self.root).values():
                    yield from download(f"coverage/{name}", Path(folder, name).read_text("utf-8"))
