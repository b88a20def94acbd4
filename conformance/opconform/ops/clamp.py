import itertools
import math

import numpy as np

from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS, NAN_PATHS
from opconform.inputs.values import (
    magnitudes,
    near,
    negative,
    positive,
    representable_in,
    sprinkled,
)
from opconform.numerics.formats import bits_of, wide
from opconform.spec import EACH_FLOAT, FP32, MATRIX, Arg, Args, Call, Op, Term, where


def formula(y: Term, lo: Term, hi: Term) -> Term:
    raised = where(y < lo, lo, y).named("raised")
    return where(raised > hi, hi, raised)


op = Op(
    "clamp",
    formula,
    [
        Arg("y", "inout", "the values", MATRIX),
        Arg("lo", "scalar", "the lower bound", values=negative(magnitudes(-1, 2))),
        Arg("hi", "scalar", "the upper bound", values=positive(magnitudes(-1, 2))),
    ],
    summary="Limits each value to a range, in place.",
    sentence="A value below lo becomes lo, and then a value above hi becomes hi.",
    exact=True,
    example={"y": [[-2, -0.0, 0.25, 7, math.nan]], "lo": 0, "hi": 0.3},
    core=EACH_FLOAT,
    flat=True,
)


def _bounds(draw: Draw, drawn: values.Values) -> Args:
    """Two values, in order."""
    return dict(zip(("lo", "hi"), sorted(draw("lo", drawn) for _ in "12"), strict=True))


@op.clause(shapes=shapes.joined(shapes.spread, shapes.listed(*[(1, 40)] * 48)))
def final_rounding(draw: Draw) -> Call:
    """The bounds are FP32. One that replaces a value is rounded to nearest, with ties to even."""
    fmt = draw.fmt("y")
    # From an even value and an odd one, so that their ties go opposite ways.
    bits = bits_of(values.ordinary(draw, fmt, (2,))) >> 1 << 1
    representable = wide((bits + draw.permutation(2).astype(fmt.uint)).view(fmt.dtype))
    # On a tie, just off it by any one bit, or on a value.
    bit, side = draw.variant(*itertools.product(np.arange(2.0, 18), (0, 1, -1, None)))
    past = 0 if side is None else 0.5 + side * 2**-bit
    lo, hi = sorted(
        FP32.array(
            representable + np.copysign(fmt.ulp(representable), representable) * past
        ).tolist()
    )
    return draw.call(y=sprinkled(near(lo), 0.5, among=near(hi)), lo=lo, hi=hi)


@op.clause(large_shape_variants=2)
def crossed_bounds(draw: Draw) -> Call:
    """When lo is above hi, or equal to it, every value becomes hi."""
    less, more = _bounds(draw, values.ordinary).values()
    lo, hi = draw.variant((more, less), (more, less), (more, more), (math.inf, less))
    return draw.call(lo=lo, hi=hi)


@op.clause(shapes=shapes.joined(shapes.spread, shapes.listed((256, 256))), dense=True)
def range(draw: Draw) -> Call:
    """Values and bounds may lie anywhere in the dtype's normal range."""
    fmt = draw.fmt("y")
    drawn = _bounds(draw, representable_in(fmt, values.normals))
    return draw.call(
        y=values.normals, **draw.variant(drawn, {"lo": -fmt.max, "hi": fmt.max}, drawn)
    )


@op.clause(only=lambda dtypes: dtypes[0] is not FP32)
def overflow(draw: Draw) -> Call:
    """A bound beyond the dtype's range does nothing or, where it replaces a value, rounds like
    any other, which may give infinity."""
    fmt = draw.fmt("y")
    far = min(fmt.max * (1 + fmt.u * draw.pick(0.25, 0.6, 1, 4000)), FP32.max)
    lo, hi = draw.variant((far, FP32.max), (-FP32.max, -far), (-far, far))
    return draw.call(y=values.normals, lo=lo, hi=hi)


@op.clause(**FAST_PATHS)
def subnormals(draw: Draw) -> Call:
    """Subnormal values and bounds are kept, and compare as what they are."""
    tiny = _bounds(draw, representable_in(draw.fmt("y"), values.subnormals))
    between = {name: bound * 1.5 for name, bound in tiny.items()}
    bounds = [{"lo": -abs(tiny["lo"]), "hi": 1.0}, tiny, {}, between, {"lo": 0.0}]
    # The last two have a bound that only FP32 can tell from zero.
    y, chosen = draw.variant(
        *((values.subnormals, each) for each in bounds),
        (values.zeros, {"lo": FP32.min_subnormal}),
        (values.zeros, {"hi": -FP32.min_subnormal}),
    )
    return draw.call(y=sprinkled(y, 0.8), **chosen)


@op.clause(only=lambda dtypes: dtypes[0] is not FP32, large_shape_variants=2)
def subnormal_rounding(draw: Draw) -> Call:
    """A bound that is subnormal in y's dtype, and is not flushed to zero, is rounded to nearest
    with ties to even. So this holds for hardware that waives `subnormals` too."""
    tie = values.ties_of(draw.fmt("y"), values.subnormals)
    return draw.call(lo=negative(tie), hi=positive(tie)).ruled(flush=True)


@op.clause(**FAST_PATHS)
def signed_zero(draw: Draw) -> Call:
    """A zero keeps its sign, even at a bound of the other zero. A zero bound keeps its own."""
    one_zero = (0.0, 1.0), (-1.0, 1.0), (-0.0, 1.0), (-1.0, 0.0), (-1.0, -0.0)
    tiny = 2.0**-100  # which FP16 holds only as a zero
    lo, hi = draw.variant(*one_zero, (0.0, -0.0), (-0.0, 0.0), (tiny, 1.0), (-1.0, -tiny))
    return draw.call(y=sprinkled(values.zeros, 0.6), lo=lo, hi=hi)


@op.clause(**NAN_PATHS)
def nan(draw: Draw) -> Call:
    """A NaN value survives."""
    bounds = draw.variant({}, {"lo": 0.0}, {}, {"lo": 2.0, "hi": 1.0}, {"lo": 1.0, "hi": 1.0})
    # What becomes of other values between such bounds is for `crossed_bounds` to say.
    return draw.call(y=values.nans if "hi" in bounds else sprinkled(values.nans), **bounds)


@op.clause(large_shape_variants=3)
def nan_bound(draw: Draw) -> Call:
    """A NaN bound does nothing."""
    y, nan = sprinkled(draw.pick(values.infinities, values.normals)), draw.pick(math.nan, -math.nan)
    return draw.call(y=y, **dict.fromkeys(draw.variant(["lo"], ["hi"], ["lo", "hi"]), nan))


@op.clause(**FAST_PATHS)
def infinity(draw: Draw) -> Call:
    """Infinite values and bounds compare like any others."""
    inf = math.inf
    ends = [(-inf, inf), (inf, inf), (-inf, -inf), (0.0, inf)]
    bounds = draw.variant({"hi": inf}, {"lo": -inf}, {}, *({"lo": lo, "hi": hi} for lo, hi in ends))
    return draw.call(y=sprinkled(values.infinities), **bounds)


op.known_input("nan", FP32, y=[[math.nan]], lo=0, hi=1)
op.known_input("crossed_bounds", FP32, y=[[5]], lo=2, hi=1)
op.known_input("signed_zero", FP32, y=[[-0.0]], lo=-1, hi=1)
