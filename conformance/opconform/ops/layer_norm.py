import math

import numpy as np

from opconform.clauses import bounded
from opconform.clauses.bounded import TINY
from opconform.clauses.special_values import placed
from opconform.inputs import rows, shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS
from opconform.inputs.values import magnitudes, one_of, positive
from opconform.numerics.bounds import MOST_TERMS
from opconform.numerics.formats import Array, wide
from opconform.ops.common.conventions import (
    ONE_PLUS_GAMMA,
    ROUND_BEFORE_GAMMA,
    fp32_weights,
    gained,
)
from opconform.spec import (
    FP32,
    MATRIX,
    VECTOR,
    Arg,
    Call,
    Op,
    Shape,
    Term,
    may_round,
    mean,
    rounded_once,
    rsqrt,
)


def formula(
    x: Term,
    gamma: Term,
    beta: Term,
    eps: Term,
    round_before_gamma: bool = False,
    one_plus_gamma: bool = False,
) -> Term:
    centred = (x - mean(x, "D")).named("c")
    r = rsqrt(mean(centred * centred, "D") + eps).named("r")
    # Of a product of two sums only one may be multiplied out, and here that is 1 + gamma.
    normalised = rounded_once(centred * r) if one_plus_gamma else centred * r
    product = gained(normalised, x, gamma, round_before_gamma, one_plus_gamma)
    return (may_round(product, x.format) if round_before_gamma else product) + beta


def _fold(count: int, width: int, case_index: int) -> Shape:
    """Zeros count in a mean, so no longer row has a bound. Its elements go into more rows."""
    parts = -(-width // MOST_TERMS)
    return count * parts, width // parts | (parts > 1)


op = Op(
    "layer_norm",
    formula,
    [
        Arg("x", "in", "the rows, each with its own mean and r", MATRIX, values=rows.with_outliers),
        Arg("gamma", "in", "one gain per column", VECTOR),
        Arg("beta", "in", "one offset per column", VECTOR),
        Arg("eps", "scalar", "added to the variance", domain=(-40, 0), positive=True),
        Arg("y", "out", "the normalised rows", MATRIX),
    ],
    summary="Gives each row mean 0 and variance 1, then scales and shifts its columns.",
    sentence="""With c = x − mean(x) and r = 1/√(Σc²/D + eps) over each row, y is
    c·r·gamma + beta.""",
    example={"x": [[1, 3, 8], [-2, 0, 2]], "gamma": [1, 2, 1], "beta": [0, 0, 0.5], "eps": 0},
    notes="""Two passes and Welford's method are legal. E[x²] − E[x]² is not: it cancels where the
mean is large beside the spread. A constant row with eps = 0 is left open. Under
`round_before_gamma` the product may be rounded too.""",
    aliases=("y", "x"),
    left_open=("gamma",),
    fold=_fold,
    conventions=[ROUND_BEFORE_GAMMA, ONE_PLUS_GAMMA, fp32_weights("gamma", "beta")],
)

# With fewer elements a row is too often constant, or nearly so.
_SPREAD = shapes.listed(*(s for s in shapes.spread(op, ()) if s[1] > 3), (5, 5), (3, 12), (2, 24))


@op.clause(shapes=_SPREAD, large_shapes=shapes.listed((2, 65543)), large_shape_variants=5)
def eps(draw: Draw) -> Call:
    """eps is added to the variance, under the root, as the FP32 value given."""
    drawn = positive(magnitudes(-26, 0))
    eps = draw("eps", draw.variant(drawn, 1e-6, 0, 1e-5, 1e-12, 1, drawn))
    low = max((math.frexp(eps)[1] // 2 if eps else -24) + draw.pick(-2, -1, -1, -4), -40)
    x = draw("x", magnitudes(low, low + 3))
    # In a sparse row eps outweighs the error of a long sum, which would hide that of the root.
    x[1::2] = draw.thinned("x", x, 0)[1::2]
    return draw.call(eps=eps, x=x, beta=draw.pick(0, ...))


@op.clause(shapes=shapes.widths, large_shapes=shapes.listed((3, 32769), (131, 1031), (70001, 3)))
def sparse_rows(draw: Draw) -> Call:
    """Every element of a row counts in its mean and in its variance, which is over D."""
    x = draw("x", draw.variant(magnitudes(-1, 2), positive(magnitudes(-1, 2))))
    count = min(draw.variant(0, 30, 0), draw.width // 4)
    return draw.call(x=draw.thinned("x", x, count), beta=0, eps=2.0**-10)


_WIDE = shapes.listed(*((8, width) for width in (768, 1027, 1536, 2304, 2560, 4101, 8197, 16387)))


def _spikes_on_an_offset(draw: Draw) -> Array:
    """A mean's error moves the variance least where few elements differ from it. So a wide row of
    those can have a far larger offset, and still be judged."""
    width, height = draw.full_sizes["D"], math.sqrt(draw.full_sizes["D"])
    spikes = wide(draw.thinned("x", draw("x", magnitudes(0, 1)), 0)) * height
    deviation = np.sqrt(np.square(spikes).sum(1, keepdims=True) / width)
    most = np.minimum(deviation * 2**24 / (3 * width), height * 2.0 ** draw.fmt("x").precision / 4)
    offset = np.minimum(most, 2**15) * draw.uniform(0.8, 1, most.shape)
    return np.asarray(wide(draw.fmt("x").array(offset)) + spikes)


_OFFSET_SHAPES = [*_SPREAD(op, ())] * 2
_OUTLIER_SHAPES = [(8, 131), (8, 512), (4, 1027), (4, 2048)]


@op.clause(
    shapes=shapes.listed(*_OFFSET_SHAPES, *_OUTLIER_SHAPES),
    large_shapes=_WIDE,
    large_shape_variants=2,
)
def large_offset(draw: Draw) -> Call:
    """A mean that is large beside the spread does not spoil the variance, and nor does a first or
    last element that is far from the mean."""
    fmt, shape = draw.fmt("x"), draw.shape("x")
    if draw.variant(*[False] * len(_OFFSET_SHAPES), *[True] * len(_OUTLIER_SHAPES)):
        # A kernel that takes such an element for the mean cancels as E[x²] − E[x]² does.
        outlier = np.arange(shape[1]) == np.arange(shape[0])[:, None] % 2 * (shape[1] - 1)
        return draw.call(x=np.where(outlier, wide(draw("x")), 0), beta=0, eps=2.0**-20)
    if draw.full_sizes["D"] > 600:
        return draw.call(x=_spikes_on_an_offset(draw), beta=0, eps=2.0**-20)
    # As far as the bound stays within a few percent, and the dtype still shows the spread.
    most = min(18 - (draw.full_sizes["D"] + 32).bit_length(), fmt.precision)
    low = max(most - draw.variant(0, 2, 0, 4), 0)
    offset = wide(draw.floats(fmt, low, low + 1, (shape[0], 1)))
    spread = draw.integers(0, 3, shape) * 2.0 + np.arange(shape[1]) % 2 * 4
    return draw.call(x=offset + spread + draw.uniform(0, 1, shape), beta=0, eps=2.0**-20)


@op.clause(large_shape_variants=2)
def constant_row(draw: Draw) -> Call:
    """A constant row has no variance, so it gives beta."""
    value = draw.variant(values.zeros, one_of(draw.pick(1, -0.75, 0.3)))
    return draw.call(x=rows.some_rows_of(draw, "x", value), eps=draw.pick(1e-3, 1e-5, 0.5))


@op.clause(large_shape_variants=2)
def final_rounding(draw: Draw) -> Call:
    """Only the store rounds, so beta may cancel the product."""
    row = wide(draw("gamma", values.ordinary))
    call = draw.call(x=row)
    if "D" in draw.repeats or draw.variant(False, True):
        return draw.call()
    centred = wide(call["x"][0]) - wide(call["x"][0]).mean()
    product = centred / np.sqrt(np.mean(centred**2) + call["eps"]) * wide(call["gamma"])
    return call.having(beta=draw("beta", bounded.cancelling(product)))


@op.clause(**FAST_PATHS)
def infinity(draw: Draw) -> Call:
    """A row whose x holds an infinity gives NaN. An infinite beta gives that infinity."""
    name = draw.variant("x", "x", "beta")
    return draw.call(**{name: placed(draw, name, values.infinities)})


_NO_EPS = one_of(0.0, 2.0**-40)
bounded.add_range(op, [{"gamma": (-14, 5), "beta": (-14, 15)}], shapes=_SPREAD, eps=_NO_EPS)
bounded.add_overflow(op, [{"gamma": (14, 16), "beta": (10, 16)}])
bounded.add_subnormals(
    op,
    [{"gamma": TINY, "beta": TINY}, {"x": (-22, -14)}, {"gamma": (-14, -12), "beta": TINY}],
    eps=one_of(2.0**-36),
)
bounded.add_subnormal_rounding(op, [{"gamma": magnitudes(-14, -13), "beta": 0}])
op.known_input(
    "large_offset", FP32, x=[[40000, 40001, 40002, 40003]], gamma=[1] * 4, beta=[0] * 4, eps=0
)
