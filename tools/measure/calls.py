"""Which of the calls that the verdicts are given on are made again, with the counters in.

A counted build costs a compilation for each dtype, and more calls only raise the counts. Leaving a
call out can therefore make a line look missed, but never covered.
"""

from collections.abc import Iterator, Sequence
from math import prod

from opconform.judging.selection import Item, Selection
from opconform.ports.port import Port
from opconform.spec import Call, Clause, Dtypes, Op

FRONT_CLAUSES = ("formula", "empty", "aliasing")
"""Beside its own clauses, those that take a library down paths of its own."""
MOST_ELEMENTS = {"refops.scalar": 2**10}
"""For loops that take the same path at every size. A clause's first call is always made."""


def counted_dtypes(op: Op) -> list[Dtypes]:
    """The first, and where an op mixes dtypes, enough to have each format in each place."""
    chosen = [op.dtypes[0]]
    for dtypes in op.dtypes if len(chosen[0]) > 1 else ():
        if set(enumerate(dtypes)).difference(*map(enumerate, chosen)):
            chosen.append(dtypes)
    return chosen


def counted_items(items: Sequence[Item]) -> dict[Clause, list[Dtypes]]:
    """A clause that is for none of its op's counted dtypes is counted in its own first."""
    offered: dict[Clause, list[Dtypes]] = {}
    for clause, dtypes in items:
        offered.setdefault(clause, []).append(dtypes)
    return {
        clause: [each for each in own if each in counted_dtypes(clause.op)] or own[:1]
        for clause, own in offered.items()
    }


def counted_calls(port: Port, chosen: Selection) -> Iterator[tuple[Clause, Iterator[Call]]]:
    declared = port.declaration
    library, most = declared.kind == "library", MOST_ELEMENTS.get(port.name)

    def calls(clause: Clause, combinations: list[Dtypes]) -> Iterator[Call]:
        for dtypes in combinations:
            prop = chosen.property(clause, dtypes, port.limits, declared.slow)
            for number, case in enumerate(prop.listed):
                if not (number and most and prod(case.shape) > most):
                    yield prop.call(case)

    for clause, combinations in counted_items(chosen.items(library)).items():
        if not library or clause.tier == "library" or clause.name in FRONT_CLAUSES:
            yield clause, calls(clause, combinations)
