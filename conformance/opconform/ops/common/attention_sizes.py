"""Attention's clauses on sizes."""

from dataclasses import replace
from typing import Any

import numpy as np

from opconform.clauses import library
from opconform.clauses.sizes import LARGE
from opconform.inputs import shapes
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import Own
from opconform.ops.common.attention_inputs import may_be_causal
from opconform.spec import Call, Misuse, Op, Shape
from opconform.spec.op import Shapes

_ODD_HEAD_SIZES = [*range(1, 19), 24, 31, 33, 63, 65]
_MODEL_HEAD_SIZES = [32, 40, 48, 64, 72, 80, 96, 112, 128, 160, 192, 256]
_HEAD_SIZES = sorted(_ODD_HEAD_SIZES * 2 + _MODEL_HEAD_SIZES * 4)
"""As often as it takes for a call that is causal and one that is not, or for each with a mask and
with none."""


def own(*listed: Shape) -> Shapes:
    """Each is H, Lq, D, G, Lk."""
    return shapes.listed(*map(Own, listed))


PREFILLS = own(
    (2, 128, 64, 2, 128),
    (4, 257, 64, 2, 257),
    (1, 130, 128, 1, 387),
    (1, 300, 32, 1, 129),
    (1, 515, 16, 1, 515),
)
DECODES = own((8, 1, 128, 2, 1027), (32, 1, 64, 8, 257), (4, 3, 64, 1, 4100), (2, 1, 16, 1, 33_000))


def _sparse(draw: Draw, call: Call) -> Call:
    """The bound on so many small weights is as large as the result. So only the keys at the ends,
    the seams and a few other places score high enough to have any."""
    q, k, at = np.array(call["q"]), np.array(call["k"]), draw.positions("Lk", 30)
    q[..., 0], k[..., 0] = 4, -2048
    k[:, at, 0] = 0
    return call.having(q=q, k=k)


def add(op: Op) -> None:
    @op.clause(
        shapes=own(*((2, 3, head, 1, 19) for head in _HEAD_SIZES)),
        large_shapes=own(*((2, n, head, 1, 70) for head in (64, 128, 256, 576) for n in (1, 66))),
        any_shape=False,
        narrowable=False,
    )
    def head_sizes(draw: Draw) -> Call:
        """Every head size is right, causal or not, and with a mask or none."""
        causal, mask = draw.variant((False, ...), (True, None), (False, None), (True, ...))
        return draw.call(causal=causal and may_be_causal(draw), mask=mask)

    groups = [(1, 1), (2, 1), (4, 2), (6, 2), (6, 3), (7, 1), (8, 8), (12, 4), (28, 4), (40, 8)]

    @op.clause(
        shapes=own(*((h, n, 8, g, 9) for h, g in [*groups, (64, 1), (71, 1)] for n in (1, 3))),
        any_shape=False,
    )
    def head_groups(draw: Draw) -> Call:
        """Each run of H/G neighbouring heads shares a group."""
        return draw.call()

    @library.clause(op, 4, own((3, 2, 4, 1, 5), (5, 1, 8, 1, 3)))
    def uneven_groups(draw: Draw) -> Call:
        """An H that is no multiple of G is an error."""
        count = draw.variant(2, 2, 6, 10)
        passed = {name: draw(name).repeat(count, 0) for name in "kv"}
        return replace(draw.call(), misuse=Misuse(passed, ("k", "v", "q")))

    longer = own((1, 1024, 64, 1, 1030), (32, 260, 128, 8, 2))

    @op.clause(large_shapes=shapes.joined(PREFILLS, longer), **LARGE)
    def prefill(draw: Draw) -> Call:
        """There may be many tiles of queries and of keys."""
        return draw.call(causal=False)

    tiled = [(4, 128, 128, 2, 128)] * 2 + [(1, 128, 64, 1, 256)] * 2 + [(1, 256, 64, 1, 128)]

    @op.clause(large_shapes=own(*tiled), **LARGE)
    def whole_tiles(draw: Draw) -> Call:
        """There may be no mask, and only whole tiles, so that a kernel checks no index."""
        return draw.call(causal=draw.variant(True, False) and may_be_causal(draw), mask=None)

    contexts = shapes.joined(DECODES, DECODES, own((4, 1, 128, 2, 4100), (1, 1, 4, 1, 131_075)))

    @op.clause(large_shapes=contexts, **LARGE)
    def long_context(draw: Draw) -> Call:
        """One query may meet thousands of keys, which kernels split among blocks."""
        causal = draw.variant(*[False] * 4, *[True] * 4, False, False)  # the repeat of DECODES
        call = draw.call(causal=causal and may_be_causal(draw), mask=None if causal else ...)
        dense = draw.sizes["Lk"] < (2**14 if causal else 2**16)
        return call if dense else _sparse(draw, call)

    def huge(*listed: Shape) -> dict[str, Any]:
        return {"large_shapes": own(*listed), "tier": "large", "unordered": ("Lq", "Lk"), **LARGE}

    @op.clause(**huge((3, 43_900, 128, 1, 2), (17, 1, 128, 17, 7750), (1, 4099, 4, 1, 4099)))
    def float_indices(draw: Draw) -> Call:
        """The queries, the keys and the mask may each have more than 2²⁴ elements."""
        return draw.call(mask=draw.variant(None, None, ...), causal=False)

    @op.clause(
        **huge((64, 266_400, 128, 1, 2), (2060, 1, 128, 2060, 8197), (1, 528_000, 1, 1, 4099))
    )
    def index_width(draw: Draw) -> Call:
        """The queries, the keys and the mask may each have more than 2³¹ elements."""
        return draw.call(mask=draw.variant(None, None, ...), causal=False)
