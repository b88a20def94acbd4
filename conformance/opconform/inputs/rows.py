"""The rows of x that the RMSNorm clauses aim at a sum of squares."""

import math

import numpy as np

from opconform.inputs import values
from opconform.inputs.draw import Draw, Kind
from opconform.numerics.bounds import MOST_TERMS
from opconform.numerics.formats import FP32, Array
from opconform.spec import Args, Call


def thinned(draw: Draw, x: Array, count: int) -> Array:
    """Rows with few non-zero elements, each of which then weighs enough to be missed."""
    sparse = np.zeros(draw.dims, x.dtype)
    at = values.positions(draw.rng, draw.dims[draw.op.width_axis], count)
    _by_row(draw, sparse)[..., at] = _by_row(draw, x)[..., at]
    return sparse


def within_the_bound(draw: Draw, args: Args) -> Args:
    """The bound does not hold for longer dense rows."""
    too_long = draw.dims[draw.op.width_axis] > MOST_TERMS
    return {"x": thinned(draw, args["x"], 2000)} if too_long else {}


def _by_row(draw: Draw, x: Array) -> Array:
    """A view of `x` with the elements of each row along the last axis."""
    return np.moveaxis(x, draw.op.width_axis, -1)


def _some_rows(draw: Draw) -> Array:
    """A mask over `_by_row`'s leading axes, with a row marked and, if it can, one not."""
    shape = _by_row(draw, np.broadcast_to(0, draw.dims)).shape[:-1]
    return np.asarray(draw.rng.permutation(math.prod(shape)) % 3 == 0).reshape(shape)


def marked(draw: Draw, call: Call, kind: Kind) -> Call:
    """The call with one value of the kind in some rows of x."""
    x = np.array(call["x"])
    by_row, chosen = _by_row(draw, x), _some_rows(draw)
    count = int(chosen.sum())
    at = draw.rng.choice(values.positions(draw.rng, by_row.shape[-1], 8), count)
    at = np.choose(draw.rng.integers(3, size=count), [0, -1, at])  # the ends meet other rows
    rows = by_row[chosen].reshape(count, -1)
    rows[np.arange(count), at] = kind(draw.rng, draw.fmt("x"), (count,))
    by_row[chosen] = rows
    return call.having(x=x)


def zero_rows(draw: Draw) -> Array:
    x: Array = draw.ordinary("x")
    by_row = _by_row(draw, x)
    by_row[_some_rows(draw)] = values.zeros(draw.rng, draw.fmt("x"), by_row.shape[-1:])
    return x


def exactly_summable(draw: Draw) -> Array:
    """Multiples of a power of two, as many bits long as leaves every partial sum exact."""
    fmt, width = draw.fmt("x"), draw.dims[draw.op.width_axis]
    compute = draw.fmt("compute") if "compute" in draw.op.arg else FP32
    most = min(math.isqrt((2**compute.precision - 1) // width), 2**fmt.precision)
    size = draw.rng.integers(draw.pick(1, (most + 1) // 2), most + 1, draw.dims, np.int32)
    magnitudes = (size * 2.0 ** (2 - most.bit_length())).astype(fmt.dtype)
    return values.signed(draw.rng, fmt, magnitudes.view(fmt.uint))
