"""The matrix of other libraries, and a page of causes for each."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from opconform.judging.verdicts import Result
from peers.causes import KINDS
from provenance import ROOT
from sitegen.reports import Reports
from sitegen.text import render


def _size(result: Result) -> tuple[bool, bool, bool, int]:
    """Inputs that are written out come first, and among them those of the plainest clauses."""
    inputs = "".join(result.failure[:1])
    plain = result.clause.endswith((".formula", ".final_rounding"))
    return not inputs, "×" in inputs or "= [" not in inputs, not plain, len(inputs)


def _plainest(results: Sequence[Result]) -> Result:
    return min(results, key=_size)


def _facts(result: Result) -> list[str]:
    """Without the suite's guess at the cause, which the page gives in its own words."""
    guesses = "Matches a known fault", "The convention", "The default", "Not tried in"
    return list(takewhile(lambda line: not line.startswith(guesses), result.failure))


def files(reports: Reports) -> Iterator[tuple[str, str]]:
    yield "peers.md", render("peers.md.jinja", peers=reports.peers, KINDS=KINDS)
    for peer in reports.peers:
        path = ROOT / peer.library.paths[0]
        port = path.read_text(encoding="utf-8") if peer.record else ""
        page = render("peer.md.jinja", peer=peer, port=port, plainest=_plainest, facts=_facts)
        yield f"peers/{peer.library.key}.md", page
