"""The legal ports' runs, and the parts in which they are shared among cores and saved."""

from collections.abc import Sequence
from dataclasses import dataclass

from opconform.judging.selection import Item, Selection
from opconform.ops import OPS
from opconform.spec import Dtypes, label

THOROUGH, ASSERT_CLOSE = "thorough", "assert_close"
"""With `seed_run`, the names of the runs."""


def seed_run(seed: int) -> str:
    return f"seed {seed}"


@dataclass(frozen=True)
class _InOneCombination(Selection):
    combination: Dtypes = ()

    def items(self, library: bool = False, claims: Sequence[str] = ()) -> list[Item]:
        return [item for item in super().items(library, claims) if item[1] == self.combination]


def of_seed(seed: int) -> dict[str, Selection]:
    return {op: Selection([op], seed=seed) for op in OPS}


def of_thorough() -> dict[str, Selection]:
    """An op that has more type combinations in this profile takes hours, so each is a part."""
    parts: dict[str, Selection] = {}
    for name, op in OPS.items():
        if op.more_dtypes:
            for dtypes in op.all_dtypes:
                part = _InOneCombination([name], profile=THOROUGH, combination=dtypes)
                parts[f"{name} {label(dtypes)}"] = part
        else:
            parts[name] = Selection([name], profile=THOROUGH)
    return parts
