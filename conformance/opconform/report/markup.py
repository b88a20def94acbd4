"""HTML from parts. A plain string is always escaped, so that a port's own words stay text."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias


class Html(str):
    """Markup, as opposed to text."""


Content: TypeAlias = "str | int | Iterable[Content] | None"


def markup(*parts: Content) -> Html:
    return Html("".join(map(_markup, parts)))


def _markup(part: Content) -> str:
    if isinstance(part, Html):
        return part
    if isinstance(part, str | int):
        # On one line, text cannot end the HTML block of a Markdown page.
        return escape(str(part)).replace("\n", "&#10;").replace("\r", "&#13;")
    return markup(*part or ())


def tag(name: str, *content: Content, **attributes: str | int | None) -> Html:
    """`name` may end in classes, as in `span.status.passed`."""
    name, *classes = name.split(".")
    attributes["class"] = " ".join(classes) or None
    written = (f' {key}="{markup(it)}"' for key, it in attributes.items() if it is not None)
    return Html(f"<{name}{''.join(written)}>{markup(*content)}</{name}>")


def joined(separator: Content, parts: Iterable[Content]) -> Html:
    return Html(markup(separator).join(map(markup, parts)))


def table(head: Iterable[Content], rows: Iterable[Iterable[Content]]) -> Html:
    """A cell may be given as its `td` or `th` element, to carry attributes."""

    def cells(name: str, row: Iterable[Content]) -> Html:
        made = (c if isinstance(c, Html) and c[:3] in ("<td", "<th") else tag(name, c) for c in row)
        return tag("tr", made)

    body = tag("tbody", (cells("td", row) for row in rows))
    return tag("div.sheet", tag("table.plain", tag("thead", cells("th", head)), body))


def whole_page(title: str, head: Content, body: Content, kind: str) -> str:
    """`kind` is the class by which a style sheet knows the page."""
    common = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        '<link rel="icon" href="data:,">'
    )
    parts = [tag("head", common, tag("title", title), head), tag("body", body)]
    return f"<!doctype html>\n{tag(f'html.{kind}', parts, lang='en')}\n"


def bullets(items: Iterable[Content]) -> Html:
    return tag("ul", (tag("li", item) for item in items))


def folded(summary: Content, *content: Content) -> Html:
    return tag("details.fold", tag("summary", summary), content)
