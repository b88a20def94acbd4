"""Runs the legal ports side by side, so that each call is drawn once for them all."""

import contextlib
import io
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import sharing
from catalogue import Legal
from opconform.judging.properties import Property
from opconform.judging.selection import Selection
from opconform.judging.verdicts import Result
from opconform.ports.port import Port
from opconform.spec import Clause, Dtypes

_SWEEP = 40
"""A clause with more small shapes than this is about sizes, and not about values."""


class _TakingTurns(sharing.SharingRunner):
    """In a sixth of an op's dtypes the port gets every call. In the others, which are other ports'
    turn, it gets the clauses on values at their small shapes."""

    def __init__(self, port: Port, selection: Selection, turn: int) -> None:
        super().__init__(port, selection)
        self.turn = turn
        self.items = [
            item
            for item in self.items
            if self._has_turn(*item) or len(self.property(*item).listed) in range(1, _SWEEP)
        ]

    def _has_turn(self, clause: Clause, dtypes: Dtypes) -> bool:
        return (clause.op.all_dtypes.index(dtypes) + self.turn) % 6 == 0

    def property(self, clause: Clause, dtypes: Dtypes) -> Property:
        whole = super().property(clause, dtypes)
        return whole if self._has_turn(clause, dtypes) else replace(whole, slow=True)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """It is legal to warn and to print."""
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        yield


def results(
    ports: Sequence[Legal], selection: Selection, by_turns: bool = False
) -> dict[str, list[Result]]:
    found = defaultdict(list)
    with silenced(), contextlib.ExitStack() as stack:
        opened = [stack.enter_context(Port.in_process(port.build(), port.name)) for port in ports]
        having = [p for p in opened if not selection.ops or {*selection.ops} & {*p.declaration.ops}]
        runners = [
            _TakingTurns(port, selection, turn)
            if by_turns
            else sharing.SharingRunner(port, selection)
            for turn, port in enumerate(having)
        ]
        # A port that declares conventions has clauses of its own.
        items = dict.fromkeys(item for runner in runners for item in runner.items)
        for name, result in sharing.verdicts(runners, items):
            found[name].append(result)
    return found
