"""The faulty ports. Each module declares kinds of one group."""

from . import (
    activations,
    alignment,
    attention,
    block_front,
    block_memory,
    block_norms,
    carried,
    claims,
    conventions,
    dispatch,
    formula,
    fp8,
    front,
    gradients,
    linear,
    memory,
    misplaced,
    mixed_types,
    model_calls,
    paths,
    precision,
    rope,
    rounding,
    shapes,
    size,
    softmax,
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
    block_front,
)
BY_OP = (softmax, block_norms, activations, rope, linear, attention, fp8, conventions, block_memory)
BY_OP += (model_calls,)
GROUPS = [module.kind for module in MODULES] + [g for module in BY_OP for g in module.GROUPS]
FAULTS: list[Fault] = [fault for group in GROUPS for fault in group.faults]
FAULTS += carried.over(FAULTS)

__all__ = ["FAULTS", "Fault"]
