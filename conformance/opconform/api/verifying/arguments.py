"""The tensors that a kernel and its reference depend on: their arguments and their parameters."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch.nn.parameter import is_lazy
from torch.utils import _pytree as pytree

from opconform.api.tracing.values import FORMAT_OF_DTYPE, as_array
from opconform.api.verifying.options import check_size
from opconform.errors import NotJudged
from opconform.numerics.formats import FORMAT_OF, Array, Format, bits_of, wide

_STATISTICS = ("running_mean", "running_var")


@dataclass(eq=False)
class Slot:
    """One input tensor of a call, and the values that it may be given."""

    name: str
    role: Literal["argument", "parameter", "buffer", "gradient"]
    tensor: torch.Tensor
    """The example's, or the reference's own parameter."""
    example: Array
    kernel_tensor: torch.Tensor | None = None
    """The kernel's own parameter with the same values."""
    kernel_name: str = ""
    fixed: bool = False
    """It keeps the example's values."""
    ignored: bool = False
    """The kernel's results do not change with it."""
    range: tuple[float, float] = (-math.inf, math.inf)

    @classmethod
    def of(cls, name: str, role: Any, tensor: torch.Tensor) -> "Slot":
        check_size(name, tensor.shape)
        check_type(name, tensor)
        slot = cls(name, role, tensor, as_array(tensor).copy())
        slot.fixed = role == "buffer" and not name.endswith(_STATISTICS)
        if name.endswith("running_var"):
            slot.range = (0, math.inf)
        return slot

    @property
    def fmt(self) -> Format:
        return FORMAT_OF[self.example.dtype]

    @property
    def in_module(self) -> bool:
        return self.role in ("parameter", "buffer")

    @property
    def takes_any_float(self) -> bool:
        """An additive mask, which holds only zeros and values that hide a score, does not."""
        if self.fixed or not self.fmt.precision:
            return False
        values = wide(self.example)
        hidden = (values <= -1e4) | ~np.isfinite(values)
        return not hidden.any() or bool(values[~hidden].any())

    def on_device(self, array: Array) -> torch.Tensor:
        """A tensor of its own, with the example's strides if it has the example's shape."""
        like, bits = self.tensor, bits_of(array).view(f"i{array.itemsize}")
        source = torch.from_numpy(np.array(bits, order="C")).view(getattr(torch, array.dtype.name))
        if array.shape != like.shape or like.is_contiguous() or not (span := _span(like)):
            return source.to(like.device, like.dtype)
        return like.new_zeros(span).as_strided(like.shape, like.stride()).copy_(source)

    def broadcast(self, tensor: torch.Tensor) -> torch.Tensor:
        """The example's values, given densely, with a stride of 0 wherever the example has one."""
        if 0 not in (strides := self.tensor.stride()) or _span(self.tensor):
            return tensor
        # The memory stays whole, so a kernel that takes it for dense reads zeros and no further.
        first = tuple(slice(None if stride else 1) for stride in strides)
        return torch.zeros_like(tensor)[first].copy_(tensor[first]).expand(tensor.shape)


def _span(tensor: torch.Tensor) -> int:
    """The elements from its first to its last, or 0 if some may lie on others."""
    span = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < span:
            return 0
        span += stride * (size - 1)
    return span


def check_type(name: str, tensor: torch.Tensor, or_fp64: bool = True) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise NotJudged(f"{name} is not a dense tensor with values")
    if tensor.dtype not in FORMAT_OF_DTYPE or (tensor.dtype == torch.float64 and not or_fp64):
        raise NotJudged(f"{name} is {tensor.dtype}, for which verify has no bound")


class Signature:
    """The example's arguments, flattened and named."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        paths, self._tree = pytree.tree_flatten_with_path((tuple(args), dict(kwargs)))
        positional = _names(function, len(args))
        self.leaves: dict[str, Any] = {}
        for (kind, key, *inner), leaf in paths:
            name = key.key if kind.idx else positional[key.idx]  # type: ignore[attr-defined]
            self.leaves[name + pytree.keystr(tuple(inner))] = leaf

    def having(self, values: Mapping[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        leaves = [values.get(name, leaf) for name, leaf in self.leaves.items()]
        args, kwargs = pytree.tree_unflatten(leaves, self._tree)
        return args, kwargs


def _names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        signature = inspect.signature(getattr(function, "forward", function))
        named = [p for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    except ValueError:  # PyTorch's own functions have no signature
        named = []
    return [named[at].name if at < len(named) else f"arg{at}" for at in range(count)]


def module_of(function: Callable[..., Any]) -> torch.nn.Module:
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, torch.nn.Module) else torch.nn.Module()


def module_slots(reference: Callable[..., Any]) -> list[Slot]:
    module = module_of(reference)
    slots = [Slot.of(name, "parameter", tensor) for name, tensor in module.named_parameters()]
    return slots + [Slot.of(name, "buffer", tensor) for name, tensor in module.named_buffers()]


def running_statistics(kernel: Callable[..., Any]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The buffers that a call in training mode updates, each with a copy."""
    buffers, names = module_of(kernel).named_buffers(), (*_STATISTICS, "num_batches_tracked")
    return [(x, x.clone()) for name, x in buffers if name.endswith(names) and not is_lazy(x)]


def match_parameters(slots: Sequence[Slot], kernel: Callable[..., Any]) -> list[str]:
    """Finds the kernel's tensor for each slot, by its values. Gives the names that both modules
    have, with different values."""
    module, differing = module_of(kernel), []
    for role in ("parameter", "buffer"):
        theirs = dict(getattr(module, f"named_{role}s")())
        ours = [slot for slot in slots if slot.role == role]
        differing += [s.name for s in ours if s.name in theirs and not _same(theirs[s.name], s)]
        found = [(name, slot) for name in theirs for slot in ours if _same(theirs[name], slot)]
        # Among equal ones, such as the norms' first weights, only a name can tell.
        for least in range(4, 0 if role == "buffer" else -1, -1):
            likely = [(n, s) for n, s in found if _likeness(n, theirs[n], s) >= least]
            for name, slot in likely:
                if sum(name == n or slot is s for n, s in likely) == 1:
                    slot.kernel_tensor, slot.kernel_name = theirs[name], name
                    found = [(n, s) for n, s in found if n != name and s is not slot]
    return differing


def _likeness(name: str, tensor: torch.Tensor, slot: Slot) -> int:
    """4 for the very same tensor, and else 0 to 3 by how much of the two names agrees."""
    shorter, longer = sorted((f".{name}", f".{slot.name}"), key=len)
    same_end = name.rpartition(".")[2] == slot.name.rpartition(".")[2]
    return 4 if tensor is slot.tensor else (name == slot.name) + longer.endswith(shorter) + same_end


def _same(tensor: torch.Tensor, slot: Slot) -> bool:
    alike = (tensor.shape, tensor.dtype) == (slot.tensor.shape, slot.tensor.dtype)
    return alike and np.array_equal(bits_of(as_array(tensor)), bits_of(slot.example))
