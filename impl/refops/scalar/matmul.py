"""The ops that are made of dot products."""

import numpy as np

from refops.dtypes import FLOATS, Array, Matrix, Vector
from refops.scalar.rows import below_max
from refops.scalar.support import dot, each, exp, f32, kernel, total, widen


@kernel(FLOATS)
def linear(x: Matrix, weight: Matrix, bias: Vector | None, y: Matrix) -> None:
    x, weight = widen(x), widen(weight)
    for m, row in enumerate(x):
        products = dot(row, weight)
        y[m] = products if bias is None else products + widen(bias)


@kernel(FLOATS)
def attention(
    q: Array, k: Array, v: Array, mask: Matrix | None, scale: float, causal: bool, y: Array
) -> None:
    (heads, queries, _), (groups, keys, _) = q.shape, k.shape
    q, k, v = widen(q), widen(k), widen(v)
    mask = np.zeros((queries, keys), f32) if mask is None else widen(mask)
    for h, i in np.ndindex(heads, queries):
        g = h // (heads // groups)
        end = i + 1 + keys - queries if causal else keys
        seen = np.array([j for j in range(end) if mask[i, j] != -np.inf])
        if not seen.size:
            y[h, i] = 0
            continue
        scores = f32(scale) * dot(q[h, i], k[g, seen]) + mask[i, seen]
        weights = each(exp, below_max(scores))
        y[h, i] = dot(weights, v[g, seen].T) / total(weights)
