"""Walks large arrays in blocks that stay in cache, so the oracle needs little memory."""

import itertools
import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from opconform.numerics.formats import Array

BLOCK = 16_384

Index: TypeAlias = tuple[slice, ...]


def whole(shape: tuple[int, ...]) -> Index:
    return tuple(slice(0, size) for size in shape)


def blocks(shape: tuple[int, ...], most: int = BLOCK) -> Iterator[Index]:
    """Indices that cover `shape` once, in C order, and drop no axis."""
    if math.prod(shape) <= most:
        if all(shape):
            yield whole(shape)
        return
    steps = [max(1, most // math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    yield from itertools.product(*map(chunks, shape, steps))


def chunks(size: int, step: int) -> list[slice]:
    return [slice(at, min(at + step, size)) for at in range(0, size, step)]


def widened(piece: Array, dtype: type = np.float64) -> Array:
    """NumPy is slow over a short innermost axis, so such an axis is laid out outermost."""
    return piece.astype(dtype, "F" if piece.shape[-1] < 16 else "C", copy=False)
