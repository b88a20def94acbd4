"""One correct library port. A variant is a `Library` with one field changed."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from types import SimpleNamespace

import numpy as np

from .base import (
    CAST,
    FLAT,
    MAY_ALIAS,
    PAIRWISE,
    ROLES,
    STRIDED,
    THRESHOLD,
    VECTOR,
    kernel,
)
from .formats import BF16, FP16, FP32, FP64, INT8, address

FLOATS = (FP32, FP16, BF16)


class LibraryError(Exception):
    pass


class Tensor:
    def __init__(self, array=None):
        self.array = np.empty(0, FP32) if array is None else array


def every_dtype(op):
    return (*FLOATS, FP64) if op in STRIDED else FLOATS


def resize(tensor, shape, dtype):
    if tensor.array.shape != shape or tensor.array.dtype != dtype:
        tensor.array = np.zeros(shape, dtype)


class Request:
    """One call. Arguments go by the names that `base` gives them."""

    def __init__(self, op, values, dtype):
        self.op, self.names = op, ROLES[op]
        self.values = dict(zip(self.names, values, strict=True))
        self.tensors = {role: v for role, v in self.values.items() if isinstance(v, Tensor)}
        # Taken before any resize, since an output may be the same tensor as an input.
        self.arrays = {role: tensor.array for role, tensor in self.tensors.items()}
        self.x = x = self.arrays["x"]
        self.dtype = INT8 if op in THRESHOLD else np.dtype(x.dtype if dtype is None else dtype)
        self.compute = np.dtype(self.values.get("compute", FP32))
        self.width = x.shape[1 if op in STRIDED and x.ndim == 3 else -1] if x.ndim else 1
        self.resizable = {"out": (x.shape, self.dtype)} if "out" in self.names else {}
        if op in STRIDED and "side" in self.tensors:
            self.resizable["side"] = (x.shape[::2], self.compute)
        self.inputs = [role for role in self.tensors if role not in self.resizable]
        self.outputs = ["out" if "out" in self.names else "x", *({"side"} & set(self.tensors))]

    def is_vector(self, role):
        return role in ("w", "shift", "side") and self.op not in PAIRWISE

    def overlaps(self):
        """Each (output, other argument) that share memory, except where y is x."""
        for pair in combinations(self.tensors, 2):
            other, output = sorted(pair, key=self.outputs.__contains__)
            a, b = self.arrays[output], self.arrays[other]
            same = (address(a), a.shape, a.dtype) == (address(b), b.shape, b.dtype)
            allowed = same and self.op in MAY_ALIAS and not self.is_vector(other)
            one_tensor = other in self.outputs and self.tensors[other] is self.tensors[output]
            if output in self.outputs and (np.may_share_memory(a, b) or one_tensor) and not allowed:
                yield output, other


def problems(q, supported):
    """Each rule that the request breaks, as (check, text)."""
    first, dtypes = q.names["x"], supported(q.op)
    copies_bytes = q.op in CAST and q.x.dtype == q.dtype == INT8
    if q.x.dtype not in dtypes and not copies_bytes:
        yield "x.supported", f"{first} cannot be {q.x.dtype}"
    if q.op in CAST + STRIDED and q.dtype not in dtypes and not copies_bytes:
        yield "out.supported", f"the dtype of {q.names['out']} cannot be {q.dtype}"
    ranks = [1] if q.op in VECTOR else [3] if q.op in STRIDED else range(q.op not in FLAT, 65)
    if q.x.ndim not in ranks:
        yield "x.rank", f"{first} cannot have {q.x.ndim} axes"
    for role in q.inputs[1:]:
        name, array = q.names[role], q.arrays[role]
        like = "w" if q.op in STRIDED else "x"
        if array.dtype != q.arrays[like].dtype:
            yield f"{role}.dtype", f"{name} and {q.names[like]} differ in dtype"
        if role == like and array.dtype not in dtypes:
            yield f"{role}.supported", f"{name} cannot be {array.dtype}"
        if q.is_vector(role) and array.size != q.width:
            check = "short" if array.size < q.width else "long"
            yield f"{role}.{check}", f"{name} needs {q.width} elements"
        if not q.is_vector(role) and array.shape != q.x.shape:
            check = "shape" if array.size == q.x.size else "size"
            yield f"{role}.{check}", f"{name} and {first} differ in shape"
    if q.compute not in (FP32, FP64) or q.compute not in dtypes:
        yield "compute.supported", f"compute cannot be {q.compute}"
    for role in q.inputs:
        if q.op in STRIDED and q.arrays[role].dtype == FP64 and q.compute != FP64:
            yield f"{role}.compute", f"compute is narrower than {q.names[role]}"


@dataclass(frozen=True)
class Library:
    request: Callable = Request
    supported: Callable = every_dtype
    problems: Callable = problems
    unchecked: tuple = ()
    error: Callable = lambda op, text: LibraryError(f"{op}: {text}")
    resize: Callable = resize
    resized: tuple = ("out", "side")
    prepare: Callable = lambda q: None
    phases: tuple = ("check", "resize_outputs", "leave_if_empty", "launch")
    refuses_overlap: bool = False
    sees_overlap: Callable = lambda q, output, other: True

    def port(self, ops):
        functions = {op: self.function(op) for op in ops}
        return SimpleNamespace(TENSOR=Tensor, ERROR=LibraryError, **functions)

    def function(self, op):
        run, count = kernel(op), len(ROLES[op])

        def function(*values, dtype=None):
            q = self.request(op, values[:count], values[count] if values[count:] else dtype)
            q.kernel = run
            self.prepare(q)
            for phase in self.phases:
                if getattr(self, phase)(q):
                    return

        return function

    def check(self, q):
        found = [
            text for check, text in self.problems(q, self.supported) if check not in self.unchecked
        ]
        for output, other in q.overlaps():
            # No copy can give two outputs that share memory both their values.
            if self.refuses_overlap or other in q.outputs:
                found.append(f"{q.names[output]} overlaps {q.names[other]}")
        if found:
            raise self.error(q.op, "; ".join(found))

    def resize_outputs(self, q):
        for role, (shape, dtype) in q.resizable.items():
            if role in self.resized:
                self.resize(q.tensors[role], shape, dtype)

    def leave_if_empty(self, q):
        return q.x.size == 0

    def launch(self, q):
        """Runs the kernel on copies, which makes every overlap safe."""
        missed = [other for out, other in q.overlaps() if not self.sees_overlap(q, out, other)]
        matrix = (q.x.size // q.width, q.width)
        shape = q.x.shape if q.op in VECTOR + STRIDED else matrix
        before = {role: q.arrays[role].copy() for role in q.inputs}
        for _ in range(2 if missed else 1):
            copies = {
                role: np.resize(array, q.width if q.is_vector(role) else shape)
                for role, array in before.items()
            }
            for role, (_, dtype) in q.resizable.items():
                copies[role] = np.empty(shape[::2] if role == "side" else shape, dtype)
            q.kernel(*(q.values | copies).values())
            for role in q.outputs:
                # A variant that skips a check or a resize writes what fits.
                target = q.tensors[role].array.reshape(-1)
                target[: copies[role].size] = copies[role].reshape(-1)[: target.size]
            # Where an overlap is missed, the result comes from inputs that were overwritten.
            before |= {role: q.arrays[role].copy() for role in missed}
