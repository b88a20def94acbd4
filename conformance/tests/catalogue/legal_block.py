"""Legal ports of the transformer ops and of the conventions, at the edge of what is allowed."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from .base import BACKWARD, FORWARD, Then, blocks, port, sequential, using
from .block import (
    ADD_NORM,
    ATTENTION,
    BLOCK,
    BLOCK_NORMS,
    GELU,
    GELU_TANH,
    GELUS,
    LAYER_NORM,
    LINEAR,
    QUANTIZE,
    ROPE,
    SILU,
    SOFTMAXES,
    by_head,
    erf,
    finite_or_zero,
    partial_products,
    tiled,
)
from .block_library import BlockLibrary
from .faults.kinds import IN_STORAGE, when
from .formats import FP32, FP64, flushed, significand, through, toward_zero
from .legal import (
    BY_INVERSE,
    DOWN,
    LARGEST_FIRST,
    LEGAL,
    OTHER_ZERO,
    UP,
    Legal,
    fma,
    through_fp32,
    tree,
    wider,
)
from .legal_edges import flushing

LOG2E = FP32.type(np.log2(np.e))


def unless_huge(follows="", **changes):
    """Calls of many rows have the bounds of calls of few, and would take these ports minutes."""

    def affordable(c):
        scores = c.H * c.Lq * c.length if c.op in ATTENTION else 0
        return max(scores, c.n, c.raw.x.size, getattr(c.raw, "w", c.raw.x).size) < 300_000

    return {"follows": follows, **when(affordable, **changes)}


def legal(name, summary, changes):
    """`changes` holds, for some ops at a time, their steps and the conventions that they follow."""

    def build():
        parts = [vars(port(ops, **unless_huge(**changes[ops]))) for ops in changes]
        declared = {
            op: names for part in parts for op, names in part.pop("CONVENTIONS", {}).items()
        }
        functions = {op: function for part in parts for op, function in part.items()}
        return SimpleNamespace(**functions, CONVENTIONS=declared)

    LEGAL.append(Legal(name, summary, build))


def off(true, error):
    """The FP32 value that is farthest towards `true + error` and not beyond it."""
    nearest, far = true.astype(FP32), (true + error).astype(FP32)
    far = np.where(np.abs(far - true) > np.abs(error), np.nextafter(far, nearest), far)
    return np.where(np.isfinite(nearest) & np.isfinite(far), far, nearest)


def ulps(true):
    return np.where(np.abs(true) < 2.0**-126, 0, np.ldexp(1.0, np.frexp(true)[1] - 24))


def exp_off(direction, relative=None):
    """exp at its limit, on the side that `direction` of its operand gives."""

    def exp(v):
        true = np.exp(wider(v))
        error = (3 + 2 * np.abs(v)) * ulps(true) if relative is None else relative * true
        return flushed(off(true, error * direction(v)), FP32)

    return using(exp)


def division_off(sign):
    return using(lambda a, b: off(true := wider(a) / b, sign * 2.5 * ulps(true)))


def greatest_apart(sign):
    return lambda v: np.where(v == 0, sign, -sign)


def log_off(sign):
    return lambda c: off(true := np.log(wider(c.total)), sign * np.maximum(3 * ulps(true), 2**-21))


def curve_off(error):
    return lambda c: off((erf if c.op in GELU else np.tanh)(wider(c.inner)), error)


def fast_exp(v):
    return flushed(np.exp2(v * LOG2E), FP32)


def polynomial_erf(c):
    """Abramowitz and Stegun's 7.1.26."""
    t = 1 / (1 + 0.3275911 * np.abs(c.inner))
    series = 0
    for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    return np.copysign(1 - series * fast_exp(-c.inner * c.inner), c.inner)


def stretches(length, most=48):
    """As many stretches of an axis as a Python loop can afford."""
    size = -(-length // most)
    return [slice(start, start + size) for start in range(0, length, size)]


def online(c):
    """The running sum and, in attention, the running weighted values."""
    peak, total, weighted = np.full_like(c.scores[..., :1], -np.inf), 0, 0
    for part in stretches(c.length, 48 if c.op in SOFTMAXES else 12):
        scores = c.scores[..., part]
        new = np.maximum(peak, scores.max(-1, keepdims=True))
        carry = np.where(new == peak, 1, c.exp(peak - finite_or_zero(new)))
        exps = c.exp(scores - finite_or_zero(new))
        if c.op in ATTENTION:
            weights = through(exps, c.dtype)
            weighted = weighted * carry + by_head(c, weights, c.v[:, part], c.group)
            exps = weights if c.sums_rounded else exps
        peak, total = new, total * carry + exps.sum(-1, keepdims=True)
    return total, weighted


def welford(c):
    """The mean and the sum of squares: in lanes, element by element, and then merged in pairs."""
    lanes = -(-c.D // 64)
    x, present = blocks(c.x, 1, lanes), blocks(np.ones((1, c.D), FP32), 1, lanes)
    count, mean, squares = (np.zeros_like(v[:, 0]) for v in (present, x, x))
    for step in range(x.shape[1]):
        count = count + present[:, step]
        delta = np.where(present[:, step] > 0, x[:, step] - mean, 0)
        mean = mean + delta * (1 / count)
        squares = squares + delta * (x[:, step] - mean)
    while count.shape[1] > 1:
        (n, m), (a, b), (p, q) = (
            np.moveaxis(blocks(v, 1, 2), 2, 0) for v in (count, mean, squares)
        )
        count, delta = n + m, np.where(m > 0, b - a, 0)
        mean, squares = a + delta * (m / count), p + q + delta * delta * (n * m / count)
    return mean, squares


def matrix_unit(a, b):
    """Sums a stretch of products exactly, and truncates both that and the running sum."""
    total = 0
    for part in stretches(len(b), 48 if len(a) * b.shape[1] < 2**12 else 3):
        term = toward_zero(wider(a[:, part]) @ wider(b[part]), FP32)
        total = toward_zero(wider(term) + total, FP32)
    return total


def in_order(a, b):
    return sum(
        a[:, part] @ b[part] for part in stretches(len(b), 48 if len(a) * b.shape[1] < 2**12 else 3)
    )


def on_matrix_unit(c):
    return np.matmul if c.dtype == FP32 else matrix_unit


def cut(rounding):
    return Then(lambda v, c: significand(v, 11, rounding))


def rounded_eagerly(c):
    return through(
        by_head(c, through(c.x * c.scale, c.dtype), c.k.swapaxes(1, 2), c.group), c.dtype
    )


FAST = {"exp": using(fast_exp), "divide": using(lambda a, b: a * flushed(1 / b, FP32))}
ONLINE = {"online": online, "total": lambda c: c.online[0], "weighted": lambda c: c.online[1]}
FLASH = ONLINE | FAST | {"matmul": on_matrix_unit}
WELFORD = {"both": welford, "centre": lambda c: c.both[0], "total": lambda c: c.both[1]}
NORMALISED_FIRST = {
    "weights": lambda c: through(c.divide(c.exps, c.total), c.dtype),
    "quotient": lambda c: c.weighted,
}
IN_BASE_2 = {
    "scaled": lambda c: c.dots * (c.scale * LOG2E),
    "mask": Then(lambda v, c: np.where(np.isinf(v), v, np.clip(v * LOG2E, -3e38, 3e38))),
    "exp": using(lambda v: flushed(np.exp2(v), FP32)),
}
BOUNDED = tuple(op for op in BLOCK if op not in QUANTIZE)


def at_the_limits(sign):
    exp = {"exp": exp_off(greatest_apart(sign)), "divide": division_off(sign)}
    sums = {"sum": LARGEST_FIRST if sign > 0 else using(sequential)}
    return {
        SOFTMAXES: exp | sums | {"log_total": log_off(sign)},
        ATTENTION: exp | {"matmul": using(in_order), "weights": IN_STORAGE},
        BLOCK_NORMS: sums | BY_INVERSE | {"r": UP if sign > 0 else DOWN},
        GELUS: {"curve": curve_off(sign * 2.0**-19)},
        SILU: exp,
    }


def approximate(sign):
    exp = {"follows": "approximate", "exp": exp_off(greatest_apart(sign), 2.0**-13)}
    return {
        SOFTMAXES + SILU + ATTENTION: exp
        | (ONLINE | {"sums_rounded": lambda c: False} if sign < 0 else {}),
        GELU_TANH: {"follows": "approximate", "curve": curve_off(sign * 2.0**-11)},
    }


legal(
    "block_in_fp64",
    "All arithmetic is FP64, and subnormal FP32 and BF16 results are stored as zero.",
    {
        tuple(op for op in BOUNDED if op not in ADD_NORM): {
            "compute": lambda c: FP64,
            "narrow": using(lambda v, dtype: flushing(v.astype(FP32), dtype)),
        },
        ADD_NORM: {"compute": lambda c: FP64, "narrow": using(through_fp32)},
    },
)
legal(
    "block_errors_upwards",
    "exp, log, erf, tanh, rsqrt and divisions are as far off as they may be, and sums start with"
    " the largest term.",
    at_the_limits(1),
)
legal(
    "block_errors_downwards",
    "Each function is as far off as it may be the other way, and sums run from first to last.",
    at_the_limits(-1),
)
legal(
    "block_as_on_a_gpu",
    "Softmax is online with exp2 and a reciprocal, LayerNorm is Welford's, erf is a polynomial,"
    " tanh comes from exp, products are fused, matrix units truncate, and attention rounds its"
    " weights but not their sum.",
    {
        SOFTMAXES: ONLINE | FAST,
        LAYER_NORM: WELFORD | {"y": lambda c: fma(c.normed, c.w, c.shift)},
        ADD_NORM: {"sum": using(tree), "product": lambda c: c.read * (c.r * c.w)},
        GELU: {"curve": polynomial_erf, "y": lambda c: fma(c.x / 2, c.curve, c.x / 2)},
        GELU_TANH: {
            "inner": lambda c: c.x * (c.slope + c.slope * c.cubic * c.x * c.x),
            "curve": lambda c: 1 - 2 / (fast_exp(2 * c.inner) + 1),
        },
        SILU: FAST,
        ROPE: {
            "new_a": lambda c: fma(-c.b, c.sin, c.a_cos),
            "new_b": lambda c: fma(c.b, c.cos, c.a * c.sin),
        },
        LINEAR: {"matmul": on_matrix_unit},
        ATTENTION: FLASH | IN_BASE_2 | {"sums_rounded": lambda c: False},
    },
)
legal(
    "block_in_splits",
    "Softmax and K are split and merged, the bias comes first, LayerNorm is x·a + b, GELU is"
    " x·sigmoid, SiLU takes exp(−|x|), attention sums its rounded weights, and zeros have the"
    " other sign.",
    {
        SOFTMAXES: tiled(lambda c: -(-c.D // 7), split=True) | FAST | OTHER_ZERO,
        LAYER_NORM: {
            "a": lambda c: c.r * c.w,
            "y": lambda c: c.x * c.a + (c.shift - c.centre * c.a),
        },
        GELU_TANH: {"y": lambda c: c.x / (1 + fast_exp(-2 * c.inner))},
        SILU: {
            "exps": lambda c: fast_exp(-np.abs(c.x)),
            "y": lambda c: c.x * c.w * (np.where(c.x < 0, c.exps, 1) / (1 + c.exps)),
        },
        LINEAR: {
            "y": lambda c: sum(partial_products(c, c.x, c.w.T, -(-c.K // 3))[::-1], c.shift),
            **OTHER_ZERO,
        },
        ATTENTION: FLASH | {"sums_rounded": lambda c: True},
    },
)
legal(
    "block_at_the_limits_online",
    "An online softmax rescales with an exp at its limit, Welford's method meets an rsqrt at its"
    " own, and linear sums in order.",
    {
        SOFTMAXES + ATTENTION: ONLINE
        | {"exp": exp_off(lambda v: 1), "sums_rounded": lambda c: True},
        LAYER_NORM: WELFORD | {"r": UP},
        LINEAR: {"matmul": using(in_order)},
    },
)
legal(
    "attention_normalises_first",
    "q is scaled first in FP32, and the weights are divided by their sum and then rounded.",
    {
        ATTENTION: NORMALISED_FIRST
        | {"x": Then(lambda v, c: v * c.scale), "scaled": lambda c: c.dots},
    },
)
legal(
    "as_llama",
    "It rounds where eager model code does: before gamma, the residual, SiLU, and the scores at"
    " each step.",
    {
        FORWARD: {"follows": "round_before_gamma", "r": UP, "sum": using(sequential)},
        LAYER_NORM: {"follows": "round_before_gamma", "product": IN_STORAGE, **WELFORD},
        ADD_NORM: {"follows": "round_before_gamma round_residual", "r": DOWN},
        SILU: {"follows": "round_activation", "exp": exp_off(lambda v: 1)},
        ATTENTION: NORMALISED_FIRST
        | {
            "follows": "round_scores top_left",
            "dots": IN_STORAGE,
            "scaled": IN_STORAGE,
            "biased": IN_STORAGE,
        },
        QUANTIZE: {"follows": "reciprocal_scale"},
    },
)
legal(
    "as_gemma",
    "The gain is 1 + gamma, multiplied out or not, attention rounds its scaled q, and FP8 does"
    " not saturate.",
    {
        FORWARD: {"follows": "one_plus_gamma", "product": lambda c: c.normed + c.normed * c.w},
        LAYER_NORM: {"follows": "one_plus_gamma round_before_gamma", "r": DOWN},
        ADD_NORM: {"follows": "one_plus_gamma round_residual", "r": UP},
        ATTENTION: {"follows": "round_scores", "scaled": rounded_eagerly, "biased": IN_STORAGE},
        QUANTIZE: {"follows": "no_saturation"},
    },
)
legal(
    "with_fp32_weights",
    "The vectors are FP32, alone and with every other convention, and FP8 takes both of its own.",
    {
        BACKWARD + LAYER_NORM: {"follows": "fp32_weights", "r": UP},
        FORWARD: {"follows": "fp32_weights round_before_gamma one_plus_gamma"},
        ADD_NORM: {"follows": "fp32_weights round_before_gamma one_plus_gamma round_residual"},
        QUANTIZE: {"follows": "reciprocal_scale no_saturation"},
    },
)
for name, rounding in (("rounded", np.rint), ("cut", np.trunc)):
    TF32 = {"follows": "tf32", "matmul": using(matrix_unit)}
    legal(
        f"tf32_{name}",
        f"Each operand of a product is {name} to 11 bits, and sums truncate.",
        {
            LINEAR: TF32 | dict.fromkeys(("x", "w"), cut(rounding)),
            ATTENTION: TF32 | dict.fromkeys(("x", "k", "v", "weights"), cut(rounding)),
        },
    )
legal("approximate_upwards", "exp is 2⁻¹³ off and tanh 2⁻¹¹.", approximate(1))
legal(
    "approximate_downwards",
    "exp is 2⁻¹³ off and tanh 2⁻¹¹, the other way, and the softmax is online.",
    approximate(-1),
)
LEGAL.append(
    Legal(
        "block_library",
        "A library of the transformer ops, in plain FP32.",
        partial(BlockLibrary().port, BLOCK),
    )
)
