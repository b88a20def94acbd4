"""The transformer ops, as steps of the port in `base`.

`row`, `column`, `index`, `n` and `D` are those of the output, and a column runs along its last
axis. Softmax and attention share the steps from `scores` to `total`.
"""

import math

import numpy as np

from . import base
from .base import NORM, along, blocks, load, rounded_under
from .formats import FP32, largest

ARGUMENTS = {
    "softmax": "x y:out",
    "log_softmax": "x y:out",
    "layer_norm": "x gamma:w beta:shift eps y:out",
    "add_rms_norm": "x residual:side gamma:w eps y:out",
    "gelu": "x y:out",
    "gelu_tanh": "x y:out",
    "silu_and_mul": "gate:x up:w y:out",
    "rope": "x cos sin positions interleaved y:out",
    "linear": "x weight:w bias:shift y:out",
    "attention": "q:x k v mask scale causal y:out",
    "quantize_fp8": "x scale y:out",
}
BLOCK = tuple(ARGUMENTS)
SOFTMAX, LOG_SOFTMAX, LAYER_NORM, ADD_NORM, GELU, GELU_TANH = ((op,) for op in BLOCK[:6])
SILU, ROPE, LINEAR, ATTENTION, QUANTIZE = ((op,) for op in BLOCK[6:])
SOFTMAXES = SOFTMAX + LOG_SOFTMAX
BLOCK_NORMS = LAYER_NORM + ADD_NORM
GELUS = GELU + GELU_TANH
ACTIVATIONS = GELUS + SILU
ELEMENTWISE = ACTIVATIONS + QUANTIZE
IN_PLACE = SOFTMAXES + BLOCK_NORMS + ACTIVATIONS + ROPE

OUTPUT = {
    "flat": lambda c: c.op in ELEMENTWISE,
    "n": lambda c: c.raw.out.size,
    "D": lambda c: c.raw.out.shape[-1],
    "column": lambda c: along(c, -1),
    "index": lambda c: np.arange(c.n, dtype=np.int32).reshape(c.raw.out.shape),
    "exp": lambda c: np.exp,
    "divide": lambda c: np.divide,
    "matmul": lambda c: np.matmul,
}
EXPONENTIALS = {
    "scores": lambda c: c.x,
    "length": lambda c: c.scores.shape[-1],
    "key": lambda c: np.arange(c.length),
    "candidates": lambda c: c.scores,
    "peak": lambda c: c.candidates.max(-1, keepdims=True),
    "shifted": lambda c: c.scores - c.peak,
    "exps": lambda c: c.exp(c.shifted),
    "summands": lambda c: c.exps,
    "total": lambda c: c.sum(c.summands, c.scores.ndim - 1),
    # For the kernels that `tiled` makes.
    "tile_peaks": lambda c: np.maximum.reduceat(c.scores, np.arange(0, c.length, c.tile), -1),
    "running": lambda c: np.maximum.accumulate(c.tile_peaks, -1),
    "subtracted": lambda c: finite_or_zero(c.running),
    "local": lambda c: c.exp(c.scores - spread(c.subtracted, c)),
    "carry": lambda c: c.exp(c.running - c.peak),
}


KNOTS = np.arange(-6 * 4096, 6 * 4096 + 1) / 4096
ERFS, SLOPES = np.vectorize(math.erf)(KNOTS), 2 / math.sqrt(math.pi) * np.exp(-KNOTS * KNOTS)


def erf(v):
    """NumPy has none. Two terms of the series about the nearest knot are within 10⁻¹²."""
    x = np.clip(v, -6, 6).astype(float)
    at = np.rint(x * 4096 + 6 * 4096).astype(np.intp).clip(0, len(KNOTS) - 1)
    step = x - (knot := KNOTS[at])
    return (ERFS[at] + SLOPES[at] * step * (1 - knot * step)).astype(v.dtype)


def finite_or_zero(peak):
    return np.where(peak == -np.inf, 0, peak)


def spread(per_tile, c):
    return per_tile.take(c.key // c.tile, -1)


def tiled(tile, split=False):
    """A softmax in tiles, each less its own maximum if `split`, and else the running one."""
    changes = {
        "tile": tile if callable(tile) else lambda c: tile,
        "exps": lambda c: c.local * spread(c.carry, c),
    }
    return changes | ({"running": lambda c: c.tile_peaks} if split else {})


def rotated(c):
    y = c.passed.copy()
    y[..., c.first], y[..., c.second] = c.new_a, c.new_b
    return y


def by_head(c, left, right, group):
    return np.stack([c.matmul(rows, right[g]) for rows, g in zip(left, group, strict=True)])


def visible(c):
    allowed = c.in_sight if c.raw.causal else np.True_
    return allowed if c.raw.mask is None else allowed & (c.mask != -np.inf)


def saturated(c):
    most = largest(c.out_dtype)
    return c.quotient if "no_saturation" in c.raw.follows else np.clip(c.quotient, -most, most)


def partial_products(c, a, b, size):
    """a·b over each stretch of `size` along K, stacked on the first axis."""
    return c.matmul(blocks(a, 1, size).swapaxes(0, 1), blocks(b, 0, size))


STEPS = {
    "softmax": EXPONENTIALS | {"y": lambda c: c.divide(c.exps, c.total)},
    "log_softmax": EXPONENTIALS
    | {"log_total": lambda c: np.log(c.total), "y": lambda c: c.shifted - c.log_total},
    "layer_norm": NORM
    | {
        "addends": lambda c: c.x,
        "centre": lambda c: c.sum(c.addends, 1) / c.D,
        "centred": lambda c: c.x - c.centre,
        "squares": lambda c: c.centred * c.centred,
        "normed": lambda c: c.centred * c.r,
    },
    "add_rms_norm": NORM
    | {
        "s": lambda c: c.x + c.old,
        "read": lambda c: rounded_under("round_residual", c.s, c),
        "squares": lambda c: c.read * c.read,
        "normed": lambda c: c.read * c.r,
        "side": lambda c: c.s,
    },
    "gelu": {
        "inner": lambda c: c.x * c.compute.type(0.5**0.5),
        "curve": lambda c: erf(c.inner),
        "y": lambda c: c.x / 2 * (1 + c.curve),
    },
    "gelu_tanh": {
        "cubic": lambda c: 0.044715,
        "slope": lambda c: (2 / np.pi) ** 0.5,
        "cube": lambda c: c.x * c.x * c.x,
        "inner": lambda c: c.slope * (c.x + c.cubic * c.cube),
        "curve": lambda c: np.tanh(c.inner),
        "y": lambda c: c.x / 2 * (1 + c.curve),
    },
    "silu_and_mul": {
        "inner": lambda c: c.x,
        "exps": lambda c: c.exp(-c.inner),
        "silu": lambda c: c.divide(c.x, 1 + c.exps),
        "y": lambda c: rounded_under("round_activation", c.silu, c) * c.w,
    },
    "rope": {
        "H": lambda c: c.raw.cos.shape[1],
        "head": lambda c: along(c, 1),
        "heads": lambda c: c.raw.x.shape[1],
        "positions": lambda c: c.raw.positions,
        "interleaved": lambda c: c.raw.interleaved,
        "cos": lambda c: c.raw.cos[c.positions, None].astype(c.compute),
        "sin": lambda c: c.raw.sin[c.positions, None].astype(c.compute),
        "first": lambda c: slice(0, 2 * c.H, 2) if c.interleaved else slice(c.H),
        "second": lambda c: slice(1, 2 * c.H, 2) if c.interleaved else slice(c.H, 2 * c.H),
        "a": lambda c: c.x[..., c.first],
        "b": lambda c: c.x[..., c.second],
        "a_cos": lambda c: c.a * c.cos,
        "new_a": lambda c: c.a_cos - c.b * c.sin,
        "new_b": lambda c: c.b * c.cos + c.a * c.sin,
        "passed": lambda c: c.x,
        "y": rotated,
    },
    "linear": {
        "M": lambda c: c.rows,
        "N": lambda c: c.D,
        "K": lambda c: c.raw.x.shape[1],
        "k": lambda c: np.arange(c.K),
        "product": lambda c: c.matmul(c.x, c.w.T),
        "y": lambda c: c.product + c.shift,
    },
    "attention": EXPONENTIALS
    | {name: load(name) for name in ("k", "v", "mask", "scale")}
    | {
        "H": lambda c: c.rows,
        "G": lambda c: len(c.raw.k),
        "Lq": lambda c: c.raw.x.shape[1],
        "length": lambda c: c.raw.k.shape[1],
        "query": lambda c: np.arange(c.Lq)[:, None],
        "group": lambda c: np.arange(c.H) // (c.H // c.G),
        "v_group": lambda c: c.group,
        "dots": lambda c: by_head(c, c.x, c.k.swapaxes(1, 2), c.group),
        "scaled": lambda c: c.dots * c.scale,
        "biased": lambda c: c.scaled if c.raw.mask is None else c.scaled + c.mask,
        "diagonal": lambda c: 0 if "top_left" in c.raw.follows else c.length - c.Lq,
        "in_sight": lambda c: c.key <= c.query + c.diagonal,
        "visible": visible,
        "scores": lambda c: np.where(c.visible, c.biased, -np.inf),
        "peak": lambda c: finite_or_zero(c.candidates.max(-1, keepdims=True)),
        "weights": lambda c: c.exps,
        "weighted": lambda c: by_head(c, c.weights, c.v, c.v_group),
        "quotient": lambda c: c.divide(c.weighted, c.total),
        "y": lambda c: np.where(c.total == 0, 0, c.quotient),
    },
    "quantize_fp8": {
        "scale": lambda c: FP32.type(c.raw.scale),
        "quotient": lambda c: (
            c.x * (1 / c.scale) if "reciprocal_scale" in c.raw.follows else c.x / c.scale
        ),
        "y": saturated,
    },
}

base.ROLES |= {op: base.roles(words) for op, words in ARGUMENTS.items()}
base.STEPS |= {op: OUTPUT | steps for op, steps in STEPS.items()}
