"""Faults of rope."""

import numpy as np

from ..base import Then
from ..block import ROPE
from ..formats import BF16, FP16, address, through
from .kinds import IN_FP16, IN_STORAGE, ROUNDED, SWALLOWED, UNWRITTEN, groups, keep, only, when

GROUPS = groups("formula", "precision", "special values", "size", "memory")
formula, precision, special, size, memory = GROUPS


def positions(change):
    return Then(lambda p, c: np.clip(change(p, c), 0, len(c.raw.cos) - 1).astype(np.int64))


def tables(change):
    return {"cos": change, "sin": change}


def pitch_of_half_d(name):
    def step(c):
        at = c.positions[:, None, None] * (c.D // 2) + np.arange(c.H)
        return getattr(c.raw, name).take(at, mode="wrap")

    return step


def in_place(c):
    return address(c.raw.x) == address(c.raw.out)


def run_if_ends_fit(p, c):
    return p[0] + np.arange(len(p)) if p[-1] - p[0] == len(p) - 1 else p


formula("always_interleaved", ROPE, "Pairs are always neighbours.", interleaved=lambda c: True)
formula("always_halves", ROPE, "Pairs are never neighbours.", interleaved=lambda c: False)
formula(
    "rotates_backwards",
    ROPE,
    "The sine has the wrong sign.",
    "other_direction",
    sin=Then(lambda v, c: -v),
)
formula(
    "partner_at_half_d",
    ROPE,
    "Element i is paired with i + D/2, not i + H.",
    **when(lambda c: not c.interleaved, second=lambda c: slice(c.D // 2, c.D // 2 + c.H)),
)
formula(
    "table_pitch_from_d",
    ROPE,
    "The tables are taken to have D/2 columns.",
    cos=pitch_of_half_d("cos"),
    sin=pitch_of_half_d("sin"),
)
formula("rest_zeroed", ROPE, "The unrotated part is zero.", passed=only(lambda c: False))
formula(
    "rest_not_written",
    ROPE,
    "The unrotated part is not written.",
    UNWRITTEN,
    written=lambda c: c.column < 2 * c.H,
)
formula(
    "odd_last_not_copied",
    ROPE,
    "The unrotated part is copied in pairs.",
    UNWRITTEN,
    written=lambda c: c.column < c.D - c.D % 2,
)
formula(
    "rest_copied_up_to_2h",
    ROPE,
    "At most 2H elements of the unrotated part are copied.",
    UNWRITTEN,
    written=lambda c: c.column < 4 * c.H,
)
formula(
    "positions_ignored",
    ROPE,
    "A token's position is its index.",
    positions=positions(lambda p, c: np.arange(len(p))),
)
formula(
    "positions_taken_as_run",
    ROPE,
    "If the first and last of 8 positions or more fit a run, they are taken for one.",
    **when(lambda c: c.rows >= 8, positions=positions(run_if_ends_fit)),
)
formula(
    "position_zero_copied",
    ROPE,
    "Position 0 is copied, whatever the tables hold.",
    y=Then(lambda v, c: np.where(c.positions[:, None, None] == 0, c.x, v)),
)
formula(
    "last_row_unreachable",
    ROPE,
    "Positions are held below P − 1.",
    positions=positions(lambda p, c: np.minimum(p, len(c.raw.cos) - 2)),
)
formula(
    "sine_from_cosine",
    ROPE,
    "The sine's magnitude is √(1 − cos²).",
    sin=Then(
        lambda v, c: np.copysign(np.sqrt(np.maximum(1 - c.cos.astype(float) ** 2, 0)), v).astype(
            v.dtype
        )
    ),
)
formula(
    "tables_clamped",
    ROPE,
    "The tables are held within ±1, though YaRN scales them.",
    **tables(Then(lambda v, c: np.clip(v, -1, 1))),
)

precision(
    "tables_in_storage", ROPE, "The tables are rounded to the dtype.", ROUNDED, **tables(IN_STORAGE)
)
precision(
    "tables_in_fp16_when_long",
    ROPE,
    "Tables of more than 8,192 rows are rounded to FP16.",
    **when(lambda c: len(c.raw.cos) > 8192, **tables(IN_FP16)),
)
precision("tables_of_20_bits", ROPE, "The tables keep 20 bits.", **tables(keep(20)))
precision("product_in_storage", ROPE, "a·cos is rounded to the dtype.", ROUNDED, a_cos=IN_STORAGE)
precision(
    "product_in_storage_when_interleaved",
    ROPE,
    "The interleaved kernel for D = 128 rounds a·cos to the dtype.",
    ROUNDED,
    **when(lambda c: c.interleaved and c.D == 128, a_cos=IN_STORAGE),
)
precision(
    "three_products",
    ROPE,
    "The complex product takes three multiplications, which cancel.",
    new_b=lambda c: (c.a + c.b) * (c.cos + c.sin) - c.a_cos - c.b * c.sin,
)
precision(
    "position_in_storage",
    ROPE,
    "A position passes through the dtype.",
    positions=positions(lambda p, c: through(p.astype(float), c.dtype)),
)

special(
    "zero_sine_hides_nan",
    ROPE,
    "Where the sine is 0, the partner is not read.",
    SWALLOWED,
    new_a=Then(lambda v, c: np.where(c.sin == 0, c.a_cos, v)),
)
special(
    "nan_leaks_in_rest",
    ROPE,
    "The unrotated part is rotated by an angle of 0, which spreads a NaN.",
    passed=Then(
        lambda v, c: np.where(np.isnan(v[..., np.minimum(np.arange(c.D) ^ 1, c.D - 1)]), np.nan, v)
    ),
)

size(
    "position_of_15_bits",
    ROPE,
    "A position has 15 bits.",
    positions=positions(lambda p, c: p % 2**15),
)
size(
    "position_of_16_bits",
    ROPE,
    "A position has 16 bits.",
    positions=positions(lambda p, c: p % 2**16),
)
size(
    "position_of_17_bits",
    ROPE,
    "A position has 17 bits.",
    positions=positions(lambda p, c: p % 2**17),
)
size(
    "table_offset_of_22_bits",
    ROPE,
    "The offset into a table has 22 bits.",
    positions=positions(lambda p, c: p * c.H % 2**22 // c.H),
)
size(
    "one_position_per_block",
    ROPE,
    "From 512 tokens on, each 4 take the first one's position and count on.",
    **when(
        lambda c: c.rows >= 512,
        positions=positions(lambda p, c: p[np.arange(c.rows) // 4 * 4] + np.arange(c.rows) % 4),
    ),
)
size(
    "pairs_past_64_not_rotated",
    ROPE,
    "Only 64 pairs are rotated.",
    cos=Then(lambda v, c: np.where(np.arange(c.H) < 64, v, 1)),
    sin=only(lambda c: np.arange(c.H) < 64),
)
size(
    "pair_tail_not_rotated",
    ROPE,
    "Past 16 pairs, those after the last whole 8 have no sine.",
    sin=only(lambda c: (np.arange(c.H) < c.H - c.H % 8) | (c.H <= 16)),
)
size(
    "heads_past_64",
    ROPE,
    "Heads past 64 are not written.",
    UNWRITTEN,
    written=lambda c: c.head < 64,
)
size(
    "head_tail",
    ROPE,
    "Past 8 heads, those after the last whole 4 are not written.",
    UNWRITTEN,
    written=lambda c: (c.head < c.heads - c.heads % 4) | (c.heads <= 8),
)
size(
    "pairs_of_a_token_past_4096",
    ROPE,
    "A block rotates at most 4,096 pairs of its token.",
    UNWRITTEN,
    written=lambda c: c.head * c.H < 4096,
)
for width, dtype in ((80, FP16), (96, BF16), (256, BF16)):
    size(
        f"entry_for_{width}",
        ROPE,
        f"The {dtype} kernel for D = {width} never interleaves.",
        **when(lambda c, key=(width, dtype): key == (c.D, c.dtype), interleaved=lambda c: False),
    )
size(
    "prefill_ignores_partial_rotation",
    ROPE,
    "From 256 tokens of 8 heads on, the unrotated part is not written.",
    UNWRITTEN,
    written=lambda c: (c.column < 2 * c.H) | (c.rows < 256 or c.heads < 8),
)

memory(
    "new_first_half_read",
    ROPE,
    "When y is x, b's result reads the new a.",
    **when(in_place, new_b=lambda c: c.b * c.cos + c.new_a * c.sin),
)
memory(
    "new_first_half_read_when_wide",
    ROPE,
    "When y is x and halves pass 32 pairs, b's result reads the new a.",
    **when(
        lambda c: in_place(c) and c.H > 32 and not c.interleaved,
        new_b=lambda c: c.b * c.cos + c.new_a * c.sin,
    ),
)
memory(
    "positions_read_as_int32",
    ROPE,
    "The positions are read as 32-bit integers.",
    positions=lambda c: np.ascontiguousarray(c.raw.positions).view(np.int32)[: c.rows],
)
