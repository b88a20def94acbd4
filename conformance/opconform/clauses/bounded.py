"""Clauses on magnitudes for the bounded ops. Each op gives the windows that suit its formula."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from opconform.inputs import shapes
from opconform.inputs.draw import Draw, Window, ruled
from opconform.numerics.formats import FP16
from opconform.spec import Args, Call, Dtypes, Op

Windows: TypeAlias = Mapping[str, Window]

TINY: Window = (-24, -13)
"""FP16's subnormals and its first binade."""


def _drawn(draw: Draw, windows: Windows, subnormal: bool = False) -> Args:
    args = draw.windows(windows, subnormal)
    return args | ({"eps": draw.pick(0.0, 2.0**-40)} if "eps" in draw.op.arg else {})


def add(
    op: Op,
    fp16_range: Sequence[Windows],
    overflowing: Sequence[Windows],
    tiny: Sequence[Windows],
    then: Callable[[Draw, Args], Args] = lambda draw, args: args,
) -> None:
    """`fp16_range` must keep an FP16 output finite. `then` has the last word on subnormals."""
    names = [arg.name for arg in (*op.inputs, *op.scalars) if arg.name != "eps"]
    end = op.domain

    def anywhere(draw: Draw) -> Windows:
        middle = int(draw.rng.integers(-end, end - 4))
        options = [(-end, end), (-end, 2 - end), (end - 2, end), (middle, middle + 4)]
        alike = draw.cycle(*options, None, None, None)
        return {name: alike or draw.pick(*options) for name in names}

    def fp16_output(dtypes: Dtypes) -> bool:
        return op.outputs[0].format(dtypes) is FP16

    power = str(end).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))

    @op.clause(
        f"The bound holds for every normal input of magnitude 2⁻{power} to 2{power}.",
        shapes=shapes.joined(shapes.spread, shapes.spread),
        paths=2,
    )
    def range(draw: Draw) -> Call:
        if not fp16_output(draw.dtypes):
            return draw.call(**_drawn(draw, anywhere(draw)))
        # What the table leaves out is free: it cannot make the output overflow.
        return draw.call(**_drawn(draw, {**anywhere(draw), **draw.cycle(*fp16_range)}))

    @op.clause(only=fp16_output, big=shapes.fast_paths, paths=3)
    def overflow(draw: Draw) -> Call:
        """An FP16 result that rounds past 65,504 is infinite, and no other is."""
        return draw.call(**draw.windows(draw.cycle(*overflowing)))

    @op.clause(only=lambda dtypes: FP16 in dtypes, big=shapes.fast_paths, paths=3)
    def subnormals(draw: Draw) -> Call:
        """FP16 loads and stores keep subnormals."""
        args = then(draw, _drawn(draw, draw.cycle(*tiny), subnormal=True))
        return ruled(draw.call(**args), flush=False)
