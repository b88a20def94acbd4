"""Ops that apply a vector to every row."""

from itertools import product

from refops.dtypes import FLOATS, Matrix, Vector
from refops.scalar.support import kernel, widen


@kernel(FLOATS)
def add_row_bias_inplace(y: Matrix, bias: Vector) -> None:
    rows, width = y.shape
    old, bias = map(widen, (y, bias))
    for i, j in product(range(rows), range(width)):
        y[i, j] = old[i, j] + bias[j]


@kernel(FLOATS)
def modulate(x: Matrix, scale: Vector, shift: Vector, y: Matrix) -> None:
    rows, width = x.shape
    x, scale, shift = map(widen, (x, scale, shift))
    for i, j in product(range(rows), range(width)):
        y[i, j] = x[i, j] * (1 + scale[j]) + shift[j]


@kernel(FLOATS)
def broadcast_mul(x: Matrix, v: Vector, y: Matrix) -> None:
    rows, width = x.shape
    x, v = map(widen, (x, v))
    for i, j in product(range(rows), range(width)):
        y[i, j] = x[i, j] * v[j]
