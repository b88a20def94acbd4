"""The clauses that the four RMSNorm ops share."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.clauses import bounded, rms_diagnoses
from opconform.clauses.rms_reference import along_rows, rows_of
from opconform.inputs import rows, shapes, values
from opconform.inputs.draw import Draw, Kind, Window, ruled
from opconform.numerics.double_double import leading
from opconform.numerics.formats import wide
from opconform.spec import Arg, Args, Call, Op

EPS = Arg("eps", "scalar", "added to the mean of the squares: 0, or from 2⁻⁴⁰ to 1")
R = r"r &= 1 \Big/ \sqrt{\frac{1}{D} \sum_j x_j^2 + eps}"
RHO = r"\rho &= 6u + \gamma(n)/2"

_LONG_SUMS = shapes.listed((3, 32769), (2, 65543), (131, 1031), (2, 2**19 + 19), (70001, 3))


def ordinary(draw: Draw) -> Args:
    """An eps large enough to matter."""
    return {"eps": abs(draw.between("eps", -3, 0))}


def _sprinkled(draw: Draw, name: str, kind: Kind) -> Any:
    return draw.some(name, kind, 0.05) if draw.op.arg[name].axes else draw.of(name, kind)


def add(op: Op, sharpen: Callable[[Draw, Call], Call] = lambda draw, call: call) -> None:
    """`sharpen` may set the other inputs so that the output shows a smaller error in r."""
    others = [arg.name for arg in (*op.inputs[1:], *op.scalars) if arg.name != "eps"]
    small_dy = {"dy": (-11, -8)} if "dy" in others else {}  # keeps an FP16 dx finite as r grows

    @op.clause(big=shapes.listed((2, 65543)), paths=5)
    def eps(draw: Draw) -> Call:
        """eps is added to the mean of the squares, under the root, as the FP32 value given."""
        drawn = abs(draw.between("eps", -28, 0))
        eps = draw.full("eps", draw.cycle(drawn, 1e-6, 0, 1e-5, 2.0**-40, 1, 1e-8, 1e-12, drawn))
        root = math.frexp(eps)[1] // 2 if eps else -24
        low = max(root + draw.pick(-2, -1, -1, -6), -op.domain)
        return draw.call(eps=eps, **draw.windows({"x": (low, low + 3), **small_dy}))

    @op.clause(shapes=shapes.widths, big=_LONG_SUMS)
    def sparse_rows(draw: Draw) -> Call:
        """Every element of a row counts in its sums, wherever it lies."""
        count = min(draw.cycle(200, 0, 30), draw.dims[op.width_axis] // 4)
        x = rows.thinned(draw, draw.between("x", -1, 2), count)
        call = draw.call(x=x, eps=2.0**-20, **draw.windows(small_dy))
        return sharpen(draw, call)

    @op.clause(shapes=shapes.widths, big=_LONG_SUMS)
    def exact_sums(draw: Draw) -> Call:
        """The squares are summed and then divided by D, so a row whose partial sums are all exact
        has no summation error."""
        x = rows.exactly_summable(draw)  # which may be dense at any width
        return sharpen(draw, ruled(draw.call(x=x).having(x=x), exact_sums=True))

    @op.clause(paths=2)
    def zero_row(draw: Draw) -> Call:
        """A row of zeros has r = 1/√eps. When eps is 0, r is +∞ and every product of it with the
        row's x is NaN."""
        least = 2.0**-24 if small_dy else 2.0**-40
        eps = draw.full("eps", draw.cycle(1e-6, 0, least, 0.5, 0))
        return draw.call(x=rows.zero_rows(draw), eps=eps, **draw.windows(small_dy))

    @op.clause(shapes=shapes.joined(shapes.spread, shapes.spread), big=shapes.fast_paths, paths=3)
    def nan(draw: Draw) -> Call:
        """A NaN in any input reaches just the outputs whose formula holds it, even beside a zero.
        So a NaN in x spoils its own row's r and no other."""
        pairs = itertools.product(["x", *others], [None, "x", *others])
        name, zeroed = draw.cycle(*pairs, *[("x", None)] * 8)
        args = {zeroed: draw.full(zeroed, 0)} if zeroed else {}
        if name == "x":
            return rows.marked(draw, draw.call(**args), values.nans)
        return draw.call(**args | {name: _sprinkled(draw, name, values.nans)})

    op.confine, op.family = rows.within_the_bound, "rms_norm"
    op.diagnoses += rms_diagnoses.OF_R


def add_forward(op: Op, scale: str, bias: str | None) -> None:
    """The clauses of an op that computes x·r·scale + bias."""

    def cancelled(draw: Draw, call: Call) -> Call:
        """With a bias that takes away the leading bits, even a 16-bit output shows FP32's last."""
        if bias is None or call[bias] is None:
            return call
        x = call["x"][:1, :, :1] if len(op.axes) == 3 else call["x"]
        r = leading(rows_of(call.having(x=x)).r)
        product = wide(x) * r * wide(along_rows(call, scale))
        opposite = -product.ravel() if op.arg[bias].axes else -product[np.abs(product).argmax()]
        # Where x is 0 any bias will do, and none may be subnormal or overflow.
        fits = (np.abs(opposite) > 2.0**-10) & (np.abs(opposite) < 2.0**13)
        return call.having(**{bias: draw.full(bias, np.where(fits, opposite, 1.0))})

    @op.clause()
    def final_rounding(draw: Draw) -> Call:
        """Only the store rounds to the output dtype."""
        return draw.call()

    if bias:

        @op.clause(paths=2)
        def cancellation(draw: Draw) -> Call:
            """The bias is added before the final rounding, so it may cancel the product."""
            x = wide(draw.ordinary("x"))
            alike = x[:1, :, :1] if len(op.axes) == 3 else np.sign(x) * (1 + np.abs(x) / 64)
            call = draw.call(x=draw.full("x", alike), **{bias: draw.ordinary(bias)})
            return cancelled(draw, call)

    add(op, lambda draw, call: cancelled(draw, call) if draw.turn % 2 else call)

    @op.clause(big=shapes.fast_paths, paths=3)
    def infinity(draw: Draw) -> Call:
        """A row whose x holds an infinity has r = 0, so that element gives NaN and the others 0,
        plus any bias. An infinite bias gives that infinity, and a NaN still spoils its row."""
        if bias and draw.turn % 3 == 2:
            return draw.call(**{bias: _sprinkled(draw, bias, values.infinities)})
        call = rows.marked(draw, draw.call(), values.infinities)
        return rows.marked(draw, call, values.nans) if draw.turn % 3 == 1 else call

    def windows(of_scale: Window, of_bias: Window, **x: Window) -> bounded.Windows:
        return {scale: of_scale, **({bias: of_bias} if bias else {}), **x}

    tiny = bounded.TINY
    bounded.add(
        op,
        fp16_range=[windows((-14, 5), (-14, 15)), windows((0, 5), (-14, -10))],  # |x·r| ≤ √D
        overflowing=[windows((14, 16), (10, 16)), windows((15, 16), (-3, 3))],
        tiny=[
            windows((-16, -12), tiny, x=(-24, -10)),
            windows((-1, 1), (-3, 0), x=(-24, -14)),
            windows(tiny, tiny),
            windows((-14, -12), tiny),
            windows((-14, -12), (-14, -13)),
        ],
    )

    op.diagnoses += rms_diagnoses.of_products(scale, bias)
