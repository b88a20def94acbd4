"""Rotary position embedding."""

import numpy as np

from refops.dtypes import FLOATS, FP32, INT64, Array, Matrix, Vector
from refops.scalar.support import kernel, widen


@kernel(FLOATS, cos={FP32}, sin={FP32}, positions={INT64})
def rope(
    x: Array, cos: Matrix, sin: Matrix, positions: Vector, interleaved: bool, y: Array
) -> None:
    pairs = cos.shape[1]
    i = np.arange(pairs)
    first, second = (2 * i, 2 * i + 1) if interleaved else (i, i + pairs)
    for token, position in enumerate(positions):
        heads, c, s = widen(x[token]), cos[position], sin[position]
        a, b = heads[:, first], heads[:, second]
        heads[:, first], heads[:, second] = a * c - b * s, b * c + a * s
        y[token] = heads
