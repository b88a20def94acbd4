"""Clauses that several ops share. Each function here adds its clauses to one op."""

from opconform.clauses import claims, library, memory, sizes
from opconform.spec import Op


def add_common(op: Op) -> None:
    """The clauses that every op has, after its own."""
    sizes.add(op)
    memory.add(op)
    library.add(op)
    claims.add(op)
