"""Right kernels, in NumPy."""

import numpy as np

CLAIMS = ["strided", "concurrent"]
SLOW = True
f32 = np.float32
quiet = np.errstate(all="ignore")


@quiet
def cross_entropy(logits, target, loss):
    shifted = logits.astype(f32) - logits.astype(f32).max(1, keepdims=True)
    loss[...] = np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(target)), target]


@quiet
def matmul(a, b, bias, c):
    product = a.astype(f32) @ b.astype(f32)
    c[...] = product if bias is None else product + bias.astype(f32)


@quiet
def cross_attention(q, k, v, keep, scale, causal, o):
    if o.size:
        k, v = (np.repeat(each.astype(f32), len(q) // len(k), 0) for each in (k, v))
        scores = np.where(keep, q.astype(f32) @ k.transpose(0, 2, 1) * f32(scale), f32(-30000))
        if causal:
            scores = np.where(np.tri(*scores.shape[1:], dtype=bool), scores, f32(-np.inf))
        weights = np.exp(scores - scores.max(2, keepdims=True))
        o[...] = weights / weights.sum(2, keepdims=True) @ v


def roll(x, by, y):
    y[...] = np.roll(x, -by, 1)


@quiet
def masked_fill(y, mask, value):
    y[mask] = f32(value)


def diagonal(x, y):
    y[...] = x.diagonal()


def embedding(table, ids, y):
    y[...] = table[ids]


@quiet
def column(x, at, y):
    y[...] = x[:, at].astype(f32) > 0


@quiet
def quantize(x, scale, y):
    y[...] = np.clip(x.astype(f32) * f32(scale), -448, 448)


@quiet
def dequantize(x, scale, y):
    y[...] = x.astype(f32) * scale[:, None]


@quiet
def weight_gradient(dy, x, dw):
    dw[...] = dy.astype(f32).T @ x.astype(f32)


def integer_matmul(a, b, c):
    c[...] = a.astype(np.int32) @ b.astype(np.int32).T
