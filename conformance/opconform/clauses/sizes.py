"""Clauses on shapes: none, small, around every boundary, and large."""

from dataclasses import replace
from typing import Any

import numpy as np

from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import Shape
from opconform.spec import Call, Dtypes, Op

LARGE: dict[str, Any] = {"shapes": shapes.none, "any_shape": False}


def empty_shapes(op: Op, dtypes: Dtypes) -> list[Shape]:
    """Each axis empty alone, beside short and long ones, and all of them at once."""
    rank = len(op.axes)
    alone = [
        tuple(0 if axis == empty else size for axis in range(rank))
        for size in (8, 1, 33)
        for empty in range(rank)
    ]
    return [*alone, (0,) * rank]


def add(op: Op) -> None:
    @op.clause(shapes=shapes.joined(shapes.widths, shapes.heights))
    def sizes(draw: Draw) -> Call:
        """Every element is right at any size, on both sides of every vector width, warp, block
        and tile."""
        return draw.call()

    @op.clause(shapes=empty_shapes, any_shape=False)
    def empty(draw: Draw) -> Call:
        """With no elements the call returns and changes nothing."""
        return draw.call()

    @op.clause(big=shapes.wide_rows, narrowable=False, **LARGE)
    def wide_rows(draw: Draw) -> Call:
        """A row may have more than 32,768 elements."""
        return draw.call()

    if len(op.axes) > 1:

        @op.clause(big=shapes.many_rows, **LARGE)
        def many_rows(draw: Draw) -> Call:
            """There may be more than 65,536 rows."""
            return draw.call()

    @op.clause(big=shapes.joined(shapes.thread_splits, shapes.many_elements), **LARGE)
    def many_elements(draw: Draw) -> Call:
        """A call may have millions of elements, however they split among threads."""
        return draw.call()

    @op.clause(big=shapes.past_float_indices, tier="large", **LARGE)
    def float_indices(draw: Draw) -> Call:
        """A call may have more than 2²⁴ elements."""
        return draw.call()

    @op.clause(big=shapes.listed((130_900, 16_411)), tier="large", **LARGE)
    def index_width(draw: Draw) -> Call:
        """A call may have more than 2³¹ elements."""
        # The suite's own copy must stay small: zeros take no memory, and nor does one row
        # repeated. A row's width is odd, so an index that wraps lands on another value.
        if len(op.axes) == 1:
            one = replace(draw, dims=(4096,)).call()
            x = np.zeros(draw.dims, one.first.dtype)
            at = values.positions(draw.rng, x.size, 20)
            x[at] = one.first[: at.size]
            return one.having(x=x, y=values.poison(draw.fmt("y"), draw.dims))
        one = replace(draw, dims=(1, *draw.dims[1:])).call()
        arrays = (arg.name for arg in op.arrays if one[arg.name] is not None)
        return one.having(**{name: np.broadcast_to(one[name], draw.shape(name)) for name in arrays})
