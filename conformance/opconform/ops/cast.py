import itertools
from functools import cache

import numpy as np

from opconform.clauses import add_common, formula
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.numerics.formats import BF16, FLOATS, FP16, FP32, INT8, Array, Format, bits_of, wide
from opconform.numerics.intervals import Copy, Exact, Formula
from opconform.spec import MATRIX, Aim, Arg, Call, Dtypes, Op

_PAIRS = (*itertools.product(FLOATS, FLOATS), (INT8, INT8))
_SLICE = (2**12, 2**10)
"""The shape of one call of the exhaustive run."""


def _reference(call: Call) -> dict[str, Formula]:
    src, dst = call.dtypes
    return {"dst": Copy(call["src"]) if src is dst else Exact(np.asarray, call["src"])}


op = Op(
    "cast",
    summary="Converts among FP32, FP16 and BF16, or copies within one dtype.",
    formula=r"dst &= \mathrm{round}(src)",
    args=(
        Arg("src", "in", "the values", MATRIX),
        Arg("dst", "out", "the values in the new dtype", MATRIX, typed=1),
    ),
    reference=_reference,
    example={"src": [[1.00390625, 1.01171875, 70000, 2**-24, -1e-45]]},
    notes="""INT8 is only copied to INT8. FP16 and BF16 convert to each other with one rounding.
src and dst never overlap in a bare kernel.""",
    core=_PAIRS,
    dtypes=_PAIRS,
    type_names=("src", "dst"),
    flat=True,
)
formula.add(op, "dst is src, rounded to the dtype of dst.")


def _near_ties(fmt: Format) -> Array:
    """The FP32 values on, just below and just above every rounding tie of a 16-bit format."""
    held = wide(values.every_value(fmt))
    held = held[np.isfinite(held)]
    ties = bits_of((held + np.copysign(fmt.ulp(held) / 2, held)).astype(np.float32))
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
        odd_nans = values.nans(np.random.default_rng(0), FP32, (256,))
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
    held = dst.round(size) == size
    masks = special | {"range": normal & held, "final_rounding": normal & ~held}
    return {name: pool[mask] for name, mask in masks.items() if mask.any()}


def _pooled(aim: Aim) -> Aim:
    """A clause that draws from its pool, and converts the whole pool in one more call."""
    name = aim.__name__

    def whole(op: Op, dtypes: Dtypes) -> list[shapes.Shape]:
        return [(-(-pools(dtypes)[name].size // 256), 256)]

    return op.clause(
        shapes=shapes.joined(shapes.spread, whole),
        big=shapes.fast_paths,
        paths=3,
        only=lambda dtypes: name in pools(dtypes),
    )(aim)


def _from_pool(draw: Draw, name: str) -> Array:
    pool = pools(draw.dtypes)[name]
    drawn = values.sample(draw.rng, pool, draw.dims)
    if pool.size <= drawn.size < 2 * pool.size + 256:
        return drawn
    # A kernel may look at a whole vector of values before it chooses a path.
    keep = draw.rng.random(draw.dims[-1]) < draw.cycle(0.5, 1.0, 0.1)
    keep[-1] = True
    return values.blend(keep, drawn, draw.ordinary("src"))


@_pooled
def range(draw: Draw) -> Call:
    """A normal value that both dtypes hold is unchanged."""
    return draw.call(src=_from_pool(draw, "range"))


@_pooled
def final_rounding(draw: Draw) -> Call:
    """A value that dst's dtype cannot hold is rounded to nearest, with ties to even."""
    return draw.call(src=_from_pool(draw, "final_rounding"))


@op.clause(only=lambda dtypes: dtypes[0] is FP32 and dtypes[1] is not FP32, paths=2)
def sticky_bits(draw: Draw) -> Call:
    """Every bit of src counts: any one of them takes a value off a tie."""
    dst = draw.fmt("dst")
    held = values.between(draw.rng, dst, draw.dims, dst.emin, dst.emax).astype(np.float32)
    below = FP32.precision - dst.precision - 1
    one_bit = np.uint32(1) << draw.rng.integers(0, below, draw.dims, np.uint32)
    tie = bits_of(held) | 1 << below
    return draw.call(src=draw.cycle(tie + one_bit, tie + one_bit, tie - one_bit).view(np.float32))


@_pooled
def overflow(draw: Draw) -> Call:
    """A value that rounds past the greatest of dst's dtype is infinite, and no other is."""
    return draw.call(src=_from_pool(draw, "overflow"))


@_pooled
def subnormals(draw: Draw) -> Call:
    """Subnormals are kept, in src and in dst, and round like any other values."""
    return draw.call(src=_from_pool(draw, "subnormals"))


@_pooled
def signed_zero(draw: Draw) -> Call:
    """A zero keeps its sign."""
    return draw.call(src=_from_pool(draw, "signed_zero"))


@_pooled
def nan(draw: Draw) -> Call:
    """Any NaN gives a NaN. Within one dtype it keeps its very bits, even if it is signalling."""
    return draw.call(src=_from_pool(draw, "nan"))


@_pooled
def infinity(draw: Draw) -> Call:
    """An infinity stays that infinity."""
    return draw.call(src=_from_pool(draw, "infinity"))


@op.clause(
    tier="exhaustive",
    shapes=shapes.listed(*[_SLICE] * 2**10),
    any_shape=False,
    only=lambda dtypes: dtypes[0] is FP32 and dtypes[1] is not FP32,
)
def exhaustive(draw: Draw) -> Call:
    """All 2³² FP32 values convert as the other clauses say."""
    bits = np.arange(np.prod(draw.dims), dtype=np.uint32) + np.uint32(draw.turn % 2**10 << 22)
    return draw.call(src=bits.view(np.float32).reshape(draw.dims))


add_common(op)
for _clause, _bits in [
    ("final_rounding", 0x3F818000),
    ("final_rounding", 0x3F808000),
    ("nan", 0x7FFFFFFF),
]:
    op.known_input(_clause, FP32, BF16, src=np.array([[_bits]], np.uint32).view(np.float32))
op.known_input("subnormals", FP32, FP16, src=[[2**-24]])
