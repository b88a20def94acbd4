"""Softmax and LayerNorm, which reduce each row twice."""

import numpy as np

from refops.dtypes import FLOATS, Matrix, Vector
from refops.scalar.support import exp, f32, kernel, total, widen


def below_max(row: list[f32]) -> list[f32]:
    """x − max. Whether or not `max` sees a NaN, that reaches every output through the sum."""
    greatest = max(row)
    return [v - greatest for v in row]


@kernel(FLOATS)
def softmax(x: Matrix, y: Matrix) -> None:
    for i, row in enumerate(widen(x)):
        weights = [exp(v) for v in below_max(list(row))]
        weights_sum = total(weights)
        for j, weight in enumerate(weights):
            y[i, j] = weight / weights_sum


@kernel(FLOATS)
def log_softmax(x: Matrix, y: Matrix) -> None:
    for i, row in enumerate(widen(x)):
        shifted = below_max(list(row))
        log_sum = f32(np.log(float(total(map(exp, shifted)))))
        for j, v in enumerate(shifted):
            y[i, j] = v - log_sum


@kernel(FLOATS)
def layer_norm(x: Matrix, gamma: Vector, beta: Vector, eps: float, y: Matrix) -> None:
    width, gamma, beta = f32(x.shape[1]), widen(gamma), widen(beta)
    for i, row in enumerate(widen(x)):
        mean = total(row) / width
        centred = [v - mean for v in row]
        r = 1 / np.sqrt(total(v * v for v in centred) / width + f32(eps))
        for j, v in enumerate(centred):
            y[i, j] = v * r * gamma[j] + beta[j]
