"""Coverage as HTML fragments, for a site or for pages that stand alone.

    coverage = Coverage.read(Path("reports/coverage.json"))
    summary(coverage, file_url, downloads={"LCOV": "coverage.lcov"})
    listing(path, coverage.files[path], source_text, clause_url)

Each gives one `<section>`. The page that holds it must load the files in `ASSETS`. Every URL is
used as given, so it is relative to the built page. In a listing, line 12 has the anchor `#L12`, and
`?clause=clamp.formula` marks the lines that this clause ran (`Coverage.lines_of` lists them).
`opconform.report.coverage.exports.export` writes the downloads.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, get_lexer_by_name, get_lexer_for_filename
from pygments.util import ClassNotFound

from opconform.report.coverage.model import Coverage, File, clause_bits, throws, totals
from opconform.report.templating import Templates

ASSETS = [Path(__file__).with_name(name) for name in ("coverage.css", "coverage.js")]
MOST_SOURCE_BYTES = 2**24
TEMPLATES = Templates({"totals": totals, "throws": throws, "commas": "{:,}".format})
Url = Callable[[str], str]
_FORMATTER = HtmlFormatter(nowrap=True)
_LANGUAGES = {".py": "python", ".c": "c", ".h": "c", ".cpp": "cpp", ".cu": "cuda", ".cuh": "cuda"}
"""Pygments takes longer to search for a file's language than to highlight a small file."""


def summary(coverage: Coverage, file_url: Url, downloads: Mapping[str, str] | None = None) -> str:
    """Totals for each group and each file, and the files that were not measured."""
    return TEMPLATES.render(
        "coverage/summary.html.jinja", coverage=coverage, file_url=file_url, downloads=downloads
    )


def listing(path: str, file: File, text: str, clause_url: Url | None = None) -> str:
    """One file's totals, its functions, and its source with the counts of each line."""
    bits = clause_bits([file])
    return TEMPLATES.render(
        "coverage/listing.html.jinja",
        path=path,
        file=file,
        source=((n, code, file.lines.get(n)) for n, code in enumerate(_highlighted(path, text), 1)),
        clauses=list(bits),
        clause_url=clause_url,
        mask=lambda line: line.mask(bits),
        times=_times,
        among=lambda functions, number: any(each.holds(number) for each in functions),
    )


def _highlighted(path: str, text: str) -> list[Markup]:
    """Pygments closes its spans at the end of each line."""
    try:
        if language := _LANGUAGES.get(Path(path).suffix):
            lexer = get_lexer_by_name(language, stripnl=False)
        else:
            lexer = get_lexer_for_filename(path, text, stripnl=False)
    except ClassNotFound:
        lexer = TextLexer(stripnl=False)
    marked: str = highlight(text, lexer, _FORMATTER)
    return Markup(marked.removesuffix("\n")).split("\n")


def _times(count: int) -> str:
    return "✗ never taken" if not count else f"taken {count:,} time{'s' * (count > 1)}"
