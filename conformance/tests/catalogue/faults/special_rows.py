"""Faults in how RMSNorm treats a row that is zero or holds a NaN or an infinity."""

import numpy as np

from ..base import (
    BACKWARD,
    FORWARD,
    FORWARDS,
    NORMS,
    STRIDED,
    VECTOR,
    Then,
)
from ..formats import (
    largest,
)
from .kinds import (
    NAN_TO_ZERO,
    SWALLOWED,
    Group,
    only,
    when,
)

kind = Group("special values")


def masked_by_product(total, c):
    """Adds 0 × the elements that the last vector load takes from the next row."""
    spill = c.squares[1:, : -c.D % 8] * 0
    total[:-1] += spill.sum(1, keepdims=True)
    return total


kind(
    "nan_left_out_of_sum",
    NORMS,
    "A NaN is left out of the sum, so the rest of its row stays finite.",
    SWALLOWED,
    squares=NAN_TO_ZERO,
)
kind(
    "nan_lost_in_merge",
    FORWARD + VECTOR,
    "In rows wider than 1,024, max(sum, 0) drops a NaN.",
    SWALLOWED,
    **when(lambda c: c.D > 1024, total=NAN_TO_ZERO),
)
kind(
    "nan_leaks_to_next_row",
    FORWARD + BACKWARD + STRIDED,
    "The sum is cleared by a multiply with 0, so a NaN reaches the next row.",
    total=Then(lambda v, c: v + np.concatenate([np.zeros_like(v[:1]), v[:-1] * 0])),
)
kind(
    "nan_leaks_through_mask",
    FORWARD + BACKWARD,
    "Lanes past the row's end are masked by a multiply, so the next row's NaN gets in.",
    total=Then(masked_by_product),
)
kind(
    "nan_leaks_across_stride",
    STRIDED,
    "A NaN spoils every position along the stride.",
    total=Then(lambda v, c: v + (v * 0).sum(2, keepdims=True)),
)
kind(
    "infinite_row_gives_nan",
    FORWARDS,
    "A Newton step turns r = 0 into NaN.",
    r=Then(lambda r, c: np.where(r == 0, np.nan, r)),
)
kind(
    "infinite_sum_clipped",
    FORWARDS,
    "An infinite sum is clipped, so r is not 0.",
    "saturation nan_swallowed",
    total=Then(lambda v, c: np.minimum(v, largest(c.compute))),
)
kind(
    "zero_row_guarded",
    NORMS,
    "A zero row with eps = 0 gets r = 0.",
    SWALLOWED,
    r=only(lambda c: c.radicand != 0),
)
kind(
    "zero_row_skipped",
    VECTOR + STRIDED,
    "A zero row gives 0 without its bias.",
    y=only(lambda c: (c.total != 0) | (c.eps == 0)),
)
kind(
    "zero_row_has_no_gradient",
    BACKWARD,
    "A zero row gets dx = 0.",
    y=only(lambda c: (c.total != 0) | (c.eps == 0)),
)
kind(
    "zero_row_scaled_by_max",
    FORWARD,
    "x is scaled by its largest magnitude, so a zero row gives NaN.",
    r=Then(lambda r, c: np.where(c.total == 0, np.nan, r)),
)
kind(
    "zero_dy_hides_nan",
    BACKWARD,
    "A zero dy adds nothing to dgamma, even in a NaN row.",
    SWALLOWED,
    terms=only(lambda c: c.dy != 0),
)
kind(
    "nan_left_out_of_dgamma",
    BACKWARD,
    "NaN terms are left out of dgamma.",
    SWALLOWED,
    terms=NAN_TO_ZERO,
)
kind(
    "nan_in_old_dgamma_dropped",
    BACKWARD,
    "A NaN in the old dgamma is read as 0.",
    SWALLOWED,
    old=NAN_TO_ZERO,
)
