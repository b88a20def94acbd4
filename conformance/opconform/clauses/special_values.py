"""Clauses on NaN, infinity, subnormals and signed zero."""

import itertools
from collections.abc import Sequence
from typing import Any

from opconform.inputs import rows, shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS, NAN_PATHS
from opconform.inputs.values import Values
from opconform.spec import Args, Call, Op

_EACH_PAIR = shapes.joined(shapes.spread, shapes.listed(*[(2, 24)] * 10))


def _is_pointwise(op: Op) -> bool:
    reduces = any(isinstance(term.detail, str) for term in op.steps)
    return not reduces and all(arg.axes[-1] == op.width for arg in op.inputs)


def placed(draw: Draw, name: str, special: Values) -> Any:
    """Few enough special values that some outputs depend on none of them."""
    axes = draw.op.arg[name].axes
    if len(axes) > 1 or name == draw.op.args[0].name:
        return rows.one_in_some_rows(draw, name, special)
    return values.sprinkled(special, 0.05) if axes else special


def _holding(draw: Draw, special: Values, among: Sequence[str], beside: Sequence[Values]) -> Args:
    if _is_pointwise(draw.op):
        arrays = [name for name in among if draw.op.arg[name].axes]
        return rows.in_columns(draw, special, arrays, beside)
    zeroed = [arg.name for arg in draw.op.operands if arg.is_float and not arg.positive]
    pairs = itertools.product(among, [None, *zeroed])
    name, zero = draw.variant(*pairs, *[(among[0], None)] * 8)
    if zero == name and draw.op.arg[name].axes:
        return {name: rows.one_in_some_rows(draw, name, special, draw(name, 0))}
    return {**({zero: 0} if zero else {}), name: placed(draw, name, special)}


def add(op: Op) -> None:
    operands = [arg for arg in op.operands if arg.is_float and not arg.positive]
    names = [arg.name for arg in operands]
    if not any(arg.axes for arg in operands):
        return
    listed = _EACH_PAIR if _is_pointwise(op) else shapes.joined(shapes.spread, shapes.spread)

    @op.clause(shapes=listed, **NAN_PATHS)
    def nan(draw: Draw) -> Call:
        """A NaN in any input reaches just the outputs whose formula holds it, even beside a
        zero."""
        return draw.call(**_holding(draw, values.nans, names, [values.zeros, values.ones]))

    defined = [arg.name for arg in operands if arg.axes and arg.name not in op.left_open]
    if defined:

        @op.clause(
            f"An infinite {' or '.join(defined)} gives what IEEE 754 gives, which may be NaN.",
            shapes=listed,
            **FAST_PATHS,
        )
        def infinity(draw: Draw) -> Call:
            return draw.call(**_holding(draw, values.infinities, defined, [values.zeros]))

    if op.exact:
        _add_exact(op, names)


def _add_exact(op: Op, names: Sequence[str]) -> None:
    @op.clause(shapes=shapes.joined(shapes.spread, shapes.listed((256, 256))), dense=True)
    def range(draw: Draw) -> Call:
        """The result is as exact at the ends of the dtype's normal range as in the middle."""
        chosen = draw.variant(names, *([name] for name in names))
        return draw.call(**dict.fromkeys(chosen, values.normals))

    @op.clause(**FAST_PATHS)
    def subnormals(draw: Draw) -> Call:
        """Subnormal operands and results are kept, and round like any others."""
        chosen = draw.variant(*([name] for name in names), names)
        return draw.call(**dict.fromkeys(chosen, values.sprinkled(values.subnormals, 0.8)))

    @op.clause(**FAST_PATHS)
    def signed_zero(draw: Draw) -> Call:
        """The sign of a zero result follows IEEE 754."""
        chosen = draw.variant(*([name] for name in names), names)
        return draw.call(**dict.fromkeys(chosen, values.sprinkled(values.zeros, 0.5)))

    if op.outputs[0].is_float:

        @op.clause(large_shape_variants=2)
        def final_rounding(draw: Draw) -> Call:
            """The FP32 result is rounded once, to nearest with ties to even."""
            return draw.call(**dict.fromkeys(names, values.shortened(values.ordinary)))
