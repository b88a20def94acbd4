"""The legal ports' runs, and the parts in which they are shared among cores and saved."""

from collections.abc import Sequence
from dataclasses import dataclass

from catalogue import LEGAL
from evidence import legal
from opconform.judging.selection import Item, Selection
from opconform.ops import OPS
from opconform.spec import label

THOROUGH, ASSERT_CLOSE = "thorough", "assert_close"
"""With `seed_run`, the names of the runs."""


def seed_run(seed: int) -> str:
    return f"seed {seed}"


@dataclass(frozen=True)
class _InOneCombination(Selection):
    combination: str = ""
    """Its label, since a format that is sent to another process does not equal itself there."""

    def items(self, library: bool = False, claims: Sequence[str] = ()) -> list[Item]:
        return [it for it in super().items(library, claims) if label(it[1]) == self.combination]


def of_seed(seed: int) -> dict[str, Selection]:
    return {op: Selection([op], seed=seed) for op in OPS}


def of_thorough() -> dict[str, Selection]:
    """An op that has more type combinations in this profile takes hours, so each is a part."""
    parts: dict[str, Selection] = {}
    for name, op in OPS.items():
        if op.more_dtypes:
            for each in map(label, op.all_dtypes):
                part = _InOneCombination([name], profile=THOROUGH, combination=each)
                parts[f"{name} {each}"] = part
        else:
            parts[name] = Selection([name], profile=THOROUGH)
    return parts


def false_alarms(selection: Selection) -> list[str]:
    found = legal.results(LEGAL, selection).items()
    if not any(r.status in ("passed", "failed") for _, each in found for r in each):
        raise RuntimeError(f"no legal port was judged in {selection}")
    return [f"{name} {r.clause}" for name, each in found for r in each if r.status == "failed"]
