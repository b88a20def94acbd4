"""A folder of coverage pages that need no site around them."""

import hashlib
from pathlib import Path
from urllib.parse import quote

from opconform import files
from opconform.report.coverage import exports, pages
from opconform.report.coverage.model import Coverage


def write(coverage: Coverage, root: Path, folder: Path, title: str) -> Path:
    """Gives the first page. The paths of `coverage` start at `root`."""
    report, index = folder / "coverage.json", folder / "index.html"
    coverage.write(report)
    for asset in pages.ASSETS:
        files.write(folder / asset.name, asset.read_bytes())
    for path, file in coverage.files.items():
        # Old C files often hold a stray Latin-1 letter.
        text = files.read_text(root / path, pages.MOST_SOURCE_BYTES, errors="replace")
        listing = pages.listing(path, file, text)
        _page(folder / page_name(path), title=path, index_title=title, listing=listing)
    downloads = exports.export(report, folder, root)
    summary = pages.summary(coverage, lambda path: quote(page_name(path)), downloads)
    _page(index, title=title, summary=summary, downloads=downloads)
    return index


def page_name(path: str) -> str:
    return f"{Path(path).name[-100:]}.{hashlib.sha256(ascii(path).encode()).hexdigest()[:8]}.html"


def _page(path: Path, **values: object) -> None:
    page = pages.TEMPLATES.render("coverage/page.html.jinja", **values)
    files.write(path, page.encode(errors="backslashreplace"))
