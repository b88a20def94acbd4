"""r = 1/√(Σx²/D + eps) for each row, with the bound ρ on a kernel's relative error in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.numerics.blocks import sums
from opconform.numerics.bounds import (
    MOST_TERMS,
    Rules,
    gamma_n,
    overflows,
    unjudged,
)
from opconform.numerics.double_double import DoubleDouble, leading
from opconform.numerics.formats import FP32, FP64, Array, Format


@dataclass(frozen=True)
class Rows:
    r: Any
    rho: Array
    beyond: Array
    """Infinite for a row that cannot be judged, else 0."""


def rows(x: Array, eps: Any, axis: int, rules: Rules, compute: Format = FP32) -> Rows:
    def terms(x: Array) -> tuple[Any, Array]:
        return (DoubleDouble.of(x) if compute is FP64 else x) * x, x != 0

    total, nonzero = sums(terms, x, axis=axis)
    mean = total / x.shape[axis] + eps
    r = mean.rsqrt() if compute is FP64 else 1 / np.sqrt(mean)
    total, mean = leading(total), leading(mean)

    n = rules.roundings(nonzero)
    # A row too long for the general bound has only this rule to be judged by.
    if rules.exact_sums or (n > MOST_TERMS).any():
        exact = _exactly_summable(x, total, axis, compute) & (rules.exact_sums | (n > MOST_TERMS))
        n = np.where(exact, 0, n)
    rho = 6 * compute.u + gamma_n(n, compute) / 2
    beyond = unjudged((n > MOST_TERMS) & np.isfinite(total))
    if rules.any_data:
        # Underflow costs the squares' mean, and the division by D, half the least subnormal each.
        lost = np.where(nonzero > 0, max(compute.min_subnormal, 2.0**-990) / mean, 0.0)
        rho = rho + np.where(lost > 0, lost / 2, 0.0)
        (infinite,) = sums(lambda x: (np.isinf(x),), x, axis=axis)
        large = overflows(np.where(infinite, 0.0, total + eps), compute)
        beyond = beyond + large + unjudged((lost > 64 * compute.u) | (eps < 0))
    return Rows(r, rho, beyond)


def _exactly_summable(x: Array, total: Array, axis: int, compute: Format) -> Array:
    """Whether every x is a multiple of some power of two q with Σx² < q²/u.

    If any q will do then so will the least, which is the only one tried.
    """
    q = np.ldexp(1.0, -(-np.frexp(total * compute.u)[1] // 2))
    (off_grid,) = sums(lambda x, q: (np.rint(x / q) * q != x,), x, q, axis=axis)
    return np.asarray(off_grid == 0)
