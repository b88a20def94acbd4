"""The pieces that pages are made of.

A page is a sequence of blocks: our own Markdown, or `Html`. Text from a report or a source file
goes only into `Html`, where it is escaped and Markdown does not look at it.
"""

import inspect
import re
from collections.abc import Iterable, Iterator
from functools import cache
from types import ModuleType
from typing import TypeAlias

import pygments
from latex2mathml.converter import convert
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from opconform.ops import CLAUSES
from opconform.report.markup import Content, Html, markup, tag

Blocks: TypeAlias = Iterator[str]
UNSEARCHED = {"data-search-exclude": ""}


def document(
    blocks: Iterable[str], searched: bool = True, wide: bool = False, title: str = ""
) -> str:
    settings = ["search: {exclude: true}"] * (not searched) + ["hide: [toc]"] * wide
    settings += [f'title: "{title}"'] * bool(title)
    front = ["\n".join(["---", *settings, "---"])] if settings else []
    return "\n\n".join([*front, *(_written(block) for block in blocks if block)]) + "\n"


def _written(block: str) -> str:
    if not isinstance(block, Html):
        return inspect.cleandoc(block)
    # Zensical's link check would take `a[i](x)` for a link, even here.
    return tag("div", block).replace("](", "]&#40;")


def link(href: str, *content: Content) -> Html:
    return tag("a", content, href=href)


def op_link(op: str, up: str = "") -> Html:
    """`up` leads from the page to docs/generated/."""
    return link(f"{up}ops/{op}.html", tag("code", op))


def clause_url(clause: str, up: str = "") -> str:
    return f"{up}ops/{clause.partition('.')[0]}.html#{clause}"


def clause_link(clause: str, up: str = "") -> Html:
    """A stale report may name a clause that is gone."""
    name = tag("code", clause)
    return link(clause_url(clause, up), name) if clause in CLAUSES else name


def prose(sentence: str) -> Html:
    """A sentence in which only `backticks` mean anything."""
    parts = " ".join(sentence.split()).split("`")
    return markup(tag("code", part) if place % 2 else part for place, part in enumerate(parts))


def method(program: ModuleType) -> str:
    """A measuring program's docstring says how it measures, after its first paragraph."""
    return (program.__doc__ or "").partition("\n\n")[2]


@cache
def source(code: str, language: str) -> Html:
    spans = pygments.highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True))
    on_one_line = Html(spans.rstrip().replace("\n", "&#10;"))
    return tag("div.highlight", tag("pre", tag("code", on_one_line)))


_NAME = re.compile(r"\\(?:text|mathrm)\{.*?\}|\\[A-Za-z]+|([A-Za-z]{2,})")


def formula(lines: str) -> Html:
    """MathML for lines of align*, in which a run of letters is one name."""
    # LaTeX has no identifier of several letters, so each goes through the converter as text.
    marked = _NAME.sub(lambda found: rf"\text{{@{found[1]}}}" if found[1] else found[0], lines)
    rows = r" \\ ".join(marked.splitlines())
    mathml = convert(rf"\begin{{align*}} {rows} \end{{align*}}", display="block")
    mathml = re.sub(r"<mtext>@(\w+)</mtext>", r"<mi>\1</mi>", mathml)
    # As operators, the bars of an absolute value would get a space on each side.
    return tag("div.formula", Html(re.sub(r"<mo[^>]*>&#x0007C;</mo>", "<mi>|</mi>", mathml)))
