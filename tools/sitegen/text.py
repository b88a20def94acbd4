"""Renders the pages in templates/, which are Markdown with blocks of HTML.

Text from a report or a source file goes only into those blocks, where Markdown does not look at it.
"""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import pygments
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from opconform.ops import OPS
from opconform.report import html
from opconform.report.templating import Templates

_MARKDOWN_SIGNS = {ord(sign): f"&#{ord(sign)};" for sign in "\n\r`~*[]"}


def embedded(markup: str) -> Markup:
    """HTML in which Markdown finds no code fence, and Zensical's link check no `a[i](x)`."""
    return Markup(markup.strip().translate(_MARKDOWN_SIGNS))


def _as_text(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    return Markup(str(escape(value)).translate(_MARKDOWN_SIGNS))


def grouped(items: Iterable[Any], *keys: str) -> Iterable[list[Any]]:
    """Unlike Jinja's `groupby`, it keeps the order in which the groups first appear."""
    groups: dict[tuple[object, ...], list[Any]] = {}
    for item in items:
        values = (item[key] if isinstance(item, dict) else getattr(item, key) for key in keys)
        groups.setdefault(tuple(values), []).append(item)
    return groups.values()


def clause_url(clause: str, up: str = "") -> str:
    """`up` leads from the page to docs/generated/."""
    return f"{up}ops/{clause.partition('.')[0]}.html#{clause}"


def download(name: str, text: str) -> Iterator[tuple[str, str]]:
    """A file, and the script by which assets/downloads.js saves it from a site on disk."""
    yield name, text
    yield f"{name}.js", f"saveAs({json.dumps(Path(name).name)}, {json.dumps(text)});\n"


def method(program: ModuleType) -> Markup:
    """A measuring program's docstring says how it measures, after its first paragraph."""
    return Markup((program.__doc__ or "").partition("\n\n")[2])


@cache
def source(code: str, language: str) -> Markup:
    spans = pygments.highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True))
    # The theme stretches a `.highlight` beyond the margins, unless another element holds it.
    return embedded(
        f'<div><div class="highlight"><pre><code>{spans.rstrip()}</code></pre></div></div>'
    )


_HELPERS = (clause_url, embedded, grouped, html.first_dtypes, source)
_NAMES = {**html.TEMPLATES.names, "OPS": OPS} | {helper.__name__: helper for helper in _HELPERS}
render = Templates(_NAMES, [Path(__file__).with_name("templates")], _as_text).render
