"""RMSNorm in its five forms."""

from typing import Any

import numpy as np

from refops.dtypes import COMPUTE, FLOATS, FLOATS_AND_FP64, Array, DType, Matrix, Vector, require
from refops.scalar.support import dot, f32, kernel, widen


def inverse_rms(x: Vector, eps: float) -> Any:
    """r = 1/√(Σx²/D + eps), with all arithmetic in the type of x."""
    real = x.dtype.type
    return 1 / np.sqrt(dot(x, x) / real(len(x)) + real(eps))


def _normalise(
    row: Vector,
    gamma: Vector,
    eps: float,
    y: Vector,
    dtype: DType,
    round_before_gamma: bool,
    one_plus_gamma: bool,
) -> None:
    """`row` is in FP32, and `dtype` is the one that it came from."""
    normalised = row * inverse_rms(row, eps)
    normalised = widen(normalised.astype(dtype)) if round_before_gamma else normalised
    y[...] = normalised * (1 + widen(gamma) if one_plus_gamma else widen(gamma))


@kernel(FLOATS)
def rms_norm_forward(
    x: Matrix,
    gamma: Vector,
    eps: float,
    y: Matrix,
    *,
    round_before_gamma: bool = False,
    one_plus_gamma: bool = False,
) -> None:
    for i in range(len(x)):
        _normalise(widen(x[i]), gamma, eps, y[i], x.dtype, round_before_gamma, one_plus_gamma)


@kernel(FLOATS)
def add_rms_norm(
    x: Matrix,
    residual: Matrix,
    gamma: Vector,
    eps: float,
    y: Matrix,
    *,
    round_before_gamma: bool = False,
    one_plus_gamma: bool = False,
) -> None:
    for i in range(len(x)):
        residual[i] = sums = widen(x[i]) + widen(residual[i])
        _normalise(sums, gamma, eps, y[i], x.dtype, round_before_gamma, one_plus_gamma)


@kernel(FLOATS)
def rms_norm_backward(
    x: Matrix, gamma: Vector, dy: Matrix, eps: float, dx: Matrix, dgamma: Vector
) -> None:
    rows, width = x.shape
    x, gamma, dy, old = map(widen, (x, gamma, dy, dgamma))
    sums = np.zeros(width, f32)
    for i in range(rows):
        r = inverse_rms(x[i], eps)
        p = f32(0)
        for j in range(width):
            p += x[i, j] * dy[i, j] * gamma[j]
        c = r * r * p / f32(width)
        for j in range(width):
            dx[i, j] = r * (gamma[j] * dy[i, j] - x[i, j] * c)
            sums[j] += dy[i, j] * x[i, j] * r
    for j in range(width):
        dgamma[j] = old[j] + sums[j]


@kernel(FLOATS)
def rms_norm_vector(x: Vector, gamma: float, beta: float, eps: float, y: Vector) -> None:
    x, gamma32, beta32 = x.astype(f32), f32(gamma), f32(beta)
    r = inverse_rms(x, eps)
    for i in range(len(x)):
        y[i] = x[i] * r * gamma32 + beta32


@kernel(FLOATS_AND_FP64)
def rms_norm_strided(
    x: Array,
    scale: Vector,
    bias: Vector | None,
    eps: float,
    y: Array,
    inv_rms: Matrix | None,
    compute: DType,
) -> None:
    require(COMPUTE, compute)
    x, scale = x.astype(compute), scale.astype(compute)
    bias = None if bias is None else bias.astype(compute)
    outer, inner, stride = x.shape
    for o, s in np.ndindex(outer, stride):
        r = inverse_rms(x[o, :, s], eps)
        if inv_rms is not None:
            inv_rms[o, s] = r
        for i in range(inner):
            v = x[o, i, s] * r * scale[i]
            y[o, i, s] = v if bias is None else v + bias[i]
