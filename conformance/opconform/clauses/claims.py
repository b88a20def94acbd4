"""Clauses for a port that claims more than the contract asks: strides, and calls at once."""

import itertools
import math
from dataclasses import replace

import numpy as np

from opconform.inputs import shapes
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import Own
from opconform.spec import Arg, Call, Layout, Op, Shape
from opconform.spec.op import Shapes
from opconform.spec.striding import Striding

_OTHER_THREADS = 3


def _stridings(arg: Arg) -> list[Striding]:
    """Each way to depart from a dense array, along each axis."""
    dense, axes = Striding.dense(len(arg.axes)), range(len(arg.axes))

    def stepped(step: int) -> list[Striding]:
        return [replace(dense, steps=tuple(step if a == b else 1 for a in axes)) for b in axes]

    padded = [replace(dense, padding=tuple(3 * (a == b) for a in axes)) for b in axes[1:]]
    transposed = [replace(dense, order=order) for order in itertools.permutations(axes)][1:]
    broadcast = [*stepped(0), replace(dense, steps=(0,) * len(axes))] * (arg.role == "in")
    return [*padded, *transposed, *stepped(2), *stepped(-1), *dict.fromkeys(broadcast)]


def _mixed(draw: Draw, arg: Arg) -> Striding:
    rank, steps = len(arg.axes), (1, 1, 2, 3, -1, -2, *[0] * (arg.role == "in"))
    return Striding(
        tuple(draw.permutation(rank).tolist()),
        tuple(draw.pick(*steps) for _ in range(rank)),
        tuple(draw.pick(0, 1, 8) for _ in range(rank)),
    )


def _with_strides(draw: Draw, call: Call, stridings: dict[str, Striding]) -> Call:
    laid_out, repeated = {}, {}
    for name, striding in stridings.items():
        if (array := call[name]) is not None:
            # A port that needs aligned arrays keeps its aligned rows.
            unit = max(draw.limits.alignment // array.itemsize, 1)
            laid_out[name] = replace(striding, padding=tuple(unit * n for n in striding.padding))
            repeated[name] = np.broadcast_to(array[striding.distinct], array.shape)
    return replace(call.having(**repeated), layout=Layout(strides=laid_out))


def _add_strided(op: Op) -> None:
    options = {arg.name: _stridings(arg) for arg in op.arrays}
    # Arrays that are all laid out alike invite a kernel to take them for one flat run.
    together = [
        {name: each[kind % len(each)] for name, each in options.items()}
        for kind in range(max(map(len, options.values())))
    ]
    alone = [{name: striding} for name, each in options.items() for striding in each]
    variants = [*together, *alone, None, None, None]

    def repeated(count: int, *sizes: Shape) -> Shapes:
        return shapes.listed(
            *(Own(shapes.fold(op, size, 1)) for size in sizes for _ in range(count))
        )

    @op.clause(
        tier="strided",
        # With a square, a transpose that is ignored gives wrong values and no error.
        shapes=repeated(len(variants), (6, 33), (8, 8), (4, 256), (1, 16)),
        large_shapes=shapes.joined(repeated(len(variants), (132, 1031)), repeated(2, (258, 4096))),
    )
    def strided(draw: Draw) -> Call:
        """Any array may have padded rows, steps or transposed axes, and an input may be broadcast.
        What lies between the elements is not written, and does not affect the result."""
        if variant := draw.variant(*variants):
            return _with_strides(draw, draw.whole_call(), variant)
        return _with_strides(draw, draw.call(), {arg.name: _mixed(draw, arg) for arg in op.arrays})


def _add_concurrent(op: Op) -> None:
    # In a long call a thread is often interrupted, even on one core. Short ones take other paths.
    @op.clause(
        tier="concurrent",
        shapes=shapes.listed((4, 64), (6, 1024), (16, 515), (16, 515)),
        large_shapes=shapes.listed((64, 4096), (64, 4096), (2, 65536), (2048, 128)),
        any_shape=False,
    )
    def concurrent(draw: Draw) -> Call:
        """A call gives its own result while other threads call the op on other data, of the same
        shape or another. On a GPU each thread has its own stream."""
        shape = tuple(draw.sizes.values())

        def scaled(first: float, width: float) -> Shape:
            factors = {0: first, op.width_axis: width}
            dims = (math.ceil(n * factors.get(axis, 1)) for axis, n in enumerate(shape))
            return shapes.related(op, draw.limits.fit(op, tuple(dims)))

        different = [scaled(1, 1.5), scaled(1, 0.5), scaled(1.5, 0.75)]
        beside = draw.variant([shape] * _OTHER_THREADS, different)
        return replace(draw.whole_call(), layout=Layout(concurrent=beside))


def add(op: Op) -> None:
    _add_strided(op)
    _add_concurrent(op)
