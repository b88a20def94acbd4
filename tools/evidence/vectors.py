"""Whether the exported vectors alone would show a port's fault."""

import functools
from dataclasses import replace

from opconform.judging.selection import Selection
from opconform.judging.violations import NotJudgedError, violation_in
from opconform.ports.port import Port
from opconform.spec import Call
from opconform.vectors.export import cases
from opconform.vectors.manifest import Entry


@functools.lru_cache(maxsize=1)
def _default_cases(op: str, seed: int) -> list[tuple[Entry, list[Call]]]:
    return list(cases(Selection([op], seed=seed)))


def caught_by(port: Port, op: str, seed: int = 0) -> str | None:
    """The first clause in which the default vectors alone show a fault in the port's op.

    Nothing is written. As in `check`, only the outputs are seen: a crash or an exception counts,
    since it leaves one missing, and a stray write does not. Ask for one op's ports in a row.
    """
    refusals: dict[tuple[str, ...], bool] = {}
    for entry, calls in _default_cases(op, seed):
        for call in calls:
            outcome = replace(port.call(call), trespass=None, changed=[], moved=[])
            try:
                violation = violation_in(call, outcome)
            except NotJudgedError:
                violation = None
            refused = bool(violation and violation.refusal)
            # unsupported.txt can excuse whole dtypes, and nothing less.
            if call.elements and refusals.setdefault(tuple(entry.dtypes), refused) != refused:
                return entry.clause
            if violation and not (refused and refusals.get(tuple(entry.dtypes))):
                return entry.clause
    return None
