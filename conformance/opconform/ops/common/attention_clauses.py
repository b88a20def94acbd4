"""Attention's clauses on masks and on values."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.clauses import bounded
from opconform.clauses.bounded import TINY
from opconform.clauses.memory import misaligned
from opconform.inputs import rows, shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS
from opconform.inputs.values import magnitudes
from opconform.numerics.formats import Array, wide
from opconform.ops.common.attention_inputs import leaves_no_key, may_be_causal
from opconform.ops.common.attention_sizes import DECODES, PREFILLS, own
from opconform.spec import FP16, FP32, Args, Call, Layout, Op
from opconform.spec.op import Shapes

_LENGTHS = [1, 2, 7, 16, 17, 33, 64, 65]
_TALL_GROUPS = own(*[(4, 33, 8, 2, 7)] * 3, *[(6, 65, 16, 2, 17)] * 3, *[(2, 19, 64, 1, 2)] * 12)
_TALL = (1, 256, 64, 1, 128), (2, 192, 128, 1, 64), (1, 600, 16, 1, 300), (1, 70_001, 2, 1, 3)
_TALL_TILES = own(*sorted(_TALL * 3, key=_TALL.index))
"""More queries than keys, once for each kind of mask. The last of the groups is in each layout."""
_PADDED_TILES = own(*[(1, 70, 64, 1, 17)] * 3, (1, 70, 128, 1, 17))
"""A tile of queries meets one tile of keys whose padding can displace a NaN. They get one in q with
no mask, in k, in the mask, and in q with a mask."""


def _fast_paths_and(more: Shapes) -> dict[str, Any]:
    return FAST_PATHS | {"large_shapes": shapes.joined(shapes.fast_paths, more)}


def _diagonals(with_no_key: bool) -> Shapes:
    return lambda op, dtypes: [
        shapes.Own((2, queries, 4, 1, keys))
        for queries, keys in itertools.product(_LENGTHS, _LENGTHS)
        if leaves_no_key(op, queries, keys) == with_no_key
    ]


def _masked(draw: Draw) -> Array:
    """Lq × Lk: padding at either end, a sliding window, or keys at random."""
    (queries, keys), key = draw.shape("mask"), np.arange(draw.sizes["Lk"])
    edge = draw.picks(draw.positions("Lk", 4), (queries, 1))
    window = np.abs(key - edge) > draw.pick(1, 8)
    hidden = draw.variant(key < edge, window, key > edge, draw.flags(0.5, (queries, keys)))
    return np.asarray(hidden & (key != edge))


def _one_key_ahead(draw: Draw, lead: float) -> Args:
    """One key's score leads the others' by so much. Its value is 0, so y holds only theirs."""
    q, k, scale = wide(draw("q")), wide(draw("k")), draw("scale")
    v, ahead = wide(draw("v", magnitudes(8, 10))), draw.pick(*draw.positions("Lk", 4))
    q[..., 0], k[..., 0] = 2, 0
    k[:, ahead, 0], v[:, ahead] = lead / 2 / scale, 0
    return {"q": q, "k": k, "v": v, "scale": scale}


def _with_subnormals(draw: Draw, tiny_values: Args) -> Args:
    """They are the values, the weights, the queries or the keys."""
    name = draw.variant("v", "weights", "v", "weights", "q", "k")
    if name in ("q", "k"):
        other = "k" if name == "q" else "q"
        scaled = {name: wide(draw(name)) * 2.0**-15, other: wide(draw(other)) * 2.0**5}
        return scaled | {"scale": draw("scale") * 2.0**10}
    return tiny_values if name == "v" else _one_key_ahead(draw, 11)


def _greatest_score(draw: Draw) -> float:
    """About the greatest that still leaves the weights a bound."""
    may_round = "tf32" if draw.fmt("q") is FP32 else "round_scores"
    return 2.0**3 if may_round in draw.op.followed else 2.0**16


def _causal(draw: Draw, causal: bool) -> Call:
    """Scores that rise along the keys put the weight on the last that a query sees."""
    count, k = draw.sizes["Lk"], wide(draw("k"))
    q, scale = wide(draw("q")), draw("scale")
    if draw.variant(True, False) and "round_scores" not in draw.op.followed:
        q[..., 0], k[..., 0] = 1, (np.arange(count) - count // 2) * min(1, 256 / count) / scale
    call = draw.call(q=q, k=k, scale=scale, causal=causal)
    return call if draw.sizes["Lq"] <= count else call.having(mask=None)


def add(op: Op) -> None:
    _add_masks(op)
    _add_values(op)


def _add_masks(op: Op) -> None:
    @op.clause(shapes=_diagonals(with_no_key=False), large_shapes=PREFILLS, large_shape_variants=1)
    def causal(draw: Draw) -> Call:
        """A causal query i sees the keys up to i + Lk − Lq, and no later one at any score."""
        return _causal(draw, may_be_causal(draw))

    @op.clause(
        shapes=shapes.joined(shapes.spread, shapes.spread),
        large_shapes=shapes.joined(DECODES, shapes.fast_paths),
        large_shape_variants=4,
    )
    def masked_keys(draw: Draw) -> Call:
        """A key whose mask is −∞ has no weight at any score, wherever it lies."""
        hidden, k = _masked(draw), wide(draw("k"))
        # Keys that no query sees get scores that no finite mask would hide.
        k[:, hidden.all(0)] *= draw.pick(1, 2.0**10)
        mask = values.blend(hidden, draw("mask", -math.inf), draw("mask", draw.pick(0, ...)))
        return draw.call(k=np.clip(k, -(2.0**12), 2.0**12), mask=mask, causal=False)

    @op.clause(**FAST_PATHS)
    def hidden_scores(draw: Draw) -> Call:
        """A key is hidden outright. No constant, however negative, is added to its score or put in
        its place."""
        q, k, far = np.zeros(draw.shape("q")), wide(draw("k")), _greatest_score(draw)
        q[..., 0], scale = (2**11, 2**18) if far > 2**11 else (8, 1)
        low = -far / q[0, 0, 0] / scale
        # The last causal query sees every key, so none may score too high.
        if draw.variant(False, True) and may_be_causal(draw):
            k[..., 0], k[:, -1, 0] = low, -low
            return draw.call(q=q, k=k, scale=scale, mask=None, causal=True)
        hidden = _masked(draw)[0]
        k[..., 0] = np.where(hidden, 2**11, draw.pick(0, low))
        return draw.call(q=q, k=k, scale=scale, mask=np.where(hidden, -math.inf, 0), causal=False)

    @op.clause(
        shapes=shapes.joined(shapes.spread, _diagonals(with_no_key=True), _TALL_GROUPS),
        **_fast_paths_and(_TALL_TILES),
    )
    def no_key(draw: Draw) -> Call:
        """A query that sees no key gives 0, whether the mask hides them all, or causality does
        where Lq is greater than Lk."""
        hidden = _masked(draw) | (draw.permutation(draw.sizes["Lq"]) % 3 == 0)[:, None]
        hiding = values.blend(hidden, draw("mask", -math.inf), draw("mask"))
        if may_be_causal(draw):
            return draw.call(mask=hiding, causal=draw.pick(True, False))
        # No other clause has such a call, in which the index of a query's last key is negative.
        shifted = misaligned(draw, {arg.name: 1 for arg in op.arrays})
        layouts = Layout(edge="start"), Layout(edge="end"), Layout(), shifted
        layout, mask = draw.variant(*itertools.product(layouts, (None, ..., hiding)))
        call = _causal(draw, True) if mask is None else draw.call(mask=mask, causal=True)
        return replace(call, layout=replace(layout, alignment=draw.limits.alignment))

    @op.clause(large_shape_variants=2)
    def finite_mask(draw: Draw) -> Call:
        """A finite mask is added like any other, however negative."""
        low = draw.variant(-1e4, -30, -100, -min(draw.fmt("mask").max / 2, 2.0**39))
        mask = np.where(_masked(draw), low, 0)
        mask[1::3] = -_greatest_score(draw) / 4  # which changes none of the query's weights
        return draw.call(mask=mask, causal=False)

    @op.clause(large_shape_variants=1)
    def infinity(draw: Draw) -> Call:
        """A query with +∞ in its mask gives NaN."""
        infinite = values.positive(values.infinities)
        return draw.call(mask=rows.one_in_some_rows(draw, "mask", infinite), causal=False)

    ones = {"q": [[[1]]], "scale": 1, "causal": False}
    both = {"k": [[[-20000], [0]]], "v": [[[1], [100]]]}
    op.known_input("masked_keys", FP32, **ones, **both, mask=[[0, -math.inf]])
    op.known_input(
        "large_scores", FP32, **ones | {"scale": 100}, k=[[[-2000]]], v=[[[1]]], mask=None
    )
    one_key = {"q": [[[1], [1]]], "k": [[[1]]], "v": [[[1]]], "mask": None, "scale": 1}
    op.known_input("no_key", FP32, **one_key, causal=True)


def _add_values(op: Op) -> None:
    @op.clause(shapes=shapes.joined(shapes.spread, shapes.spread), **FAST_PATHS)
    def large_scores(draw: Draw) -> Call:
        """The scores of a query may all be far above or below 0, or far from each other."""
        q, k = wide(draw("q")), wide(draw("k"))
        if "round_scores" in draw.op.followed:  # so that no score can round
            q[..., 1:] = 0
        ramp = np.linspace(0, 64, draw.sizes["Lk"]).round()
        offset = draw.variant(-256, ramp, 128, -2048, -ramp, 1024)
        q[..., 0], k[..., 0] = 2, offset
        return draw.call(q=q, k=k, scale=draw.pick(1, 0.5, -1), mask=None)

    @op.clause(**FAST_PATHS)
    def small_weights(draw: Draw) -> Call:
        """A key that scores far below the greatest has its own small weight, and no other."""
        return draw.call(**_one_key_ahead(draw, draw.variant(24, 16, 70, 40)))

    @op.clause(shapes=shapes.joined(shapes.spread, shapes.listed((2, 8), (3, 32))), **FAST_PATHS)
    def final_rounding(draw: Draw) -> Call:
        """The sum over the keys is FP32 or wider, and only the store rounds it. With equal scores
        no weight can round, so y is the mean of v. Nearly equal ones round to nearest."""
        count = draw.sizes["Lk"]
        # Of 257, BF16 does not hold the sum.
        most = count if draw.bare else 257 if 257 <= count < 1024 else draw.pick(2, 8, 64)
        seen = draw.permutation(count) < (most if most <= count else 2 ** (count.bit_length() - 1))
        v = draw.variant(..., values.positive(magnitudes(14, 15)), values.positive(values.ordinary))
        mask = None if seen.all() else np.where(seen, 0, -1e4)
        scores: Args = draw.variant(*[{"q": 0}] * 3, {"scale": 2.0**-22})
        return draw.call(**scores, v=v, mask=mask, causal=False)

    @op.clause(large_shapes=shapes.fast_paths, large_shape_variants=2)
    def score_precision(draw: Draw) -> Call:
        """The scores are FP32 or wider, and so is scale."""
        q, k = (wide(draw(name)) for name in "qk")
        if "round_scores" not in draw.op.followed:  # a part that all of a query's scores share
            q[..., 0] = wide(draw("q", magnitudes(3, 4)))[..., 0]
            k[..., 0] = draw.variant(24, -40) + wide(draw("k", magnitudes(-3, -2)))[..., 0]
        return draw.call(q=q, k=k)

    @op.clause(large_shape_variants=3)
    def scale(draw: Draw) -> Call:
        """scale may be any number, such as 1, 0 or a negative one."""
        given = draw.variant(1.0, -0.25, 0.0, 2.0**-12, 8.0)
        return draw.call(
            q=wide(draw("q")) * min(abs(draw("scale") / (given or 1)), 2**11), scale=given
        )

    @op.clause(shapes=shapes.joined(shapes.spread, shapes.spread), large_shape_variants=2)
    def range(draw: Draw) -> Call:
        """The bound holds for values from 2⁻⁴⁰ to 2⁴⁰, and for queries and keys from 2⁻²⁴ to 2¹²
        under a scale that suits them."""
        lowest = max(draw.fmt("q").emin + 2, -10)
        up, down = (2.0 ** draw.pick(lowest, 0, 5, 8, 8) for _ in "qk")
        v = magnitudes(*draw.variant((-40, -38), (38, 40), (-40, 40), (-8, 8)))
        q, k = wide(draw("q")) * up, np.clip(wide(draw("k")) * down, -(2.0**12), 2.0**12)
        return draw.call(q=q, k=k, v=v, scale=draw("scale") / up / down)

    @op.clause(
        shapes=shapes.joined(shapes.spread, shapes.spread),
        **_fast_paths_and(_PADDED_TILES),
    )
    def nan(draw: Draw) -> Call:
        """A NaN in any input reaches just the outputs whose formula holds it."""
        name = draw.variant("v", "q", "k", "mask", "q", "v", "scale")
        if name == "scale":
            return draw.call(scale=math.nan, causal=False)
        given = _one_key_ahead(draw, 200) if name == "v" and draw.pick(True, False) else {}
        array = np.array(draw(name, given.get(name, ...)))
        array[tuple(draw.pick(0, -1, draw.integer(0, n)) for n in array.shape)] = math.nan
        if name == "q" and draw.sizes["Lq"] > 8:  # what a maximum makes of it depends on the row
            array = rows.one_in_some_rows(draw, name, values.nans, array)
        # Causality would leave a NaN open in a key, and in a query that sees none.
        defined = name == "q" and draw.sizes["Lq"] <= draw.sizes["Lk"]
        return draw.call(**given | {name: array}, causal=defined and draw.variant(False, True))

    bounded.add_subnormals(op, [{"v": TINY}], _with_subnormals)
    bounded.add_subnormal_rounding(op, [{"q": 0, "v": magnitudes(-14, -13), "mask": None}])
    equal_scores = {"q": [[[0]]], "k": [[[1]] * 4], "mask": None, "scale": 1, "causal": False}
    op.known_input("final_rounding", FP16, **equal_scores, v=[[[30000]] * 4])
