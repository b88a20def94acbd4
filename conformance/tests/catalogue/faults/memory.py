"""Faults of addressing: old outputs, aliasing, layout, and bytes that are not the op's."""

import numpy as np

from ..base import (
    AXPBY,
    BACKWARD,
    BROADCAST,
    BROADCASTS,
    CAST,
    CLAMP,
    DIV,
    FORWARD,
    FORWARDS,
    MAY_ALIAS,
    MODULATE,
    MUL,
    NORMS,
    OUT_OF_PLACE,
    PAIRWISE,
    STRIDED,
    THRESHOLD,
    VECTOR,
    Then,
)
from ..formats import (
    address,
    bits,
    memory,
    past_end,
    through,
)
from .kinds import (
    Group,
    fail,
    offset,
    only,
    when,
    where,
)

kind = Group("memory")


def y_is_x(c):
    return address(c.raw.x) == address(c.raw.w if c.op in PAIRWISE else c.raw.out)


def first_pass(step):
    """What an input holds once a first pass has stored `step` over it."""
    return lambda c: through(getattr(c.with_only(), step), c.dtype)


def spoil(role, value):
    def step(_, c):
        array = getattr(c.raw, role)
        if not np.may_share_memory(array, c.raw.out):
            array[...] = np.reshape(value(c), array.shape)

    return {"store": Then(step)}


def extra_element(total, c):
    total[-1] += past_end(c.raw.x, 1).astype(c.compute) ** 2
    return total


def old_output(c):
    return c.raw.out.astype(c.compute)


def stride_ignored(c):
    rows = c.squares.reshape(c.rows, -1, c.D)
    return rows.sum(2)[:, None]


FLOAT_OUTPUT = CAST + MODULATE + BROADCAST + NORMS
kind(
    "old_output_read",
    FLOAT_OUTPUT,
    "0 × the old output is added, so a NaN there survives.",
    seen_in="nntrainer/nntrainer#3284",
    y=Then(lambda y, c: np.where(np.isfinite(old_output(c)), y, np.nan)),
)
kind(
    "output_accumulated",
    THRESHOLD + MODULATE + BROADCAST + FORWARDS,
    "The result is added to the old output.",
    "accumulated",
    y=Then(lambda y, c: y + old_output(c)),
)
kind(
    "inv_rms_accumulated",
    STRIDED,
    "r is added to the old inv_rms.",
    "accumulated",
    side=lambda c: c.r + c.old[:, None],
)
kind(
    "zeros_not_written",
    OUT_OF_PLACE,
    "The output is taken to be cleared, so zeros are not written.",
    "never_written",
    written=lambda c: bits(c.stored) != 0,
)
kind(
    "only_low_bit_written",
    THRESHOLD,
    "Only the lowest bit of each output byte is written.",
    stored=Then(lambda v, c: c.raw.out & ~1 | v),
)
kind(
    "copy_counts_bytes",
    CAST,
    "The same-dtype copy takes the element count for the byte count.",
    "never_written",
    **when(lambda c: c.dtype == c.out_dtype, written=lambda c: c.index < c.n // c.dtype.itemsize),
)
kind(
    "same_dtype_not_copied",
    CAST,
    "A same-dtype cast does nothing.",
    "never_written",
    written=lambda c: c.dtype != c.out_dtype,
)

kind(
    "two_passes",
    AXPBY,
    "y is scaled in a first pass, which changes x when y is x.",
    **when(y_is_x, w=first_pass("product")),
)
kind(
    "two_passes",
    MODULATE,
    "x·scale is stored in a first pass, and x is read again when y is x.",
    **when(y_is_x, y=lambda c: c.x * c.w + c.x * c.w + c.shift),
)
kind(
    "two_passes",
    FORWARD,
    "The squares are stored in y, and x is read again when y is x.",
    **when(y_is_x, normed=lambda c: first_pass("squares")(c) * c.r),
)
kind(
    "two_passes",
    BROADCAST,
    "v is copied into y and then multiplied by x, which is gone when y is x.",
    **when(y_is_x, y=lambda c: np.broadcast_to(c.w * c.w, c.x.shape)),
)
kind(
    "two_passes",
    DIV,
    "x is inverted in place and back, so y / y is wrong when y is x.",
    **when(y_is_x, y=lambda c: 1 / (c.x * c.x)),
)
kind(
    "output_cleared_first",
    MODULATE + BROADCAST + FORWARD,
    "The output is cleared first, which clears x when y is x.",
    **when(y_is_x, x=only(lambda c: False)),
)
kind(
    "alias_refused",
    MAY_ALIAS,
    "The kernel raises an error when y is x.",
    **when(y_is_x, store=fail),
)
kind(
    "alias_shortcut",
    DIV,
    "When y is x the result is all ones, even for zeros.",
    "nan_swallowed",
    **when(y_is_x, y=lambda c: np.ones_like(c.x)),
)
kind(
    "alias_tail_done_twice",
    MUL + MODULATE + BROADCAST,
    "The last vector redoes some elements, which is wrong only when y is x.",
    **when(
        lambda c: y_is_x(c) and c.D % 8 and c.D > 8,
        **where(lambda c: (c.column >= c.D - 8) & (c.column < c.D - c.D % 8), x=first_pass("y")),
    ),
)
kind(
    "alias_when_wide",
    FORWARD,
    "Rows wider than 4,096 are summed again for each block, after y has replaced part of x.",
    **when(
        lambda c: y_is_x(c) and c.D > 4096,
        **where(
            lambda c: c.column >= 4096,
            squares=Then(lambda v, c: np.where(c.column < 4096, c.with_only().y ** 2, v)),
        ),
    ),
)

kind(
    "stride_ignored",
    STRIDED,
    "Each sum runs over neighbouring elements, whatever the stride.",
    seen_in="ModelTC/LightLLM#1467",
    total=stride_ignored,
)
kind(
    "scale_by_flat_index",
    STRIDED,
    "scale is indexed as if the stride were 1.",
    w=Then(lambda w, c: w[c.index % c.D, 0]),
)
kind(
    "bias_by_flat_index",
    STRIDED,
    "bias is indexed as if the stride were 1.",
    **when(lambda c: c.raw.shift is not None, shift=Then(lambda v, c: v[c.index % c.D, 0])),
)
kind(
    "inv_rms_transposed",
    STRIDED,
    "inv_rms is stored as stride × outer.",
    side=lambda c: c.r[:, 0].T,
)
kind(
    "wrong_axis_when_square",
    BROADCASTS + FORWARD + BACKWARD,
    "The vector runs down the rows when the matrix is square.",
    **when(lambda c: c.rows == c.D, w=Then(lambda w, c: w[:, None])),
)
kind(
    "wrong_axis_when_square",
    STRIDED,
    "scale runs along the stride when that equals inner.",
    **when(lambda c: c.raw.x.shape[2] == c.D, w=Then(lambda w, c: w.T)),
)
kind(
    "dgamma_wrong_axis_when_square",
    BACKWARD,
    "dgamma sums along the rows when the matrix is square.",
    **when(lambda c: c.rows == c.D, gradient=lambda c: c.terms.sum(1)),
)
kind(
    "bias_read_as_other_half",
    STRIDED,
    "A 16-bit bias is read in x's 16-bit format.",
    **when(
        lambda c: c.raw.shift is not None and c.raw.w.itemsize == c.dtype.itemsize,
        shift=lambda c: c.raw.shift.view(c.dtype).astype(c.compute)[:, None],
    ),
)
kind(
    "halves_copied",
    CAST,
    "A cast between dtypes of the same size copies the bits.",
    **when(
        lambda c: c.dtype.itemsize == c.out_dtype.itemsize,
        stored=lambda c: c.raw.x.view(c.out_dtype),
    ),
)

kind("x_as_scratch", NORMS, "x is left holding x·r.", **spoil("x", lambda c: c.normed))
kind(
    "x_as_scratch_when_wide",
    FORWARD + VECTOR,
    "In rows wider than 8,192, x is left holding x·r.",
    **when(lambda c: c.D > 8192, **spoil("x", lambda c: c.normed)),
)
kind("dy_as_scratch", BACKWARD, "dy is left holding gamma·dy.", **spoil("dy", lambda c: c.weighted))
kind("operand_as_scratch", AXPBY, "x is left holding b·x.", **spoil("w", lambda c: c.addend))
kind(
    "scale_restored",
    MODULATE,
    "1 is added to scale in place and taken off again, which loses low bits.",
    **spoil("w", lambda c: c.factor - 1),
)
kind(
    "input_zero_sign_changed",
    THRESHOLD + BROADCAST,
    "The input is rewritten, with +0 for −0.",
    **spoil("x", lambda c: np.where(c.x == 0, 0, c.x)),
)
kind(
    "write_before_start",
    CLAMP + CAST + FORWARD,
    "The store to a misaligned output starts at the aligned address before it.",
    store=Then(
        lambda _, c: memory(address(c.raw.out) // 16 * 16, offset(c.raw.out, 16), c.out_dtype).fill(
            0
        )
    ),
)
kind(
    "side_overrun",
    BACKWARD + STRIDED,
    "One element is written past the end of dgamma or inv_rms.",
    store=Then(lambda _, c: c.raw.side is None or past_end(c.raw.side, 1).fill(1)),
)
kind(
    "write_past_input",
    MUL + MODULATE,
    "A zero is stored after the second operand, as padding.",
    store=Then(lambda _, c: past_end(c.raw.w, c.raw.w.size % 2).fill(0)),
)
kind(
    "read_past_end",
    FORWARD + BACKWARD + VECTOR,
    "At odd widths the last sum takes in the element after x.",
    **when(lambda c: c.D % 2, total=Then(extra_element)),
)
kind(
    "unused_read_past_end",
    BROADCAST,
    "The kernel loads 256 bytes past x and does not use them.",
    crashes=True,
    store=Then(lambda _, c: past_end(c.raw.x, 256 // c.dtype.itemsize).copy()),
)
