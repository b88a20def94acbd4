"""The exact ops that are one FP32 operation on two operands."""

import numpy as np

from opconform.inputs import rows, shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS
from opconform.inputs.values import ORDINARY, magnitudes, shortened
from opconform.numerics.formats import Array, wide
from opconform.spec import Call, Op

_INVERSE: dict[np.ufunc, np.ufunc] = {
    np.multiply: np.divide,
    np.divide: np.multiply,
    np.add: np.subtract,
}


def add(op: Op, operation: np.ufunc) -> None:
    left, right = (arg.name for arg in op.inputs)

    def giving(draw: Draw, second: Array, target: Array, low: float, high: float) -> Call:
        """A call whose results are near `target`."""
        return confined(
            draw, draw(left, _INVERSE[operation](target, wide(second))), second, low, high
        )

    def confined(draw: Draw, first: Array, second: Array, low: float, high: float) -> Call:
        """A plain value replaces any of `first` whose result is not from `low` to `high`."""
        firsts, seconds = wide(first), wide(second)
        result = np.abs(operation(firsts, seconds))
        fit = (np.abs(firsts) >= low) & np.isfinite(firsts) & (result >= low) & (result <= high)
        plain = draw.fmt(left).array(1.0 if operation is np.multiply else -seconds)
        return draw.call(**{left: values.blend(fit, first, plain), right: second})

    @op.clause(large_shape_variants=2)
    def final_rounding(draw: Draw) -> Call:
        """The FP32 result is rounded once, to nearest with ties to even."""
        fmt, smaller = draw.fmt(left), (-26, 0) if operation is np.add else (-10, -3)
        first = draw(left, shortened(values.ordinary))
        second = draw(right, shortened(magnitudes(*draw.variant(ORDINARY, smaller))))
        return confined(draw, first, second, fmt.min_normal, fmt.max)

    @op.clause(shapes=shapes.joined(shapes.spread, shapes.listed((256, 256))), dense=True)
    def range(draw: Draw) -> Call:
        """The result is as exact at the ends of the dtype's normal range as in the middle."""
        fmt, anywhere = draw.fmt(left), draw(left, values.normals)
        spread = draw.variant("both operands", "the first operand", "the result")
        second = draw(right, magnitudes(-1, 1) if spread == "the first operand" else values.normals)
        if spread == "the result":
            return giving(draw, second, wide(anywhere), fmt.min_normal, fmt.max)
        return confined(draw, anywhere, second, fmt.min_normal, fmt.max)

    @op.clause(**FAST_PATHS)
    def overflow(draw: Draw) -> Call:
        """A result that rounds past the dtype's greatest value is infinite, and no other is."""
        fmt, shape = draw.fmt(left), draw.shape(left)
        near = 1 + draw.integers(-4, 5, shape) * fmt.u / 2
        factor = np.where(draw.flags(0.5, shape), 2 ** draw.uniform(0, 2, shape), near)
        top = (fmt.emax - fmt.precision - 1, fmt.emax + 1)
        window = top if operation is np.add else draw.variant(ORDINARY, (fmt.emin, fmt.emax + 1))
        second = draw(right, shortened(magnitudes(*window)))
        target = fmt.max * factor * draw.picks([1, -1], shape)
        return giving(draw, second, target, fmt.min_normal, np.inf)

    def subnormal_targets(draw: Draw) -> Array:
        """Halves of the least subnormal are the ties."""
        factors = draw.picks([0.5, 1, 2], draw.shape(left))
        return np.asarray(wide(draw(left, values.subnormals)) * factors)

    @op.clause(**FAST_PATHS)
    def subnormals(draw: Draw) -> Call:
        """Subnormal operands and results are kept, and round like any others."""
        fmt, target = draw.fmt(left), subnormal_targets(draw)
        bottom = (fmt.emin, fmt.emin + 2) if operation is np.add else (-fmt.precision, 6)
        second = shortened(magnitudes(*bottom))
        if draw.variant(True, False):  # a subnormal second operand, with results of any size
            second = values.sprinkled(values.subnormals, among=second)
            target *= draw.picks([1, 2.0**fmt.precision], target.shape)
        return giving(draw, draw(right, second), target, 0.0, fmt.max)

    if operation is not np.add:  # whose subnormal results are exact

        @op.clause(large_shape_variants=2)
        def subnormal_rounding(draw: Draw) -> Call:
            """A subnormal result that is not flushed to zero is rounded to nearest, with ties to
            even. So this holds for hardware that waives `subnormals` too."""
            fmt = draw.fmt(left)
            # The first operand is the target scaled up by this, which makes it normal.
            up = fmt.precision + 1
            window = (up, up + 2) if operation is np.divide else (-up - 2, -up)
            second = draw(right, shortened(magnitudes(*window), draw.variant(1, None)))
            first = draw(left, _INVERSE[operation](subnormal_targets(draw), wide(second)))
            first = values.blend(values.is_normal(wide(first), fmt), first, draw(left))
            return draw.call(**{left: first, right: second}).ruled(flush=True)

    @op.clause(**FAST_PATHS)
    def signed_zero(draw: Draw) -> Call:
        """The sign of a zero result follows IEEE 754."""
        args = rows.in_columns(
            draw, values.zeros, [left, right][: 1 + (operation is not np.divide)]
        )
        if operation is np.add and draw.variant(False, False, True, False):
            args[left] = -wide(args[right])
        return draw.call(**args)
