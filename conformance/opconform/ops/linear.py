import itertools

import numpy as np

from opconform.clauses import bounded
from opconform.clauses.bounded import TINY, short
from opconform.clauses.sizes import LARGE
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import Own
from opconform.inputs.values import magnitudes
from opconform.numerics.formats import TF32, Array, Format, wide
from opconform.ops.common.conventions import TF32_OPERANDS
from opconform.spec import (
    BF16,
    FP32,
    Arg,
    Call,
    Diagnosis,
    Op,
    Shape,
    Term,
    dot,
    may_truncate,
    round_to,
)

_SHORT = 32
"""Up to this K the bound on dense data is sharp."""


def formula(x: Term, weight: Term, bias: Term | None, tf32: bool = False) -> Term:
    if tf32 and x.format is FP32:
        x, weight = may_truncate(x, TF32), may_truncate(weight, TF32)
    return dot(x, weight, "K") if bias is None else dot(x, weight, "K") + bias


def _on_a_grid(draw: Draw, fmt: Format, shape: Shape) -> Array:
    """Small multiples of a power of two, whose sums are exact at any K and stay within FP16."""
    step = 2.0 ** -(draw.full_sizes["K"].bit_length() // 4)
    return fmt.array(draw.picks([1, -1, 2, -2, 3, -3, 5, -5], shape) * step)


def _in_rows(rows: Array, chosen: Array, others: Array) -> Array:
    return values.blend(rows.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, others)


def _activations(draw: Draw, fmt: Format, shape: Shape) -> Array:
    """The bound on a long dense sum would hide a lost term. So a row is either on a grid, where
    nothing can round, or has all its bits and few terms."""
    x = values.ordinary(draw, fmt, shape)
    if draw.full_sizes["K"] <= _SHORT:
        return x
    grid, sparse = _on_a_grid(draw, fmt, shape), draw.thinned("x", x, 4)
    return _in_rows(np.arange(shape[0]) % 2 == draw.variant(0, 0, 1), grid, sparse)


def _weights(draw: Draw, fmt: Format, shape: Shape) -> Array:
    drawn = values.ordinary(draw, fmt, shape)
    if draw.full_sizes["K"] <= _SHORT:
        return drawn
    # One row in four has all its bits, so that most pairs with a row of x on the grid are exact.
    full = np.arange(shape[0]) % 4 == draw.variant(3, 1, 0)
    return _in_rows(full, drawn, _on_a_grid(draw, fmt, shape))


def _fold(rows: int, width: int, case_index: int) -> Shape:
    if 16 < rows <= 256 and 4096 <= width <= 8192:  # a matrix unit's path needs all three sizes
        return rows, width if rows < 128 else width // 8, rows + 7
    if min(rows, width) > 2048 and width > 4096:  # which asks for a large output
        return rows, 8, width
    m, n = shapes.split(rows, case_index)
    return m, width, n + (4 if rows < 5 and case_index % 2 else 0)


_GEMMS = [
    *itertools.permutations((17, 35, 70)),
    *itertools.permutations((33, 66, 130)),
    *((m, 4096, 1024) for m in (1, 2, 3, 4, 5, 8, 16, 17)),
    *((m, 512, 256) for m in (6, 7, *range(9, 16), 24, 32, 48, 64, 96)),
    (1, 896, 32003),
    (64, 64, 64),
    (128, 1024, 256),
    (257, 520, 131),
    (130, 8, 131),
    (512, 512, 512),
    (1030, 1032, 1031),
    (2049, 72, 4107),
]

op = Op(
    "linear",
    formula,
    [
        Arg("x", "in", "one row for each token", ("M", "K"), values=_activations),
        Arg("weight", "in", "one row for each output", ("N", "K"), values=_weights),
        Arg("bias", "in", "one offset for each output", ("N",), optional=True, values=_weights),
        Arg("y", "out", "the products", ("M", "N")),
    ],
    summary="A matrix product with a transposed weight, and a bias.",
    sentence="y is x·weightᵀ + bias.",
    example={"x": [[1, 2, 3]], "weight": [[1, 0, -1], [0.5, 0.25, 86]], "bias": [0.5, -2]},
    notes="K = 0 is left open.",
    fold=_fold,
    shapes=_GEMMS,
    model_shapes=[(128, 256, 128), (1, 1024, 128)],
    left_open=("x", "weight", "bias"),
    conventions=[TF32_OPERANDS],
    without=("past_caches",),
)

_EDGES = [*range(1, 37), *shapes.around_powers(6, 10), 1280, 1536, 2560, 3584, 4096, 11008]
_TILES = [
    *(Own((edge, (24, 7, 64)[n % 3], (3, 16, 5)[n % 3])) for n, edge in enumerate(_EDGES[:-5])),
    *(Own(((1, 4, 9)[n % 3], (8, 40, 3)[n % 3], edge)) for n, edge in enumerate(_EDGES)),
    *map(Own, itertools.permutations((9, 35, 70))),
]


@op.clause(shapes=shapes.listed(*_TILES), any_shape=False)
def tiles(draw: Draw) -> Call:
    """M and N may each end in a whole tile or in a ragged one."""
    return draw.call()


@op.clause(
    shapes=shapes.listed(*map(Own, [(2, 2, 2), (1, 600, 3), (3, 2050, 2), (1, 4096, 4)])),
    large_shapes=shapes.listed(
        *map(
            Own, [(1, 16384, 64), (4, 28672, 17), (16, 4096, 256), (130, 8200, 130), (2, 65543, 2)]
        )
    ),
    any_shape=False,
)
def split_k(draw: Draw) -> Call:
    """Partial sums over K are FP32 or wider, so the halves of a long sum may cancel."""
    half = np.ones(draw.width)
    half[draw.width // 2 :] = -1
    if "K" in draw.repeats:  # whose columns lie in no order, but for the single ones
        along = draw.repeats["K"]
        half[:] = 0
        half[along.singles] = np.where(along.places < along.size // 2, 1, -1)
    x = draw.integers(1, 4, draw.shape("x")) * half
    return draw.call(x=x, weight=draw.integers(1, 8, draw.shape("weight")), bias=None)


@op.clause(
    shapes=shapes.joined(shapes.spread, shapes.listed(Own((40, 70, 40)))), **shapes.FAST_PATHS
)
def final_rounding(draw: Draw) -> Call:
    """The operands keep all their bits, and the bias is added before the only rounding."""
    x = draw.thinned("x", draw("x", magnitudes(1, 3)), 0)[:1]
    weight = draw("weight", values.ordinary)
    product = wide(weight) @ wide(x[0])
    bias = draw.variant(bounded.cancelling(product), values.ordinary)
    return draw.call(x=x, weight=weight, bias=bias)


_HUGE = [(130_900, 16_411, 1), (1, 16_411, 130_900), (130_900, 2, 16_411)]


@op.clause(large_shapes=shapes.listed(*map(Own, _HUGE)), tier="large", **LARGE)
def index_width(draw: Draw) -> Call:
    """x, weight and y may each have more than 2³¹ elements."""
    return draw.call()


@op.clause(shapes=shapes.listed(*[Own((2, 136, 40))] * 5), any_shape=False)
def updated_weight(draw: Draw) -> Call:
    """A weight may change in a single element between two calls, so no packed copy may be kept
    on the strength of a sample."""
    call = draw.fixed().call(x=values.ones, bias=...)
    weight = np.array(call["weight"])
    weight[tuple(min(draw.integer(1, max(size - 1, 2)), size - 1) for size in weight.shape)] = 64
    return call.having(weight=weight)


@op.clause(large_shape_variants=2)
def outliers(draw: Draw) -> Call:
    """A few columns of x may be thousands of times the others, and their products may be too
    large for the storage dtype until they cancel."""
    x, weight = wide(draw.thinned("x", draw("x", values.ordinary), 4)), wide(draw("weight"))
    if draw.width > 1:
        x[:, [0, -1]] = wide(draw("x", magnitudes(12, 15)))[:, :1]
        weight[:, -1] = -weight[:, 0]
    return draw.call(x=x, weight=weight if draw.width > 1 else ...)


@op.clause(
    shapes=shapes.listed(*(Own((5, depth, 5)) for depth in (3, 33, 131, 515, 4099) for _ in "xw")),
    any_shape=False,
)
def nan_at_row_ends(draw: Draw) -> Call:
    """A NaN at either end of a row stays out of its neighbours, so K's tail is not padded with
    the next row times zero."""
    name = draw.variant("x", "weight")
    array = np.array(draw(name))
    array[1::3, [0, -1]] = np.nan
    return draw.call(**{name: array})


bounded.add_range(
    op,
    [
        {"x": (-14, 1), "weight": (-14, 1), "bias": (-14, 14)},
        {"x": (10, 16), "weight": (-14, -12), "bias": (-14, 14)},
    ],
)
bounded.add_overflow(op, [{"x": (6, 9), "weight": (6, 8)}, {"x": (4, 6), "bias": (15, 16)}])
bounded.add_subnormals(
    op,
    [
        {"x": TINY, "weight": (-2, 0), "bias": TINY},
        {"x": (8, 10), "weight": TINY},
        {"x": (-11, -9), "weight": (-11, -9), "bias": TINY},
    ],
)
bounded.add_subnormal_rounding(op, [{"x": short(-11, -9), "weight": short(-11, -9, 3), "bias": 0}])
op.known_input(
    "split_k", BF16, x=[[1] * 1024], weight=[[1] * 257 + [0] * 511 + [-1] * 256], bias=None
)
op.diagnoses.append(
    Diagnosis(
        "intermediate_rounded",
        "the product is rounded to {dtype} before the bias is added.",
        ("final_rounding",),
        lambda x, weight, bias: (
            round_to(dot(x, weight, "K"), x.format) + (0 if bias is None else bias)
        ),
    )
)
