"""The coverage pages, and the links between their lines and the clauses."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from opconform import files
from opconform.report.coverage import exports, model, pages
from opconform.report.html import badge
from opconform.report.markup import Content, Html, joined, table, tag
from sitegen.reports import Reports, notice
from sitegen.text import Blocks, clause_url, document, link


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
        self.counts = model.Coverage.read(self.record.path) if self.record else model.Coverage()

    def _ranges(self, clause: str, path: str, numbers: Sequence[int]) -> list[Content]:
        url = f"../coverage/{_stem(path)}.html?clause={clause}"
        runs = list(_runs(numbers, sorted(self.counts.files[path].lines)))
        ranges = (f"{a}–{b}" if a < b else str(a) for a, b in runs)
        return [link(f"{url}#L{runs[0][0]}", path), tag("span.aside", joined(", ", ranges))]

    def lines_of(self, clause: str) -> Content:
        """For a page in clauses/: links to the lines that a clause ran."""
        rows = [self._ranges(clause, *each) for each in self.counts.lines_of(clause).items()]
        if self.record and not rows:
            return tag("p", badge("not run"), " No line was counted under this clause.")
        return [notice(self.record, "make conformance"), rows and table(["File", "Lines"], rows)]

    def _index(self) -> Blocks:
        yield "# Coverage"
        yield """How often each line of `refops` ran, and each branch was taken, under the clauses
        and a few unit tests of its loaders. The counts come from inside the compiled Numba code,
        and from the CUDA source **emulated** on the host, not from a GPU."""
        yield notice(self.record, "make conformance")
        if self.record:
            summary = pages.summary(self.counts, lambda path: f"{_stem(path)}.html", exports.NAMES)
            yield Html(summary)

    def _listing(self, path: str) -> Blocks:
        yield tag("h1", Path(path).name)
        yield tag("p", link("index.html", "Coverage"), " of ", tag("code", path))
        yield notice(self.record, "make conformance")
        source, file = self.root / path, self.counts.files[path]
        text = files.read_text(source, pages.MOST_SOURCE_BYTES) if source.exists() else ""
        # A stale report may count lines that are gone, and links to them must still resolve.
        text += "\n" * (max(file.lines, default=0) - text.count("\n"))
        yield Html(pages.listing(path, file, text, lambda clause: clause_url(clause, "../")))

    def files(self) -> Iterator[tuple[str, str]]:
        yield from ((asset.name, asset.read_text(encoding="utf-8")) for asset in pages.ASSETS)
        yield "coverage/index.md", document(self._index(), wide=True)
        for path in self.counts.files:
            title = _stem(Path(path).name)
            page = document(self._listing(path), searched=False, wide=True, title=title)
            yield f"coverage/{_stem(path)}.md", page
        if self.record:
            with tempfile.TemporaryDirectory() as folder:
                for name in exports.export(self.record.path, Path(folder), self.root).values():
                    yield f"coverage/{name}", Path(folder, name).read_text(encoding="utf-8")
