"""Legal ports that follow published kernels step by step, with the limits that those have."""

from types import SimpleNamespace

import numpy as np

from .base import blocks
from .block import finite_or_zero
from .formats import FP32, flushed, through
from .legal import LEGAL, Legal, fma
from .legal_block import LOG2E, stretches

LN2 = FP32.type(np.log(2))


def exp2(v):
    return flushed(np.exp2(v), FP32)


def flash(q, k, v, hidden, bias, scale, dtype, slack):
    """The normalised result and the logsumexp of some keys. The maximum is of the unscaled scores,
    one multiply-add scales and subtracts, and the maximum rises only by more than `slack` bits."""
    if bias is None and scale > 0:
        scores, factor = q @ k.swapaxes(1, 2), scale * LOG2E
    else:
        scores, factor = q @ k.swapaxes(1, 2) * scale + (0 if bias is None else bias), LOG2E
    scores = np.where(hidden, -np.inf, scores)
    peak, total, weighted = np.full_like(scores[..., :1], -np.inf), 0, 0
    for part in stretches(scores.shape[-1], 2)[::-1]:
        new = np.maximum(peak, scores[..., part].max(-1, keepdims=True) * factor)
        new = np.where(new - peak <= slack, peak, new)
        carry = exp2(peak - finite_or_zero(new))
        weights = exp2(fma(scores[..., part], factor, -finite_or_zero(new)))
        weighted = weighted * carry + through(weights, dtype) @ v[:, part]
        peak, total = new, total * carry + weights.sum(-1, keepdims=True)
    return np.where(total == 0, 0, weighted * (1 / total)), peak * LN2 + np.log(total)


def attention_in(splits, slack=0):
    """The splits of the keys are merged by their logsumexps."""

    @np.errstate(all="ignore")
    def attention(q, k, v, mask, scale, causal):
        (heads, queries, _), (groups, keys, _) = q.shape, k.shape
        k, v = (each.astype(FP32).repeat(heads // groups, 0) for each in (k, v))
        diagonal = keys - queries if causal else keys
        hidden = ~np.tri(queries, keys, diagonal, bool)
        results, logs = [], []
        for part in stretches(keys, splits):
            bias = None if mask is None else mask[:, part].astype(FP32)
            given = q.astype(FP32), k[:, part], v[:, part], hidden[:, part], bias, FP32.type(scale)
            result, log = flash(*given, q.dtype, slack)
            results.append(result)
            logs.append(log)
        shares = np.exp(logs - finite_or_zero(np.max(logs, 0)))
        total = shares.sum(0)
        return np.where(total == 0, 0, (shares / total * results).sum(0)).astype(q.dtype)

    return attention


@np.errstate(all="ignore")
def linear(x, weight, bias):
    """Each of four splits takes every fourth stretch of 16, and they add to the bias in turn."""
    a, b = (blocks(blocks(each.astype(FP32), 1, 16), 1, 4) for each in (x, weight))
    y = np.zeros((len(x), len(weight)), FP32) + (0 if bias is None else bias.astype(FP32))
    for split in (2, 0, 3, 1):
        y += np.tensordot(a[:, :, split], b[:, :, split], ((1, 2), (1, 2)))
    return y.astype(x.dtype)


@np.errstate(all="ignore")
def layer_norm(x, gamma, beta, eps):
    """Two passes, with the mean corrected by that of the differences from it. The gain of
    1 + gamma is multiplied out."""
    wide, width = x.astype(FP32), FP32.type(x.shape[1])
    mean = (wide * (1 / width)).sum(1, keepdims=True)
    mean += (wide - mean).sum(1, keepdims=True) / width
    deviation = np.sqrt(np.square(wide - mean).sum(1, keepdims=True) / width + FP32.type(eps))
    normed = (wide - mean) / deviation
    return fma(normed, gamma.astype(FP32), normed + beta.astype(FP32)).astype(x.dtype)


def returning(name, summary, **members):
    LEGAL.append(Legal(name, summary, lambda: SimpleNamespace(RETURNS=True, **members)))


returning(
    "flash_decoding",
    "Attention takes two head sizes, goes from the last key to the first in base 2, and merges"
    " splits by their logsumexps. linear takes a few rows, and interleaves its splits of K.",
    attention=attention_in(splits=2),
    linear=linear,
    LIMITS={"attention.D": [16, 64], "linear.M": {"max": 16}, "linear.K": {"multiple": 16}},
    SLOW=True,
)
returning(
    "lazy_rescaling",
    "Attention rescales only when its maximum rises by 8 bits, and LayerNorm corrects its mean.",
    attention=attention_in(splits=1, slack=8),
    layer_norm=layer_norm,
    CONVENTIONS={"layer_norm": ["one_plus_gamma"]},
)
