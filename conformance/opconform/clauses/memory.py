"""Clauses on what a call may read, write and remember."""

from collections.abc import Mapping
from dataclasses import replace

from opconform.clauses.words import listed
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.spec import Call, Dtypes, Layout, Op, Shape


def misaligned(draw: Draw, elements: Mapping[str, int]) -> Layout:
    """Each array so many elements past a boundary, or so many of the port's alignments."""
    alignment = draw.limits.alignment
    return Layout({n: k * max(draw.fmt(n).size, alignment) for n, k in elements.items()})


def add(op: Op) -> None:
    names = [arg.name for arg in op.arrays]

    # Each argument is misaligned alone at widths that would allow vector loads.
    whole_vectors = [(2, width) for width in (8, 64, 1024) for _ in range(len(names) + 2)]

    @op.clause(
        shapes=shapes.joined(shapes.listed(*whole_vectors), shapes.spread),
        large_shapes=shapes.joined(
            shapes.past_caches_in_fp32, shapes.fast_paths, shapes.listed((131, 1031))
        ),
        large_shape_variants=len(names) + 2,
        examples=0,
    )
    def alignment(draw: Draw) -> Call:
        """An array needs only its element's alignment."""
        step = draw.pick(1, 2, 3, 4, 8)
        elements = draw.variant(
            {name: draw.pick(1, 3, 5, 7) for name in names},
            dict.fromkeys(names, step),
            *({name: draw.pick(1, 1, 2, 3)} for name in names),
        )
        return replace(draw.call(), layout=misaligned(draw, elements))

    @op.clause(
        shapes=shapes.joined(shapes.spread, shapes.listed((1, 1)), shapes.spread),
        large_shapes=shapes.listed((67, 1031), (67, 1031)),
        large_shape_variants=1,
        examples=0,
    )
    def in_bounds(draw: Draw) -> Call:
        """No byte outside the arrays is read or written."""
        layout = Layout(edge=draw.variant("end", "start"), alignment=draw.limits.alignment)
        return replace(draw.call(), layout=layout)

    if any(arg.role == "in" for arg in op.args):

        @op.clause(examples=0)
        def inputs_unchanged(draw: Draw) -> Call:
            """Inputs are not changed."""
            return draw.call()

    if written := [arg.name for arg in op.args if arg.role == "out"]:

        @op.clause(
            f"All of {listed(written, 'and')} is written. Its old contents, NaN or not, are never"
            " read.",
            large_shapes=shapes.listed((131, 1031)),
            large_shape_variants=3,
            examples=0,
            on_output_buffers=True,
        )
        def overwrites(draw: Draw) -> Call:
            kind = draw.variant("nan", "nan", "infinite")
            old = {name: values.poison(draw.fmt(name), draw.shape(name), kind) for name in written}
            return draw.call(**old)

    if any(arg.optional for arg in op.args):
        _add_optional_arguments(op)
    if op.aliases:
        _add_aliasing(op, *op.aliases)
    _add_stateless(op)


def _add_optional_arguments(op: Op) -> None:
    names = [arg.name for arg in op.args if arg.optional]
    each = " each" * (len(names) > 1)

    @op.clause(f"{' and '.join(names)} may{each} be left out.", large_shape_variants=2, examples=0)
    def optional_arguments(draw: Draw) -> Call:
        left_out = draw.variant(names, *([name] for name in names), [])
        return draw.whole_call().having(**dict.fromkeys(left_out))


def _add_aliasing(op: Op, output: str, source: str) -> None:
    def aliased(call: Call) -> Call:
        return replace(call, layout=Layout(shared=(output, source))).having()

    @op.clause(
        f"`{output}` may be the very same array as `{source}`.",
        large_shapes=shapes.joined(shapes.fast_paths, shapes.listed((3, 65543), (1027, 130))),
        large_shape_variants=1,
        examples=0,
        on_output_buffers=op.arg[output].role == "out",
    )
    def aliasing(draw: Draw) -> Call:
        return aliased(draw.call())

    if op.arg[output].role == "inout":
        weights = [arg.name for arg in op.scalars if arg.is_float and not arg.positive]

        @op.clause(
            f"When `{output}` is `{source}`, no shortcut hides a result that should be NaN.",
            examples=0,
        )
        def aliasing_nan(draw: Draw) -> Call:
            special = draw.variant(values.nans, values.infinities, values.zeros, values.nans)
            opposite = dict(zip(weights, (1.5, -1.5), strict=False))
            return aliased(draw.call(**{source: values.sprinkled(special)}, **opposite))


def _add_stateless(op: Op) -> None:
    # A call, then the same with one argument changed, and so on. Then other shapes come and go.
    changes: list[list[str] | None] = [[]]
    changes += [changed for arg in op.operands for changed in ([arg.name], [])]
    others = [(64, 4), (8, 32), (12, 600), (12, 600), (3, 5), (12, 600), (4, 64)]

    def history(op: Op, dtypes: Dtypes) -> list[Shape]:
        return [shapes.Own(shapes.fold(op, (4, 64), 1))] * len(changes) + list(others)

    @op.clause(shapes=history, any_shape=False, repeats=3)
    def stateless(draw: Draw) -> Call:
        """A call's result does not depend on earlier calls."""
        changed = draw.variant(*changes, *[None] * len(others))
        if changed is None:
            return draw.call()
        anew = draw.dense(draw.source)
        return draw.fixed().whole_call().having(**{name: anew(name) for name in changed})
