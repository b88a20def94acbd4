"""Clauses that several ops share. They go by the roles and axes of an op's arguments."""

from opconform.clauses import bounded, claims, formula, library, memory, sizes, special_values
from opconform.spec import Op


def add_shared(op: Op) -> Op:
    """Gives an op the clauses that every op has, except where it has its own of the same name."""
    own, op.clauses = op.clauses, {}
    formula.add(op)
    op.clauses |= own
    for module in (bounded, special_values, sizes, memory, library, claims):
        module.add(op)
    op.clauses = {n: c for n, c in op.clauses.items() if n not in op.without} | own
    return op
