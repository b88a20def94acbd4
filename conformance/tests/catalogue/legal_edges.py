"""Legal ports of the bounded ops that spend as much of a bound as the contract lets them."""

import numpy as np

from .base import (
    AXPBY,
    BACKWARD,
    FORWARD,
    MODULATE,
    STRIDED,
    VECTOR,
    blocks,
    sequential,
    using,
)
from .formats import FP16, FP32, FP64, flushed, narrowed
from .legal import BY_INVERSE, fma, legal, legal_by_op, norms, rsqrt_off, through_fp32, wider


def by_column(*steps):
    """Columns take the steps in turn, as the lanes of an unrolled loop may."""
    return lambda c: np.choose(c.column % len(steps), [step(c) for step in steps])


def one_over_d(c):
    return 1 / c.compute.type(c.D)


def fused_pairs(a, b, axis):
    """Σ a·b, with every second product fused into its addition."""
    (a0, a1), (b0, b1) = (np.moveaxis(blocks(v, axis, 2), axis + 1, 0) for v in (a, b))
    return sequential(fma(a1, b1, a0 * b0), axis)


def with_the_other_errors(c):
    """The way in which the roundings before the rsqrt have already moved r."""
    exact = np.square(wider(c.x)).mean(1, keepdims=True) + c.eps
    return np.where(c.radicand > exact, -1, 1)


def atomics(c):
    """Each of 132 blocks sums every 132nd row, and adds that to dgamma in its own time."""
    partials = sequential(blocks(c.terms, 0, min(132, c.rows)), 0)[0]
    return sequential(np.vstack([c.old, c.rng.permutation(partials)]), 0)


def flushing(v, dtype):
    return narrowed(flushed(v, FP32) if dtype not in (FP16, FP64) else v, dtype)


WORST_RSQRT = {"r": rsqrt_off(with_the_other_errors), "sum": using(sequential), **BY_INVERSE}

legal_by_op(
    "every_order_by_column",
    "Neighbouring columns take each order and each fusing of axpby and of modulate multiplied out.",
    {
        AXPBY: {
            "y": by_column(
                lambda c: c.addend + c.product,
                lambda c: fma(c.x, c.a, c.addend),
                lambda c: fma(c.w, c.b, c.product),
            )
        },
        MODULATE: {
            "y": by_column(
                lambda c: (c.x * c.w + c.shift) + c.x,
                lambda c: c.x * c.w + (c.x + c.shift),
                lambda c: fma(c.x, c.w, c.shift) + c.x,
                lambda c: fma(c.x, c.w, c.x) + c.shift,
                lambda c: c.product + c.shift,
            )
        },
    },
)
norms(
    "worst_rsqrt",
    FORWARD + BACKWARD + VECTOR,
    "rsqrt is 2 ulp off in the direction of the sum's error, columns take each association of"
    " x·r·gamma and of dy·x·r, and dx is r·gamma·dy − x·r·r·r·P·(1/D) from the left.",
    WORST_RSQRT,
    {
        "product": by_column(
            lambda c: c.normed * c.w, lambda c: c.x * c.w * c.r, lambda c: c.x * (c.w * c.r)
        )
    },
    {
        "y": lambda c: c.r * c.w * c.dy - c.normed * c.r * c.r * c.P * one_over_d(c),
        "terms": by_column(
            lambda c: c.dy * c.normed, lambda c: c.dy * c.x * c.r, lambda c: c.x * (c.dy * c.r)
        ),
    },
)
norms(
    "factors_inside_p",
    BACKWARD,
    "Each term of P carries r twice and 1/D, rsqrt is 2 ulp off in the direction of the sum's"
    " error, and the blocks add to dgamma as atomics would.",
    WORST_RSQRT,
    backward={
        "scaled": lambda c: c.dy * c.r * c.w,
        "P": lambda c: c.sum(c.normed * c.scaled * one_over_d(c), 1),
        "y": lambda c: c.scaled - c.normed * c.P,
        "side": atomics,
    },
)
norms(
    "r_cubed_inside_p",
    BACKWARD,
    "Each term of P carries r³/D, with r³ as r/(mean + eps), and x·P is fused into dx.",
    WORST_RSQRT,
    backward={
        "P": lambda c: c.sum(c.x * c.w * c.dy * (c.r / c.radicand / c.D), 1),
        "y": lambda c: fma(-c.x, c.P, c.r * c.weighted),
    },
)
norms(
    "r_last",
    BACKWARD,
    "P's terms are (x·dy)·gamma, dx is r·gamma·dy − (x·P/D)·(r·r·r) with the first product fused,"
    " and rsqrt is 2 ulp off in the direction of the sum's error.",
    WORST_RSQRT,
    backward={
        "P": lambda c: c.sum(c.x * c.dy * c.w, 1),
        "y": lambda c: fma(c.weighted, c.r, -(c.x * c.P / c.D) * (c.r * c.r * c.r)),
    },
)
norms(
    "divide_for_every_r",
    BACKWARD + STRIDED,
    "Each factor r is a division by the rms, of x·gamma or of gamma in the forward op.",
    {"sum": using(sequential), "rms": lambda c: np.sqrt(c.radicand), **BY_INVERSE},
    {"product": by_column(lambda c: c.x * c.w / c.rms, lambda c: c.x * (c.w / c.rms))},
    {
        "y": lambda c: c.w / c.rms * c.dy - c.x / c.rms * (c.mean_P / c.rms / c.rms),
        "terms": lambda c: c.dy * c.x / c.rms,
    },
)
norms(
    "fused_sums",
    BACKWARD + VECTOR,
    "Products are fused into the sums, the forward op is one fused x·(r·gamma) + beta, and dx is"
    " r·(gamma·dy − x·c) with x·c fused and c = P/(D·(mean + eps)).",
    {"total": lambda c: fused_pairs(c.x, c.x, 1)},
    {"y": lambda c: fma(c.x, c.r * c.w, c.shift)},
    {
        "P": lambda c: fused_pairs(c.x * c.w, c.dy, 1),
        "y": lambda c: c.r * fma(-c.x, c.P / (c.radicand * c.D), c.weighted),
        "gradient": lambda c: fused_pairs(c.dy, c.normed, 0)[0],
    },
)
legal(
    "fp64_rounded_twice",
    MODULATE + BACKWARD + STRIDED,
    "All arithmetic is FP64, and every narrower result passes through FP32.",
    compute=lambda c: FP64,
    narrow=using(through_fp32),
)
legal(
    "results_flushed",
    AXPBY + FORWARD + BACKWARD,
    "The sum of squares is FP64, and subnormal FP32 and BF16 results are stored as zero.",
    mean=lambda c: np.square(wider(c.x)).mean(1, keepdims=True).astype(c.compute),
    narrow=using(flushing),
)
