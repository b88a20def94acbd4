"""The exact ops that are one FP32 operation on two operands."""

from collections.abc import Callable

import numpy as np

from opconform.clauses import pointwise
from opconform.inputs import shapes, values
from opconform.inputs.draw import ORDINARY, Draw
from opconform.numerics.formats import Array, wide
from opconform.numerics.intervals import Exact, Formula
from opconform.spec import Call, Op

_UNDO: dict[np.ufunc, np.ufunc] = {
    np.multiply: np.divide,
    np.divide: np.multiply,
    np.add: np.subtract,
}
_PERIOD = 8
"""Rows after which aimed values repeat, since solving for them is slow."""


def reference(operation: np.ufunc) -> Callable[[Call], dict[str, Formula]]:
    return lambda call: {"y": Exact(operation, *(call[arg.name] for arg in call.op.inputs))}


def add(op: Op, operation: np.ufunc) -> None:
    left, right = (arg.name for arg in op.inputs)

    def aimed(draw: Draw, second: Array, target: Array, low: float, high: float) -> Call:
        """A call whose results are near `target`."""
        fmt, seconds = draw.fmt(left), wide(second[:_PERIOD] if second.ndim > 1 else second)
        return confined(draw, fmt.array(_UNDO[operation](target, seconds)), second, low, high)

    def confined(draw: Draw, first: Array, second: Array, low: float, high: float) -> Call:
        """A plain value replaces any of `first` whose result is not from `low` to `high`."""
        fmt, rows = draw.fmt(left), len(first)
        second = second[:rows] if second.ndim > 1 else second
        firsts, seconds = wide(first), wide(second)
        result = np.abs(operation(firsts, seconds))
        fit = (np.abs(firsts) >= low) & np.isfinite(firsts) & (result >= low) & (result <= high)
        plain = 1.0 if operation is np.multiply else -seconds
        args = {left: values.blend(fit, first, fmt.array(plain)), right: second}
        return draw.call(**{name: values.repeated(a, draw.shape(name)) for name, a in args.items()})

    def period(draw: Draw) -> shapes.Shape:
        return min(draw.dims[0], _PERIOD), draw.dims[1]

    @op.clause(paths=2)
    def final_rounding(draw: Draw) -> Call:
        """The FP32 result is rounded once, to nearest with ties to even."""
        smaller = (-26, 0) if operation is np.add else (-10, -3)
        args = draw.windows({left: ORDINARY, right: draw.cycle(ORDINARY, smaller)})
        short = {name: values.shortened(draw.rng, draw.fmt(name), a) for name, a in args.items()}
        fmt = draw.fmt(left)
        return confined(draw, short[left], short[right], fmt.min_normal, fmt.max)

    @op.clause(shapes=shapes.joined(shapes.spread, shapes.listed((256, 256))))
    def range(draw: Draw) -> Call:
        """The result is as exact at the ends of the dtype's normal range as in the middle."""
        fmt = draw.fmt(left)
        first, second = draw.of(left, values.normals), draw.of(right, values.normals)
        if draw.turn % 3 == 2:
            target = wide(values.normals(draw.rng, fmt, period(draw)))
            return aimed(draw, second, target, fmt.min_normal, fmt.max)
        second = draw.cycle(second, draw.between(right, -1, 1), second)
        return confined(draw, first, second, fmt.min_normal, fmt.max)

    @op.clause(big=shapes.fast_paths, paths=3)
    def overflow(draw: Draw) -> Call:
        """A result that rounds past the dtype's greatest value is infinite, and no other is."""
        fmt, shape = draw.fmt(left), period(draw)
        near = 1 + draw.rng.integers(-4, 5, shape) * fmt.u / 2
        factor = np.where(draw.rng.random(shape) < 0.5, near, 2 ** draw.rng.uniform(0, 2, shape))
        target = fmt.max * factor * draw.rng.choice([-1, 1], shape)
        top = (fmt.emax - fmt.precision - 1, fmt.emax + 1)
        window = top if operation is np.add else draw.cycle((-3, 3), (fmt.emin, fmt.emax + 1))
        second = values.shortened(draw.rng, fmt, draw.between(right, *window))
        return aimed(draw, second, target, fmt.min_normal, np.inf)

    @op.clause(big=shapes.fast_paths, paths=3)
    def subnormals(draw: Draw) -> Call:
        """Subnormal operands and results are kept, and round like any others."""
        fmt, shape = draw.fmt(left), period(draw)
        # Halves of the least subnormal are the ties. Normal targets need subnormal operands.
        target = wide(values.subnormals(draw.rng, fmt, shape)) * draw.rng.choice([0.5, 1, 2], shape)
        bottom = (fmt.emin, fmt.emin + 2) if operation is np.add else (-fmt.precision, 6)
        second = values.shortened(draw.rng, fmt, draw.between(right, *bottom))
        if draw.turn % 2 == 0:
            tiny = values.subnormals(draw.rng, fmt, draw.shape(right)[-1:])
            second = values.blend(draw.rng.random(tiny.shape) < 0.3, tiny, second)
            target *= draw.rng.choice([1, 2.0**fmt.precision], shape)
        return aimed(draw, second, target, 0.0, fmt.max)

    @op.clause(big=shapes.fast_paths, paths=3)
    def signed_zero(draw: Draw) -> Call:
        """The sign of a zero result follows IEEE 754."""
        names = [left] if operation is np.divide else [left, right]
        args = draw.columns(values.zeros, names)
        if operation is np.add and draw.turn % 4 == 2:
            args[left] = draw.full(left, -wide(args[right]))
        return draw.call(**args)

    pointwise.add_nan(op)
    pointwise.add_infinity(op, "An infinite operand gives what IEEE 754 gives, which may be NaN.")
