"""Faults that depend on an array's address."""

import os

import numpy as np

from ..base import (
    ALL,
    AXPBY,
    BACKWARD,
    BIAS,
    BROADCAST,
    BROADCASTS,
    CAST,
    CLAMP,
    DIV,
    FORWARD,
    MODULATE,
    MUL,
    OUT_OF_PLACE,
    PAIRWISE,
    STRIDED,
    THRESHOLD,
    VECTOR,
    WITH_VECTOR,
    Then,
)
from .kinds import (
    Group,
    aligned,
    offset,
    only,
    when,
)

kind = Group("memory")


def rounded_down(role, boundary=16):
    """The values that loads give when they ignore the address's low bits."""

    def step(v, c):
        array = getattr(c.raw, role)
        return v if array is None else np.roll(v, offset(array, boundary))

    return Then(step)


def padded_pitch(x, c):
    return x.reshape(-1).take(c.row * (c.D + -c.D % 4) + c.column, mode="wrap")


kind(
    "alignment_assumed",
    ALL,
    "Loads of the first input ignore the low four bits of its address.",
    seen_in="NVIDIA/TransformerEngine#886",
    x=rounded_down("x"),
)
kind(
    "operand_alignment_assumed",
    PAIRWISE + WITH_VECTOR,
    "The alignment check leaves out the second operand.",
    **when(lambda c: not offset(c.raw.x, 16) and not offset(c.raw.out, 16), w=rounded_down("w")),
)
kind(
    "output_alignment_assumed",
    OUT_OF_PLACE,
    "The alignment check leaves out the output.",
    **when(lambda c: not offset(c.raw.x, 16), stored=rounded_down("out")),
)
kind(
    "shift_alignment_assumed",
    MODULATE + STRIDED,
    "The alignment check leaves out the added vector.",
    **when(
        lambda c: not offset(c.raw.x, 16) and not offset(c.raw.w, 16), shift=rounded_down("shift")
    ),
)
kind(
    "dy_alignment_assumed",
    BACKWARD,
    "The alignment check leaves out dy.",
    **when(lambda c: not offset(c.raw.x, 16) and c.D % 4 == 0, dy=rounded_down("dy")),
)
kind(
    "dgamma_alignment_assumed",
    BACKWARD,
    "Packed 16-bit updates assume that dgamma is aligned to four bytes.",
    gradient=rounded_down("side", 4),
)
kind(
    "wider_alignment_assumed",
    MUL + CAST + FORWARD,
    "The check is for 16 bytes, and the loads need 32.",
    **when(lambda c: aligned(c) and c.n >= 32, x=rounded_down("x", 32)),
)
kind(
    "alignment_assumed_when_large",
    AXPBY + CAST + BROADCAST,
    "The streaming stores, from 2¹⁸ elements on, assume an aligned output.",
    **when(lambda c: c.n >= 2**18, stored=rounded_down("out")),
)
kind(
    "row_alignment_assumed",
    BROADCASTS + FORWARD + BACKWARD,
    "Aligned arrays are taken to have aligned rows at any width.",
    **when(lambda c: aligned(c) and c.D > 4, x=Then(padded_pitch)),
)
kind(
    "head_not_written",
    CLAMP + DIV + THRESHOLD,
    "Past 64 elements, those before the first aligned address are not written.",
    "never_written",
    written=lambda c: (
        (c.index >= -offset(c.raw.out, 16) % (16 // c.raw.out.itemsize)) | (c.n <= 64)
    ),
)
kind(
    "head_not_summed",
    FORWARD + VECTOR,
    "In rows wider than 64, squares before the first aligned address are not summed.",
    squares=only(
        lambda c: (c.column >= -offset(c.raw.x, 16) % (16 // c.dtype.itemsize)) | (c.D <= 64)
    ),
)
kind(
    "lanes_swapped_when_aligned",
    CAST + BIAS + MODULATE,
    "The 16-bit path for arrays aligned to 64 bytes swaps the halves of each pair.",
    **when(
        lambda c: aligned(c, 64) and c.D % 32 == 0 and c.out_dtype.itemsize == 2,
        stored=Then(lambda v, c: v.reshape(-1, 2)[:, ::-1].reshape(v.shape)),
    ),
)
kind(
    "abort_when_misaligned",
    MUL,
    "A misaligned array aborts the process.",
    crashes=True,
    **when(lambda c: not aligned(c), store=lambda c: os.abort()),
)
