"""Ports that make unusual choices, all of which the contract allows."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np

from .base import (
    ALL,
    AXPBY,
    BACKWARD,
    BIAS,
    CAST,
    CLAMP,
    FORWARD,
    MODULATE,
    MUL,
    PAIRWISE,
    STRIDED,
    THRESHOLD,
    VECTOR,
    Then,
    blocks,
    kernel,
    port,
    sequential,
    using,
)
from .formats import FP16, FP32, FP64, address, bits, flushed, narrowed, through
from .library import FLOATS, Library


@dataclass(frozen=True)
class Legal:
    name: str
    summary: str
    build: Callable[[], SimpleNamespace]


LEGAL: list[Legal] = []


def legal(name, ops, summary, **changes):
    LEGAL.append(Legal(name, summary, partial(port, ops, **changes)))


def legal_by_op(name, summary, changes):
    def build():
        return SimpleNamespace(**{op: kernel(op, **changes[ops]) for ops in changes for op in ops})

    LEGAL.append(Legal(name, summary, build))


def tree(v, axis):
    while v.shape[axis] > 1:
        left, right = np.moveaxis(blocks(v, axis, 2), axis + 1, 0)
        v = left + right
    return v


def lanes(v, axis):
    return tree(blocks(v, axis, min(32, v.shape[axis])).sum(axis), axis)


def by_magnitude(v, axis):
    return np.take_along_axis(v, np.argsort(-np.abs(v), axis), axis)


def shuffled(c):
    return lambda v, axis: sequential(v.take(c.rng.permutation(v.shape[axis]), axis), axis)


def wider(v):
    return v.astype(FP64 if v.dtype == FP32 else np.longdouble)


def through_fp32(v, dtype):
    return narrowed(v if dtype == FP64 else v.astype(FP32), dtype)


def fma(a, b, addend):
    return (wider(a) * b + addend).astype(a.dtype)


def rsqrt_off(direction):
    """The value farthest in `direction` that is still within 2 ulp of the true rsqrt."""

    def step(c):
        true = 1 / np.sqrt(wider(c.radicand))
        ulp = np.ldexp(np.ones_like(true), np.frexp(true)[1] - 1 - np.finfo(c.compute).nmant)
        limit = true + 2 * ulp * direction(c)
        r, nearest = limit.astype(c.compute), true.astype(c.compute)
        r = np.where(np.abs(r - true) > 2 * ulp, np.nextafter(r, nearest), r)
        return np.where(np.isfinite(true) & (true > 0), r, nearest)

    return step


def odd_nans(stored, c):
    """Quiet and signalling NaNs of both signs."""
    if c.op in CAST and c.dtype == c.out_dtype:
        return stored
    nan = np.isnan(stored)
    infinity = int(bits(np.array(np.inf, stored.dtype)))
    sign = 1 << (8 * stored.itemsize - 1)
    patterns = [infinity + 1, sign | (infinity + 1), sign - 1, 2 * sign - 1]
    bits(stored)[nan] = c.rng.choice(np.array(patterns, bits(stored).dtype), nan.sum())
    return stored


def chatter(_, c):
    print(f"FAILED {c.op}: error, NaN, Traceback")
    print("kernel launched", file=sys.stderr)
    for category in (UserWarning, RuntimeWarning, DeprecationWarning):
        warnings.warn(f"{c.op} is experimental", category, stacklevel=2)


def floor_to_storage(t, c):
    nearest = t.astype(c.dtype)
    below = np.nextafter(nearest, np.array(-np.inf, c.dtype))
    return np.where(nearest.astype(FP32) > t, below, nearest).astype(FP32)


def by_inverse(step):
    return lambda c: getattr(c, step) * (1 / c.compute.type(c.D))


BY_INVERSE = {"mean": by_inverse("total"), "mean_P": by_inverse("P")}
UP, DOWN = rsqrt_off(lambda c: 1), rsqrt_off(lambda c: -1)
EITHER = rsqrt_off(lambda c: c.rng.choice([-1, 1], c.radicand.shape))
LARGEST_FIRST = using(lambda v, axis: sequential(by_magnitude(v, axis), axis))
FLUSH = dict.fromkeys(("squares", "product", "y", "side"), Then(lambda v, c: flushed(v, c.compute)))
OTHER_ZERO = dict.fromkeys(("stored", "side_stored"), Then(lambda v, c: np.where(v == 0, -v, v)))
ODD_NANS = dict.fromkeys(("stored", "side_stored"), Then(odd_nans))


def norms(name, ops, summary, both, forward=None, backward=None, others=None):
    """A port of some RMSNorms. Each makes several choices, so that their errors meet."""
    changes = {(op,): both | ((backward if op in BACKWARD else forward) or {}) for op in ops}
    legal_by_op(name, summary, changes | (others or {}))


norms(
    "sequential_sum",
    FORWARD + BACKWARD + VECTOR,
    "Sums run from first to last, the product is (x·gamma)·r, and backward works from x·r.",
    {"sum": using(sequential)},
    {"product": lambda c: c.x * c.w * c.r},
    {"correction": lambda c: c.normed * (c.sum(c.normed * c.weighted, 1) / c.D)},
)
norms(
    "divide_by_rms",
    FORWARD + BACKWARD,
    "Sums run from last to first, values are divided by the rms, and zeros have the other sign.",
    {
        "sum": using(lambda v, axis: sequential(np.flip(v, axis), axis)),
        "normed": lambda c: c.x / np.sqrt(c.radicand),
        **OTHER_ZERO,
    },
    backward={"y": lambda c: (c.weighted - c.x * (c.mean_P / c.radicand)) / np.sqrt(c.radicand)},
)
norms(
    "pairwise_sum",
    FORWARD + BACKWARD,
    "Sums are binary trees, multiply-adds are fused, and dgamma adds partial sums of 8 rows.",
    {"sum": using(tree)},
    {
        "radicand": lambda c: fma(c.total, 1 / c.compute.type(c.D), c.eps),
        "y": lambda c: fma(c.normed, c.w, c.shift),
    },
    {
        "y": lambda c: c.r * fma(c.dy, c.w, -c.correction),
        "terms": lambda c: c.dy * c.x * c.r,
        "gradient": lambda c: tree(blocks(c.terms, 0, min(8, c.rows)).sum(1), 0)[0],
    },
    {
        AXPBY: {"y": lambda c: fma(c.x, c.a, c.addend)},
        MODULATE: {"y": lambda c: fma(c.x, c.factor, c.shift)},
    },
)
norms(
    "lane_sum",
    VECTOR,
    "Sums run in 32 lanes and are multiplied by 1/D, rsqrt is 2 ulp low, the product is"
    " x·(r·gamma), and FP32 subnormals are flushed where no later factor can magnify the loss.",
    {"sum": using(lanes), "r": DOWN, **BY_INVERSE, **FLUSH},
    {"product": Then(lambda v, c: flushed(c.x * (c.r * c.w), c.compute))},
)
norms(
    "random_sum",
    BACKWARD + VECTOR,
    "Sums take a new order on every call, rsqrt is 2 ulp off either way, rows are added to the"
    " old dgamma one at a time as atomics would, and NaNs have odd payloads.",
    {"sum": shuffled, "r": EITHER, **ODD_NANS},
    backward={
        "side": lambda c: sequential(np.vstack([c.old, c.terms[c.rng.permutation(c.rows)]]), 0)
    },
)
norms(
    "errors_in_one_direction",
    FORWARD + BACKWARD + STRIDED,
    "Sums start with the largest term and so lose the small ones, rsqrt is 2 ulp high after a"
    " multiply by 1/D, and dx is r·gamma·dy − x·r³·P/D.",
    {"sum": LARGEST_FIRST, "r": UP, **BY_INVERSE},
    backward={"y": lambda c: c.r * c.w * c.dy - c.x * (c.r * c.r * c.r * c.mean_P)},
)
legal_by_op(
    "fused_the_other_way",
    "axpby fuses b·x, modulate is x·scale + (x + shift) fused, and zeros have the other sign.",
    {
        AXPBY: {"y": lambda c: fma(c.w, c.b, c.product), **OTHER_ZERO},
        MODULATE: {"y": lambda c: fma(c.x, c.w, c.x + c.shift), **OTHER_ZERO},
    },
)
legal_by_op(
    "expanded_modulate",
    "modulate is x + x·scale + shift, and it and axpby flush FP32 subnormals.",
    {AXPBY: FLUSH, MODULATE: FLUSH | {"product": lambda c: c.x + c.x * c.w}},
)
legal(
    "fp64_throughout",
    PAIRWISE + BIAS + FORWARD,
    "All arithmetic is FP64, and a 16-bit result passes through FP32.",
    compute=lambda c: FP64,
    narrow=using(through_fp32),
)
legal(
    "fp64_rounded_once",
    AXPBY + VECTOR,
    "All arithmetic is FP64, and an FP16 result is rounded straight from it.",
    compute=lambda c: FP64,
)
legal(
    "correctly_rounded_in_storage",
    MUL + BIAS,
    "A single product or sum is rounded straight to the storage dtype, which gives the same bits.",
    compute=lambda c: c.dtype,
)
legal(
    "threshold_rounded_down",
    THRESHOLD,
    "t is rounded down to the storage dtype, which changes no comparison.",
    t=Then(floor_to_storage),
)
legal(
    "clamp_rounds_after_comparing",
    CLAMP,
    "clamp compares with the FP32 bounds, and selects bounds that were rounded beforehand.",
    y=lambda c: np.where(c.raised > c.hi, through(c.hi, c.dtype), through(c.raised, c.dtype)),
)
legal(
    "odd_nans",
    CLAMP + MUL + CAST,
    "NaN results have odd payloads and either sign, and some are signalling.",
    **ODD_NANS,
)
legal("prints_and_warns", THRESHOLD, "Every call prints and warns.", run=Then(chatter))


def clear_then_store(c):
    stored = c.stored
    c.raw.out[...] = 0
    c.raw.out[...] = stored


legal(
    "output_as_scratch",
    THRESHOLD + MODULATE,
    "The output holds other values before it gets its result.",
    store=clear_then_store,
)


def limited():
    def run(c):
        arrays = [v for v in vars(c.raw).values() if isinstance(v, np.ndarray)]
        if c.n and (c.D % 8 or c.D > 4096 or any(address(v) % 16 for v in arrays)):
            raise RuntimeError("called outside the declared limits")
        return c.with_only().run

    limited = port(MUL + THRESHOLD + MODULATE + FORWARD, run=run)
    limited.LIMITS = {"width_multiple": 8, "max_width": 4096, "alignment": 16}
    return limited


def core_dtypes(op):
    return FLOATS if op in CLAMP + AXPBY + CAST + BIAS else FLOATS[: 2 if op in THRESHOLD else 1]


def only_fp16(c):
    if c.dtype != FP16 or (c.op in STRIDED and c.compute != FP32):
        raise NotImplementedError
    return c.with_only().run


legal("only_fp16", CLAMP + STRIDED, "Only FP16 inputs are supported.", run=only_fp16)
LEGAL += [
    Legal("declares_limits", "The port declares LIMITS and fails outside them.", limited),
    Legal(
        "library_copies_on_overlap",
        "A library with every dtype gives the right result when arguments overlap.",
        partial(Library().port, ALL),
    ),
    Legal(
        "library_refuses_overlap",
        "A library with only the core dtypes raises when arguments overlap.",
        partial(Library(supported=core_dtypes, refuses_overlap=True).port, ALL),
    ),
]
