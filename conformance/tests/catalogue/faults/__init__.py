"""The faulty ports. Each module declares kinds of one group."""

from . import (
    alignment,
    claims,
    dispatch,
    formula,
    front,
    gradients,
    memory,
    misplaced,
    mixed_types,
    paths,
    precision,
    rounding,
    shapes,
    size,
    special,
    special_rows,
    state,
    streaming,
    ties,
)
from .kinds import Fault

MODULES = (
    formula,
    precision,
    mixed_types,
    rounding,
    ties,
    gradients,
    special,
    special_rows,
    paths,
    size,
    shapes,
    dispatch,
    streaming,
    misplaced,
    memory,
    alignment,
    state,
    claims,
    front,
)
FAULTS: list[Fault] = [fault for module in MODULES for fault in module.kind.faults]

__all__ = ["FAULTS", "Fault"]
