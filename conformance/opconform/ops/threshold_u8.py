import math

import numpy as np

from opconform.clauses import add_common, formula
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.judging.oracle import matches
from opconform.numerics.formats import FP16, FP32, INT8, wide
from opconform.numerics.intervals import Exact
from opconform.spec import MATRIX, Arg, Call, Diagnosis, Op

op = Op(
    "threshold_u8",
    summary="Marks the values that are strictly above a threshold.",
    formula=r"y &= 1 \text{ if } x > t \text{, else } 0",
    args=(
        Arg("x", "in", "the values", MATRIX),
        Arg("t", "scalar", "the threshold"),
        Arg("y", "out", "1 or 0", MATRIX, typed=INT8),
    ),
    reference=lambda call: {"y": Exact(np.greater, call["x"], call["t"])},
    example={"x": [[0.25, 0.5, 0.75, math.nan]], "t": 0.5},
    core=((FP32,), (FP16,)),
    flat=True,
    ordinary=lambda draw: {"t": draw.between("t", -3, 0)},
)
formula.add(op, "y is 1 where x is above t, and 0 elsewhere.")


def _held(draw: Draw) -> float:
    """A normal value of x's dtype, ordinary or of any size."""
    fmt = draw.fmt("x")
    window = draw.cycle((-3, 3), (-3, 3), (fmt.emin + 1, fmt.emax + 1))
    return float(values.between(draw.rng, fmt, (1,), *window)[0])


@op.clause(big=shapes.fast_paths, paths=3)
def strict(draw: Draw) -> Call:
    """A value equal to t gives 0, and the next value above it gives 1."""
    t = _held(draw)
    return draw.call(x=values.around(draw.rng, draw.fmt("x"), draw.dims, t), t=t)


@op.clause(only=lambda dtypes: dtypes[0] is not FP32, big=shapes.fast_paths, paths=3)
def scalar_precision(draw: Draw) -> Call:
    """t is FP32 and is not rounded to x's dtype."""
    fmt, held = draw.fmt("x"), _held(draw)
    t = draw.full("t", held - abs(held) * draw.cycle(2.0**-23, fmt.u / 4, -fmt.u / 4, -(2.0**-23)))
    return draw.call(x=values.around(draw.rng, fmt, draw.dims, held), t=t)


@op.clause(shapes=shapes.joined(shapes.spread, shapes.listed((256, 256))))
def range(draw: Draw) -> Call:
    """x may lie anywhere in its dtype's normal range, and t anywhere in FP32's."""
    t = draw.cycle(_held(draw), draw.ordinary("t"), draw.of("t", values.normals))
    return draw.call(x=draw.of("x", values.normals), t=t)


@op.clause(big=shapes.fast_paths, paths=3)
def subnormals(draw: Draw) -> Call:
    """Subnormal values and thresholds compare as what they are."""
    x = values.blend(
        draw.rng.random(draw.dims[-1]) < 0.1,
        draw.full("x", 0),
        draw.some("x", values.subnormals, 0.8),
    )
    tiny = float(wide(values.subnormals(draw.rng, draw.fmt("x"), (1,)))[0])
    return draw.call(
        x=x, t=draw.full("t", draw.cycle(0, tiny, -abs(tiny), tiny * 0.75, -FP32.min_subnormal))
    )


@op.clause(big=shapes.fast_paths, paths=3)
def signed_zero(draw: Draw) -> Call:
    """+0 and −0 are equal, and lie between the thresholds nearest to them."""
    t = draw.cycle(-0.0, 0.0, -FP32.min_normal, FP32.min_normal, -0.0)
    return draw.call(x=draw.some("x", values.zeros, 0.6), t=t)


@op.clause(big=shapes.fast_paths, paths=3)
def nan(draw: Draw) -> Call:
    """A NaN on either side gives 0."""
    t = draw.cycle(-0.5, math.nan, 0.0, -math.nan, draw.ordinary("t"))
    return draw.call(x=draw.some("x", values.nans), t=t)


@op.clause(big=shapes.fast_paths, paths=3)
def infinity(draw: Draw) -> Call:
    """Infinities compare like any other values."""
    t = draw.cycle(FP32.max, math.inf, -math.inf, -FP32.max, 0.5)
    return draw.call(x=draw.some("x", values.infinities), t=t)


add_common(op)
op.known_input("scalar_precision", FP16, x=[[1]], t=1 - 2**-13)
op.known_input("nan", FP32, x=[[math.nan]], t=0)
op.diagnoses.append(
    Diagnosis(
        "not_strict",
        "the comparison is x >= t.",
        matches(lambda call: {"y": Exact(np.greater_equal, call["x"], call["t"])}),
        tested_by=("strict",),
    )
)
