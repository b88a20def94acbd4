"""Softmax and LayerNorm, which reduce each row twice."""

import math

import numpy as np

from refops.dtypes import FLOATS, Matrix, Vector
from refops.scalar.support import dot, each, exp, f32, kernel, total, widen


def below_max(row: Vector) -> Vector:
    """x − max, so that no exp can overflow."""
    shifted: Vector = row - row.max()
    return shifted


@kernel(FLOATS)
def softmax(x: Matrix, y: Matrix) -> None:
    for i, row in enumerate(widen(x)):
        weights = each(exp, below_max(row))
        y[i] = weights / total(weights)


@kernel(FLOATS)
def log_softmax(x: Matrix, y: Matrix) -> None:
    for i, row in enumerate(widen(x)):
        shifted = below_max(row)
        y[i] = shifted - f32(math.log(total(each(exp, shifted))))


@kernel(FLOATS)
def layer_norm(x: Matrix, gamma: Vector, beta: Vector, eps: float, y: Matrix) -> None:
    width, gamma, beta = f32(x.shape[1]), widen(gamma), widen(beta)
    for i, row in enumerate(widen(x)):
        mean = total(row) / width
        centred = row - mean
        r = 1 / np.sqrt(dot(centred, centred) / width + f32(eps))
        y[i] = centred * r * gamma + beta
