import itertools
from functools import cache

import numpy as np

from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS
from opconform.inputs.values import magnitudes, positive, sprinkled
from opconform.numerics.formats import FLOATS, Array, Format, bits_of, wide
from opconform.spec import (
    E4M3,
    E5M2,
    FP32,
    MATRIX,
    Arg,
    Call,
    Convention,
    Dtypes,
    Op,
    Term,
    maximum,
    minimum,
)

_PAIRS = tuple(itertools.product(FLOATS, (E4M3, E5M2)))


def formula(
    x: Term,
    scale: Term,
    dtypes: Dtypes,
    reciprocal_scale: bool = False,
    no_saturation: bool = False,
) -> Term:
    quotient, greatest = x * (1 / scale) if reciprocal_scale else x / scale, dtypes[1].max
    return quotient if no_saturation else minimum(maximum(quotient, -greatest), greatest)


op = Op(
    "quantize_fp8",
    formula,
    [
        Arg("x", "in", "the values", MATRIX),
        Arg("scale", "scalar", "the divisor: positive and finite", positive=True),
        Arg("y", "out", "the quotients, in E4M3 (float8_e4m3fn) or E5M2", MATRIX, typed=1),
    ],
    summary="Divides by a scale and converts to FP8, with saturation.",
    sentence="""y is the FP32 quotient x / scale, rounded once. What lies past y's greatest finite
    value becomes that value.""",
    exact=True,
    example={"x": [[1.0625, 1.1875, 672, 2**-10, -1e-9]], "scale": 1},
    dtypes=_PAIRS,
    core=_PAIRS[:2],
    type_names=("x", "y"),
    flat=True,
    conventions=[
        Convention("reciprocal_scale", "x is multiplied by the FP32 value of 1/scale."),
        Convention(
            "no_saturation", "Overflow gives NaN in E4M3 and infinity in E5M2.", "ml_dtypes"
        ),
    ],
)


@cache
@np.errstate(invalid="ignore")
def _ties(fmt: Format, subnormal: bool) -> Array:
    """Those between two of its normal values, or else those below the least."""
    every = wide(values.every_value(fmt))
    every = every[np.abs(every) < fmt.max]
    ties = every + np.copysign(fmt.ulp(every) / 2, every)
    return np.asarray(ties[(np.abs(ties) < fmt.min_normal) == subnormal])


def _near(draw: Draw, quotients: Array, scale: float) -> Array:
    """Normal values of x that give these quotients, and their neighbours."""
    fmt = draw.fmt("x")
    x = fmt.array(draw.picks(quotients, draw.shape("x")) * scale)
    moved = (bits_of(x) + draw.picks([0, 0, 1, -1], x.shape)).astype(fmt.uint).view(fmt.dtype)
    return values.blend(values.is_normal(wide(moved), fmt), moved, draw("x", scale))


@op.clause(shapes=shapes.joined(shapes.spread, shapes.listed((4, 1024))), **FAST_PATHS)
def final_rounding(draw: Draw) -> Call:
    """The quotient is rounded once, to nearest with ties to even, and not through 16 bits."""
    scale = draw("scale", draw.variant(1, positive(magnitudes(-1, 0)), 0.25))
    return draw.call(x=_near(draw, _ties(draw.fmt("y"), False), scale), scale=scale)


@op.clause(shapes=shapes.listed(*[(2, 64)] * 40), large_shape_variants=6)
def true_division(draw: Draw) -> Call:
    """The quotient is correctly rounded in FP32, which a product with 1/scale is not, and scale
    keeps all its bits."""
    ties = _ties(draw.fmt("y"), False)
    tie = draw.pick(*ties[(ties >= 1) & (ties < 2)])
    # A scale that makes a quotient a tie, or the nearest to that.
    scale = draw(
        "scale",
        draw.variant(
            7 / 8,
            draw("scale", values.representable_in(draw.fmt("x"), positive(magnitudes(-1, 0))))
            / tie,
        ),
    )
    quotients = ties if scale == 7 / 8 else tie * np.array([1, -1, 2, 0.5, -8])
    return draw.call(x=_near(draw, quotients, scale), scale=scale)


@op.clause(shapes=shapes.joined(shapes.spread, shapes.spread))
def range(draw: Draw) -> Call:
    """x may lie anywhere in its dtype's normal range, and scale with it."""
    fmt = draw.fmt("x")
    low = draw.variant(fmt.emin, fmt.emax - 5, draw.integer(fmt.emin, fmt.emax - 5))
    return draw.call(x=magnitudes(low, low + 6), scale=positive(magnitudes(low, low + 3)))


@op.clause(**FAST_PATHS)
def overflow(draw: Draw) -> Call:
    """A quotient past y's greatest finite value becomes that value, even one that FP32 cannot
    hold."""
    beyond = draw.fmt("y").max * np.outer([1, -1], [0.95, 1, 1.02, 1 + 1 / 28, 1 + 1 / 14, 1.1, 2])
    if draw.variant(False, False, True):
        return draw.call(x=magnitudes(0, 128), scale=positive(magnitudes(-40, 0)))
    scale = draw.variant(0.5, 1, 2.0**-6, 0.3)
    return draw.call(x=_near(draw, beyond.ravel(), scale), scale=draw("scale", scale))


@op.clause(**FAST_PATHS)
def subnormals(draw: Draw) -> Call:
    """Subnormals are kept, in x, scale and y, and round like any other values."""
    if draw.variant(False, True):
        return draw.call(x=values.subnormals, scale=draw.fmt("x").min_normal / 2)
    return draw.call(x=_near(draw, _ties(draw.fmt("y"), True), 64), scale=64)


@op.clause(large_shape_variants=1)
def subnormal_rounding(draw: Draw) -> Call:
    """A subnormal result that is not flushed to zero is rounded to nearest, with ties to even. So
    this holds for hardware that waives `subnormals` too."""
    return draw.call(x=_near(draw, _ties(draw.fmt("y"), True), 64), scale=64).ruled(flush=True)


@op.clause(**FAST_PATHS)
def signed_zero(draw: Draw) -> Call:
    """A zero keeps its sign, and so does a quotient that rounds to zero."""
    return draw.call(x=sprinkled(values.zeros, 0.5), scale=draw.variant(..., 2.0**24))


@op.clause(**FAST_PATHS)
def nan(draw: Draw) -> Call:
    """A NaN stays a NaN, and is not saturated."""
    return draw.call(x=sprinkled(values.nans), scale=draw.variant(..., 1))


@op.clause(**FAST_PATHS)
def infinity(draw: Draw) -> Call:
    """An infinity becomes the greatest finite value of its sign."""
    return draw.call(x=sprinkled(values.infinities), scale=draw.variant(..., 1))


@op.clause(
    shapes=shapes.listed((256, 256)),
    dense=True,
    any_shape=False,
    only=lambda dtypes: dtypes[0] is not FP32,
)
def every_value(draw: Draw) -> Call:
    """Every 16-bit value within y's normal range is converted rightly."""
    fmt, y = draw.fmt("x"), draw.fmt("y")
    every = values.every_value(fmt)
    return draw.call(x=values.sampled_from(every[values.is_normal(wide(every), y)]), scale=1)


op.known_input("overflow", FP32, E4M3, x=[[672]], scale=1)
op.known_input("final_rounding", FP32, E4M3, x=[[1.0625]], scale=1)
