"""The clauses that the four RMSNorm ops share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.clauses import bounded
from opconform.clauses.bounded import TINY
from opconform.clauses.special_values import placed
from opconform.inputs import rows, shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS
from opconform.inputs.values import magnitudes, one_of, positive
from opconform.numerics.formats import FP16, Array, Format, wide
from opconform.ops.rms import diagnoses
from opconform.ops.rms.formulas import r_of
from opconform.spec import Args, Call, Dtypes, Op, Shape
from opconform.spec.arguments import Window

NO_EPS = one_of(0.0, 2.0**-40)
"""So that r follows x, however small that is."""
_LONG_SUMS = shapes.listed((3, 32769), (2, 65543), (131, 1031), (2, 2**19 + 19), (70001, 3))


def _if_present(op: Op, **given: Any) -> Args:
    """Leaves out the arguments that the op lacks."""
    return {name: value for name, value in given.items() if name in op.arg}


def add(op: Op, sharpen: Callable[[Draw, Call], Call]) -> None:
    """`sharpen` may set the other inputs so that the output shows a smaller error in r."""
    # A small dy keeps an FP16 dx finite as r grows, and no residual leaves the row as x has it.
    others = _if_present(op, dy=magnitudes(-11, -8), residual=0)

    @op.clause(large_shapes=shapes.listed((2, 65543)), large_shape_variants=5)
    def eps(draw: Draw) -> Call:
        """eps is added to the mean of the squares, under the root, as the FP32 value given."""
        drawn = positive(magnitudes(-28, 0))
        eps = draw("eps", draw.variant(drawn, 1e-6, 0, 1e-5, 2.0**-40, 1, 1e-8, 1e-12, drawn))
        root = math.frexp(eps)[1] // 2 if eps else -24
        low = max(root + draw.pick(-2, -1, -1, -6), op.arg["x"].domain[0])
        return draw.call(eps=eps, x=magnitudes(low, low + 3), **others)

    @op.clause(shapes=shapes.widths, large_shapes=_LONG_SUMS)
    def sparse_rows(draw: Draw) -> Call:
        """Every element of a row counts in its sums, wherever it lies."""
        count = min(draw.variant(200, 0, 30), draw.width // 4)
        x = draw.thinned("x", draw("x", magnitudes(-1, 2)), count)
        return sharpen(draw, draw.call(x=x, eps=2.0**-20, **others))

    # A sparse vector of this size leaves some of a GPU's partial sums empty.
    longest = shapes.past_caches_in_fp32 if len(op.axes) == 1 else shapes.none

    @op.clause(shapes=shapes.widths, large_shapes=shapes.joined(_LONG_SUMS, longest))
    def exact_sums(draw: Draw) -> Call:
        """The squares are summed and then divided by D, so a row whose partial sums are all exact
        has no summation error."""
        x = rows.exactly_summable(draw, "x")  # which may be dense at any width
        return sharpen(
            draw, draw.call(x=x, **_if_present(op, residual=0)).having(x=x).ruled(exact_sums=True)
        )

    @op.clause(large_shape_variants=2)
    def zero_row(draw: Draw) -> Call:
        """A row of zeros has r = 1/√eps. When eps is 0, r is +∞ and every product of it with the
        row's x is NaN."""
        eps = draw.variant(1e-6, 0, 2.0**-24 if "dy" in others else 2.0**-40, 0.5, 0)
        return draw.call(x=rows.some_rows_of(draw, "x", values.zeros), eps=eps, **others)

    op.family = "rms_norm"
    op.diagnoses += diagnoses.of_r(op)


def add_forward(op: Op, scale: str, bias: str | None) -> None:
    """The clauses of an op that computes x·r·scale + bias."""

    @op.clause()
    def final_rounding(draw: Draw) -> Call:
        """Only the store rounds to the output dtype."""
        return draw.call()

    if bias:
        _add_bias(op, scale, bias)

    def sharpen(draw: Draw, call: Call) -> Call:
        return _cancelled(draw, call, scale, bias) if draw.variant(False, True) else call

    add(op, sharpen)
    plus = f", plus {bias}. An infinite {bias} gives that infinity" if bias else ""

    @op.clause(
        "A row whose x holds an infinity has r = 0, so that element gives NaN and the others 0"
        f"{plus}. A NaN still spoils its row.",
        **FAST_PATHS,
    )
    def infinity(draw: Draw) -> Call:
        holder = draw.variant("x", "x, beside a NaN", bias)
        if bias and holder == bias:
            return draw.call(**{bias: placed(draw, bias, values.infinities)})
        x = rows.one_in_some_rows(draw, "x", values.infinities, draw.call()["x"])
        if holder == "x, beside a NaN":
            x = rows.one_in_some_rows(draw, "x", values.nans, x)
        return draw.call().having(x=x)

    def windows(of_scale: Window, of_bias: Window, **x: Window) -> bounded.Windows:
        residual = _if_present(op, residual=x["x"]) if x else {}
        return {scale: of_scale, **({bias: of_bias} if bias else {}), **x, **residual}

    # |x·r| is at most √D.
    finite = [windows((-14, 5), (-14, 15)), windows((0, 5), (-14, -10))]
    if "residual" in op.arg:
        finite = [{**each, "x": (-14, 14), "residual": (-14, 14)} for each in finite]
    bounded.add_range(op, finite, eps=NO_EPS)
    bounded.add_overflow(op, [windows((14, 16), (10, 16)), windows((15, 16), (-3, 3))])
    tiny = [
        windows((-16, -12), TINY, x=(-24, -10)),
        windows((-1, 1), (-3, 0), x=(-24, -14)),
        windows(TINY, TINY),
        windows((-14, -12), TINY),
        windows((-14, -12), (-14, -13)),
    ]
    bounded.add_subnormals(op, tiny, eps=NO_EPS)
    small = {scale: magnitudes(-14, -13), **({bias: 0} if bias else {})}
    tie = {scale: 0, bias: _subnormal_ties} if bias else small
    bounded.add_subnormal_rounding(op, [tie, small])
    if "residual" not in op.arg:
        op.diagnoses += diagnoses.of_products(op, scale, bias)


def _subnormal_ties(draw: Draw, fmt: Format, shape: Shape) -> Array:
    """A bias in FP16 itself has no such values that are normal."""
    ties = values.ties_of(FP16, values.subnormals)
    return np.zeros(shape, fmt.dtype) if fmt is FP16 else ties(draw, fmt, shape)


def _add_bias(op: Op, scale: str, bias: str) -> None:
    @op.clause(
        f"{bias} is added before the final rounding, so it may cancel the product.",
        large_shape_variants=2,
    )
    def cancellation(draw: Draw) -> Call:
        x = wide(draw("x"))
        alike = x[:1, :, :1] if len(op.axes) == 3 else np.sign(x) * (1 + np.abs(x) / 64)
        return _cancelled(draw, draw.call(x=alike, **{bias: ...}), scale, bias)

    def narrows(dtypes: Dtypes) -> bool:
        return op.arg[bias].format(dtypes).precision > op.arg["y"].format(dtypes).precision

    @op.clause(
        f"Where x or {scale} is 0 no step can round, so y is {bias}, and a tie goes to even.",
        only=narrows,
        large_shapes=shapes.fast_paths,
        large_shape_variants=4,
    )
    def exact_results(draw: Draw) -> Call:
        name, zeros = draw.variant(("x", values.sprinkled(values.zeros, 0.5)), (scale, one_of(0)))
        return draw.call(**{name: zeros, bias: values.ties_of(draw.fmt("y"), values.ordinary)})


def _cancelled(draw: Draw, call: Call, scale: str, bias: str | None) -> Call:
    """With a bias that takes away the leading bits, even a 16-bit output shows FP32's last."""
    if bias is None or call[bias] is None:
        return call
    first_row = rows.by_row(draw, "x", wide(call["x"]) * r_of(call)).reshape(-1, draw.width)[0]
    product = first_row * wide(call[scale])
    opposite = -product if call.op.arg[bias].axes else -product[np.abs(product).argmax()]
    # Where x is 0 any bias will do, and none may be subnormal or overflow.
    fits = (np.abs(opposite) > 2.0**-10) & (np.abs(opposite) < 2.0**13)
    return call.having(**{bias: draw(bias, np.where(fits, opposite, 1.0))})
