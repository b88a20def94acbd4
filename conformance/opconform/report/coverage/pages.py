"""Coverage as HTML fragments, for a site or for pages that stand alone.

    coverage = Coverage.read(Path("reports/coverage.json"))
    summary(coverage, file_url, downloads={"LCOV": "coverage.lcov"})
    listing(path, coverage.files[path], source_text, clause_url)

Each gives one `<div>` with no blank line in it, which Markdown passes through unchanged. The page
that holds it must load the files in `ASSETS`. Every text is escaped, and every URL is used as
given, so it is relative to the built page. In a listing, line 12 has the anchor `#L12`, and
`?clause=clamp.formula` marks the lines that this clause ran (`Coverage.lines_of` lists them).
`opconform.report.coverage.exports.export` writes the downloads.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, get_lexer_for_filename
from pygments.util import ClassNotFound

from opconform.report.coverage.model import Coverage, File, Line, Ratio, Totals, totals
from opconform.report.markup import markup

ASSETS = [Path(__file__).with_name(name) for name in ("coverage.css", "coverage.js")]
MOST_SOURCE_BYTES = 2**24
Url = Callable[[str], str]
_MEASURES = ["Lines", "Branches", "Functions"]


def summary(coverage: Coverage, file_url: Url, downloads: Mapping[str, str] | None = None) -> str:
    """Totals for each group and each file, and the files that were not measured."""
    whole = "All measured files" if coverage.not_measured else "All files"
    groups = {**coverage.groups(), whole: coverage.totals()}
    parts = [_table(["Part", *_MEASURES], (_row(markup(n), sums) for n, sums in groups.items()))]
    if coverage.not_measured:
        reasons = coverage.not_measured.items()
        items = "".join(f"<li><code>{markup(p)}</code>: {markup(why)}</li>" for p, why in reasons)
        parts.append(f'<div class="cov-apart"><b>Not measured</b><ul>{items}</ul></div>')
    rows = (
        _row(_link(path, file_url(path)), totals([file])) for path, file in coverage.files.items()
    )
    parts.append(_table(["File", *_MEASURES], rows, sortable=True))
    if downloads:
        parts.append(f"<p>Download: {', '.join(_link(*each) for each in downloads.items())}</p>")
    return _fragment(parts)


def listing(path: str, file: File, text: str, clause_url: Url | None = None) -> str:
    """One file's totals, its functions, and its source with the counts of each line."""
    clauses = sorted(set().union(*(line.clauses for line in file.lines.values())))
    bit = {clause: 1 << place for place, clause in enumerate(clauses)}
    rows = (
        _source_row(number, file.lines.get(number), code, bit)
        for number, code in enumerate(_highlighted(path, text), 1)
    )
    return _fragment(
        [
            _table(["File", *_MEASURES], [_row(markup(path), totals([file]))]),
            _functions(file),
            _toolbar(file.misses(), clauses, clause_url),
            _table(["Line", "Branch", "Exec", "Source"], rows, kind="cov-source"),
            '<p class="cov-key">✗ never ran. ◐ has a branch that was never taken. '
            "Click a Branch figure for its counts, and an Exec figure for its clauses. "
            "Each condition has two branches: in Python, true and then false; in C, in gcov's "
            "order.</p>",
        ]
    )


def _link(text: str, url: str) -> str:
    return f'<a href="{markup(url)}">{markup(text).replace("/", "/<wbr>")}</a>'


def _fragment(parts: Iterable[str]) -> str:
    return f'<div class="cov" data-search-exclude>{"".join(parts)}</div>'


def _table(
    headings: Sequence[str], rows: Iterable[str], sortable: bool = False, kind: str = "cov-totals"
) -> str:
    cell = '<th><button class="cov-sort">{}</button></th>' if sortable else "<th>{}</th>"
    head, body = "".join(map(cell.format, headings)), "\n".join(rows)
    table = f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="cov-scroll">{table}</div>'


def _bar(ratio: Ratio) -> str:
    if not ratio.total:
        return '<td data-value="2">–</td>'
    share, whole = ratio.covered / ratio.total, ratio.covered == ratio.total
    return (
        f'<td data-value="{share:.6f}"><b>{"" if whole else "✗ "}{ratio.percent}</b> '
        f"<small>{ratio.covered}/{ratio.total}</small>"
        f'<span class="cov-bar"><i style="width:{share:.1%}"></i></span></td>'
    )


def _row(name: str, sums: Totals) -> str:
    return f"<tr><td>{name}</td>{''.join(map(_bar, sums))}</tr>"


def _functions(file: File) -> str:
    rows = []
    for function, calls in sorted(file.functions.items()):
        sums, name = totals([file.within(function)]), _link(function.name, f"#L{function.first}")
        cells = f'<td data-value="{calls}">{calls:,}</td>{_bar(sums.lines)}{_bar(sums.branches)}'
        rows.append(f"<tr><td>{name}</td>{cells}</tr>")
    table = _table(["Function", "Calls", "Lines", "Branches"], rows, sortable=True)
    return f"<details><summary>Functions ({len(rows)})</summary>{table}</details>" if rows else ""


def _toolbar(misses: Sequence[int], clauses: Sequence[str], clause_url: Url | None) -> str:
    """Each clause stands here once. The script builds each line's list from these options."""
    jump = (
        f'<a class="cov-next" href="#L{misses[0]}">Next miss ({len(misses)})</a>'
        if misses
        else "<span>✓ Nothing missed</span>"
    )
    options = "".join(
        f'<option data-url="{markup(clause_url(c)) if clause_url else ""}">{markup(c)}</option>'
        for c in clauses
    )
    choice = f'<label>Mark the lines of <select><option value="">no clause</option>{options}'
    return f'<div class="cov-tools">{jump}{f"{choice}</select></label>" if clauses else ""}</div>'


def _highlighted(path: str, text: str) -> list[str]:
    """Pygments closes its spans at the end of each line."""
    try:
        lexer = get_lexer_for_filename(path, text, stripnl=False)
    except ClassNotFound:
        lexer = TextLexer(stripnl=False)
    marked: str = highlight(text, lexer, HtmlFormatter(nowrap=True))
    return marked.removesuffix("\n").split("\n")


def _times(count: int) -> str:
    return "✗ never taken" if not count else f"taken {count:,} time{'s' * (count > 1)}"


def _source_row(number: int, line: Line | None, code: str, bit: Mapping[str, int]) -> str:
    kind, branch, count = "", "", ""
    if line:
        kind = "cov-miss" if not line.count else "cov-part" if line.missed else "cov-hit"
        count = f"{line.count:,}" if line.count else "✗ 0"
        if line.count and bit:
            mask = sum(bit[clause] for clause in line.clauses)
            count = f'<button data-clauses="{mask:x}" aria-expanded="false">{count}</button>'
    if line and line.taken:
        ratio, partial = Ratio.of(line.taken), kind == "cov-part"
        items = "".join(f"<li>Branch {n} {_times(c)}</li>" for n, c in enumerate(line.taken))
        label = f"{'◐ ' * partial}{ratio.covered}/{ratio.total}"
        branch = f'<button data-branches aria-expanded="{str(partial).lower()}">{label}</button>'
        code += f'<ul class="cov-taken"{" hidden" * (not partial)}>{items}</ul>'
    cells = [f'<a href="#L{number}">{number}</a>', branch, count, code]
    return f'<tr id="L{number}" class="{kind}"><td>{"</td><td>".join(cells)}</td></tr>'
