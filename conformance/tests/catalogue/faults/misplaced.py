"""Faults of place in large calls, which data that repeats itself could hide."""

import numpy as np

from ..base import (
    AXPBY,
    BACKWARD,
    BIAS,
    BROADCAST,
    CAST,
    DIV,
    FORWARD,
    MODULATE,
    MUL,
    STRIDED,
    THRESHOLD,
    VECTOR,
    Then,
)
from .kinds import UNWRITTEN, Group, only, summed, when

kind = Group("size")
BLOCKS = 132


def tiled(name, ops, does, diagnoses="", **changes):
    kind(
        name,
        ops,
        f"With more than 256 rows and 2,048 columns, {does}.",
        diagnoses,
        **when(lambda c: c.rows > 256 and c.D > 2048, **changes),
    )


def long(name, ops, does, diagnoses="", **changes):
    kind(
        name,
        ops,
        f"Past 2²² elements, {does}.",
        diagnoses,
        **when(lambda c: c.n > 2**22, **changes),
    )


def copied(to, source, flat=False):
    """A change that gives the place `to` of a step's value what belongs at `source`."""

    def step(v, c):
        moved = v.flatten() if flat else v.copy()
        moved[to] = moved[source]
        return moved.reshape(v.shape)

    return Then(step)


def all_but_the_last_tile(c):
    """Tiles are 8 rows by 1,024 columns, and go to the blocks in turn."""
    across = -(-c.D // 1024)
    last = (-(-c.rows // 8) * across - 1) // BLOCKS * BLOCKS
    return (c.row // 8 != last // across) | (c.column // 1024 != last % across)


tiled(
    "row_index_wraps",
    BROADCAST + FORWARD,
    "the index of the row that is read has 8 bits",
    x=Then(lambda x, c: x[np.arange(c.rows) % 256]),
)
tiled(
    "two_rows_swapped",
    MODULATE + STRIDED,
    "rows 127 and 128 are stored in each other's place",
    stored=copied([127, 128], [128, 127]),
)
tiled(
    "stale_r_in_one_row",
    FORWARD + BACKWARD,
    "the first row of the second wave of blocks keeps the r of the row before",
    r=copied(BLOCKS, BLOCKS - 1),
)
tiled(
    "stale_r_in_last_row",
    FORWARD,
    "the last row keeps the r of its block's previous row",
    r=copied(-1, -1 - BLOCKS),
)
tiled("stale_p", BACKWARD, "the last row keeps the P of the row before", P=copied(-1, -2))
tiled(
    "stale_dy_tile",
    BACKWARD,
    "one tile of dy in the last row is still that of two rows before",
    dy=copied(np.s_[-1, 1024:2048], np.s_[-3, 1024:2048]),
)
tiled(
    "inv_rms_swapped",
    STRIDED,
    "rows 255 and 256 of inv_rms are stored in each other's place",
    side=copied([255, 256], [256, 255]),
)
tiled(
    "two_columns_swapped",
    BIAS + FORWARD,
    "weights 2,047 and 2,048 are read from each other's place",
    w=copied([2047, 2048], [2048, 2047]),
)
tiled(
    "dgamma_columns_swapped",
    BACKWARD,
    "the last two columns' sums go to each other's place in dgamma",
    gradient=copied([-1, -2], [-2, -1]),
)
tiled(
    "last_tile_skipped",
    BIAS + FORWARD,
    "the first persistent block skips its last tile",
    UNWRITTEN,
    written=all_but_the_last_tile,
)
tiled(
    "one_square_lost",
    FORWARD + STRIDED,
    "the square in column 2,048 is not summed",
    **summed(lambda c: c.column != 2048),
)
tiled(
    "one_term_of_p_lost",
    BACKWARD,
    "the last column is left out of P",
    P=lambda c: c.sum((c.x * c.weighted)[:, :-1], 1),
)
tiled(
    "one_row_lost_from_dgamma",
    BACKWARD,
    "the first row of the second wave of blocks adds nothing to dgamma",
    terms=only(lambda c: c.row != BLOCKS),
)
tiled(
    "one_row_twice_in_dgamma",
    BACKWARD,
    "dgamma takes the row before the last twice, and not the last",
    terms=copied(-1, -2),
)
long(
    "index_wraps_at_22_bits",
    THRESHOLD + DIV + VECTOR,
    "the load index wraps round",
    x=Then(lambda x, c: np.resize(x.reshape(-1)[: 2**22], x.shape)),
)
long(
    "stale_last_vector",
    MUL + CAST,
    "the last 8 elements are loaded from one grid's stride of 2¹⁸ before",
    x=copied(np.s_[-8:], np.s_[-8 - 2**18 : -(2**18)], flat=True),
)
long(
    "two_elements_swapped",
    AXPBY,
    "the elements on either side of 2²² are stored in each other's place",
    stored=copied([2**22 - 1, 2**22], [2**22, 2**22 - 1], flat=True),
)
long(
    "last_square_lost",
    VECTOR,
    "the last square is not summed",
    total=lambda c: c.sum(c.squares[:, :-1], 1),
)
