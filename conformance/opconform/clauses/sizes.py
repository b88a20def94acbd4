"""Clauses on shapes: none, small, around every boundary, and large."""

from typing import Any

from opconform.inputs import shapes
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import Own
from opconform.spec import Call, Dtypes, Op, Shape

LARGE: dict[str, Any] = {"shapes": shapes.none, "any_shape": False}


def empty_axes(op: Op) -> list[str]:
    if op.may_be_empty is not None:
        return list(op.may_be_empty)
    indexed = [arg.indexes for arg in op.args]
    return [a for a in op.axes if a not in indexed and all(a in arg.axes for arg in op.outputs)]


def empty_shapes(op: Op, dtypes: Dtypes) -> list[Shape]:
    """Each axis empty alone, beside short and long ones, and all of them at once."""
    empty = empty_axes(op)
    cases = [([axis], size) for size in (8, 1, 33) for axis in empty] + [(empty, 1)]
    return [Own(0 if axis in zero else size for axis in op.axes) for zero, size in cases]


def add(op: Op) -> None:
    own = shapes.listed(*map(Own, op.shapes))

    @op.clause(
        shapes=shapes.joined(shapes.widths, shapes.heights, shapes.ragged_tiles),
        large_shapes=own,
        examples=4,
    )
    def sizes(draw: Draw) -> Call:
        """Every element is right at any size, on both sides of every vector width, warp, block
        and tile."""
        return draw.call()

    if empty_axes(op):

        @op.clause(shapes=empty_shapes, any_shape=False)
        def empty(draw: Draw) -> Call:
            """With no elements the call returns and changes nothing."""
            return draw.call()

    @op.clause(large_shapes=shapes.model_widths, narrowable=False, **LARGE)
    def model_widths(draw: Draw) -> Call:
        """Every entry of a table of kernels by width is right: the hidden and MLP sizes of real
        models up to 65,536, and each bucket between them."""
        return draw.call()

    @op.clause(large_shapes=shapes.wide_rows, narrowable=False, **LARGE)
    def wide_rows(draw: Draw) -> Call:
        """A row may have more than 32,768 elements."""
        return draw.call()

    if len(op.axes) > 1:

        @op.clause(large_shapes=shapes.many_rows, **LARGE)
        def many_rows(draw: Draw) -> Call:
            """There may be more than 65,536 rows."""
            return draw.call()

    if not op.flat:

        @op.clause(large_shapes=shapes.tall_and_wide, narrowable=False, **LARGE)
        def tall_and_wide(draw: Draw) -> Call:
            """There may be hundreds of rows of thousands of elements, as in a prefill."""
            return draw.call()

    @op.clause(large_shapes=shapes.joined(shapes.thread_splits, shapes.many_elements), **LARGE)
    def many_elements(draw: Draw) -> Call:
        """A call may have millions of elements, however they split among threads."""
        return draw.call()

    # A lone row this long takes several kernels, whose sums one call may leave to the next.
    second = shapes.listed(*[(1, 5 * 2**20 + 4099)] * (len(op.axes) == 1))

    @op.clause(large_shapes=shapes.joined(shapes.past_caches, second), **LARGE)
    def past_caches(draw: Draw) -> Call:
        """An array may be larger than a CPU's caches, where kernels stream their stores."""
        return draw.call()

    @op.clause(large_shapes=shapes.past_float_indices, tier="large", **LARGE)
    def float_indices(draw: Draw) -> Call:
        """A call may have more than 2²⁴ elements."""
        return draw.call()

    @op.clause(large_shapes=shapes.listed((131_100, 16_411)), tier="large", **LARGE)
    def index_width(draw: Draw) -> Call:
        """A call may have more than 2³¹ elements."""
        return draw.call()
