"""The rules for sums, maxima, softmax and the normalisations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opconform.api.tracing.values import (
    Node,
    Value,
    constant,
    converted,
    moved,
    reshaped,
    rounded,
    rule,
    source_of,
    step,
    truth,
    with_source,
)
from opconform.numerics.formats import FP32, Format
from opconform.numerics.formula import (
    Term,
    cancels,
    equal,
    exp,
    in_base_two,
    log,
    rsqrt,
    sqrt,
    term_of,
    where,
)
from opconform.numerics.reductions import Axes, Prefixes
from opconform.spec import Shape

Dims = int | Sequence[int] | None


def axes_of(x: Value, dims: Dims) -> Axes:
    """No dims mean all of them."""
    rank, dims = len(x.shape), [dims] if isinstance(dims, int) else dims
    return Axes(x.shape, tuple(dim % rank for dim in dims) if dims and rank else tuple(range(rank)))


def total(x: Term, along: Any) -> Term:
    return step("total", x, detail=along) if math.prod(along.shape) else term_of(0)


def amax(x: Term, along: Any) -> Term:
    return step("amax", x, detail=along)


def _kept(along: Axes) -> Shape:
    return tuple(1 if axis in along.axes else n for axis, n in enumerate(along.shape))


def as_result(node: Node, term: Term, along: Axes) -> Term:
    return reshaped(term, _kept(along), node.shape)


def _summand(node: Node, x: Value) -> Term:
    """An op with a `dtype` converts its operand first."""
    same = x.tensor.dtype == node.result.dtype
    return x.read if same else node.narrow(converted(x, node.result.dtype))


def _summed(node: Node, x: Value, along: Any) -> Term:
    if node.result.dtype.is_floating_point:
        return total(_summand(node, x), along)
    return step("count", _summand(node, x), detail=along)


@rule("sum", integers=True)
def _sum(node: Node, x: Value, dims: Dims = None, *_: Any, **__: Any) -> Term:
    return as_result(node, _summed(node, x, along := axes_of(x, dims)), along)


@rule("mean")
def _mean(node: Node, x: Value, dims: Dims = None, *_: Any, **__: Any) -> Term:
    along = axes_of(x, dims)
    return as_result(node, step("mean", total(_summand(node, x), along), along.count), along)


@rule("prod")
def _prod(node: Node, x: Value, dim: Dims = None, *_: Any, **__: Any) -> Term:
    along = axes_of(x, dim)
    return as_result(node, step("product", _summand(node, x), detail=along), along)


def _prefixes(x: Value, dim: int) -> Prefixes:
    return Prefixes(x.shape or (1,), dim % max(len(x.shape), 1))


@rule("cumsum", integers=True)
def _cumsum(node: Node, x: Value, dim: int, **_: Any) -> Term:
    return reshaped(_summed(node, x, along := _prefixes(x, dim)), along.shape, x.shape)


@rule("cumprod")
def _cumprod(node: Node, x: Value, dim: int, **_: Any) -> Term:
    along = _prefixes(x, dim)
    return reshaped(step("product", _summand(node, x), detail=along), along.shape, x.shape)


def _signed(node: Node) -> Callable[[Term], Term]:
    """A minimum is minus the maximum of the negatives."""
    return Term.__neg__ if "min" in node.name or node.name == "all" else lambda term: term


@rule("cummax", "cummin")
def _cummax(node: Node, x: Value, dim: int) -> Term:
    sign, along = _signed(node), _prefixes(x, dim)
    return reshaped(sign(amax(sign(x.term), along)), along.shape, x.shape)


@rule("amax", "amin", "any", "all", integers=True)
def _amax(node: Node, x: Value, dims: Dims = None, keepdim: bool = False) -> Term:
    sign, along = _signed(node), axes_of(x, dims)
    term = truth(x.read) if node.name in ("any", "all") else x.term
    return as_result(node, sign(amax(sign(term), along)), along)


@rule("argmax", "argmin", integers=True)
def _argmax(node: Node, x: Value, dim: Dims = None, keepdim: bool = False) -> Term:
    along = axes_of(x, dim)
    sizes = [n if axis in along.axes else 1 for axis, n in enumerate(x.shape)]
    labels = constant(np.arange(along.count).reshape(sizes))
    return as_result(node, step("argmax", _signed(node)(x.read), labels, detail=along), along)


@rule("max", "min", integers=True)
def _max(node: Node, x: Value, dim: Dims = None, keepdim: bool = False) -> list[Term]:
    return [_amax(node, x, dim), _argmax(node, x, dim)]


def _sorted(x: Value, dim: int, descending: bool, stable: bool, count: int | None) -> list[Term]:
    along, sign = axes_of(x, dim), Term.__neg__ if descending else lambda term: term
    first = tuple(slice(count if axis in along.axes else None) for axis in range(len(x.shape)))
    values = sign(step("sort", sign(x.term), detail=along))
    indices = step("argsort", sign(x.read), int(stable), detail=along)
    return [moved(term, x.shape, lambda a: a[first]) for term in (values, indices)]


@rule("sort", integers=True)
def _sort(
    node: Node, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = False
) -> list[Term]:
    return _sorted(x, dim, descending, bool(stable), None)


@rule("topk", integers=True)
def _topk(node: Node, x: Value, k: int, dim: int = -1, largest: bool = True, *_: Any) -> list[Term]:
    return _sorted(x, dim, largest, False, k)


@rule("median")
def _median(node: Node, x: Value, dim: Dims = None, keepdim: bool = False) -> Term:
    """The lower of the two in the middle."""
    shape, axis = ((x.tensor.numel(),), 0) if dim is None else (x.shape, dim)
    assert isinstance(axis, int)
    ordered = step("sort", reshaped(x.term, x.shape, shape), detail=Axes(shape, (axis,)))
    middle, result = (shape[axis] - 1) // 2, node.shape
    return moved(ordered, shape, lambda a: a.take(middle, axis).reshape(result))


def _moments(x: Term, along: Axes, correction: float = 0) -> tuple[Term, Term, Term]:
    """The mean, x less the mean, and the variance."""
    mean = step("running_mean", total(x, along), along.count)
    centred = x - mean
    return mean, centred, total(centred * centred, along) / max(along.count - correction, 0)


@rule("var", "std", "var_mean", "std_mean")
def _var(
    node: Node, x: Value, dims: Dims = None, correction: float | None = None, **_: Any
) -> list[Term]:
    along = axes_of(x, dims)
    mean, _centred, variance = _moments(x.read, along, 1 if correction is None else correction)
    spread = sqrt(variance) if node.name.startswith("std") else variance
    return [as_result(node, term, along) for term in (spread, mean)]


def _normalised(x: Term, along: Axes, eps: float) -> tuple[Term, Term, Term]:
    mean, centred, variance = _moments(x, along)
    scale = rsqrt(variance + eps)
    return centred * scale, mean, scale


def all_but_channels(x: Value) -> Axes:
    return axes_of(x, [0, *range(2, len(x.shape))])


def per_channel(term: Term, along: Axes) -> Term:
    """What was reduced along `all_but_channels`, as a vector."""
    return reshaped(term, _kept(along), along.shape[1:2])


def by_channel(x: Value, vector: Value | None) -> Term | None:
    shape = (-1, *[1] * (len(x.shape) - 2))
    return reshaped(vector.read, vector.shape, shape) if vector else None


def _affine(term: Term, weight: Term | None, bias: Term | None) -> Term:
    term = term if weight is None else term * weight
    return term if bias is None else term + bias


@rule("native_layer_norm")
def _layer_norm(
    node: Node, x: Value, shape: Any, weight: Value | None, bias: Value | None, eps: float
) -> list[Term]:
    term, *saved = _normalised(x.read, axes_of(x, range(-len(shape), 0)), eps)
    return [_affine(term, *(each.read if each else None for each in (weight, bias))), *saved]


@rule("native_group_norm")
def _group_norm(node: Node, x: Value, weight: Any, bias: Any, *sizes: Any) -> list[Term]:
    batch, channels, rest, groups, eps = sizes
    shape = batch, groups, channels // groups * rest
    term, *saved = _normalised(reshaped(x.read, x.shape, shape), Axes(shape, (2,)), eps)
    term = _affine(reshaped(term, shape, x.shape), by_channel(x, weight), by_channel(x, bias))
    return [term, *(reshaped(each, (batch, groups, 1), (batch, groups)) for each in saved)]


@rule("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
def _batch_norm(node: Node, x: Value, *args: Any) -> list[Term]:
    weight, bias, mean, variance = (by_channel(x, vector) for vector in args[:4])
    training, _momentum, eps = args[4:]
    if not training:
        assert mean is not None and variance is not None
        return [_affine((x.read - mean) * rsqrt(variance + eps), weight, bias)]
    term, *saved = _normalised(x.read, along := all_but_channels(x), eps)
    if node.narrow_on_cpu(term) is not term and not any(map(_in_fp32, args[:4])):
        # It stores the mean, the sum of squares and the scale in 16 bits.
        scale = step("may_deviate", saved[1], saved[1] * torch.finfo(x.tensor.dtype).eps / 4)
        term = (x.read - node.narrow(saved[0])) * node.narrow(scale)
    return [_affine(term, weight, bias), *(per_channel(each, along) for each in saved)]


def _in_fp32(vector: Value | None) -> bool:
    return vector is not None and vector.tensor.element_size() == 4


@rule("linalg_vector_norm")
def _norm(node: Node, x: Value, order: float = 2, dims: Dims = None, *_: Any, **__: Any) -> Term:
    along = axes_of(x, dims)
    return as_result(node, _norm_along(abs(_summand(node, x)), order, along), along)


@rule("_cdist_forward")
def _cdist(node: Node, a: Value, b: Value, order: float, mode: Any) -> Term:
    along = Axes((*node.shape, a.shape[-1]), (len(node.shape),))
    left, right = (
        moved(x.read, x.shape, partial(np.expand_dims, axis=at)) for x, at in ((a, -2), (b, -3))
    )
    return as_result(node, _norm_along(abs(left - right), order, along), along)


def _norm_along(size: Term, order: float, along: Axes) -> Term:
    if order in (0, 1):
        return total(size if order else truth(size), along)
    if math.isinf(order):
        return amax(size, along) if order > 0 else -amax(-size, along)
    if order == 2:
        return sqrt(total(size * size, along))
    return _raised(total(_raised(size, order), along), 1 / order)


def _raised(size: Term, power: float) -> Term:
    term = exp(log(size) * power)
    return where(equal(size, 0), 0, term) if power > 0 else term


def _shifted(x: Term, along: Axes) -> tuple[Term, Term]:
    greatest = cancels(amax(x, along))
    return x - greatest, greatest


@rule("logsumexp")
def _logsumexp(node: Node, x: Value, dims: Dims, keepdim: bool = False) -> Term:
    """PyTorch takes it in four steps, each in the result's type."""
    along, narrow = axes_of(x, dims), node.narrow
    shifted, greatest = _shifted(x.read, along)
    term = narrow(log(narrow(total(narrow(exp(narrow(shifted))), along)))) + greatest
    return as_result(node, where(equal(greatest, -math.inf), -math.inf, term), along)


@rule("logcumsumexp", "_logcumsumexp")
def _logcumsumexp(node: Node, x: Value, dim: int) -> Term:
    """A kernel may take a logarithm at each element, and add it to the result so far."""
    (shifted, greatest), along = _shifted(x.read, axes_of(x, dim)), _prefixes(x, dim)
    term = log(total(exp(shifted), along)) + greatest
    return step("may_deviate", term, total(abs(term) * 2 * FP32.u + 2.0**-21, along))


@rule("_log_softmax")
def _log_softmax(node: Node, x: Value, dim: int, half_to_float: bool) -> Term:
    """As the operand of a loss it may be x − logsumexp(x), which is how those are fused."""
    shifted, greatest = _shifted(x.read, along := axes_of(x, dim))
    narrow = node.narrow_on_cpu if along.axes == (len(x.shape) - 1,) else term_of
    logarithm = narrow(log(narrow(total(exp(shifted), along))))
    in_a_loss = x.read - (greatest + logarithm)
    return step("with_variants", shifted - logarithm, detail={"loss": lambda: in_a_loss})


@rule("_softmax", "_safe_softmax")
def _softmax(node: Node, x: Value, dim: int, *_: Any) -> Term:
    along, safe = axes_of(x, dim), node.name == "_safe_softmax"
    scores = step("scores", x.read, detail=along)
    narrow = replace(node, result=node.result.new_empty(0)).narrow_on_cpu

    def softmax(attention: bool = False, fmt: Format | None = None, cut: bool = False) -> Term:
        """In attention it takes the choices that the op `attention` allows."""
        uncertain = in_base_two(scores) if attention else scores
        shifted, greatest = _shifted(cancels(uncertain), along)
        weights = exp(where(equal(greatest, -math.inf), -math.inf, shifted) if safe else shifted)
        if fmt:
            if not cut:  # PyTorch's own fused kernel has a shorter polynomial in 16 bits
                weights = step("may_deviate", weights, weights * 2.0**-13)
            least = -amax(-where(weights > 0, weights, 1), along)
            least = least - 2 * amax(step("error_of", uncertain), along)
            name = "may_truncate_weights" if cut else "may_round_weights"
            weights = step(name, weights, least, detail=fmt)
        summed = total(weights, along)
        if along.axes != (len(along.shape) - 1,):
            weights = narrow(weights)
        probabilities = weights / (where(equal(greatest, -math.inf), 1, summed) if safe else summed)
        return step("may_move_scores", probabilities, uncertain, detail=along)

    return step("with_variants", softmax(), detail={"attention": partial(softmax, True)})


def variant(term: Term, use: str, *options: Any) -> Term:
    """The term in the form that kernels give it in this use, or else itself."""
    source = source_of(term)
    if source.step != "with_variants" or use not in source.detail:
        return term
    return with_source(term, source.detail[use](*options))


@rule("_log_softmax_backward_data")
def _log_softmax_backward(node: Node, gradient: Value, y: Value, dim: int, dtype: Any) -> Term:
    return gradient.read - exp(variant(y.read, "loss")) * total(gradient.read, axes_of(y, dim))


@rule("_softmax_backward_data")
def _softmax_backward(node: Node, gradient: Value, y: Value, dim: int, dtype: Any) -> Term:
    """Flash attention takes the row's sum from its rounded output, and rounds the result."""
    along, source = axes_of(y, dim), source_of(gradient.term)
    fmt = source.operands[1].format if source.step == "dot" else None
    weights = y.read if source.step != "dot" else variant(y.read, "attention")
    summed = total(gradient.read * weights, along)
    if not (fmt and fmt.precision <= 11):
        return weights * (gradient.read - summed)
    sizes = with_source(gradient.term, replace(source, operands=tuple(map(abs, source.operands))))
    summed = step("may_deviate", summed, total(sizes * weights, along) * (2 * fmt.u))
    term = rounded(weights, fmt) * (gradient.read - summed)
    return step("may_deviate", term, abs(term) * fmt.u + fmt.min_subnormal)
