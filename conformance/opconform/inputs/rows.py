"""Strategies that place values by row and by column, across one argument or several."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from opconform.inputs import values
from opconform.inputs.draw import Draw
from opconform.inputs.values import Values
from opconform.numerics.formats import Array, Format
from opconform.spec import Args, Shape

WIDE = 1024


def by_row(draw: Draw, name: str, array: Array) -> Array:
    """A view with the elements of each row along the last axis."""
    axes = draw.op.arg[name].axes
    return np.moveaxis(array, axes.index(draw.op.width), -1) if draw.op.width in axes else array


def _some_rows(draw: Draw, rows: Array) -> Array:
    """A mask over the leading axes, with a row marked and, if it can, one not."""
    shape = rows.shape[:-1]
    return np.asarray(draw.permutation(math.prod(shape)) % 3 == 0).reshape(shape)


def one_in_some_rows(draw: Draw, name: str, special: Values, among: Array | None = None) -> Array:
    """One special value in some rows, so that the others show how far it reaches."""
    array = np.array(draw(name) if among is None else among)
    rows = by_row(draw, name, array)
    chosen, axes = _some_rows(draw, rows), draw.op.arg[name].axes
    count = int(chosen.sum())
    places = draw.positions(draw.op.width if draw.op.width in axes else axes[-1], 8)
    # Most often at an end, where it meets another row.
    at = np.choose(draw.integers(0, 3, (count,)), [0, -1, draw.picks(places, (count,))])
    marked = rows[chosen].reshape(count, -1)
    marked[np.arange(count), at] = special(draw, draw.fmt(name), (count,))
    rows[chosen] = marked
    return array


def some_rows_of(draw: Draw, name: str, special: Values) -> Array:
    array: Array = draw(name)
    rows = by_row(draw, name, array)
    rows[_some_rows(draw, rows)] = special(draw, draw.fmt(name), rows.shape[-1:])
    return array


def with_outliers(draw: Draw, fmt: Format, shape: Shape) -> Array:
    """For a first argument whose squares are summed. In a wide row the bound would hide a lost
    element, so those at its ends and seams each weigh a few percent, as a model's outliers do."""
    x, width = values.ordinary(draw, fmt, shape), draw.full_sizes[draw.op.width]
    if width > WIDE:
        rows, at = by_row(draw, draw.op.args[0].name, x), draw.positions(draw.op.width, 0)
        low = min(width.bit_length() // 2, 9)
        rows[..., at] = values.magnitudes(low, low + 1)(draw, fmt, (*rows.shape[:-1], at.size))
    return x


def exactly_summable(draw: Draw, name: str) -> Array:
    """Multiples of a power of two, as many bits long as leaves every sum of squares exact."""
    fmt, width = draw.fmt(name), draw.full_sizes[draw.op.width]
    room = (2 ** draw.op.compute(draw.dtypes).precision - 16) // width
    most = min(math.isqrt(room), 2**fmt.precision)
    if not most:
        return draw.thinned(name, draw(name, values.ones), 2000)
    size = draw.integers(draw.pick(1, (most + 1) // 2), most + 1, draw.shape(name))
    magnitudes = (size * 2.0 ** (2 - most.bit_length())).astype(fmt.dtype)
    return values.signed(draw, fmt, magnitudes.view(fmt.uint))


def in_columns(
    draw: Draw, special: Values, among: Sequence[str], beside: Sequence[Values] = ()
) -> Args:
    """A pointwise op's inputs, with a special value in one of `among` in half the columns.

    There it meets ordinary values, its own kind and the kinds `beside`. Every other call has one
    such pair in all columns, which is what a shortcut would look for.
    """
    names = [arg.name for arg in draw.op.inputs if arg.is_float and not arg.positive]
    plain, width = 1 + len(beside), draw.width
    pairs = list(itertools.product(among, names, range(1, plain) or [plain]))
    pairs = [pair for pair in pairs if pair[0] != pair[1]] or pairs
    # Which kind each input has in each column.
    if pair := draw.variant(*(each for pair in pairs for each in (None, pair))):
        holders, marked = np.full(width, pair[0]), np.ones(width, bool)
        choices = {name: np.full(width, pair[2] if name == pair[1] else plain) for name in names}
    else:
        holders, marked = draw.picks(among, (width,)), draw.flags(0.5, (width,))
        choices = {n: draw.integers(int(n not in among), plain + 1, (width,)) for n in names}
        marked[-1] = True
    args = {}
    for name in names:
        choice = np.where(holders == name, 0, choices[name])
        row = special(draw, draw.fmt(name), (width,))
        for number, each in enumerate(beside, 1):
            row = values.blend(choice == number, each(draw, draw.fmt(name), (width,)), row)
        args[name] = values.blend(marked & (choice < plain), row, draw(name))
    return args
