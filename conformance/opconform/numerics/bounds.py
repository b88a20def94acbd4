"""The building blocks of the error bounds. The numerics primer derives them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opconform.numerics.formats import FP32, Array, Format

SECOND_ORDER = 1 + 2.0**-5
FLOOR = 2.0**-126
MOST_TERMS = 2**18
"""Past this many terms in a sum, second-order terms outgrow SECOND_ORDER."""


@dataclass(frozen=True)
class Rules:
    """What a verdict may assume of a call."""

    exact_sums: bool = False
    """An exactly summable row has no summation error."""
    flush: bool = False
    """Zero may stand for a subnormal FP16 result, since another clause is about those."""
    any_data: bool = False
    """The inputs may lie outside the op's domain."""
    depth: int | None = None
    """The kernel's longest chain of additions."""

    def roundings(self, terms: Array) -> Array:
        """How many roundings a product meets on its way through a sum of so many terms."""
        return terms if self.depth is None else np.minimum(terms, self.depth + 1)


class Bound(NamedTuple):
    value: Any
    """The real-number result v."""
    error: Any
    """E, before SECOND_ORDER and FLOOR."""
    beyond: Any = 0.0
    """What data outside the domain adds to E. Where it is infinite, nothing is judged."""


def gamma_n(roundings: Array, compute: Format = FP32) -> Array:
    """γ(n): the relative error after n roundings."""
    nu: Array = np.minimum(roundings * compute.u, 0.5)
    return np.asarray(nu / (1 - nu))


def unjudged(where: Any) -> Array:
    return np.where(where, np.inf, 0.0)


def finite(values: Any) -> Array:
    """Drops the infinities for which the contract does give a result."""
    return np.where(np.isinf(values), 0.0, values)


def reach(*factors: Any) -> Array:
    """The greatest magnitude that any partial product of the factors can have."""
    return np.asarray(math.prod(np.maximum(np.abs(factor), 1.0) for factor in factors))


def overflows(magnitude: Any, compute: Format = FP32) -> Array:
    """Marks where an intermediate of this magnitude, with its error, may be infinite."""
    # The oracle's own double-double products overflow at 2**996.
    return unjudged(magnitude > min(compute.max / SECOND_ORDER, 2.0**990))


def out_of_range(*factors: Any, compute: Format = FP32) -> Array:
    """What underflow adds to the error of a product taken in any order; infinite on overflow.

    Each multiplication can lose half the least subnormal, which the later factors then scale.
    """
    most = reach(*factors)
    return len(factors) * compute.min_subnormal * most + overflows(most, compute)
