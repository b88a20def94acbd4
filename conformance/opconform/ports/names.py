"""Notes on the names in a port that were probably meant for an op."""

import difflib
from collections.abc import Collection, Iterable

from opconform.ops import OPS


def meant_ops(name: str, found: Collection[str]) -> list[str]:
    """The ops that a name looks like, among those that the port lacks."""
    if name in found or name.startswith("_"):
        return []
    plain = name.lower().replace("_", "")
    if begun := [op for op in OPS if plain in _beginnings(op)]:
        return [] if set(begun) & set(found) else begun
    missing = {op.replace("_", ""): op for op in OPS if op not in found}
    return [missing[close] for close in difflib.get_close_matches(plain, missing, 1, 0.8)]


def _beginnings(op: str) -> list[str]:
    words = op.split("_")
    return ["".join(words[: count + 1]) for count in range(len(words))]


def all_ops() -> str:
    return f"the ops are {', '.join(OPS)}, and any of your own that --spec FILE adds"


def not_an_op(name: str, meant: list[str]) -> str:
    hint = f"did you mean {' or '.join(meant)}?" if meant else f"{all_ops()}."
    return f"{name} is not an op; {hint}"


def near_misses(names: Iterable[str], found: Collection[str]) -> list[str]:
    return [not_an_op(name, meant) for name in names if (meant := meant_ops(name, found))]
