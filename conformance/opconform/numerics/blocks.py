"""Walks large arrays in blocks that stay in cache, so the oracle needs little memory."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from opconform.numerics.double_double import DoubleDouble
from opconform.numerics.formats import Array

BLOCK = 12_288

Index: TypeAlias = tuple[slice, ...]


def blocks(shape: tuple[int, ...], most: int = BLOCK) -> Iterator[Index]:
    """Indices that cover `shape` once, in C order, and drop no axis."""
    if math.prod(shape) <= most:
        if all(shape):
            yield (slice(0, None),) * len(shape)
        return
    steps = [max(1, most // math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    starts = (range(0, size, step) for size, step in zip(shape, steps, strict=True))
    for corner in itertools.product(*starts):
        yield tuple(slice(at, at + step) for at, step in zip(corner, steps, strict=True))


def _broadcast(index: Index, shape: tuple[int, ...]) -> Index:
    trailing = index[len(index) - len(shape) :]
    if 1 not in shape:
        return trailing
    return tuple(slice(None) if n == 1 else at for at, n in zip(trailing, shape, strict=True))


def widened(piece: Array, dtype: type = np.float64) -> Array:
    """NumPy is slow over a short innermost axis, so such an axis is laid out outermost."""
    return piece.astype(dtype, "F" if piece.shape[-1] < 16 else "C", copy=False)


def cut(operands: Sequence[Any], index: Index, dtype: type = np.float64) -> list[Any]:
    """What each operand gives to one block under broadcasting, widened to `dtype`."""
    pieces: list[Any] = []
    for operand in operands:
        if isinstance(operand, DoubleDouble):
            pieces.append(operand[_broadcast(index, operand.shape)])
        elif isinstance(operand, np.ndarray):
            pieces.append(widened(operand[_broadcast(index, operand.shape)], dtype))
        else:
            pieces.append(dtype(operand))
    return pieces


def sums(terms: Callable[..., Sequence[Any]], *operands: Any, axis: int) -> list[Any]:
    """The sums along `axis` of each array in `terms(*operands)`. The first operand is full size."""
    shape = operands[0].shape
    reduced = (*shape[:axis], 1, *shape[axis + 1 :])
    totals: list[Any] = []
    for index in blocks(shape):
        parts = [term.sum(axis, keepdims=True) for term in terms(*cut(operands, index))]
        if math.prod(shape) <= BLOCK:
            return parts
        totals = totals or [
            DoubleDouble.of(np.zeros(reduced)) if isinstance(p, DoubleDouble) else np.zeros(reduced)
            for p in parts
        ]
        for total, part in zip(totals, parts, strict=True):
            total[_broadcast(index, reduced)] += part
    return totals
