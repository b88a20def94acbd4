"""Ops that apply a vector to every row."""

from refops.dtypes import FLOATS, Matrix, Vector
from refops.scalar.support import each, kernel


@kernel(FLOATS)
def add_row_bias_inplace(y: Matrix, bias: Vector) -> None:
    y[...] = each(lambda y, bias: y + bias, y, bias)


@kernel(FLOATS)
def modulate(x: Matrix, scale: Vector, shift: Vector, y: Matrix) -> None:
    y[...] = each(lambda x, scale, shift: x * (1 + scale) + shift, x, scale, shift)


@kernel(FLOATS)
def broadcast_mul(x: Matrix, v: Vector, y: Matrix) -> None:
    y[...] = each(lambda x, v: x * v, x, v)
