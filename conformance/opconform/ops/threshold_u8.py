import math

import numpy as np

from opconform.inputs import shapes, values
from opconform.inputs.choices import Choices
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS, NAN_PATHS
from opconform.inputs.values import magnitudes, near, representable_in, sprinkled
from opconform.numerics.formats import Array, Format
from opconform.spec import FP16, FP32, INT8, MATRIX, Arg, Call, Diagnosis, Op, Shape, where


def _thresholds(choose: Choices, fmt: Format, shape: Shape) -> Array:
    """Hypothesis likes to draw one number twice, and an x equal to t belongs to `strict`."""
    return np.asarray(np.nextafter(magnitudes(-3, 0)(choose, fmt, shape), np.float32(1)))


op = Op(
    "threshold_u8",
    lambda x, t: where(x > t, 1, 0),
    [
        Arg("x", "in", "the values", MATRIX),
        Arg("t", "scalar", "the threshold", values=_thresholds),
        Arg("y", "out", "1 or 0", MATRIX, typed=INT8),
    ],
    summary="Marks the values that are strictly above a threshold.",
    sentence="y is 1 where x is above t, and 0 elsewhere.",
    exact=True,
    example={"x": [[0.25, 0.5, 0.75, math.nan]], "t": 0.5},
    core=((FP32,), (FP16,)),
    flat=True,
)


def _value_of_x(draw: Draw) -> float:
    """A normal value of x's dtype, ordinary or of any size."""
    fmt = draw.fmt("x")
    window = draw.variant((-3, 3), (-3, 3), (fmt.emin + 1, fmt.emax + 1))
    return float(draw("t", representable_in(fmt, magnitudes(*window))))


@op.clause(**FAST_PATHS)
def strict(draw: Draw) -> Call:
    """A value equal to t gives 0, and the next value above it gives 1."""
    t = _value_of_x(draw)
    return draw.call(x=near(t), t=t)


@op.clause(only=lambda dtypes: dtypes[0] is not FP32, **FAST_PATHS)
def scalar_precision(draw: Draw) -> Call:
    """t is FP32 and is not rounded to x's dtype."""
    u, value = draw.fmt("x").u, _value_of_x(draw)
    below = draw.variant(2.0**-23, u / 4, -u / 4, -(2.0**-23))
    return draw.call(x=near(value), t=value - abs(value) * below)


@op.clause(shapes=shapes.joined(shapes.spread, shapes.listed((256, 256))), dense=True)
def range(draw: Draw) -> Call:
    """x may lie anywhere in its dtype's normal range, and t anywhere in FP32's."""
    t = draw.variant(_value_of_x(draw), values.ordinary, values.normals)
    return draw.call(x=values.normals, t=t)


@op.clause(**FAST_PATHS)
def subnormals(draw: Draw) -> Call:
    """Subnormal values and thresholds compare as what they are."""
    x = sprinkled(values.subnormals, 0.75, among=sprinkled(values.one_of(0), 0.4))
    tiny = draw("t", representable_in(draw.fmt("x"), values.subnormals))
    return draw.call(x=x, t=draw.variant(0, tiny, -abs(tiny), tiny * 0.75, -FP32.min_subnormal))


@op.clause(**FAST_PATHS)
def signed_zero(draw: Draw) -> Call:
    """+0 and −0 are equal, and lie between the thresholds nearest to them."""
    t = draw.variant(-0.0, 0.0, -FP32.min_normal, FP32.min_normal, -0.0)
    return draw.call(x=sprinkled(values.zeros, 0.6), t=t)


@op.clause(**NAN_PATHS)
def nan(draw: Draw) -> Call:
    """A NaN on either side gives 0."""
    t = draw.variant(-0.5, math.nan, 0.0, -math.nan, values.ordinary)
    return draw.call(x=sprinkled(values.nans), t=t)


@op.clause(**FAST_PATHS)
def infinity(draw: Draw) -> Call:
    """Infinities compare like any other values."""
    t = draw.variant(FP32.max, math.inf, -math.inf, -FP32.max, 0.5)
    return draw.call(x=sprinkled(values.infinities), t=t)


op.known_input("scalar_precision", FP16, x=[[1]], t=1 - 2**-13)
op.known_input("nan", FP32, x=[[math.nan]], t=0)
op.diagnoses.append(
    Diagnosis("not_strict", "the comparison is x >= t.", ("strict",), lambda x, t: x >= t)
)
