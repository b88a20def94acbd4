"""How far to trust a pass: the faulty ports, the legal ports, the mutants and the blind spots."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import mutation
from sitegen.reports import Reports
from sitegen.text import method, render

Entry = Mapping[str, Any]


def _escaped(faults: Sequence[Entry]) -> list[Entry]:
    return [fault for fault in faults if not (fault["caught_by"] and all(fault["caught_by"]))]


def _counts(faults: Sequence[Entry]) -> list[int]:
    others = (sum(bool(fault[key]) for fault in faults) for key in ("vectors", "allclose"))
    return [len(faults), len(faults) - len(_escaped(faults)), *others]


def _failed(kernels: Sequence[Entry]) -> list[int]:
    """How many there are, and how many of them each method fails."""
    methods = ("verify", "assert_close", "kernelbench")
    return [len(kernels), *(sum(bool(kernel[key]) for kernel in kernels) for key in methods)]


def page(reports: Reports) -> str:
    path = reports.root / "docs/blind-spots.md"
    blind_spots = path.read_text(encoding="utf-8") if path.exists() else ""
    return render(
        "trust.md.jinja",
        evidence=reports.read("evidence"),
        verified=reports.read("verify"),
        failed=_failed,
        mutants=reports.read("mutation"),
        method=method(mutation),
        # Its relative links start one folder further up.
        blind_spots=re.sub(r"\]\((?!\w+:|#)", "](../", blind_spots),
        counts=_counts,
        escaped=_escaped,
    )
