"""Which conventions a port follows, op by op."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from opconform.errors import UsageError
from opconform.spec.registry import find_op

Conventions: TypeAlias = dict[str, list[str]]
"""The names, by the name of their op."""
_EXAMPLE = "rms_norm_forward", "round_before_gamma"


def joined(*declared: Mapping[str, Iterable[str]]) -> Conventions:
    """All of them, checked and in the spec's order."""
    found: Conventions = {}
    for name, names in (pair for each in declared for pair in each.items()):
        op = find_op(name)
        found[op.name] = list(op.following([*found.get(op.name, ()), *names]).followed)
    return found


def parse_declared(declared: object) -> Conventions:
    if not isinstance(declared, Mapping) or not all(
        isinstance(op, str)
        and isinstance(names, list | tuple | set)
        and all(isinstance(name, str) for name in names)
        for op, names in declared.items()
    ):
        example = {_EXAMPLE[0]: [_EXAMPLE[1]]}
        raise UsageError(f"CONVENTIONS must be a dict such as {example}, not {declared!r}")
    return joined(declared)


def parse_options(options: Iterable[str]) -> Conventions:
    """Each is OP=NAME, or OP=NAME,NAME."""
    parsed = []
    for option in options:
        op, equals, names = (part.strip() for part in option.lower().partition("="))
        if not equals:
            raise UsageError(f"--convention takes OP=NAME, such as {'='.join(_EXAMPLE)}")
        parsed.append({op: [name.strip() for name in names.split(",")]})
    return joined(*parsed)
