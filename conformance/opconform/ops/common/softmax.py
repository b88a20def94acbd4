"""The argument and the clauses that softmax and log_softmax share."""

import math

import numpy as np

from opconform.clauses import bounded
from opconform.inputs import rows, shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS, NAN_PATHS
from opconform.numerics.formats import FP16, Array, Format, wide
from opconform.spec import MATRIX, Arg, Call, Op, Shape

VOCABULARIES = shapes.listed(
    (4, 32000), (3, 50257), (2, 128256), (1, 151936), (33, 151665), (2, 256000), (1, 262208)
)
MODEL_SHAPES = [(2, 128256)]

_FIXED_CONTEXTS = shapes.listed(*((4, n) for n in (49, 50, 77, 196, 197, 577, 729, 1370, 1500)))
"""The counts of tokens in image and audio encoders, for which kernels are specialised."""


def _logits(draw: Draw, fmt: Format, shape: Shape) -> Array:
    """In a wide row the bound would hide a lost element, and FP16 could not hold the results, so
    those at its ends and seams stand out, as a model's likeliest tokens do."""
    x, width = draw.floats(fmt, -3, 2, shape), draw.full_sizes["D"]
    if width > 64:
        at = draw.positions("D", 0)
        x[:, at] = fmt.array(wide(x[:, at]) / 4 + math.log(width))
    return x


LOGITS = Arg("x", "in", "the rows of logits", MATRIX, neutral=-1e4, values=_logits)


def _masks(draw: Draw) -> Array:
    """Where a row is masked: its start, its end, at random, or nearly everywhere."""
    shape, column = draw.shape("x"), np.arange(draw.width)
    edge = draw.picks(draw.positions("D", 4), (shape[0], 1))
    nearly_all = ~np.isin(column, draw.positions("D", 0)[2:5])
    masked: Array = draw.variant(column < edge, nearly_all, column > edge, draw.flags(0.5, shape))
    if "D" in draw.repeats and draw.pick(True, False):  # long runs between the single columns
        masked = masked | ~np.isin(column, draw.repeats["D"].singles)
    return np.asarray(masked & (column != edge))


def add(op: Op) -> None:
    @op.clause(large_shapes=VOCABULARIES, shapes=shapes.none, any_shape=False, narrowable=False)
    def vocabulary(draw: Draw) -> Call:
        """A row may be as wide as a vocabulary."""
        x = draw("x")
        x[1:2] = draw("x", values.magnitudes(-6, -3))[1:2]  # whose sum is past FP16's range
        return draw.call(x=x)

    @op.clause(shapes=_FIXED_CONTEXTS, any_shape=False)
    def fixed_contexts(draw: Draw) -> Call:
        """A row may have the odd length of an image's or a sound's tokens, such as 197."""
        return draw.call()

    @op.clause(shapes=shapes.joined(shapes.spread, shapes.spread), **FAST_PATHS)
    def large_offset(draw: Draw) -> Call:
        """The accuracy does not depend on a constant that is added to a row, of either sign."""
        fmt, count = draw.fmt("x"), draw.shape("x")[0]
        highest = 15 if fmt is FP16 else 40
        window = draw.variant((7, 8), (7, 10), (fmt.precision - 2, highest), (10, highest))
        return draw.call(x=wide(draw("x")) + wide(draw.floats(fmt, *window, (count, 1))))

    @op.clause(shapes=shapes.joined(shapes.spread, shapes.spread), **FAST_PATHS)
    def running_maximum(draw: Draw) -> Call:
        """The greatest value may lie anywhere in a row, and far above the others."""
        x = wide(draw("x"))
        ramp = np.linspace(0, draw.pick(10, 60, 200), draw.width)
        peak = np.arange(draw.width) == draw.picks(draw.positions("D", 2), (len(x), 1))
        return draw.call(x=x + draw.variant(peak * 120, ramp, peak * 12, -ramp, peak * 40))

    @op.clause(
        shapes=shapes.joined(shapes.spread, shapes.listed((3, 2049), (2, 8200))),
        large_shapes=shapes.joined(shapes.fast_paths, VOCABULARIES),
        large_shape_variants=4,
    )
    def masked(draw: Draw) -> Call:
        """−∞ has no weight, wherever it lies and however many there are."""
        call = draw.call()
        return call.having(x=values.blend(_masks(draw), draw("x", -np.inf), call["x"]))

    @op.clause(shapes=shapes.joined(shapes.spread, shapes.spread), **NAN_PATHS)
    def nan(draw: Draw) -> Call:
        """A NaN makes its whole row NaN, even among masked elements, and reaches no other row."""
        x = rows.one_in_some_rows(draw, "x", values.nans, draw("x", draw.variant(..., ..., 0)))
        if draw.variant(False, True, False):  # only where the result is NaN whatever −∞ gives
            nans = np.isnan(x)
            x = values.blend(
                _masks(draw) & nans.any(1, keepdims=True) & ~nans, draw("x", -np.inf), x
            )
        return draw.call(x=x)

    @op.clause(**FAST_PATHS)
    def infinity(draw: Draw) -> Call:
        """A row that holds +∞, or −∞ alone, gives NaN."""
        infinite = values.positive(values.infinities)
        if draw.variant(True, False):
            return draw.call(x=rows.one_in_some_rows(draw, "x", infinite))
        return draw.call(x=rows.some_rows_of(draw, "x", values.negative(infinite)))

    @op.clause(large_shape_variants=2)
    def final_rounding(draw: Draw) -> Call:
        """Only the store rounds: no exponential, sum or logarithm is held in the storage dtype."""
        x = draw("x", values.magnitudes(-2, 3))
        return draw.call(x=draw.thinned("x", x, 0) if draw.variant(True, False) else x)

    bounded.add_range(op, [{"x": (-14, 14)}])
    op.known_input("large_offset", FP16, x=[[-FP16.max] * 2])
