"""PyTorch's own operators, called in the storage dtype as a model would call them.

PyTorch does not promise this contract, so a failed clause is a difference, not a verdict on it.
"""

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import rms_norm

ARRAYS = "torch"
CONVENTIONS = {
    "attention": ["top_left", "approximate"],  # The 16-bit kernel has a fast exp.
    "silu_and_mul": ["round_activation"],
    "add_rms_norm": ["round_residual"],
}


def clamp(y: Tensor, lo: float, hi: float) -> None:
    y.clamp_(lo, hi)


def mul_inplace(y: Tensor, x: Tensor) -> None:
    y.mul_(x)


def div_inplace(y: Tensor, x: Tensor) -> None:
    y.div_(x)


def axpby_inplace(y: Tensor, x: Tensor, a: float, b: float) -> None:
    # Not y.mul_(a) first, which would change x when x is y.
    torch.add(a * y, x, alpha=b, out=y)


def threshold_u8(x: Tensor, t: float, y: Tensor) -> None:
    y.copy_(x.gt(t))


def cast(src: Tensor, dst: Tensor) -> None:
    dst.copy_(src)


def add_row_bias_inplace(y: Tensor, bias: Tensor) -> None:
    y.add_(bias)


def modulate(x: Tensor, scale: Tensor, shift: Tensor, y: Tensor) -> None:
    y.copy_(x * (1 + scale) + shift)


def broadcast_mul(x: Tensor, v: Tensor, y: Tensor) -> None:
    torch.mul(x, v, out=y)


def rms_norm_forward(x: Tensor, gamma: Tensor, eps: float, y: Tensor) -> None:
    y.copy_(rms_norm(x, gamma.shape, gamma, eps))


def rms_norm_backward(
    x: Tensor, gamma: Tensor, dy: Tensor, eps: float, dx: Tensor, dgamma: Tensor
) -> None:
    if x.numel() == 0:
        return  # Even adding a zero gradient would change dgamma: −0 + 0 is +0.
    x, gamma = x.detach().requires_grad_(), gamma.detach().requires_grad_()
    gamma.grad = dgamma  # Autograd accumulates into a gradient that is already there.
    torch.autograd.backward(rms_norm(x, gamma.shape, gamma, eps), dy)
    assert x.grad is not None
    dx.copy_(x.grad)


def rms_norm_vector(x: Tensor, gamma: float, beta: float, eps: float, y: Tensor) -> None:
    y.copy_(rms_norm(x, x.shape, None, eps) * gamma + beta)


def rms_norm_strided(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    eps: float,
    y: Tensor,
    inv_rms: Tensor | None,
    compute: DTypeLike,
) -> None:
    if x.numel() == 0:
        return
    # PyTorch normalises the last axis, has no compute type, and does not return r.
    wide = getattr(torch, np.dtype(compute).name)
    rows = x.to(wide).mT
    scaled = rms_norm(rows, scale.shape, scale.to(wide), eps)
    y.mT.copy_(scaled if bias is None else scaled + bias)
    if inv_rms is not None:
        inv_rms.copy_(torch.rsqrt(rows.square().mean(-1) + eps))


def softmax(x: Tensor, y: Tensor) -> None:
    y.copy_(torch.softmax(x, -1))


def log_softmax(x: Tensor, y: Tensor) -> None:
    y.copy_(torch.log_softmax(x, -1))


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, eps: float, y: Tensor) -> None:
    y.copy_(functional.layer_norm(x, gamma.shape, gamma, beta, eps))


def add_rms_norm(x: Tensor, residual: Tensor, gamma: Tensor, eps: float, y: Tensor) -> None:
    y.copy_(rms_norm(residual.add_(x), gamma.shape, gamma, eps))


def gelu(x: Tensor, y: Tensor) -> None:
    y.copy_(functional.gelu(x))


def gelu_tanh(x: Tensor, y: Tensor) -> None:
    y.copy_(functional.gelu(x, approximate="tanh"))


def silu_and_mul(gate: Tensor, up: Tensor, y: Tensor) -> None:
    torch.mul(functional.silu(gate), up, out=y)


def rope(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool, y: Tensor
) -> None:
    # PyTorch has no such operator. The FP32 tables make the products FP32.
    half, end = cos.shape[1], 2 * cos.shape[1]
    first = slice(0, end, 2) if interleaved else slice(0, half)
    second = slice(1, end, 2) if interleaved else slice(half, end)
    a, b, c, s = x[..., first], x[..., second], cos[positions, None], sin[positions, None]
    if x.numel():
        y[..., first], y[..., second] = a * c - b * s, b * c + a * s
        y[..., end:] = x[..., end:]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, y: Tensor) -> None:
    y.copy_(functional.linear(x, weight, bias))


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float, causal: bool, y: Tensor
) -> None:
    if q.numel() == 0:
        return
    if causal and mask is not None:  # PyTorch takes one or the other
        hidden = torch.ones_like(mask, dtype=torch.bool).triu(1)
        mask, causal = mask.masked_fill(hidden, -torch.inf), False
    # Without a batch axis PyTorch does not use its fused kernels.
    y[None] = functional.scaled_dot_product_attention(
        q[None], k[None], v[None], mask, is_causal=causal, scale=scale, enable_gqa=True
    )


def quantize_fp8(x: Tensor, scale: float, y: Tensor) -> None:
    greatest = torch.finfo(y.dtype).max
    y.copy_((x.float() / scale).clamp(-greatest, greatest))
