"""Clauses for a library, whose tensors carry shape and dtype: errors, resizing and overlap."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.clauses.sizes import empty_axes, empty_shapes
from opconform.clauses.words import listed
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.numerics.formats import FLOATS, INT8, Array, Format
from opconform.spec import Arg, Call, Layout, Misuse, Op, Shape
from opconform.spec.op import Generate, Shapes

_SMALL = shapes.listed((2, 4), (6, 8), (4, 6))


def _calls(count: int, of: Shapes = _SMALL) -> Shapes:
    """Enough calls to go through `count` variants."""
    return lambda op, dtypes: list(itertools.islice(itertools.cycle(of(op, dtypes)), count))


def clause(
    op: Op, count: int, of: Shapes = _SMALL, **options: Any
) -> Callable[[Generate], Generate]:
    return op.clause(tier="library", shapes=_calls(count, of), any_shape=False, **options)


def misused(draw: Draw, misuses: Sequence[Misuse]) -> Call:
    """An op whose arguments cannot be misused in this way gets a well-formed call."""
    return replace(draw.whole_call(), misuse=draw.variant(*misuses) if misuses else None)


def _filled(fmt: Format, shape: Shape) -> Array:
    return np.full(shape, 3, fmt.dtype)


def _other_shapes(shape: Shape, keep_size: bool, fixed: Sequence[int] = ()) -> list[Shape]:
    """One more and one fewer along each axis, shapes that would broadcast, and no elements."""
    options = [
        (*shape[:axis], length, *shape[axis + 1 :])
        for axis, size in enumerate(shape)
        if axis not in fixed
        for length in (size + 1, max(size - 1, 0), 1, 2 * size, 0)
    ]
    options += [shape[::-1], (int(np.prod(shape)),)] if keep_size else []
    return [option for option in options if option != shape]


def _other_formats(fmt: Format) -> list[Format]:
    return [other for other in FLOATS if other is not fmt]


def _misfits(draw: Draw, name: str) -> list[Array | None]:
    """Outputs that need a resize."""
    fmt, shape = draw.fmt(name), draw.shape(name)
    wrong_dtype = [_filled(other, shape) for other in _other_formats(fmt)]
    return [None, *wrong_dtype, *(_filled(fmt, other) for other in _other_shapes(shape, True))]


def add(op: Op) -> None:
    first, *others = op.inputs
    outputs = [arg.name for arg in op.args if arg.role == "out"]
    vectors = [arg for arg in others if arg.axes == (op.width,) != first.axes]
    summed_into = [arg for arg in vectors if arg.role == "inout"]

    def partner(arg: Arg) -> str:
        return next(other.name for other in op.inputs if other.typed == arg.typed)

    def has_set_dtype(arg: Arg) -> bool:
        return partner(arg) != arg.name or isinstance(arg.typed, Format)

    def sharing(arg: Arg, axis: str) -> list[str]:
        return [other.name for other in op.inputs if other is not arg and axis in other.axes]

    def own_axes(arg: Arg) -> list[int]:
        """Along these, another length may only make another well-formed call."""
        return [place for place, axis in enumerate(arg.axes) if not sharing(arg, axis)]

    def blamed(arg: Arg) -> tuple[str, ...]:
        """Of two shapes that do not fit, either may be the wrong one."""
        rivals = [name for axis in arg.axes for name in sharing(arg, axis)[:1]]
        return (arg.name,) if arg in vectors else (arg.name, *dict.fromkeys(rivals))

    def wrong_shapes(draw: Draw, args: Sequence[Arg]) -> list[Misuse]:
        return [
            Misuse({arg.name: _filled(draw.fmt(arg.name), shape)}, blamed(arg))
            for arg in args
            for shape in _other_shapes(draw.shape(arg.name), arg.axes == first.axes, own_axes(arg))
        ]

    def wrong_dtypes(draw: Draw, args: Sequence[Arg]) -> list[Misuse]:
        return [
            Misuse({arg.name: _filled(fmt, draw.shape(arg.name))}, (arg.name, partner(arg)))
            for arg in args
            if has_set_dtype(arg)
            for fmt in _other_formats(draw.fmt(arg.name))
            if fmt is not arg.format(draw.dtypes)  # which a convention need not rule out
        ]

    def integers(draw: Draw) -> list[Misuse]:
        """INT8 for each type parameter in turn."""
        misuses, of_output = [], ("dtype", *outputs) if op.own_output_type else ()
        for typed in dict.fromkeys(arg.typed for arg in op.inputs if arg.is_float):
            names = [arg.name for arg in op.inputs if arg.typed == typed]
            passed = {name: _filled(INT8, draw.shape(name)) for name in names}
            misuses.append(Misuse(passed, (*names, *of_output)))
        if of_output:
            misuses.append(Misuse({"dtype": INT8}, (*of_output, first.name)))
        return misuses

    def refuses_int8(dtypes: Sequence[Format]) -> bool:
        """Whether INT8 is wrong for each of these."""
        changed = [(*dtypes[:place], INT8, *dtypes[place + 1 :]) for place in range(len(dtypes))]
        takes_floats = any(arg.format(tuple(dtypes)).precision for arg in op.inputs)
        return takes_floats and INT8 not in dtypes and not set(changed) & set(op.all_dtypes)

    read_only = [arg for arg in others if arg not in summed_into]
    if any(len(own_axes(arg)) < len(arg.axes) for arg in read_only):
        example = f", such as a `{vectors[0].name}` without {op.width} elements," if vectors else ""

        @clause(
            op,
            max(20, 5 * sum(len(arg.axes) for arg in read_only)),
            sentence=f"Inputs whose shapes do not fit{example} are an error that names the op and"
            " the argument, and leaves every argument as it was.",
        )
        def shape_mismatch(draw: Draw) -> Call:
            return misused(draw, wrong_shapes(draw, read_only))

    if any(map(has_set_dtype, read_only)):

        @clause(op, max(6, 3 * len(read_only)))
        def dtype_mismatch(draw: Draw) -> Call:
            """Inputs whose dtypes should agree and do not are an error that names the op and the
            argument, and leaves every argument as it was."""
            return misused(draw, wrong_dtypes(draw, read_only))

    @clause(op, 3, only=refuses_int8)
    def unsupported_dtype(draw: Draw) -> Call:
        """INT8 where a float belongs is an error that names the op and the argument, and leaves
        every argument as it was."""
        return misused(draw, integers(draw))

    if vectors:
        names = listed([arg.name for arg in vectors], "and")

        @clause(op, 9, sentence=f"{names} may have any shape with {op.width} elements.")
        def vector_shape(draw: Draw) -> Call:
            call, width = draw.whole_call(), draw.width
            shape = draw.variant((1, width), (width, 1), (1, 1, width), (2 - width % 2, -1))
            passed = {arg.name: call[arg.name].reshape(shape) for arg in vectors}
            return replace(call, misuse=Misuse(passed))

    if summed_into:
        added_to = listed([arg.name for arg in summed_into], "or")

        @clause(op, 9, sentence=f"{added_to} is never resized: a mismatch is an error.")
        def never_resized(draw: Draw) -> Call:
            absent = [Misuse({arg.name: None}, (arg.name,)) for arg in summed_into]
            mismatches = wrong_shapes(draw, summed_into) + wrong_dtypes(draw, summed_into)
            return misused(draw, absent + mismatches)

    if outputs:
        output = listed(outputs, "or")

        def resized(draw: Draw) -> Call:
            misfits = [{name: misfit} for name in outputs for misfit in _misfits(draw, name)]
            return misused(draw, [Misuse(passed) for passed in [dict.fromkeys(outputs), *misfits]])

        @clause(
            op, 21 * len(outputs), sentence=f"{output} is resized if its shape or dtype is wrong."
        )
        def resize(draw: Draw) -> Call:
            return resized(draw)

        @clause(op, 3, sentence=f"{output} keeps its storage if its shape and dtype are right.")
        def keeps_storage(draw: Draw) -> Call:
            return replace(draw.whole_call(), misuse=Misuse())

        @clause(op, 10, empty_shapes, only=lambda _: bool(empty_axes(op)))
        def resize_when_empty(draw: Draw) -> Call:
            """The resize comes before the early return for no elements."""
            return resized(draw)

        @clause(op, 30, only=refuses_int8)
        def checks_before_resize(draw: Draw) -> Call:
            """Checks come first, so a call that raises has resized nothing."""
            errors = [*integers(draw), *wrong_dtypes(draw, others), *wrong_shapes(draw, others)]
            error = draw.variant(*errors)
            misfits = {name: draw.pick(*_misfits(draw, name)) for name in outputs}
            return misused(draw, [replace(error, passed=error.passed | misfits)])

    @clause(op, 28, empty_shapes, only=lambda each: refuses_int8(each) and bool(empty_axes(op)))
    def checks_when_empty(draw: Draw) -> Call:
        """Checks come before the early return for no elements."""
        longer = [m for m in wrong_shapes(draw, others) if any(a.size for a in m.passed.values())]
        return misused(draw, [*integers(draw), *wrong_dtypes(draw, others), *longer])

    # Two inputs of different types cannot both hold valid values in the same bytes.
    pairs = [
        (a.name, b.name)
        for a, b in itertools.product(op.outputs, op.arrays)
        if a is not b and (a.typed == b.typed or "out" in (a.role, b.role))
    ]
    if pairs:

        @clause(op, 10 * len(pairs), shapes.listed((4, 8), (6, 40), (4, 6000)))
        def overlap(draw: Draw) -> Call:
            """Arguments that overlap in any way that the op does not allow give the right result
            or an error, never a wrong result."""
            (name, under), place = draw.variant(*itertools.product(pairs, range(5)))
            call = draw.whole_call()
            step = max(call[name].itemsize, call[under].itemsize, draw.limits.alignment)
            row = -(-call[name].shape[-1] * call[name].itemsize // step) * step
            shift = (step, -step, row, 0, None)[place]
            if (
                shift is None
                and op.arg[name].role == "inout"
                and op.arg[name].axes != op.arg[under].axes
            ):
                shift = 0
            if op.arg[name].role == "inout" and op.arg[under].role != "out":
                call = call.having(**{name: _lying_on(call[name], call[under], shift or 0)})
            elif shift is None and op.arg[under].role == "out":
                shift = 0
            layout = Layout(shared=(name, under), shift=shift)
            return replace(call, layout=layout, misuse=Misuse(may_raise=True))


def _lying_on(array: Array, under: Array, shift: int) -> Array:
    """`array` with the values of `under` where it covers them, `shift` bytes further on."""
    flat = array.flatten()
    source = np.arange(flat.size) + shift // array.itemsize
    covered = (source >= 0) & (source < under.size)
    return values.blend(covered, under.ravel().take(source, mode="clip"), flat).reshape(array.shape)
