"""The rules for pools, which are taken one axis at a time."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform.api.tracing.reductions import amax, as_result, total
from opconform.api.tracing.values import Node, Value, constant, moved, rule, step
from opconform.numerics.array_bounds import Indexing
from opconform.numerics.formats import Array
from opconform.numerics.formula import Term
from opconform.numerics.reductions import Axes, Windows
from opconform.spec import Shape

_Span = tuple[Array, Array, int]
"""Along one axis: where each window starts and ends, padding included, and its dilation."""


def _with_defaults(node: Node, given: Sequence[Any], defaults: Sequence[Any]) -> list[Any]:
    """ATen leaves out the last options where they have their defaults."""
    given = () if "adaptive" in node.name else given[: len(defaults)]
    return [*given, *defaults[len(given) :]]


def _rank(node: Node) -> int:
    return 3 if "3d" in node.name else 2


def _spans(node: Node, shape: Shape, pooled: Shape, *given: Any) -> list[_Span]:
    """`given` is the kernel's size, stride, padding and dilation. An adaptive pool has none."""
    rank, spans = _rank(node), list[_Span]()
    kernel, stride, padding, dilation = _with_defaults(node, given, (0, 0, 0, 1))
    options = (np.broadcast_to(x, rank) for x in (kernel, stride or kernel, padding, dilation))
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


def _average(node: Node, shape: Shape, pooled: Shape, *given: Any) -> tuple[list[_Span], Term]:
    """The spans and the divisor."""
    defaults = 0, 0, 0, False, True, None
    *window, _ceil_mode, count_padding, divisor = _with_defaults(node, given, defaults)
    spans = _spans(node, shape, pooled, *window)
    counts = [ends - starts for starts, ends, _ in spans]
    if not count_padding:
        counts = [each.lengths for each in _windows(shape, spans)]
    return spans, constant(divisor or math.prod(np.ix_(*counts)))


@rule("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _avg_pool(node: Node, x: Value, *options: Any) -> Term:
    spans, divisor = _average(node, x.shape, node.shape, *options)
    return functools.reduce(total, _windows(x.shape, spans), x.read) / divisor


@rule("avg_pool2d_backward", "avg_pool3d_backward")
@rule("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def _avg_pool_backward(node: Node, gradient: Value, x: Value, *options: Any) -> Term:
    spans, divisor = _average(node, x.shape, gradient.shape, *options)
    terms = node.narrow(gradient.read / divisor)
    return functools.reduce(total, _covering(x.shape, gradient.shape, spans), terms)


def _covering(shape: Shape, pooled: Shape, spans: Sequence[_Span]) -> list[Windows]:
    """The windows that hold an element are themselves a window of the result."""
    covering = [
        (ends.searchsorted(np.arange(n), "right"), starts.searchsorted(np.arange(n), "right"), 1)
        for (starts, ends, _), n in zip(spans, shape[-len(spans) :], strict=True)
    ]
    return _windows(pooled, covering)


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
@rule("adaptive_max_pool2d", "adaptive_max_pool3d")
def _max_pool(node: Node, x: Value, *options: Any) -> list[Term]:
    rank, windows = _rank(node), _windows(x.shape, _spans(node, x.shape, node.shape, *options))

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
    return [functools.reduce(amax, windows, x.term), as_result(node, indices, along)]


@rule("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
@rule("adaptive_max_pool2d_backward", "adaptive_max_pool3d_backward")
def _max_pool_backward(node: Node, gradient: Value, x: Value, *options: Any) -> Term:
    rank, indices, shape = _rank(node), options[-1], x.shape
    planes = np.arange(0, math.prod(shape), math.prod(shape[-rank:]))
    planes = planes.reshape(*shape[:-rank], *[1] * rank)
    spans = _spans(node, shape, indices.shape, *options)
    covering = _covering(shape, indices.shape, spans)

    def spoils(doubt: Array) -> Array:
        """The windows in doubt, and the plane's first element, to which their terms then go."""
        near = functools.reduce(lambda near, each: each.sum(near), covering, doubt) > 0
        first: Any = (..., *[0] * rank)
        near[first] |= doubt.any(tuple(range(-rank, 0)))
        return near

    how = Indexing([shape, indices.shape], 1, lambda at: planes + at, spoils)
    return step("scatter_total", gradient.read, indices.term, detail=how)
