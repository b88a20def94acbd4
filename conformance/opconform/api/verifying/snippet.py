"""Python that makes a failing call again, given the user's `kernel`, `reference` and example."""

import math
import re
from dataclasses import asdict
from typing import Any

import numpy as np

from opconform.api.verifying.arguments import Slot, module_of
from opconform.api.verifying.options import Options
from opconform.api.verifying.subject import Subject
from opconform.judging.display import number
from opconform.numerics.formats import Array, wide
from opconform.spec import Args

_MOST_ELEMENTS = 64


class _Code(str):
    def __repr__(self) -> str:
        return self


def _variable(name: str) -> str:
    return re.sub(r"\W+", "_", name).rstrip("_")


def _literal(values: Any, slot: Slot) -> str:
    if np.ndim(values):
        return f"[{', '.join(_literal(each, slot) for each in values)}]"
    return number(values, slot.fmt) if math.isfinite(values) else f'float("{values}")'


def _bounding_box(values: Array) -> tuple[slice, ...]:
    """Of the elements that are not 0, of which there must be some."""
    places = np.nonzero(np.atleast_1d(values))[: values.ndim]
    return tuple(slice(int(at.min()), int(at.max()) + 1) for at in places)


def _made(slot: Slot, array: Array) -> list[str] | None:
    """None if it has too many values to write out."""
    name, like, values = _variable(slot.name), slot.tensor, wide(array)
    typed = f"dtype={like.dtype}" + f', device="{like.device}"' * (like.device.type != "cpu")
    if np.all(values == values.flat[:1]):
        fill = _literal(values.flat[0] if values.size else 0, slot)
        return [f"{name} = torch.full({array.shape}, {fill}, {typed})"]
    box = _bounding_box(values)
    if values[box].size > _MOST_ELEMENTS:
        return None
    tensor = f"torch.tensor({_literal(values[box], slot)}, {typed})"
    if values[box].size == values.size:
        return [f"{name} = {tensor}"]
    index = ", ".join(f"{part.start}:{part.stop}" for part in box)
    return [f"{name} = torch.zeros({array.shape}, {typed})", f"{name}[{index}] = {tensor}"]


def _statements(subject: Subject, inputs: Args) -> list[str] | None:
    lines, named = [], dict(module_of(subject.reference).state_dict(keep_vars=True))
    for name, slot in subject.slots.items():
        if inputs[name] is slot.example:
            continue
        strided = inputs[name].shape == slot.example.shape and not slot.tensor.is_contiguous()
        made = _made(slot, inputs[name])
        if made is None or strided or slot.role == "gradient":
            return None
        lines += made
        if slot.in_module:
            if name not in named or subject.reference is not module_of(subject.reference):
                return None
            owners = [("reference", name), *[("kernel", slot.kernel_name)] * bool(slot.kernel_name)]
            get = f"get_{slot.role}"
            lines += [f'{who}.{get}("{n}").data.copy_({_variable(name)})' for who, n in owners]
        elif slot.tensor.requires_grad:
            lines.append(f"{_variable(name)}.requires_grad_()")
    return lines


def snippet(subject: Subject, clause: str, inputs: Args | None) -> list[str]:
    """Where the inputs cannot be written out, it draws them again."""
    lines = _statements(subject, inputs) if inputs else None
    values: Args = {n: _Code(_variable(n)) for n in subject.slots}
    for name, leaf in subject.signature.leaves.items():
        if name not in values and not isinstance(leaf, float | int | str | None):
            values[name] = _Code(_variable(name))
    defaults = asdict(Options())
    options = {
        key: value for key, value in asdict(subject.options).items() if value != defaults[key]
    }
    options["only"] = clause
    if inputs and lines is not None:
        values |= {name: inputs[name] for name in subject.scalars}
        options = {k: v for k, v in options.items() if k not in ("axes", "sizes")}
        options["only"] = "example"
    args, kwargs = subject.signature.having(values)
    words = [*map(repr, args), *[f"kwargs={kwargs!r}"] * bool(kwargs)]
    words += [f"{key}={value!r}" for key, value in options.items()]
    words = [re.sub(r"\binf(?=[,)]|$)", "torch.inf", word) for word in words]
    return [*(lines or ()), f"verify(kernel, reference, {', '.join(words)})"]
