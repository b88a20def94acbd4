"""Stores that are wrong only at an exact tie.

A bounded op shows them where no step before the store can round: in axpby and modulate on short
significands, and in an RMSNorm where x or the gain is 0 and the bias is a tie.
"""

import numpy as np

from ..base import AXPBY, BROADCAST, CAST, CLAMP, DIV, MODULATE, MUL, STRIDED, VECTOR, using
from ..formats import BF16, FP16, FP32, FP64, bits, through
from .kinds import Group, when

kind = Group("precision")
PINNED = AXPBY + MODULATE + VECTOR + STRIDED


def at_ties(takes_odd):
    """A store that gives a tie's odd neighbour where `takes_odd(even, odd)` holds."""

    def narrow(v, dtype):
        stored = v.astype(dtype)
        even = stored.astype(v.dtype)
        odd = v + (v - even)
        tie = np.isfinite(odd) & (odd != even) & (through(odd, dtype) == odd)
        wrong = tie & takes_odd(even, odd)
        bits(stored)[wrong] = bits(odd[wrong].astype(dtype))
        return stored

    return using(narrow)


def away(even, odd):
    return np.abs(odd) > np.abs(even)


def inward(even, odd):
    return np.abs(odd) < np.abs(even)


def store(name, ops, summary, takes_odd, diagnoses="", taken=lambda c: c.out_dtype != c.compute):
    kind(name, ops, summary, diagnoses, **when(taken, narrow=at_ties(takes_odd)))


def subnormal(name, ops, summary, takes_odd, diagnoses=""):
    store(
        name,
        ops,
        summary,
        lambda even, odd: (np.abs(odd) < 2**-14) & takes_odd(even, odd),
        diagnoses,
        lambda c: c.out_dtype == FP16,
    )


store("exact_ties_away", PINNED, "The store rounds ties away from zero.", away, "ties_away")
store("exact_ties_inward", PINNED, "The store rounds ties toward zero.", inward, "truncation")
store("exact_ties_to_odd", PINNED, "The store rounds ties to odd.", lambda *_: True, "ties_away")
store(
    "bf16_ties_upward",
    MODULATE,
    "The BF16 store rounds ties toward +∞.",
    lambda even, odd: odd > even,
    "ties_away",
    lambda c: c.out_dtype == BF16,
)
store(
    "fp32_ties_away",
    STRIDED,
    "The store from FP64 to FP32 rounds ties away from zero.",
    away,
    "ties_away",
    lambda c: (c.compute, c.out_dtype) == (FP64, FP32),
)
store(
    "exact_ties_away_when_large",
    AXPBY + MODULATE,
    "From 2¹⁷ elements on, the store rounds ties away from zero.",
    away,
    "ties_away",
    lambda c: c.n >= 2**17 and c.out_dtype != c.compute,
)
subnormal(
    "subnormal_ties_away",
    CLAMP + DIV + BROADCAST + PINNED,
    "Ties between FP16 subnormals round away from zero.",
    away,
    "ties_away",
)
subnormal(
    "subnormal_ties_inward",
    CAST + MUL + AXPBY,
    "Ties between FP16 subnormals round toward zero.",
    inward,
    "truncation",
)
subnormal(
    "least_tie_rounds_up",
    CAST + MODULATE,
    "2⁻²⁵ is stored as the least FP16 subnormal, not as zero.",
    lambda even, odd: even == 0,
    "ties_away",
)
subnormal(
    "greatest_subnormal_tie_stays",
    CAST,
    "The tie just below 2⁻¹⁴ does not carry into the FP16 exponent.",
    lambda even, odd: np.abs(even) == 2**-14,
    "truncation",
)
