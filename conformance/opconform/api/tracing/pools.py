"""The rules for pools, which are taken one axis at a time."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform.api.tracing.reductions import amax, total
from opconform.api.tracing.values import Node, Value, constant, moved, reshaped, rule, step
from opconform.numerics.array_bounds import Indexing
from opconform.numerics.formats import Array
from opconform.numerics.formula import Term
from opconform.numerics.reductions import Axes, Windows
from opconform.spec import Shape

_Span = tuple[Array, Array, int]
"""Along one axis: where each window starts and ends, padding included, and its dilation."""


def _rank(node: Node) -> int:
    return 3 if "3d" in node.name else 2


def _spans(
    node: Node,
    shape: Shape,
    pooled: Shape,
    kernel: Sequence[int] = (),
    stride: Sequence[int] = (),
    padding: Any = 0,
    dilation: Any = 1,
) -> list[_Span]:
    """With no kernel, those of an adaptive pool."""
    rank, spans = _rank(node), list[_Span]()
    options = (
        np.broadcast_to(x, rank) for x in (kernel or 0, stride or kernel or 0, padding, dilation)
    )
    for n, count, k, by, pad, apart in zip(shape[-rank:], pooled[-rank:], *options, strict=True):
        at = np.arange(count)
        starts = at * by - pad if k else at * n // count
        ends = np.minimum(starts + (k - 1) * apart + 1, n + pad) if k else -((at + 1) * -n // count)
        spans.append((starts, ends, int(apart)))
    return spans


def _windows(shape: Shape, spans: Sequence[_Span]) -> list[Windows]:
    found = []
    for axis, (starts, ends, apart) in enumerate(spans, len(shape) - len(spans)):
        starts = np.where(starts < 0, starts % apart, starts)
        lengths = -((starts - np.minimum(ends, shape[axis])) // apart)
        found.append(Windows(shape, axis, starts, lengths, apart))
        shape = (*shape[:axis], len(starts), *shape[axis + 1 :])
    return found


def _average(
    node: Node,
    shape: Shape,
    pooled: Shape,
    kernel: Sequence[int] = (),
    stride: Sequence[int] = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> tuple[list[_Span], Term]:
    """The spans and the divisor."""
    spans = _spans(node, shape, pooled, kernel, stride, padding)
    counts = [ends - starts for starts, ends, _ in spans]
    if not count_padding:
        counts = [each.lengths for each in _windows(shape, spans)]
    return spans, constant(divisor or math.prod(np.ix_(*counts)))


@rule("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _avg_pool(node: Node, x: Value, *options: Any) -> Term:
    spans, divisor = _average(node, x.shape, node.shape, *options * ("adaptive" not in node.name))
    return functools.reduce(total, _windows(x.shape, spans), x.read) / divisor


@rule("avg_pool2d_backward", "avg_pool3d_backward")
@rule("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def _avg_pool_backward(node: Node, gradient: Value, x: Value, *options: Any) -> Term:
    spans, divisor = _average(node, x.shape, gradient.shape, *options)
    shares = node.narrow(gradient.read / divisor)
    return functools.reduce(total, _holders(x.shape, gradient.shape, spans), shares)


def _holders(shape: Shape, pooled: Shape, spans: Sequence[_Span]) -> list[Windows]:
    """The windows that hold an element are themselves a window of the result."""
    holders = [
        (ends.searchsorted(np.arange(n), "right"), starts.searchsorted(np.arange(n), "right"), 1)
        for (starts, ends, _), n in zip(spans, shape[-len(spans) :], strict=True)
    ]
    return _windows(pooled, holders)


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
@rule("adaptive_max_pool2d", "adaptive_max_pool3d")
def _max_pool(node: Node, x: Value, *options: Any) -> list[Term]:
    rank, options = _rank(node), options[:4] * ("adaptive" not in node.name)
    windows = _windows(x.shape, _spans(node, x.shape, node.shape, *options))

    def unfolded(array: Array) -> Array:
        first = array.ndim - rank
        for axis, each in reversed(list(enumerate(windows, first))):
            array = array.take(each.places, axis)
        return array

    plane, leading = x.shape[-rank:], x.shape[:-rank]
    shape = (*leading, *(n for each in windows for n in each.places.shape))
    along = Axes(shape, tuple(range(len(leading) + 1, len(shape), 2)))
    labels = moved(constant(np.arange(math.prod(plane)).reshape(plane)), plane, unfolded)
    indices = step("argmax", moved(x.read, x.shape, unfolded), labels, detail=along)
    kept = tuple(1 if axis in along.axes else n for axis, n in enumerate(shape))
    return [functools.reduce(amax, windows, x.term), reshaped(indices, kept, node.shape)]


@rule("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
@rule("adaptive_max_pool2d_backward", "adaptive_max_pool3d_backward")
def _max_pool_backward(node: Node, gradient: Value, x: Value, *options: Any) -> Term:
    rank, indices, shape = _rank(node), options[-1], x.shape
    planes = np.arange(0, math.prod(shape), math.prod(shape[-rank:]))
    planes = planes.reshape(*shape[:-rank], *[1] * rank)
    spans = _spans(node, shape, indices.shape, *options[:4] * ("adaptive" not in node.name))
    holders = _holders(shape, indices.shape, spans)

    def spoils(doubt: Array) -> Array:
        """The windows in doubt, and the plane's first element, to which their terms then go."""
        near = functools.reduce(lambda near, each: each.sum(near), holders, doubt) > 0
        first: Any = (..., *[0] * rank)
        near[first] |= doubt.any(tuple(range(-rank, 0)))
        return near

    how = Indexing([shape, indices.shape], 1, lambda at: planes + at, spoils)
    return step("scatter_total", gradient.read, indices.term, detail=how)
