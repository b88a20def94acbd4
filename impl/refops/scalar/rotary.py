"""Rotary position embedding."""

import numpy as np

from refops.dtypes import FLOATS, FP32, INT64, Array, Matrix, Vector
from refops.scalar.support import kernel, widen


@kernel(FLOATS, cos={FP32}, sin={FP32}, positions={INT64})
def rope(
    x: Array, cos: Matrix, sin: Matrix, positions: Vector, interleaved: bool, y: Array
) -> None:
    tokens, heads, width = x.shape
    pairs = cos.shape[1]
    for t, h in np.ndindex(tokens, heads):
        row, out = widen(x[t, h]), y[t, h]
        for i, (c, s) in enumerate(zip(cos[positions[t]], sin[positions[t]], strict=True)):
            first, second = (2 * i, 2 * i + 1) if interleaved else (i, i + pairs)
            a, b = row[first], row[second]
            out[first], out[second] = a * c - b * s, b * c + a * s
        for j in range(2 * pairs, width):
            out[j] = x[t, h, j]
