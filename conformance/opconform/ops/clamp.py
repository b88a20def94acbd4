import math

import numpy as np

from opconform.clauses import add_common, formula
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.numerics.formats import FP32, Array, bits_of, wide
from opconform.numerics.intervals import Exact
from opconform.spec import EACH_FLOAT, MATRIX, Arg, Args, Call, Op


def _clamped(y: Array, lo: float, hi: float) -> Array:
    y = np.where(y < lo, lo, y)
    return np.where(y > hi, hi, y)


def _ordered(first: float, second: float) -> Args:
    return {"lo": min(first, second), "hi": max(first, second)}


op = Op(
    "clamp",
    summary="Limits each value to a range, in place.",
    formula=r"""y &\leftarrow lo \quad \text{if } y < lo
y &\leftarrow hi \quad \text{if then } y > hi""",
    args=(
        Arg("y", "inout", "the values", MATRIX),
        Arg("lo", "scalar", "the lower bound"),
        Arg("hi", "scalar", "the upper bound"),
    ),
    reference=lambda call: {"y": Exact(_clamped, call["y"], call["lo"], call["hi"])},
    example={"y": [[-2, -0.0, 0.25, 7, math.nan]], "lo": 0, "hi": 0.3},
    core=EACH_FLOAT,
    flat=True,
    ordinary=lambda draw: {
        "lo": -abs(draw.between("lo", -1, 2)),
        "hi": abs(draw.between("hi", -1, 2)),
    },
)
formula.add(op, "A value below lo becomes lo, and then a value above hi becomes hi.")


@op.clause(shapes=shapes.joined(shapes.spread, shapes.listed(*[(1, 40)] * 48)))
def final_rounding(draw: Draw) -> Call:
    """The bounds are FP32. One that replaces a value is rounded to nearest, with ties to even."""
    fmt = draw.fmt("y")
    # From an even value and an odd one, so that their ties go opposite ways.
    bits = bits_of(values.between(draw.rng, fmt, (2,), -3, 3)) >> 1 << 1
    held = wide((bits + draw.rng.permutation(2).astype(fmt.uint)).view(fmt.dtype))
    one_bit = 2.0 ** -(2 + draw.turn // 4 % 16)  # which takes a bound just off a tie
    past = draw.cycle(0.5, 0.5 + one_bit, 0.5 - one_bit, 0)
    bounds = FP32.array(held + np.copysign(fmt.ulp(held), held) * past)
    near = [values.around(draw.rng, fmt, draw.dims, bound) for bound in bounds]
    y = values.blend(draw.rng.random(draw.dims) < 0.5, *near)
    return draw.call(y=y, **_ordered(*bounds.tolist()))


@op.clause(paths=2)
def crossed_bounds(draw: Draw) -> Call:
    """When lo is above hi, or equal to it, every value becomes hi."""
    bounds = _ordered(draw.ordinary("lo"), draw.ordinary("hi"))
    return draw.call(lo=bounds["hi"], hi=draw.cycle(bounds["lo"], bounds["lo"], bounds["hi"]))


@op.clause(shapes=shapes.joined(shapes.spread, shapes.listed((256, 256))))
def range(draw: Draw) -> Call:
    """Values and bounds may lie anywhere in the dtype's normal range."""
    fmt = draw.fmt("y")
    drawn = _ordered(*wide(values.normals(draw.rng, fmt, (2,))).tolist())
    bounds = draw.cycle(drawn, _ordered(-fmt.max, fmt.max), drawn)
    return draw.call(y=draw.of("y", values.normals), **bounds)


@op.clause(only=lambda dtypes: dtypes[0] is not FP32)
def overflow(draw: Draw) -> Call:
    """A bound beyond the dtype's range does nothing or, where it replaces a value, rounds like
    any other, which may give infinity."""
    fmt = draw.fmt("y")
    far = draw.full("lo", min(fmt.max * (1 + fmt.u * draw.pick(0.25, 0.6, 1, 4000)), FP32.max))
    lo, hi = draw.cycle((far, FP32.max), (-FP32.max, -far), (-far, far))
    return draw.call(y=draw.of("y", values.normals), lo=lo, hi=hi)


@op.clause(big=shapes.fast_paths, paths=3)
def subnormals(draw: Draw) -> Call:
    """Subnormal values and bounds are kept, and compare as what they are."""
    tiny = _ordered(*wide(values.subnormals(draw.rng, draw.fmt("y"), (2,))).tolist())
    between = {name: draw.full(name, bound * 1.5) for name, bound in tiny.items()}
    if draw.turn % 7 in (5, 6):  # a bound that only FP32 can tell from zero
        least = {"lo": FP32.min_subnormal} if draw.turn % 2 else {"hi": -FP32.min_subnormal}
        return draw.call(y=draw.some("y", values.zeros, 0.8), **least)
    bounds = draw.cycle({"lo": -abs(tiny["lo"]), "hi": 1.0}, tiny, {}, between, {"lo": 0.0})
    return draw.call(y=draw.some("y", values.subnormals, 0.8), **bounds)


@op.clause(big=shapes.fast_paths, paths=3)
def signed_zero(draw: Draw) -> Call:
    """A zero keeps its sign, even at a bound of the other zero. A zero bound keeps its own."""
    pairs = [
        (0.0, 1.0),
        (-1.0, 1.0),
        (-0.0, 1.0),
        (-1.0, 0.0),
        (-1.0, -0.0),
        (0.0, -0.0),
        (-0.0, 0.0),
    ]
    tiny = 2.0**-100  # which FP16 holds only as a zero
    lo, hi = draw.cycle(*pairs, (tiny, 1.0), (-1.0, -tiny))
    return draw.call(y=draw.some("y", values.zeros, 0.6), lo=lo, hi=hi)


@op.clause(big=shapes.fast_paths, paths=3)
def nan(draw: Draw) -> Call:
    """A NaN value survives."""
    bounds = draw.cycle({}, {"lo": 0.0}, {}, {"lo": 2.0, "hi": 1.0}, {"lo": 1.0, "hi": 1.0})
    return draw.call(y=draw.some("y", values.nans), **bounds)


@op.clause(paths=3)
def nan_bound(draw: Draw) -> Call:
    """A NaN bound does nothing."""
    y = draw.some("y", draw.pick(values.infinities, values.normals))
    nan = draw.pick(math.nan, -math.nan)
    return draw.call(y=y, **dict.fromkeys(draw.cycle(["lo"], ["hi"], ["lo", "hi"]), nan))


@op.clause(big=shapes.fast_paths, paths=3)
def infinity(draw: Draw) -> Call:
    """Infinite values and bounds compare like any others."""
    inf = math.inf
    ends = [(-inf, inf), (inf, inf), (-inf, -inf), (inf, -inf), (0.0, inf)]
    bounds = draw.cycle({"hi": inf}, {"lo": -inf}, {}, *({"lo": lo, "hi": hi} for lo, hi in ends))
    return draw.call(y=draw.some("y", values.infinities), **bounds)


add_common(op)
op.known_input("nan", FP32, y=[[math.nan]], lo=0, hi=1)
op.known_input("crossed_bounds", FP32, y=[[5]], lo=2, hi=1)
op.known_input("signed_zero", FP32, y=[[-0.0]], lo=-1, hi=1)
