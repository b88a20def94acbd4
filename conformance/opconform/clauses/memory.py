"""Clauses on what a call may read, write and remember."""

from dataclasses import replace

import numpy as np

from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import fold
from opconform.spec import Call, Layout, Op


def add(op: Op) -> None:
    names, scalars = ([arg.name for arg in args] for args in (op.arrays, op.scalars))

    # Each argument is misaligned alone at widths that would allow vector loads.
    whole_vectors = [(2, width) for width in (8, 64, 1024) for _ in range(len(names) + 2)]

    @op.clause(
        shapes=shapes.joined(shapes.listed(*whole_vectors), shapes.spread),
        big=shapes.joined(shapes.fast_paths, shapes.listed((131, 1031))),
        paths=len(names) + 2,
    )
    def alignment(draw: Draw) -> Call:
        """An array needs only its element's alignment."""

        def offset(name: str, elements: int) -> int:
            return elements * max(draw.fmt(name).size, draw.limits.alignment)

        step = draw.pick(1, 2, 3, 4, 8)
        offsets = draw.cycle(
            {name: offset(name, draw.pick(1, 3, 5, 7)) for name in names},
            {name: offset(name, step) for name in names},
            *({name: offset(name, draw.pick(1, 1, 2, 3))} for name in names),
        )
        return replace(draw.call(), layout=Layout(offsets))

    @op.clause(
        shapes=shapes.joined(shapes.spread, shapes.listed((1, 1)), shapes.spread),
        big=shapes.listed((67, 1031), (67, 1031)),
        paths=1,
    )
    def in_bounds(draw: Draw) -> Call:
        """No byte outside the arrays is read or written."""
        layout = Layout(edge=draw.cycle("end", "start"), alignment=draw.limits.alignment)
        return replace(draw.call(), layout=layout)

    if any(arg.role == "in" for arg in op.args):

        @op.clause()
        def inputs_unchanged(draw: Draw) -> Call:
            """Inputs are not changed."""
            return draw.call()

    if written := [arg.name for arg in op.args if arg.role == "out"]:

        @op.clause(big=shapes.listed((131, 1031)), paths=3)
        def overwrites(draw: Draw) -> Call:
            """An output is written whole and its old contents, NaN or not, are never read."""
            kind = draw.cycle("nan", "nan", "infinite")
            return draw.call(
                **{n: values.poison(draw.fmt(n), draw.shape(n), kind) for n in written}
            )

    if op.may_alias:

        @op.clause(
            big=shapes.joined(shapes.fast_paths, shapes.listed((3, 65543), (1027, 130))), paths=1
        )
        def aliasing(draw: Draw) -> Call:
            """`y` may be the very same array as `x`."""
            return _aliased(draw.call())

    if op.may_alias and op.arg["y"].role == "inout":

        @op.clause()
        def aliasing_nan(draw: Draw) -> Call:
            """When `y` is `x`, a result that should be NaN still is, though the operands cancel."""
            kind = draw.cycle(values.nans, values.infinities, values.zeros, values.nans)
            opposite = dict(zip(scalars, (1.5, -1.5), strict=False))
            return _aliased(draw.call(x=draw.some("x", kind), **opposite))

    # A call, then the same with one argument changed, and so on. Then other shapes come and go.
    changing = [arg.name for arg in (*op.inputs, *op.scalars)]
    history = [(4, 64)] * (2 * len(changing) + 1)
    history += [(64, 4), (8, 32), (12, 600), (12, 600), (3, 5), (12, 600), (4, 64)]

    @op.clause(shapes=shapes.listed(*history), repeats=3)
    def stateless(draw: Draw) -> Call:
        """A call's result does not depend on earlier calls."""
        if draw.turn > 2 * len(changing):
            return draw.call()
        draw = replace(draw, dims=draw.limits.fit(fold(op, history[0], 1), op.width_axis))
        call = replace(draw, turn=0, rng=np.random.default_rng(0)).call()
        changed = changing[draw.turn // 2 : (draw.turn + 1) // 2]
        return call.having(**{name: replace(draw, turn=0).call()[name] for name in changed})


def _aliased(call: Call) -> Call:
    return replace(call, layout=Layout(shared=("y", "x"))).having()
