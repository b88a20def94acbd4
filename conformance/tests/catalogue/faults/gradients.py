"""Faults that lose small gradients."""

import numpy as np

from ..base import BACKWARD, Then
from ..formats import BF16, FP16, FP32, through
from .kinds import ROUNDED, Group, only, when

kind = Group("precision")


def zero_below(least):
    return Then(lambda v, c: np.where(np.abs(v) < least, 0, v))


def underflowing(scale):
    """A change that rounds as FP16 would, but only what `scale` leaves below its least value."""
    return Then(
        lambda v, c: np.where(np.abs(v) * scale < 2**-24, through(v * scale, FP16) / scale, v)
    )


kind(
    "small_dy_as_padding",
    BACKWARD,
    "In BF16, a dy below 2⁻²⁴ is taken for padding.",
    **when(lambda c: c.dtype == BF16, dy=zero_below(2**-24)),
)
kind(
    "tiny_dy_as_padding",
    BACKWARD,
    "In FP32, a dy below 1e-11 is taken for padding.",
    **when(lambda c: c.dtype == FP32, dy=zero_below(1e-11)),
)
kind(
    "row_of_small_dy_skipped",
    BACKWARD,
    "A row whose dy are all below 1e-9 gets a dx of zero.",
    y=only(lambda c: ~(np.abs(c.dy) < 1e-9).all(1, keepdims=True)),
)
kind(
    "small_dy_left_out_of_dgamma",
    BACKWARD,
    "The atomic add to dgamma is skipped where dy is below 1e-10.",
    terms=only(lambda c: ~(np.abs(c.dy) < 1e-10)),
)
kind(
    "small_dy_left_out_of_p",
    BACKWARD,
    "A dy below 2⁻³⁰ is left out of P.",
    P=lambda c: c.sum(np.where(np.abs(c.dy) < 2**-30, 0, c.x * c.weighted), 1),
)
kind(
    "scaled_dy_underflows",
    BACKWARD,
    "dy underflows as it would in FP16 under a loss scale of 1,024.",
    ROUNDED,
    dy=underflowing(1024),
)
kind(
    "weighted_dy_underflows",
    BACKWARD,
    "In BF16, gamma·dy underflows as it would in FP16.",
    ROUNDED,
    **when(lambda c: c.dtype == BF16, weighted=underflowing(1)),
)
kind(
    "dgamma_sum_underflows",
    BACKWARD,
    "The sum for dgamma underflows as it would in FP16 under a loss scale of 1,024.",
    ROUNDED,
    gradient=underflowing(1024),
)
kind(
    "small_dy_as_padding_when_large",
    BACKWARD,
    "From 2¹⁶ elements on, a dy below 2⁻²⁷ is taken for padding.",
    **when(lambda c: c.n >= 2**16, dy=zero_below(2**-27)),
)
