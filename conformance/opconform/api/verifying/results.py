"""Pairs what a kernel returns with what its reference returns, and checks their types."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from opconform.api.tracing.traced_op import Keys, Structure, TracedOp
from opconform.spec.arguments import spelled

Tensors = dict[str, Any]
AFTER, GRADIENT = "_after", ".grad"
"""They end the name of an argument that is written in place, and that of a gradient."""


def flattened(returned: Any, key_order: dict[Any, int]) -> tuple[list[Any], Structure]:
    """The results that are not None. A dict's come in `key_order`, to which new keys are added."""

    def leaves(tree: Any, keys: Keys) -> Iterator[tuple[Any, Keys]]:
        for each in tree_leaves(tree, is_leaf=lambda each: isinstance(each, dict)):
            if isinstance(each, dict):
                for key in sorted(each, key=lambda key: key_order.setdefault(key, len(key_order))):
                    yield from leaves(each[key], (*keys, key))
            else:
                yield each, keys

    found = list(leaves(returned, ()))
    return [x for x, _ in found if x is not None], [None if x is None else k for x, k in found]


def misplaced(structure: Structure, op: TracedOp) -> str:
    """A kernel may use other containers than the reference, and may leave out all its Nones."""
    given, wanted = (
        [(place, keys) for place, keys in enumerate(each) if keys is not None]
        for each in (structure, op.structure)
    )
    if len(given) != len(wanted):
        return f"returned {len(given)} results, and the reference returns {len(wanted)}"
    for (place, keys), (right_place, right_keys) in zip(given, wanted, strict=True):
        if keys and right_keys and keys != right_keys:
            return f"returned a result at {list(keys)}, and the reference at {list(right_keys)}"
        if not (keys and right_keys) and place != right_place and None in structure:
            return f"returned {_outline(structure)}, and the reference {_outline(op.structure)}"
    return ""


def _outline(structure: Structure) -> str:
    return f"({', '.join('None' if keys is None else 'tensor' for keys in structure)})"


def malformed(found: Tensors, op: TracedOp) -> str:
    """Nothing is converted or broadcast, since a wrong dtype or shape is the kernel's fault."""
    for name, output in op.results.items():
        tensor, right = found.get(name), f"{output.dtype} [{spelled(output.shape)}]"
        if tensor is None:
            return f"gave no {name}; set requires_grad on just the tensors that it differentiates"
        if not torch.is_tensor(tensor):
            return f"returned a {type(tensor).__name__} as {name}, not a tensor"
        if (tensor.dtype, tensor.shape) != (output.dtype, output.shape):
            return f"returned {tensor.dtype} [{spelled(tensor.shape)}] as {name}, not {right}"
    for name in sorted(found.keys() - op.results.keys()):
        if name.endswith(GRADIENT) and found[name] is not None and found[name].nan_to_num().any():
            return f"gave a non-zero {name}, where the reference has no gradient"
    return ""
