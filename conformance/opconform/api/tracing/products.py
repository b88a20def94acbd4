"""The rules for matrix products and convolutions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opconform.api.tracing.reductions import (
    all_but_channels,
    by_channel,
    per_channel,
    total,
    variant,
)
from opconform.api.tracing.values import Node, Value, moved, reshaped, rounded, rule, step
from opconform.numerics.evaluation import Along
from opconform.numerics.formats import TF32, Array
from opconform.numerics.formula import Term, may_truncate, term_of
from opconform.numerics.reductions import Bilinear
from opconform.spec import Shape

aten = torch.ops.aten


def _factors(node: Node, a: Value, b: Value, convolution: bool = False) -> tuple[Term, Term]:
    """TF32 is allowed where PyTorch's own settings let the reference use it."""
    backends: Any = torch.backends
    settings = backends.cudnn.conv if convolution else backends.cuda.matmul
    tf32 = node.tf32 or (node.result.is_cuda and settings.fp32_precision == "tf32")
    cut = tf32 and node.result.dtype == torch.float32

    def factor(x: Term, other: Term) -> Term:
        fmt = other.format if other.format and 8 <= other.format.precision <= 11 else None
        weights = variant(x, "attention", TF32 if cut else fmt, cut)
        if cut:
            return may_truncate(weights, TF32)
        return x if weights is x else rounded(weights, fmt)

    return factor(a.read, b.read), factor(b.read, a.read)


@rule("mm", "bmm", "mv", "dot", "vdot")
def _matmul(node: Node, a: Value, b: Value, *_: Any) -> Term:
    if not a.shape[-1]:
        return term_of(0)
    left, right = _factors(node, a, b)
    rows = a.shape if len(a.shape) > 1 else (1, *a.shape)
    columns = b.shape if len(b.shape) > 1 else (*b.shape, 1)
    left = reshaped(left, a.shape, (*rows[:-1], 1, rows[-1]))
    right = moved(right, b.shape, lambda x: np.expand_dims(x.reshape(columns).mT, -3))
    product = step("dot", left, right, detail=Along(len(rows)))
    return reshaped(product, (*rows[:-1], columns[-1], 1), node.shape)


def _biased(node: Node, product: Term, bias: Term) -> Term:
    """Libraries, and torch.compile, may store the product before they add to it."""
    return node.narrow(product) + bias


@rule("addmm", "baddbmm", "addmv")
def _addmm(node: Node, c: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Term:
    product = _matmul(node, a, b)
    product = product if alpha == 1 else node.narrow(product) * node.read(alpha)
    if not beta:
        return product
    return _biased(node, product, c.read if beta == 1 else node.narrow(c.read * node.read(beta)))


def _bilinear(node: Node, a: Value, b: Value, function: Callable[..., torch.Tensor]) -> Term:
    def on_arrays(*arrays: Array) -> Array:
        return function(*map(torch.from_numpy, arrays)).numpy()

    how = Bilinear((a.shape, b.shape), on_arrays)
    return step("bilinear", *_factors(node, a, b, convolution=True), detail=how)


@rule("convolution")
def _convolution(node: Node, x: Value, weight: Value, bias: Value | None, *options: Any) -> Term:
    term = _bilinear(node, x, weight, lambda x, w: aten.convolution(x, w, None, *options))
    shift = by_channel(x, bias)
    return term if shift is None else _biased(node, term, shift)


@rule("convolution_backward")
def _convolution_backward(
    node: Node, gradient: Value, x: Value, weight: Value, bias_sizes: Any, *options: Any
) -> list[Term]:
    shapes: tuple[Shape, Shape] = x.shape, weight.shape

    def gradient_of(which: int) -> Callable[..., torch.Tensor]:
        def function(gradient: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
            operands = [other, other]
            operands[which] = other.new_zeros(shapes[which])
            mask = [at == which for at in range(3)]
            return aten.convolution_backward(gradient, *operands, None, *options[:-1], mask)[which]

        return function

    node, along = replace(node, result=gradient.tensor), all_but_channels(gradient)
    return [
        _bilinear(node, gradient, weight, gradient_of(0)),
        _bilinear(node, gradient, x, gradient_of(1)),
        per_channel(total(gradient.read, along), along),
    ]
