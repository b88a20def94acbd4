"""PyTorch's eager operators. A function that cannot use `out=` returns its outputs by name."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn import functional
from torch.nn.functional import rms_norm

from bench.cells import DTYPES, E4M3, E4M3_MAX, Arguments, Array, Cell
from bench.contenders import Bound, Ways, spellings

Outputs = dict[str, Tensor]
activations: Any = torch._C._nn  # They take `out=`, which their stubs and `functional` leave out.


def ways(cell: Cell) -> Ways:
    found: Ways = {how: partial(bind, cell, f) for how, f in spellings(globals(), cell.op).items()}
    if cell.op == "rms_norm_backward":
        found["autograd"] = partial(bind_autograd, cell)
    if cell.op == "linear" and cell.device == "cpu":
        found["packed"] = partial(bind_packed, cell)
    if cell.op == "attention":
        found["grouped"] = partial(bind_attention, cell, attend, False)
        found["folded"] = partial(bind_attention, cell, attend, True)
    return found


def to_torch(cell: Cell, arguments: Arguments) -> Arguments:
    def convert(a: Array) -> Tensor:
        bits = torch.from_numpy(a.view(f"i{a.itemsize}"))  # from_numpy does not take BF16.
        return bits.view(getattr(torch, a.dtype.name)).to(cell.device)

    return arguments | {
        name: convert(a) for name, a in arguments.items() if isinstance(a, np.ndarray)
    }


def to_numpy(tensor: Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return np.asarray(to_numpy(tensor.view(torch.int16)).view(DTYPES["bf16"]))
    if tensor.dtype == torch.float8_e4m3fn:
        return np.asarray(to_numpy(tensor.view(torch.int8)).view(E4M3))
    return np.asarray(tensor.detach().cpu())


def bind(cell: Cell, function: Any, arguments: Arguments) -> Bound:
    tensors = to_torch(cell, arguments)
    run = partial(function, *tensors.values())
    returns_outputs = function.__annotations__.get("return") is not None
    if not returns_outputs:
        return Bound(run, lambda name: to_numpy(tensors[name]))
    # Checked on a copy, since a further call would update an array in place twice.
    copied = {name: tensors[name].clone() for name in cell.outputs}
    once = cache(partial(function, *(tensors | copied).values()))
    return Bound(run, lambda name: to_numpy(once()[name]))


def bind_autograd(cell: Cell, arguments: Arguments) -> Bound:
    """Only the backward pass is timed, so PyTorch gets for free what its forward pass saved."""
    x, gamma, dy, eps, _, dgamma = to_torch(cell, arguments).values()
    y = rms_norm(x.requires_grad_(), gamma.shape, gamma.requires_grad_(), eps)
    outputs = {"dgamma": dgamma}

    def run() -> None:
        outputs["dx"], step = torch.autograd.grad(y, (x, gamma), dy, retain_graph=True)
        dgamma.add_(step)

    return Bound(run, lambda name: to_numpy(outputs[name]))


def bind_packed(cell: Cell, arguments: Arguments) -> Bound:
    """oneDNN on weights that were packed beforehand, as in a model that Inductor has frozen."""
    x, weight, bias, _ = to_torch(cell, arguments).values()
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(x))
    run = partial(torch.ops.mkldnn._linear_pointwise.default, x, packed, bias, "none", [], "")
    return Bound(run, lambda _: to_numpy(run()))


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float, causal: bool
) -> Tensor:
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=q.shape[1] > k.shape[1]
    )


def bind_attention(cell: Cell, function: Any, folded: bool, arguments: Arguments) -> Bound:
    """The mask is made beforehand. Without a batch axis PyTorch would not use its fused kernels."""
    masked = arguments | {"mask": cell.causal_mask(folded)}
    q, k, v, mask, scale, _, y = to_torch(cell, masked).values()
    causal = mask is None and q.shape[1] > 1
    q = q.view(len(k), -1, q.shape[2]) if folded else q
    run = partial(function, q[None], k[None], v[None], mask, scale, causal)
    return Bound(run, lambda _: to_numpy(run().reshape(y.shape)))


def inverse_rms(x: Tensor, eps: float, axis: int) -> Tensor:
    norm: Tensor = vector_norm(x, dim=axis, keepdim=True).float()
    return norm.square_().div_(x.shape[axis]).add_(eps).rsqrt_()


def clamp(y: Tensor, lo: float, hi: float) -> None:
    y.clamp_(lo, hi)


def mul_inplace(y: Tensor, x: Tensor) -> None:
    y.mul_(x)


def div_inplace(y: Tensor, x: Tensor) -> None:
    y.div_(x)


def axpby_inplace(y: Tensor, x: Tensor, a: float, b: float) -> None:
    y.mul_(a).add_(x, alpha=b)


def threshold_u8__to_bool(x: Tensor, t: float, y: Tensor) -> None:
    torch.gt(x, t, out=y.view(torch.bool))


def threshold_u8__to_int8(x: Tensor, t: float, y: Tensor) -> None:
    torch.gt(x, t, out=y)


def cast(src: Tensor, dst: Tensor) -> None:
    dst.copy_(src)


def add_row_bias_inplace(y: Tensor, bias: Tensor) -> None:
    y.add_(bias)


def modulate(x: Tensor, scale: Tensor, shift: Tensor, y: Tensor) -> None:
    torch.addcmul(shift, x, scale + 1, out=y)


def broadcast_mul(x: Tensor, v: Tensor, y: Tensor) -> None:
    torch.mul(x, v, out=y)


def rms_norm_forward__rms_norm(x: Tensor, gamma: Tensor, eps: float, y: Tensor) -> Outputs:
    return {"y": rms_norm(x, gamma.shape, gamma, eps)}


def rms_norm_forward__formula(x: Tensor, gamma: Tensor, eps: float, y: Tensor) -> None:
    torch.mul(x, inverse_rms(x, eps, 1).to(x.dtype), out=y).mul_(gamma)


def rms_norm_backward__formula(
    x: Tensor, gamma: Tensor, dy: Tensor, eps: float, dx: Tensor, dgamma: Tensor
) -> None:
    r = inverse_rms(x, eps, 1).to(x.dtype)
    terms = torch.mul(dy, r, out=dx) * x
    dgamma.add_(terms.sum(0))
    mean = terms.mul_(gamma).mean(1, keepdim=True)
    dx.mul_(gamma).addcmul_(x, mean.mul_(r).mul_(r), value=-1)


def rms_norm_vector__rms_norm(x: Tensor, gain: float, beta: float, eps: float, y: Tensor) -> None:
    torch.add(beta, rms_norm(x, x.shape, None, eps), alpha=gain, out=y)


def rms_norm_vector__formula(x: Tensor, gain: float, beta: float, eps: float, y: Tensor) -> None:
    r = (float(vector_norm(x)) ** 2 / len(x) + eps) ** -0.5
    torch.add(beta, x, alpha=gain * r, out=y)


def rms_norm_strided__norm(
    x: Tensor, scale: Tensor, bias: Tensor, eps: float, y: Tensor, inv_rms: Tensor
) -> Outputs:
    return scale_strided(x, inverse_rms(x, eps, 1), scale, bias, y)


def rms_norm_strided__mean(
    x: Tensor, scale: Tensor, bias: Tensor, eps: float, y: Tensor, inv_rms: Tensor
) -> Outputs:
    r = torch.mul(x, x, out=y).mean(1, keepdim=True).float().add_(eps).rsqrt_()
    return scale_strided(x, r, scale, bias, y)


def scale_strided(x: Tensor, r: Tensor, scale: Tensor, bias: Tensor, y: Tensor) -> Outputs:
    torch.addcmul(bias[:, None], torch.mul(x, r.to(x.dtype), out=y), scale[:, None], out=y)
    return {"y": y, "inv_rms": r[:, 0]}


def softmax(x: Tensor, y: Tensor) -> None:
    torch.softmax(x, 1, out=y)


def log_softmax(x: Tensor, y: Tensor) -> None:
    torch.log_softmax(x, 1, out=y)


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, eps: float, y: Tensor) -> Outputs:
    return {"y": functional.layer_norm(x, gamma.shape, gamma, beta, eps)}


def add_rms_norm__rms_norm(
    x: Tensor, residual: Tensor, gamma: Tensor, eps: float, y: Tensor
) -> Outputs:
    return {"y": rms_norm(residual.add_(x), gamma.shape, gamma, eps), "residual": residual}


def add_rms_norm__formula(
    x: Tensor, residual: Tensor, gamma: Tensor, eps: float, y: Tensor
) -> None:
    rms_norm_forward__formula(residual.add_(x), gamma, eps, y)


def gelu(x: Tensor, y: Tensor) -> None:
    activations.gelu(x, out=y)


def gelu_tanh(x: Tensor, y: Tensor) -> None:
    activations.gelu(x, approximate="tanh", out=y)


def silu_and_mul(gate: Tensor, up: Tensor, y: Tensor) -> None:
    activations.silu(gate, out=y).mul_(up)


def rope(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool, y: Tensor
) -> None:
    half, end = cos.shape[1], 2 * cos.shape[1]
    first = np.s_[..., 0:end:2] if interleaved else np.s_[..., :half]
    second = np.s_[..., 1:end:2] if interleaved else np.s_[..., half:end]
    c, s = (table.index_select(0, positions).to(x.dtype)[:, None] for table in (cos, sin))
    torch.mul(x[first], c, out=y[first]).addcmul_(x[second], s, value=-1)
    torch.mul(x[second], c, out=y[second]).addcmul_(x[first], s)
    if end < x.shape[2]:
        y[..., end:] = x[..., end:]


def linear__addmm(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor) -> None:
    torch.addmm(bias, x, weight.T, out=y)


def linear__linear(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor) -> Outputs:
    return {"y": functional.linear(x, weight, bias)}


def linear__widened(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor) -> None:
    y.copy_(functional.linear(x.float(), weight.float(), bias.float()))


def quantize_fp8(x: Tensor, scale: float, y: Tensor) -> None:
    y.copy_((x / scale).clamp_(-E4M3_MAX, E4M3_MAX))
