"""A correct library port of the transformer ops."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .block import ADD_NORM, ATTENTION, BLOCK_NORMS, ELEMENTWISE, LINEAR, QUANTIZE, ROPE
from .formats import E4M3, E5M2, FP32
from .library import FLOATS, Library, Request

OWN_DTYPES = {"cos": FP32, "sin": FP32, "positions": np.dtype(np.int64)}
AXES = {
    "rope": {"x": "T h D", "cos": "P H", "sin": "P H", "positions": "T"},
    "linear": {"x": "M K", "w": "N K"},
    "attention": {"x": "H Lq D", "k": "G Lk D", "v": "G Lk D", "mask": "Lq Lk"},
}


class BlockRequest(Request):
    def __init__(self, op, values, dtype):
        super().__init__(op, values, dtype)
        if op in LINEAR and self.arrays["w"].ndim:
            self.width = len(self.arrays["w"])
            self.resizable["out"] = ((*self.x.shape[:-1], self.width), self.dtype)

    def is_vector(self, role):
        return role == "shift" or (role == "w" and self.op in BLOCK_NORMS)

    def overlaps(self):
        """Only those of two outputs, as the kernel runs on copies."""
        if self.op in ADD_NORM:
            y, residual = self.arrays["out"], self.arrays["side"]
            if np.may_share_memory(y, residual) or self.tensors["out"] is self.tensors["side"]:
                yield "out", "side"


def shape_problems(q):
    sizes = {}
    for role, axes in AXES[q.op].items():
        if role not in q.arrays:
            continue
        name, shape = q.names[role], q.arrays[role].shape
        if len(shape) != len(axes.split()):
            yield f"{role}.rank", f"{name} cannot have {len(shape)} axes"
            return
        for axis, size in zip(axes.split(), shape, strict=True):
            first, known = sizes.setdefault(axis, (name, size))
            if size != known:
                yield f"{role}.{axis}", f"{name} and {first} differ in {axis}"
    size = {axis: known for axis, (_, known) in sizes.items()}
    if q.op in ROPE and 2 * size["H"] > size["D"]:
        yield "pairs", "cos and sin have more pairs than x"
    if q.op in ROPE and q.x.size and q.arrays["positions"].size:
        if q.arrays["positions"].min() < 0:
            yield "position.low", "positions has one below 0"
        if q.arrays["positions"].max() >= size["P"]:
            yield "position.high", "positions has one past the tables"
    if q.op in ATTENTION and (size["H"] % size["G"] if size["G"] else size["H"]):
        yield "groups", "the heads of q are no multiple of those of k and v"


def problems(q, supported):
    first = q.names["x"]
    if q.x.dtype not in FLOATS:
        yield "x.supported", f"{first} cannot be {q.x.dtype}"
    if q.op in QUANTIZE and q.dtype not in (E4M3, E5M2):
        yield "out.supported", f"the dtype of y cannot be {q.dtype}"
    if not q.x.ndim and q.op not in ELEMENTWISE:
        yield "x.rank", f"{first} needs an axis"
    for role in q.inputs[1:]:
        name, array = q.names[role], q.arrays[role]
        if array.dtype != OWN_DTYPES.get(role, q.x.dtype):
            yield f"{role}.dtype", f"{name} cannot be {array.dtype} beside this {first}"
        if q.is_vector(role) and array.size != q.width:
            yield f"{role}.length", f"{name} needs {q.width} elements"
        if not q.is_vector(role) and q.op not in AXES and array.shape != q.x.shape:
            yield f"{role}.shape", f"{name} and {first} differ in shape"
    if q.op in AXES:
        yield from shape_problems(q)


@dataclass(frozen=True)
class BlockLibrary(Library):
    request: Callable = BlockRequest
    problems: Callable = problems

    def leave_if_empty(self, q):
        return 0 in q.resizable["out"][0] or not q.x.size

    def launch(self, q):
        copies = {role: q.arrays[role].copy() for role in q.inputs}
        copies["out"] = np.empty(*q.resizable["out"])
        for role, array in copies.items():
            if q.is_vector(role):
                copies[role] = np.resize(array, q.width)
            elif q.op not in AXES:
                copies[role] = np.resize(array, (q.x.size // q.width, q.width))
        q.kernel(*(q.values | copies).values())
        for role in q.outputs:
            # A variant that skips a check or a resize writes what fits.
            target = q.tensors[role].array.reshape(-1)
            target[: copies[role].size] = copies[role].reshape(-1)[: target.size]
