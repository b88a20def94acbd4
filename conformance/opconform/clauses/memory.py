"""Clauses on what a call may read, write and remember."""

from dataclasses import replace

from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.spec import Call, Layout, Op

_THREADED = shapes.listed((67, 4096), (131, 1031))


def add(op: Op) -> None:
    names = [arg.name for arg in op.arrays]

    # Each argument is misaligned alone at widths that would allow vector loads.
    whole_vectors = [(2, width) for width in (8, 64, 1024) for _ in range(len(names) + 2)]

    @op.clause(
        shapes=shapes.joined(shapes.listed(*whole_vectors), shapes.spread),
        big=shapes.joined(shapes.fast_paths, _THREADED),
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
        shapes=shapes.joined(shapes.spread, shapes.listed((1, 1)), shapes.spread), big=_THREADED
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

        @op.clause(big=_THREADED)
        def overwrites(draw: Draw) -> Call:
            """An output is written whole and its old contents, NaN or not, are never read."""
            kind = draw.cycle("nan", "nan", "infinite")
            return draw.call(
                **{n: values.poison(draw.fmt(n), draw.shape(n), kind) for n in written}
            )

    if op.may_alias:

        @op.clause(big=shapes.joined(shapes.fast_paths, shapes.listed((3, 65543), (1027, 130))))
        def aliasing(draw: Draw) -> Call:
            """`y` may be the very same array as `x`."""
            return replace(draw.call(), layout=Layout(shared=("y", "x"))).having()

    # New values at the same addresses, then shapes of the same size, larger and smaller.
    history = [(4, 64)] * 4 + [(64, 4), (8, 32), (12, 600), (12, 600), (3, 5), (12, 600), (4, 64)]

    @op.clause(shapes=shapes.listed(*history), repeats=3)
    def stateless(draw: Draw) -> Call:
        """A call's result does not depend on earlier calls."""
        return draw.call()
