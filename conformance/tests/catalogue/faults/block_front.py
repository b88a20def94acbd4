"""Faults in the checks and resizing of a library of the transformer ops."""

from ..block import ADD_NORM, ATTENTION, GELU, LAYER_NORM, LINEAR, QUANTIZE, ROPE, SILU, SOFTMAX
from ..block_library import BlockLibrary
from .kinds import UNWRITTEN, Group

kind = Group("library", lambda ops, **fields: BlockLibrary(**fields).port(ops))

UNCHECKED = {
    "shift.length": (LAYER_NORM + LINEAR, "the added vector's length"),
    "side.shape": (ADD_NORM, "the residual's shape"),
    "side.dtype": (ADD_NORM, "the residual's dtype"),
    "w.shape": (SILU, "up's shape"),
    "w.K": (LINEAR, "the weight's K"),
    "sin.dtype": (ROPE, "sin's dtype"),
    "sin.P": (ROPE, "sin's count of rows"),
    "positions.dtype": (ROPE, "the positions' dtype"),
    "positions.T": (ROPE, "the count of positions"),
    "pairs": (ROPE, "2H ≤ D"),
    "groups": (ATTENTION, "that H is a multiple of G"),
    "v.Lk": (ATTENTION, "the count of values"),
    "v.G": (ATTENTION, "the values' count of groups"),
    "k.D": (ATTENTION, "the keys' D"),
    "mask.Lq": (ATTENTION, "the mask's count of rows"),
    "mask.dtype": (ATTENTION, "the mask's dtype"),
    "out.supported": (QUANTIZE, "the output's dtype"),
}
for check, (ops, what) in UNCHECKED.items():
    name = f"{check.replace('.', '_').lower()}_unchecked"
    kind(name, ops, f"Nothing checks {what}.", unchecked=(check,))

kind(
    "no_resize",
    SOFTMAX + LINEAR + QUANTIZE,
    "An output of the wrong shape or dtype is left as it is.",
    UNWRITTEN,
    resized=(),
)
kind(
    "resized_before_error",
    ROPE + ATTENTION,
    "The output is resized before the checks.",
    phases=("resize_outputs", "check", "leave_if_empty", "launch"),
)
kind(
    "returns_before_resize",
    GELU + LINEAR,
    "A call with no elements does not resize its output.",
    phases=("check", "leave_if_empty", "resize_outputs", "launch"),
)
