"""Right kernels, in PyTorch."""

import torch

ARRAYS = "torch"
SLOW = True


def cross_entropy(logits, target, loss):
    loss.copy_(torch.nn.functional.cross_entropy(logits.float(), target, reduction="none"))


def matmul(a, b, bias, c):
    c.copy_(
        torch.nn.functional.linear(a.float(), b.float().T, None if bias is None else bias.float())
    )


def roll(x, by, y):
    y.copy_(x.roll(-by, 1))


def masked_fill(y, mask, value):
    y.copy_(y.float().masked_fill(mask, value))


def embedding(table, ids, y):
    y.copy_(torch.nn.functional.embedding(ids, table))


def quantize(x, scale, y):
    y.copy_((x.float() * scale).clamp(-448, 448))


def dequantize(x, scale, y):
    result = x.float() * scale[:, None]
    # Some versions of PyTorch saturate on the way to E4M3, and the formula does not.
    y.copy_(result.where((result.abs() <= 464) | (y.dtype != torch.float8_e4m3fn), torch.nan))
