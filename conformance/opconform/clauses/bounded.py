"""Clauses on magnitudes and on exact results, for the bounded ops.

An op may give the windows of magnitude that suit its formula.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from opconform.clauses.words import power_of_two
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS, joined, spread
from opconform.numerics.formats import FP16, Array
from opconform.spec import Args, Call, Dtypes, Op
from opconform.spec.arguments import Window
from opconform.spec.op import Shapes

Windows: TypeAlias = Mapping[str, Window]

TINY: Window = (-24, -13)
"""FP16's subnormals and its first binade."""
_NEVER_EXACT = {"divide", "mean", "running_mean", "sqrt", "rsqrt", "exp", "log", "tanh", "erf"}
_NEVER_EXACT |= {"approximate_exp", "approximate_tanh"}


def _fp16_output(op: Op) -> Callable[[Dtypes], bool]:
    return lambda dtypes: op.outputs[0].format(dtypes) is FP16


def add_range(
    op: Op, fp16: Sequence[Windows] = ({},), shapes: Shapes = spread, **fixed: values.Values
) -> None:
    """The windows in `fp16` keep an FP16 output finite, whatever the other arguments are."""
    free = [arg for arg in op.operands if arg.is_float and arg.name not in fixed]
    low, high = free[0].domain

    def anywhere(draw: Draw) -> Windows:
        middle = draw.integer(low, max(high - 4, low + 1))
        options = [(low, high), (low, low + 2), (high - 2, high), (middle, middle + 4)]
        alike = draw.variant(*options, None, None, None)
        return {arg.name: _inside(alike or draw.pick(*options), arg.domain) for arg in free}

    @op.clause(
        f"The bound holds for every normal input of magnitude {power_of_two(low)} to"
        f" {power_of_two(high)}.",
        shapes=joined(shapes, shapes),
        large_shape_variants=2,
    )
    def range(draw: Draw) -> Call:
        finite = draw.variant(*fp16) if _fp16_output(op)(draw.dtypes) else {}
        return draw.call(**draw.windows({**anywhere(draw), **finite}), **fixed)


def _inside(window: Window, domain: Window) -> Window:
    low = min(max(window[0], domain[0]), domain[1] - 1)
    return low, max(min(window[1], domain[1]), low + 1)


def add_overflow(op: Op, windows: Sequence[Windows]) -> None:
    @op.clause(only=_fp16_output(op), **FAST_PATHS)
    def overflow(draw: Draw) -> Call:
        """An FP16 result that rounds past 65,504 is infinite, and no other is."""
        return draw.call(**draw.windows(draw.variant(*windows)))


def add_subnormals(
    op: Op,
    windows: Sequence[Windows],
    then: Callable[[Draw, Args], Args] = lambda draw, args: args,
    **fixed: values.Values,
) -> None:
    """`then` may change the arguments after they are drawn."""

    @op.clause(only=lambda dtypes: FP16 in dtypes, **FAST_PATHS)
    def subnormals(draw: Draw) -> Call:
        """FP16 loads and stores keep subnormals."""
        args = then(draw, draw.windows(draw.variant(*windows), subnormal=True))
        return draw.call(**args, **fixed).ruled(flush=False)


def add_subnormal_rounding(op: Op, variants: Sequence[Args]) -> None:
    """Each variant has normal values that give subnormal FP16 results."""

    @op.clause(only=_fp16_output(op), large_shape_variants=len(variants))
    def subnormal_rounding(draw: Draw) -> Call:
        """A subnormal FP16 result that is not flushed to zero is rounded to nearest, with ties to
        even. So this holds for hardware that waives `subnormals` too."""
        return draw.call(**draw.variant(*variants))


def short(low: int, high: int, bits: int | None = None) -> values.Values:
    return values.shortened(values.magnitudes(low, high), bits)


def cancelling(terms: Array) -> Array:
    """What cancels each term when added to it, or 1 where that would be nearly subnormal."""
    return np.where(np.abs(terms) > 2**-10, -terms, 1)


def _add_sparse(op: Op) -> None:
    thinnable = [arg for arg in op.inputs if not (arg.positive or arg.indexes)]
    summed = {
        axis: names[0]
        for axis in op.axes
        if axis in op.summed_axes and (names := [a.name for a in thinnable if axis in a.axes])
    }

    def sparse(draw: Draw, axis: str) -> Call:
        name, count = summed[axis], min(draw.variant(200, 0, 30), draw.sizes[axis] // 4)
        return draw.call(**{name: draw.thinned(name, draw(name), count, axis)})

    if op.width in summed:

        @op.clause(shapes=shapes.widths, large_shapes=shapes.wide_rows)
        def sparse_rows(draw: Draw) -> Call:
            """Every element of a row counts in its sums, wherever it lies."""
            return sparse(draw, op.width)

    if others := [axis for axis in summed if axis != op.width]:

        @op.clause(
            f"Every term counts in a sum over {' or '.join(others)}, wherever it lies.",
            shapes=shapes.along(others, shapes.widths),
            large_shapes=shapes.along(others, shapes.wide_rows),
        )
        def sparse_sums(draw: Draw) -> Call:
            return sparse(draw, max(others, key=draw.full_sizes.__getitem__))


def add(op: Op) -> None:
    floats = [arg for arg in op.operands if arg.is_float]
    if op.exact or not floats:
        return
    add_range(op)
    tiny = {arg.name: TINY for arg in floats if arg.axes and arg.domain[0] <= TINY[0]}
    add_subnormals(op, [tiny, *({name: TINY} for name in tiny)])

    _add_sparse(op)
    if not any(term.step in _NEVER_EXACT for term in op.steps):

        @op.clause(large_shapes=shapes.fast_paths, large_shape_variants=4)
        def exact_results(draw: Draw) -> Call:
            """Where no step can round, the result is one value, and a tie goes to even."""
            precision = min(op.outputs[0].format(draw.dtypes).precision or 8, 11)
            half = (precision + 3) // 2
            first, others = draw.variant((half, half), (precision, 2), (None, None), (2, 2))
            windows = [draw.within(arg.name, _inside((-1, 2), arg.domain)) for arg in floats]
            drawn = map(values.shortened, windows, [first, *[others] * len(floats)])
            return draw.call(**{arg.name: each for arg, each in zip(floats, drawn, strict=True)})
