"""The ops that are known: the built-in ones, and any that a user's file adds."""

import difflib
from collections.abc import Iterable

from opconform.errors import UsageError
from opconform.spec.op import Clause, Op

OPS: dict[str, Op] = {}
CLAUSES: dict[str, Clause] = {}


def register(op: Op) -> None:
    if op.name in OPS:
        raise UsageError(f"there is an op named {op.name} already")
    OPS[op.name] = op
    CLAUSES.update((clause.id, clause) for clause in op.clauses.values())


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    near = difflib.get_close_matches(name, list(known), n=1)
    op = name.lower().partition(".")[0]
    if what == "clause" and "." in name and not difflib.get_close_matches(op, OPS):
        near = []  # it is some other op's
    text = f"there is no {what} {name!r}" + (f"; did you mean {near[0]}?" if near else ".")
    if what == "clause" and op in OPS:
        text += "" if near else f" `opconform explain {op}` lists that op's clauses."
    elif what in ("op", "clause"):
        text += f" The ops are {', '.join(OPS)}. One of your own needs --spec FILE."
    return UsageError(text)


def find_op(name: str | Op) -> Op:
    if isinstance(name, Op):
        return name
    if name.lower() not in OPS:
        raise unknown("op", name, OPS)
    return OPS[name.lower()]


def find_clause(clause_id: str) -> Clause:
    if clause_id.lower() not in CLAUSES:
        raise unknown("clause", clause_id, CLAUSES)
    return CLAUSES[clause_id.lower()]
