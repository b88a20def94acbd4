"""The functions of torch_port.py, compiled by `torch.compile` with Inductor, which needs g++.

The suite draws thousands of shapes and scalars, so each is an input of the graph, not a constant.
A call may have to compile, so give `--timeout 600`.
"""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
import torch_port as eager
from torch import Tensor
from torch._dynamo.decorators import mark_unbacked
from torch._refs import native_layer_norm
from torch.fx.experimental import _config as shape_config
from torch.nn.functional import silu

ARRAYS = "torch"
CONVENTIONS = {"attention": eager.CONVENTIONS["attention"]}

TYPICAL_SIZE = 256
"""Inductor plans its vectors and threads for this size, and not for the first that it meets."""

# Otherwise a graph holds only for arrays whose storage offsets are equal in the same places.
shape_config.use_duck_shape = False
# rms_norm_strided needs some 9 graphs for each of up to 100 combinations of dtypes.
torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 2048

# PyTorch's norms take eps only as a constant. These are the steps that they hand to Inductor.
torch.compiler.allow_in_graph(native_layer_norm)


def rms_norm(x: Tensor, shape: torch.Size, weight: Tensor | None, eps: Tensor) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    normalised = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)
    return (normalised if weight is None else normalised * weight).to(x.dtype)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # With `fullgraph`, a graph break or one compilation too many raises, so nothing runs eagerly.
    kernel = torch.compile(function, fullgraph=True, dynamic=True)

    @patch.object(eager, "rms_norm", rms_norm)
    def call(*args: Any) -> Any:
        for tensor in (arg for arg in args if isinstance(arg, Tensor)):
            for axis, size in enumerate(tensor.shape):
                if size:  # Unlike `mark_dynamic`, this needs no other graph for a size of 1.
                    mark_unbacked(tensor, axis, hint_override=TYPICAL_SIZE, min=1)
        return kernel(*(torch.tensor(arg) if isinstance(arg, float) else arg for arg in args))

    return call


clamp = compiled(eager.clamp)
mul_inplace = compiled(eager.mul_inplace)
div_inplace = compiled(eager.div_inplace)
threshold_u8 = compiled(eager.threshold_u8)
cast = compiled(eager.cast)
add_row_bias_inplace = compiled(eager.add_row_bias_inplace)
modulate = compiled(eager.modulate)
rms_norm_forward = compiled(eager.rms_norm_forward)
rms_norm_vector = compiled(eager.rms_norm_vector)
rms_norm_strided = compiled(eager.rms_norm_strided)
softmax = compiled(eager.softmax)
log_softmax = compiled(eager.log_softmax)
gelu = compiled(eager.gelu)
gelu_tanh = compiled(eager.gelu_tanh)
rope = compiled(eager.rope)
linear = compiled(eager.linear)
quantize_fp8 = compiled(eager.quantize_fp8)

# Inductor only emits a call of the eager kernel here, and would compile it again for each scale.
attention = eager.attention


# torch_port.py writes the rest with `alpha=`, `out=` or `backward`, which such a graph cannot hold.
@compiled
def axpby_inplace(y: Tensor, x: Tensor, a: Tensor, b: Tensor) -> None:
    y.copy_(a * y + b * x)


@compiled
def broadcast_mul(x: Tensor, v: Tensor, y: Tensor) -> None:
    y.copy_(x * v)


@compiled
def silu_and_mul(gate: Tensor, up: Tensor, y: Tensor) -> None:
    y.copy_(silu(gate) * up)


@compiled
def rms_norm_backward(
    x: Tensor, gamma: Tensor, dy: Tensor, eps: Tensor, dx: Tensor, dgamma: Tensor
) -> None:
    if x.numel():
        backward = torch.func.vjp(lambda x, w: rms_norm(x, w.shape, w, eps), x, gamma)[1]
        for_x, for_gamma = backward(dy)
        dx.copy_(for_x)
        dgamma.add_(for_gamma)


@compiled
def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, eps: Any, y: Tensor) -> None:
    y.copy_(native_layer_norm(x, gamma.shape, gamma, beta, eps)[0])


@compiled
def _add_rms_norm(x: Tensor, residual: Tensor, gamma: Tensor, eps: Tensor) -> Tensor:
    return rms_norm(residual.add_(x), gamma.shape, gamma, eps)


def add_rms_norm(x: Tensor, residual: Tensor, gamma: Tensor, eps: float, y: Tensor) -> None:
    # Inductor 2.13 raises a KeyError on a graph that writes both the residual and y.
    y.copy_(_add_rms_norm(x, residual, gamma, eps))
