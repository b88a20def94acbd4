"""A folder of coverage pages that need no site around them."""

import hashlib
from pathlib import Path
from urllib.parse import quote

from opconform import files
from opconform.report.coverage import exports, pages
from opconform.report.coverage.model import Coverage
from opconform.report.markup import Content, Html, tag, whole_page


def write(coverage: Coverage, root: Path, folder: Path, title: str) -> Path:
    """Gives the first page. The paths of `coverage` start at `root`."""
    report, index = folder / "coverage.json", folder / "index.html"
    coverage.write(report)
    for asset in pages.ASSETS:
        files.write(folder / asset.name, asset.read_bytes())
    for path, file in coverage.files.items():
        # Old C files often hold a stray Latin-1 letter.
        text = files.read_text(root / path, pages.MOST_SOURCE_BYTES, errors="replace")
        back = tag("p", tag("a", title, href=index.name))
        _page(folder / page_name(path), path, back, Html(pages.listing(path, file, text)))
    downloads = exports.export(report, folder, root) if exports.available() else {}
    summary = pages.summary(coverage, lambda path: quote(page_name(path)), downloads)
    hint = None if downloads else tag("p", "With gcovr installed, Cobertura and LCOV come too.")
    _page(index, title, Html(summary), hint)
    return index


def page_name(path: str) -> str:
    return f"{Path(path).name[-100:]}.{hashlib.sha256(ascii(path).encode()).hexdigest()[:8]}.html"


def _page(path: Path, title: str, *content: Content) -> None:
    style, script = (asset.name for asset in pages.ASSETS)
    head = [Html(f'<link rel="stylesheet" href="{style}">'), tag("script", src=script)]
    page = whole_page(title, head, [tag("h1", title), content], "cov-page")
    files.write(path, page.encode(errors="backslashreplace"))
