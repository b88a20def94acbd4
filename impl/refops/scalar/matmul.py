"""The ops that are made of dot products."""

import numpy as np

from refops.dtypes import FLOATS, Array, Matrix, Vector
from refops.scalar.rows import below_max
from refops.scalar.support import dot, exp, f32, kernel, total, widen


@kernel(FLOATS)
def linear(x: Matrix, weight: Matrix, bias: Vector | None, y: Matrix) -> None:
    x, weight = widen(x), widen(weight)
    for m, n in np.ndindex(y.shape):
        product = dot(x[m], weight[n])
        y[m, n] = product if bias is None else product + f32(bias[n])


@kernel(FLOATS)
def attention(
    q: Array, k: Array, v: Array, mask: Matrix | None, scale: float, causal: bool, y: Array
) -> None:
    (heads, queries, width), (groups, keys, _) = q.shape, k.shape
    q, k, v = widen(q), widen(k), widen(v)
    mask = np.zeros((queries, keys), f32) if mask is None else widen(mask)
    for h, i in np.ndindex(heads, queries):
        g = h // (heads // groups)
        end = i + 1 + keys - queries if causal else keys
        seen = [j for j in range(end) if mask[i, j] != -np.inf]
        if not seen:
            y[h, i] = 0
            continue
        scores = [f32(scale) * dot(q[h, i], k[g, j]) + mask[i, j] for j in seen]
        weights = np.array([exp(score) for score in below_max(scores)])
        weights_sum, values = total(weights), v[g, seen]
        for d in range(width):
            y[h, i, d] = dot(weights, values[:, d]) / weights_sum
