"""Ops that apply a vector to every row."""

import numpy as np

from refops.dtypes import FLOATS, Matrix, Vector
from refops.scalar.support import f32, kernel


@kernel(FLOATS)
def add_row_bias_inplace(y: Matrix, bias: Vector) -> None:
    for i, j in np.ndindex(y.shape):
        y[i, j] = f32(y[i, j]) + f32(bias[j])


@kernel(FLOATS)
def modulate(x: Matrix, scale: Vector, shift: Vector, y: Matrix) -> None:
    for i, j in np.ndindex(x.shape):
        y[i, j] = f32(x[i, j]) * (1 + f32(scale[j])) + f32(shift[j])


@kernel(FLOATS)
def broadcast_mul(x: Matrix, v: Vector, y: Matrix) -> None:
    for i, j in np.ndindex(x.shape):
        y[i, j] = f32(x[i, j]) * f32(v[j])
