"""PyTorch's own operators, called in the storage dtype as a model would call them.

PyTorch does not promise this contract, so a failed clause is a difference, not a verdict on it.
"""

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor
from torch.nn.functional import rms_norm

ARRAYS = "torch"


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
