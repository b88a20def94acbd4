import itertools
from functools import cache

import numpy as np

from opconform.inputs import shapes, values
from opconform.inputs.choices import Choices, RandomSource
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS, NAN_PATHS
from opconform.numerics.formats import FLOATS, Array, Format, bits_of, wide
from opconform.spec import BF16, FP16, FP32, INT8, MATRIX, Arg, Call, Dtypes, Op, Shape

_PAIRS = (*itertools.product(FLOATS, FLOATS), (INT8, INT8))
_SLICES = 2**10
"""The calls of the exhaustive run."""

op = Op(
    "cast",
    lambda src: src,
    [
        Arg("src", "in", "the values", MATRIX),
        Arg("dst", "out", "the values in the new dtype", MATRIX, typed=1),
    ],
    summary="Converts among FP32, FP16 and BF16, or copies within one dtype.",
    sentence="dst is src, rounded to the dtype of dst.",
    exact=True,
    example={"src": [[1.00390625, 1.01171875, 70000, 2**-24, -1e-45]]},
    notes="""INT8 is only copied to INT8. FP16 and BF16 convert to each other with one rounding.
src and dst never overlap in a bare kernel.""",
    dtypes=_PAIRS,
    core=_PAIRS,
    type_names=("src", "dst"),
    flat=True,
)


def _near_ties(fmt: Format) -> Array:
    """The FP32 values on, just below and just above every rounding tie of a 16-bit format."""
    representable = wide(values.every_value(fmt))
    representable = representable[np.isfinite(representable)]
    ties = bits_of(
        (representable + np.copysign(fmt.ulp(representable) / 2, representable)).astype(np.float32)
    )
    return np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)


@cache
@np.errstate(all="ignore")
def pools(dtypes: Dtypes) -> dict[str, Array]:
    """The values worth converting, sorted by the clause that speaks of them.

    For a 16-bit source that is all of them.
    """
    src, dst = dtypes
    pool = values.every_value(src if src.size < 4 else BF16)
    if src is INT8:
        return {"range": pool}
    if src is FP32:
        odd_nans = values.nans(Choices(RandomSource(np.random.default_rng(0))), FP32, (256,))
        ties = _near_ties(dst) if dst is not FP32 else FP32.array([FP32.max, FP32.min_subnormal])
        pool = np.concatenate(
            [(bits_of(pool).astype(np.uint32) << 16).view(np.float32), odd_nans, ties]
        )
    size = np.abs(wide(pool))
    special = {
        "nan": np.isnan(size),
        "infinity": np.isinf(size),
        "signed_zero": size == 0,
        "subnormals": (size > 0) & (size < max(src.min_normal, dst.min_normal)),
        "overflow": np.isfinite(size) & (size > dst.max),
    }
    normal = ~np.any(list(special.values()), axis=0)
    representable = dst.round(size) == size
    masks = special | {"range": normal & representable, "final_rounding": normal & ~representable}
    masks["subnormal_rounding"] = (
        special["subnormals"] & ~representable & (size >= dst.min_subnormal / 2)
    )
    return {name: pool[mask] for name, mask in masks.items() if mask.any()}


def _has_pool(name: str, dtypes: Dtypes) -> bool:
    """Without making the pools, which a run of another op has no need of."""
    src, dst = dtypes
    if src is INT8:
        return name == "range"
    rounds = src.precision > dst.precision
    needs = {
        "final_rounding": rounds,
        "overflow": src.max > dst.max,
        "subnormal_rounding": src.min_subnormal < dst.min_subnormal,
    }
    return needs.get(name, True)


def _add_pooled(name: str, sentence: str) -> None:
    """A clause that draws from its pool, and converts the whole pool in one more call."""

    def whole_pool(op: Op, dtypes: Dtypes) -> list[Shape]:
        return [(-(-pools(dtypes)[name].size // 256), 256)]

    def from_pool(draw: Draw) -> Call:
        pool = pools(draw.dtypes)[name]
        src = draw("src", values.sampled_from(pool))
        if not pool.size <= src.size < 2 * pool.size + 256:
            # A kernel may look at a whole vector of values before it chooses a path.
            keep = draw.flags(draw.variant(0.5, 1.0, 0.1), (draw.width,))
            keep[-1] = True
            src = values.blend(keep, src, draw("src"))
        return draw.call(src=src).ruled(flush=name == "subnormal_rounding")

    from_pool.__name__ = name
    op.clause(
        sentence,
        shapes=shapes.joined(shapes.spread, whole_pool),
        dense=True,
        only=lambda dtypes: _has_pool(name, dtypes),
        **(NAN_PATHS if name == "nan" else FAST_PATHS),
    )(from_pool)


def _narrows(dtypes: Dtypes) -> bool:
    return dtypes[0] is FP32 and dtypes[1] is not FP32


for _name, _sentence in {
    "range": "A normal value that both dtypes hold is unchanged.",
    "final_rounding": """A value that dst's dtype cannot hold is rounded to nearest, with ties to
        even.""",
    "overflow": """A value that rounds past the greatest of dst's dtype is infinite, and no other
        is.""",
    "subnormals": "Subnormals are kept, in src and in dst, and round like any other values.",
    "subnormal_rounding": """A subnormal result that is not flushed to zero is rounded to nearest,
        with ties to even. So this holds for hardware that waives `subnormals` too.""",
    "signed_zero": "A zero keeps its sign.",
    "nan": """Any NaN gives a NaN. Within one dtype it keeps its very bits, even if it is
        signalling.""",
    "infinity": "An infinity stays that infinity.",
}.items():
    _add_pooled(_name, _sentence)


@op.clause(only=_narrows, large_shape_variants=2)
def sticky_bits(draw: Draw) -> Call:
    """Every bit of src counts: any one of them takes a value off a tie."""
    dst = draw.fmt("dst")
    tie = bits_of(draw("src", values.ties_of(dst, values.magnitudes(dst.emin, dst.emax))))
    one_bit = 1 << draw.integers(0, FP32.precision - dst.precision - 1, tie.shape).astype(np.uint32)
    return draw.call(src=draw.variant(tie + one_bit, tie + one_bit, tie - one_bit).view(np.float32))


@op.clause(
    tier="exhaustive",
    shapes=shapes.listed(*[(2**12, 2**10)] * _SLICES),
    any_shape=False,
    dense=True,
    only=_narrows,
)
def exhaustive(draw: Draw) -> Call:
    """All 2³² FP32 values convert as the other clauses say."""
    first, shape = draw.variant(*range(0, 2**32, 2**32 // _SLICES)), draw.shape("src")
    bits = np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(first)
    return draw.call(src=bits.view(np.float32).reshape(shape))


for _clause, _bits in [
    ("final_rounding", 0x3F818000),
    ("final_rounding", 0x3F808000),
    ("nan", 0x7FFFFFFF),
]:
    op.known_input(_clause, FP32, BF16, src=np.array([[_bits]], np.uint32).view(np.float32))
op.known_input("subnormals", FP32, FP16, src=[[2**-24]])
op.known_input("subnormal_rounding", FP32, FP16, src=[[152.5 * 2**-24]])
