"""The faulty ports. Each module declares kinds of one group."""

from . import (
    alignment,
    claims,
    formula,
    front,
    memory,
    mixed_types,
    paths,
    precision,
    rounding,
    shapes,
    size,
    special,
    special_rows,
    state,
)
from .kinds import Fault

MODULES = (
    formula,
    precision,
    mixed_types,
    rounding,
    special,
    special_rows,
    paths,
    size,
    shapes,
    memory,
    alignment,
    state,
    claims,
    front,
)
FAULTS: list[Fault] = [fault for module in MODULES for fault in module.kind.faults]

__all__ = ["FAULTS", "Fault"]
