"""What each tensor's memory holds. Views and writes in place then need no rules of their own."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from opconform.api.tracing.values import step, taken
from opconform.numerics.array_bounds import Indexing
from opconform.numerics.formats import Array
from opconform.numerics.formula import Term
from opconform.spec import Shape


@dataclass(frozen=True)
class View:
    shape: Shape
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def over(self, flat: Array) -> Array:
        """An axis that is broadcast keeps one element."""
        shape = [n if s else min(n, 1) for n, s in zip(self.shape, self.strides, strict=True)]
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.offset :], shape, strides)


class Memory:
    """One storage. The elements of all the writes to it are numbered in turn."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.storage, self.dtype = tensor.untyped_storage(), tensor.dtype
        self._writes: list[tuple[View, Term]] = [(View((), (), 0), step("undefined"))]
        self._starts, self._applied = [0, 1], 1
        self._numbers = np.zeros(0, np.int64)
        """For each place, the number of the element that the first `_applied` writes left there."""
        self._reads: dict[View, Term] = {}

    @property
    def written(self) -> bool:
        return len(self._writes) > 1

    def write(self, view: View, term: Term) -> None:
        self._writes.append((view, term))
        self._starts.append(self._starts[-1] + math.prod(view.shape))
        self._reads = {view: term}

    def read(self, view: View) -> Term:
        if view not in self._reads:
            self._reads[view] = self._gathered(view.over(self._current()).copy())
        return self._reads[view]

    def _current(self) -> Array:
        if missing := max(self.storage.nbytes() // self.dtype.itemsize - self._numbers.size, 0):
            self._numbers = np.append(self._numbers, np.zeros(missing, np.int64))
        for at in range(self._applied, len(self._writes)):
            view, numbers = self._writes[at][0], np.arange(*self._starts[at : at + 2])
            target = view.over(self._numbers)
            target[...] = numbers.reshape(view.shape)[tuple(map(slice, target.shape))]
        self._applied = len(self._writes)
        return self._numbers

    def _gathered(self, numbers: Array) -> Term:
        def part(write: int, wanted: Array) -> Term:
            view, term = self._writes[write]
            return taken(term, view.shape, np.asarray(wanted - self._starts[write]))

        if not numbers.size:
            return part(0, numbers)
        first, last = np.searchsorted(self._starts, [numbers.min(), numbers.max()], "right") - 1
        if first == last:
            return part(first, numbers)
        distinct, places = np.unique(numbers, return_inverse=True)
        pieces = np.split(distinct, np.searchsorted(distinct, self._starts[first + 1 : last + 1]))
        used = {write: piece for write, piece in enumerate(pieces, first) if piece.size}
        how = Indexing([piece.shape for piece in used.values()], 0, lambda: places)
        return step("gather", *(part(*each) for each in used.items()), detail=how)
