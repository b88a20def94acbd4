"""Finds the conventions under which a port's wrong outputs would be right."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opconform.judging.oracle import Outputs, judge
from opconform.judging.properties import Property
from opconform.judging.runner import Run
from opconform.ports.declaration import Declaration
from opconform.spec import Call, Dtypes, Op

_LEAST_EXPLAINED_CALLS = 6
"""A variant that explains fewer plain calls than this may fit a failure by chance."""


def explaining(shown: Sequence[tuple[Call, Outputs]]) -> Iterator[Op]:
    """The variants of the op that allow all these outputs, those with the fewest changes first."""
    op = shown[0][0].op
    names = [convention.name for convention in op.conventions if not convention.in_fp32]
    for count in range(1, len(names) + 1):
        for changed in itertools.combinations(names, count):
            variant = op.following({*op.followed} ^ {*changed})
            judged = (judge(replace(call, op=variant), outputs) for call, outputs in shown)
            if not any(each.mismatch or each.unjudged for each in judged):
                yield variant


def named(variant: Op) -> str:
    names = variant.followed
    return f"convention{'s' * (len(names) > 1)} {' and '.join(names)}" if names else "default"


def declaration(variant: Op, kind: str) -> str:
    """What a port of this kind writes to be judged as this variant."""
    names = variant.followed
    if kind == "vectors":
        option = f" --convention {variant}={','.join(names)}" if names else ""
        return f"opconform vectors{option}"
    listed = json.dumps({variant.name: names})
    return f"OPCONFORM_CONVENTIONS({listed});" if kind == "c" else f"CONVENTIONS = {listed}"


def advice(variant: Op, explained: str, how: str) -> list[str]:
    sentences = [c.sentence for c in variant.conventions if c.name in variant.followed]
    verb = "explain" if variant.followed[1:] else "explains"
    return [f"The {named(variant)} {verb} {explained}.", *sentences, f"If that is meant: {how}"]


class ConventionFinder:
    def __init__(self, port: Declaration, run: Run) -> None:
        self._port, self._run = port, run
        self._still_failing: dict[tuple[Op, Dtypes], tuple[str | None, int]] = {}

    def advice(self, prop: Property, shown: Sequence[tuple[Call, Outputs]]) -> list[str]:
        """Of the first variant that explains every output, or else the first that fits these."""
        in_part: list[str] = []
        for variant in explaining(shown):
            if (key := (variant, prop.dtypes)) not in self._still_failing:
                self._still_failing[key] = self._first_failing(prop, variant)
            (failing, passed), how = self._still_failing[key], declaration(variant, self._port.kind)
            if not failing:
                return advice(variant, "every output", how)
            if not in_part and (failing != "formula" or passed >= _LEAST_EXPLAINED_CALLS):
                what = f"this failure, but {failing} would still fail on other inputs"
                in_part = advice(variant, what, how)
        return in_part

    def _first_failing(self, prop: Property, variant: Op) -> tuple[str | None, int]:
        """The first clause that the port fails as this variant, and after how many of its calls."""
        returns = self._port.returns
        clauses = sorted(variant.clauses.values(), key=lambda clause: clause.name != "formula")
        for clause in clauses:
            applies = clause.only(prop.dtypes) and not (returns and clause.on_output_buffers)
            if clause.tier == "kernel" and applies:
                trial = self._run(replace(prop, clause=clause))
                if trial.failure:
                    return clause.name, trial.calls - 1
        return None, 0
