"""The rules for ops that copy elements. Each runs on their numbers, to see where they go."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opconform.api.tracing.pointwise import masked_fill
from opconform.api.tracing.reductions import total, variant
from opconform.api.tracing.values import (
    Node,
    Operand,
    Unsupported,
    Value,
    in_any,
    moved,
    reshaped,
    rule,
    step,
    taken,
)
from opconform.numerics.array_bounds import Indexing
from opconform.numerics.formats import Array
from opconform.numerics.formula import Term, equal, term_of, where
from opconform.numerics.reductions import Axes
from opconform.spec import Shape

aten = torch.ops.aten
_Spoils = Callable[..., Any] | None
"""Maps the indices that rounding leaves in doubt to the results that then cannot be judged."""


def _numbers(shape: Shape, start: int = 0) -> torch.Tensor:
    """In FP64, which every op takes."""
    return torch.arange(start, start + math.prod(shape), dtype=torch.float64).reshape(shape)


def _indexing(
    shapes: Sequence[Shape], indices: Sequence[Value], move: Callable[..., Any], spoils: _Spoils
) -> Indexing:
    dtypes = [index.tensor.dtype for index in indices]

    def locate(*arrays: Array) -> Array:
        tensors = (torch.tensor(a).to(dtype) for a, dtype in zip(arrays, dtypes, strict=True))
        return np.asarray(move(*tensors).numpy(), np.int64)

    how = Indexing([*shapes, *(index.shape for index in indices)], len(indices), locate)
    return replace(how, spoils=spoils) if spoils else how


def _gather(
    node: Node,
    arrays: Sequence[Operand],
    move: Callable[..., torch.Tensor],
    indices: Sequence[Value] = (),
    spoils: _Spoils = None,
) -> Term:
    """`move` takes the arrays and then the indices. What it fills with 0 is 0."""
    shapes = [(), *(x.shape if isinstance(x, Value) else () for x in arrays)]
    starts = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
    terms = [node.chosen(x) for x in arrays]
    how = _indexing(
        shapes, indices, lambda *at: move(*map(_numbers, shapes[1:], starts), *at), spoils
    )
    if len(arrays) == 1 and not indices and (places := how.locate()).all():
        return taken(terms[0], shapes[1], places - 1)
    if indices:
        terms = [variant(term, "loss") for term in terms]
    term = step("gather", 0, *terms, *(index.term for index in indices), detail=how)
    formats = {each.format for each in terms}
    return replace(term, format=formats.pop()) if len(formats) == 1 else term


_PADS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)]
_NEAREST = [
    f"{k}{rank}d" for k in ("upsample_nearest", "_upsample_nearest_exact") for rank in "123"
]


@rule("flip", "roll", "repeat", "tril", "triu", "diag_embed", "im2col", integers=True)
@rule("pixel_shuffle", "pixel_unshuffle", "channel_shuffle", *_PADS, *_NEAREST, integers=True)
@rule("select_backward", "slice_backward", "diagonal_backward", integers=True)
def _one_array(node: Node, x: Value, *options: Any) -> Term:
    func = node.func
    return _gather(node, [x], lambda x: func(x, *options))


@rule(*(f"{name}_backward" for name in _PADS), *(f"{name}_backward" for name in _NEAREST))
def _one_array_backward(node: Node, gradient: Value, *options: Any) -> Term:
    """Each element's gradient is the sum over its copies."""
    forward, shape = getattr(aten, node.name.removesuffix("_backward")), node.shape
    options = options[1:] if "pad" in node.name else (options[0], *options[2:])
    how = _indexing([shape], [], lambda: forward(_numbers(shape), *options), None)
    return step("scatter_total", gradient.read, detail=how)


@rule("slice_scatter", "select_scatter", "diagonal_scatter", "as_strided_scatter", integers=True)
def _two_arrays(node: Node, x: Value, source: Value, *options: Any) -> Term:
    func = node.func
    return _gather(node, [x, source], lambda x, source: func(x, source, *options))


@rule("cat", "stack", integers=True)
def _cat(node: Node, arrays: Sequence[Value], dim: int = 0) -> Term:
    func = node.func
    return _gather(node, arrays, lambda *arrays: func(arrays, dim))


@rule("constant_pad_nd", integers=True)
def _pad(node: Node, x: Value, pad: Sequence[int], value: float = 0) -> Term:
    return _gather(node, [x, value], lambda x, fill: aten.constant_pad_nd(x, pad, fill.item()))


def _along(dim: int, rank: int) -> Callable[[Array], Array]:
    return lambda doubt: doubt.reshape(-1, *[1] * (rank - 1 - dim % max(rank, 1)))


@rule("gather", "index_select", integers=True)
def _select(node: Node, x: Value, dim: int, index: Value, **_: Any) -> Term:
    func, spoils = node.func, np.asarray if node.name == "gather" else _along(dim, len(x.shape))
    return _gather(node, [x], lambda x, index: func(x, dim, index), [index], spoils)


@rule("embedding", integers=True)
def _embedding(node: Node, table: Value, index: Value, *_: Any) -> Term:
    return _gather(node, [table], aten.embedding, [index], lambda doubt: doubt[..., None])


def _subscript(indices: Sequence[Value | None]) -> tuple[list[Value], Callable[..., list[Any]]]:
    """The tensors of a subscript, and a function that puts others in their places."""
    given = [index is not None for index in indices]

    def subscript(*tensors: torch.Tensor) -> list[Any]:
        rest = iter(tensors)
        return [next(rest) if each else None for each in given]

    return [index for index in indices if index is not None], subscript


def _indexed(subscript: Callable[..., list[Any]], x: torch.Tensor, *at: torch.Tensor) -> Any:
    return aten.index(x, subscript(*at))


@rule("index", "_unsafe_index", integers=True)
def _index(node: Node, x: Value, indices: Sequence[Value | None]) -> Term:
    (tensors, subscript), later = _subscript(indices), len(x.shape) - len(indices)

    def spoils(*doubts: Array) -> Array:
        return in_any(*doubts)[(..., *[None] * later)]

    plain = all(index and index.tensor.dtype != torch.bool for index in indices[-len(tensors) :])
    return _gather(node, [x], partial(_indexed, subscript), tensors, spoils if plain else None)


def _accumulate(
    shape: Shape, terms: Term, indices: Sequence[Value], select: Any, spoils: _Spoils = None
) -> Term:
    """Each term goes to the place from which `select` would read it."""
    how = _indexing([shape], indices, lambda *at: select(_numbers(shape), *at), spoils)
    return step("scatter_total", terms, *(index.term for index in indices), detail=how)


@rule("index_put", "_index_put_impl", "_unsafe_index_put", integers=True)
def _index_put(
    node: Node, x: Value, indices: Sequence[Any], values: Value, accumulate: bool = False, *_: Any
) -> Term:
    tensors, subscript = _subscript(indices)
    if accumulate:
        return x.read + _accumulate(x.shape, values.read, tensors, partial(_indexed, subscript))
    mask = indices[0]
    if len(indices) == 1 and mask.tensor.dtype == torch.bool and not values.shape:
        shape = mask.shape + (1,) * (len(x.shape) - len(mask.shape))
        return masked_fill(
            node, x, replace(mask, term=reshaped(mask.term, mask.shape, shape)), values
        )
    return _gather(
        node, [x, values], lambda x, v, *at: aten.index_put(x, subscript(*at), v), tensors
    )


def _rows(x: Value, dim: int, index: Value) -> _Spoils:
    """An index that is in doubt may write anywhere in its row."""
    others = (np.delete(each.shape, dim).tolist() for each in (x, index))
    return partial(np.any, axis=dim, keepdims=True) if next(others) == next(others) else None


@rule("scatter", integers=True)
def _scatter(
    node: Node, x: Value, dim: int, index: Value, source: Operand, reduce: str | None = None
) -> Term:
    if reduce:
        raise Unsupported(f"with reduce={reduce!r}")

    def scatter(x: torch.Tensor, source: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        return x.scatter(dim, at, source if source.ndim else source.expand(at.shape))

    return _gather(node, [x, source], scatter, [index], _rows(x, dim, index))


@rule("masked_scatter", integers=True)
def _masked_scatter(node: Node, x: Value, mask: Value, source: Value) -> Term:
    return _gather(node, [x, source], lambda x, source, at: x.masked_scatter(at, source), [mask])


@rule("scatter_add", "scatter_reduce")
def _scatter_add(
    node: Node, x: Value, dim: int, index: Value, source: Value, reduce: str = "sum", **options: Any
) -> Term:
    if reduce == "prod":
        raise Unsupported("with reduce='prod'")
    used, own = tuple(map(slice, index.shape)), options.get("include_self", True)
    terms = moved(source.read, source.shape, lambda a: a[used])
    summed = _accumulate(
        x.shape, terms, [index], lambda x, at: x.gather(dim, at), _rows(x, dim, index)
    )
    count = replace(summed, operands=(term_of(1), index.term))
    if reduce in ("sum", "mean"):
        term = x.read + summed if own else summed
        term = node.narrow(term) / (count + int(own)) if reduce == "mean" else term
    else:
        sign = 1 if reduce == "amax" else -1
        term = step("scatter_amax", terms if sign > 0 else -terms, index.term, detail=summed.detail)
        term = term if sign > 0 else -term
        term = step("maximum" if sign > 0 else "minimum", x.term, term) if own else term
    return term if own else where(count > 0.5, term, x.term)


@rule("index_add")
def _index_add(
    node: Node, x: Value, dim: int, index: Value, source: Value, alpha: float = 1
) -> Term:
    terms = source.read if alpha == 1 else node.narrow(source.read * alpha)
    return x.read + _accumulate(x.shape, terms, [index], lambda x, at: x.index_select(dim, at))


@rule("nll_loss_forward")
def _nll_loss(
    node: Node, x: Value, target: Value, weight: Value | None, reduction: int, ignored: int
) -> list[Term]:
    """PyTorch's decomposition would round each step to 16 bits, which its kernels do not."""
    kept = where(equal(target.term, ignored), 0, 1)
    index = replace(target, term=where(kept, target.term, 0))
    picked = _gather(
        node, [x], lambda x, at: x.gather(-1, at[..., None])[..., 0], [index], np.asarray
    )
    loss = -node.narrow(picked)
    weights = term_of(1)
    if weight:
        weights = node.narrow(_gather(node, [weight], lambda w, at: w[at], [index], np.asarray))
        loss = loss * weights
    along = Axes(target.shape, tuple(range(len(target.shape))))
    loss, one = where(kept, loss, 0), (1,) * len(target.shape)
    count = reshaped(total(where(kept, weights, 0), along), one, ())
    if not reduction:
        return [loss, count]
    summed = reshaped(total(node.narrow(loss) if weight else loss, along), one, ())
    return [node.narrow(summed) / node.narrow(count) if reduction == 1 else summed, count]
