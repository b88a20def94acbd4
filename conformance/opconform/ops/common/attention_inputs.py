"""Attention's shapes and ordinary inputs.

With random data a lost key hides among thousands. So the first element of each query is positive,
and that of the keys at the ends and seams of the context lifts their scores above the others'.
"""

import math
from collections.abc import Mapping

import numpy as np

from opconform.inputs import values
from opconform.inputs.draw import Draw
from opconform.numerics.formats import Array, Format, wide
from opconform.spec import Op, Shape

_HEADS = ((1, 1), (2, 1), (2, 2), (4, 2), (6, 2), (3, 1))
_MOST_SCORES, _LONGEST = 2**13, 4100
_LIFTED_FROM = 16


def fold(rows: int, width: int, case_index: int) -> Shape:
    """The rows become queries and the width keys. A large shape becomes a short prefill."""
    if width <= 8 and rows > _MOST_SCORES:
        return 1, rows, 2, 1, min(width, 3)
    if rows * width >= 2**16 and rows > 2:
        return 2, min(rows, 133), (64, 32, 72)[case_index % 3], 1, 137 + case_index % 2 * 119
    keys = width if width <= _LONGEST else _LONGEST - width % 8
    heads, groups = _HEADS[case_index % 6] if 6 * rows * keys <= _MOST_SCORES else (1, 1)
    head_size = (8, 3, 16, 1, 5, 32, 4)[case_index % 7] if rows * keys < 2048 else 4
    return heads, max(min(rows, _MOST_SCORES // keys), 1), head_size, groups, keys


def whole_groups(sizes: Mapping[str, int]) -> dict[str, int]:
    groups = max(min(sizes["G"], sizes["H"]), 1)
    return {"G": groups, "H": -(-sizes["H"] // groups) * groups}


def visible(op: Op, sizes: Mapping[str, int], causal: bool) -> Array:
    """Lq × Lk: which keys causality lets each query see."""
    shift = 0 if "top_left" in op.followed else sizes["Lk"] - sizes["Lq"]
    return np.tri(sizes["Lq"], sizes["Lk"], shift if causal else sizes["Lk"], bool)


def leaves_no_key(op: Op, queries: int, keys: int) -> bool:
    """Whether causality would leave some query with no key, which is for that clause alone."""
    return queries > keys and "top_left" not in op.followed


def may_be_causal(draw: Draw) -> bool:
    return not leaves_no_key(draw.op, draw.full_sizes["Lq"], draw.full_sizes["Lk"])


def causal(draw: Draw, fmt: Format, shape: Shape) -> Array:
    return np.asarray(values.ordinary(draw, fmt, shape) & may_be_causal(draw))


def _rounds_scores(draw: Draw) -> bool:
    """Scores that may be rounded to 16 bits are judged sharply only where that changes little."""
    return "round_scores" in draw.op.followed and draw.fmt("q").size == 2


def _features(draw: Draw, fmt: Format, shape: Shape) -> Array:
    if _rounds_scores(draw):
        return fmt.array(draw.picks([1, -1, 0, 0.5, -0.5], shape))
    return draw.floats(fmt, -2, 1, shape)


def _sqrt_d(draw: Draw) -> float:
    return 2.0 ** round(math.log2(draw.full_sizes["D"]) / 2)


def queries(draw: Draw, fmt: Format, shape: Shape) -> Array:
    q = _features(draw, fmt, shape)
    if draw.sizes["Lk"] > _LIFTED_FROM and not _rounds_scores(draw):
        q[..., 0] = values.positive(values.magnitudes(0, 1))(draw, fmt, shape[:-1])
    elif draw.sizes["Lk"] > _LIFTED_FROM:
        q[..., 0] = 1
    return q


def keys(draw: Draw, fmt: Format, shape: Shape) -> Array:
    k = _features(draw, fmt, shape)
    if (count := draw.sizes["Lk"]) > _LIFTED_FROM:
        at = draw.positions("Lk", 0)
        k[:, at, 0] = fmt.array(wide(k[:, at, 0]) + round(math.log(count / 8)) * _sqrt_d(draw))
    return k


def scale(draw: Draw, fmt: Format, shape: Shape) -> Array:
    """About 1/√D, and not just that, which a kernel might use whatever it is given."""
    factor = draw.picks([1, 0.5], shape) if _rounds_scores(draw) else draw.uniform(0.6, 1.2, shape)
    return fmt.array(factor / _sqrt_d(draw))


def mask(draw: Draw, fmt: Format, shape: Shape) -> Array:
    """A bias, as ALiBi's or T5's is."""
    return _features(draw, fmt, shape)
