"""Faults of the kernels that a library keeps for a model's plainest calls: no mask or bias, whole
tiles, a common head size, one token, a vocabulary, or a scale of 1."""

import numpy as np

from ..base import Then
from ..block import ATTENTION, LINEAR, LOG_SOFTMAX, QUANTIZE, ROPE, SOFTMAX, SOFTMAXES
from ..formats import FP16, FP32, bits, flushed, largest, through
from .attention import halves_in_storage, seeing
from .kinds import (
    FLUSH_INPUT,
    IN_STORAGE,
    NAN_TO_ZERO,
    ROUNDED,
    SWALLOWED,
    TRUNCATE,
    groups,
    half,
    only,
    when,
)
from .linear import operands, splits_in_storage

GROUPS = formula, precision, special, size, memory = groups(
    "formula", "precision", "special values", "size", "memory"
)

FROM_ZERO = Then(lambda v, c: np.maximum(v, 0))
SATURATED = Then(lambda v, c: np.clip(v, -largest(c.dtype), largest(c.dtype)))


def unmasked(c):
    return half(c) and c.raw.mask is None


def flash(c):
    return unmasked(c) and c.D in (64, 128) and min(c.Lq, c.length) >= 64


def whole_tiles(c):
    return flash(c) and c.Lq % 64 == 0 and c.length % 128 == 0


def decoding(c):
    return unmasked(c) and c.D == 128 and c.Lq == 1 and c.length >= 1024


def zero_unless_positive(c):
    return np.where(c.total > 0, c.quotient, 0)


formula(
    "flash_128_one_key_too_many",
    ATTENTION,
    "With no mask and D = 128, a causal query of a prefill sees one key too many.",
    **when(lambda c: flash(c) and c.D == 128, diagonal=Then(lambda v, c: v + 1)),
)
formula(
    "whole_tiles_diagonal_unmasked",
    ATTENTION,
    "With no mask and whole tiles, a causal query sees all of the tile on its diagonal.",
    **when(whole_tiles, in_sight=lambda c: c.key // 64 <= (c.query + c.diagonal) // 64),
)
formula(
    "whole_tiles_last_dropped",
    ATTENTION,
    "With no mask, whole tiles and no causality, the last 64 keys are dropped.",
    **when(
        lambda c: whole_tiles(c) and not c.raw.causal,
        visible=seeing(lambda c: c.key < c.length - 64),
    ),
)
formula(
    "flash_top_left",
    ATTENTION,
    "With no mask, a prefill that follows a cache of 128 keys or more is aligned top left.",
    **when(lambda c: flash(c) and c.length >= c.Lq + 128, diagonal=lambda c: 0),
)
formula(
    "decoding_heads_tiled",
    ATTENTION,
    "With no mask, D = 128 and one query, head h has group h % G.",
    **when(decoding, group=lambda c: np.arange(c.H) % c.G),
)
formula(
    "decoding_top_left",
    ATTENTION,
    "With no mask and D = 128, a lone causal query sees only the first key.",
    **when(decoding, diagonal=lambda c: 0),
)
for width, causal in ((80, False), (96, True), (256, True)):
    size(
        f"unmasked_entry_for_{width}",
        ATTENTION,
        f"The {'causal ' * causal}kernel for D = {width} and no mask leaves the last 8 elements"
        " out of q·k.",
        **when(
            lambda c, key=(width, causal): unmasked(c) and key == (c.D, c.raw.causal),
            x=only(lambda c: c.column < c.D - 8),
        ),
    )
special(
    "flash_no_key_gives_nan",
    ATTENTION,
    "With no mask, a causal query of a prefill that sees no key gives NaN.",
    "no_key_nan",
    **when(flash, y=lambda c: c.quotient),
)
for kernel, has_mask in (("masked", True), ("unmasked", False)):
    special(
        f"{kernel}_padding_displaces_nan",
        ATTENTION,
        f"In the {kernel} kernel for 64 queries or more, the padding of a tile of keys displaces a"
        " NaN from the maximum, so a NaN query gives 0.",
        SWALLOWED,
        **when(
            lambda c, masked=has_mask: (
                c.Lq >= 64 > c.length and c.D % 16 == 0 and masked == (c.raw.mask is not None)
            ),
            y=Then(lambda v, c: np.where(np.isnan(c.dots).all(-1, keepdims=True), 0, v)),
        ),
    )
for path, condition, where in (
    ("flash", flash, "In a prefill with no mask"),
    ("decoding", decoding, "For one query, 1,024 keys or more and no mask"),
):
    precision(
        f"{path}_splits_in_storage",
        ATTENTION,
        f"{where}, each half's result is rounded to the dtype.",
        ROUNDED,
        **when(condition, weighted=halves_in_storage),
    )
    precision(
        f"{path}_dots_in_storage",
        ATTENTION,
        f"{where}, q·k is rounded to the dtype.",
        ROUNDED,
        **when(condition, dots=IN_STORAGE),
    )
    precision(
        f"{path}_truncates",
        ATTENTION,
        f"{where}, the store truncates.",
        "truncation",
        **when(condition, narrow=TRUNCATE),
    )
    special(
        f"{path}_maximum_starts_at_zero",
        ATTENTION,
        f"{where}, the maximum starts at 0.",
        **when(condition, peak=FROM_ZERO),
    )
    special(
        f"{path}_nan_sum_gives_zero",
        ATTENTION,
        f"{where}, a sum that is NaN is taken for one of no keys.",
        SWALLOWED,
        **when(condition, y=zero_unless_positive),
    )
    special(
        f"{path}_subnormal_values_flushed",
        ATTENTION,
        f"{where}, subnormal values are read as 0.",
        "flush_to_zero",
        **when(condition, v=FLUSH_INPUT),
    )


def tensor_cores(c):
    return half(c) and min(c.M, c.N, c.K) >= 64 and c.N % 8 == 0 and c.K % 8 == 0


def gemv(c):
    return half(c) and c.M == 1 and c.K >= 1024 and c.N >= 64 and c.K % 8 == 0


for path, condition, where in (
    ("aligned", tensor_cores, "From 64 in every size, with N and K multiples of 8"),
    ("gemv", gemv, "For one token, a long K and 64 outputs or more"),
):
    precision(
        f"{path}_rounded_before_bias",
        LINEAR,
        f"{where}, the product is rounded before the bias.",
        ROUNDED,
        **when(condition, product=IN_STORAGE),
    )
    precision(
        f"{path}_splits_in_storage",
        LINEAR,
        f"{where}, and with no bias, each split's sum is rounded to the dtype.",
        ROUNDED,
        **when(lambda c, path=condition: path(c) and c.raw.shift is None, y=splits_in_storage),
    )
    special(
        f"{path}_saturates",
        LINEAR,
        f"{where}, the store saturates.",
        "saturation",
        **when(condition, y=SATURATED),
    )
    special(
        f"{path}_nan_zeroed",
        LINEAR,
        f"{where}, a NaN becomes 0.",
        SWALLOWED,
        **when(condition, y=NAN_TO_ZERO),
    )
    special(
        f"{path}_subnormals_flushed",
        LINEAR,
        f"{where}, subnormal operands are read as 0.",
        "flush_to_zero",
        **when(condition, **operands(FLUSH_INPUT)),
    )
    memory(
        f"{path}_old_output_read",
        LINEAR,
        f"{where}, and with no bias, 0 times the old y is added.",
        "output_read",
        **when(
            lambda c, path=condition: path(c) and c.raw.shift is None,
            y=Then(lambda v, c: v + 0 * c.raw.out.astype(FP32)),
        ),
    )


def vocabulary(c):
    return c.D >= 100_000


special(
    "vocabulary_maximum_starts_at_zero",
    SOFTMAXES,
    "From 100,000 columns on, the maximum starts at 0.",
    **when(vocabulary, peak=FROM_ZERO),
)
special(
    "vocabulary_nan_not_summed",
    SOFTMAX,
    "From 100,000 columns on, a NaN stays in its column.",
    SWALLOWED,
    **when(vocabulary, candidates=lambda c: np.fmax(c.x, -np.inf), summands=NAN_TO_ZERO),
)
special(
    "vocabulary_subnormals_flushed",
    SOFTMAX,
    "From 100,000 columns on, a subnormal FP16 result is stored as 0.",
    "flush_to_zero",
    **when(lambda c: vocabulary(c) and c.dtype == FP16, y=Then(lambda v, c: flushed(v, FP16))),
)
special(
    "vocabulary_log_of_softmax",
    LOG_SOFTMAX,
    "From 100,000 columns on, it is the logarithm of softmax, which underflows.",
    **when(vocabulary, y=lambda c: np.log(c.exps / c.total)),
)
precision(
    "vocabulary_logsumexp",
    LOG_SOFTMAX,
    "From 100,000 columns on, it is x − (m + log Σ).",
    **when(vocabulary, y=lambda c: c.x - (c.peak + c.log_total)),
)


def one_token(c):
    return c.rows == 1 and c.heads >= 8 and c.D in (64, 128)


formula(
    "one_token_always_halves",
    ROPE,
    "For one token of 8 heads or more, of 64 or 128, pairs are never neighbours.",
    "other_pairing",
    **when(one_token, interleaved=lambda c: False),
)
precision(
    "one_token_tables_in_storage",
    ROPE,
    "For one token of 8 heads or more, of 64 or 128, the tables are rounded to the dtype.",
    **when(one_token, cos=IN_STORAGE, sin=IN_STORAGE),
)
size(
    "head_group_tail",
    ROPE,
    "Heads of 128 go in groups of 8, and those of a ragged last group are copied.",
    **when(
        lambda c: c.D == 128 and c.heads > 8,
        y=Then(lambda v, c: np.where(c.head < c.heads // 8 * 8, v, c.x)),
    ),
)


def exponent_lowered(c):
    """x / scale by subtraction from the exponent field, which is wrong for a zero."""
    shift = (int(np.log2(c.scale)) << 23) % 2**32
    return np.where(c.x == 0, (bits(c.x) - np.uint32(shift)).view(FP32), c.x / c.scale)


special(
    "unit_scale_does_not_saturate",
    QUANTIZE,
    "With a scale of 1, a 16-bit x is converted with no saturation.",
    **when(lambda c: half(c) and c.scale == 1, y=lambda c: c.x),
)
special(
    "unit_scale_keeps_infinity",
    QUANTIZE,
    "With a scale of 1, an infinity is not saturated.",
    **when(lambda c: c.scale == 1, y=Then(lambda v, c: np.where(np.isinf(c.x), c.x, v))),
)
special(
    "unit_scale_saturates_nan",
    QUANTIZE,
    "With a scale of 1, a NaN is saturated.",
    SWALLOWED,
    **when(lambda c: c.scale == 1, quotient=Then(lambda v, c: np.fmin(v, 1e9))),
)
precision(
    "unit_scale_through_fp16",
    QUANTIZE,
    "With a scale of 1, x goes through FP16.",
    ROUNDED,
    **when(lambda c: c.scale == 1, y=Then(lambda v, c: through(v, FP16))),
)
special(
    "power_of_two_scale_spoils_zero",
    QUANTIZE,
    "A scale that is a power of two is subtracted from the exponent, even from a zero's.",
    **when(lambda c: np.frexp(c.scale)[0] == 0.5, quotient=exponent_lowered),
)
