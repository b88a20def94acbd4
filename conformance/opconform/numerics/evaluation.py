"""Evaluates a formula, a block at a time, in any arithmetic.

Every array here has all of the op's axes, with length 1 for those that it lacks.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from opconform.numerics.blocks import BLOCK, Index, blocks, chunks, whole, widened
from opconform.numerics.formats import Array, Format, wide
from opconform.numerics.formula import REDUCTIONS, Term, steps

_Memo: TypeAlias = dict[Term, Any]
_DOT_BLOCK = 2**19
"""A matrix product needs large blocks to be quick."""

_thread_pools = functools.cache(ThreadpoolController)
erf = np.vectorize(math.erf, otypes=[np.float64])


@dataclass(frozen=True)
class Along:
    """The axis of a reduction."""

    axis: int
    counts: Array | None = None
    """How many slices of the call each slice along the axis stands for."""

    def sum(self, terms: Any) -> Any:
        return (terms if self.counts is None else terms * self.counts).sum(self.axis, keepdims=True)

    def dot(self, a: Array, b: Array) -> Array:
        a, axes = a if self.counts is None else a * self.counts, list(range(a.ndim))
        kept = [axis for axis in axes if axis != self.axis]
        operands = wide(a), axes, wide(b), axes, kept
        if math.prod(map(max, a.shape, b.shape)) < 2**15:
            return np.expand_dims(np.einsum(*operands), self.axis)
        # The other cores have jobs of their own, and BLAS's threads would spin there.
        with _thread_pools().limit(limits=1, user_api="blas"):
            return np.expand_dims(np.einsum(*operands, optimize=True), self.axis)

    def reduce(self, ufunc: np.ufunc, values: Any) -> Any:
        return ufunc.reduce(values, self.axis, keepdims=True) if np.ndim(values) else values


class Plain:
    """IEEE 754 arithmetic in one type: FP32 for an exact op, FP64 for a value with no bound."""

    add, subtract, shift, negate = np.add, np.subtract, np.subtract, np.negative
    multiply, divide, mean, running_mean = np.multiply, np.divide, np.divide, np.divide
    floor_divide, remainder, absolute = np.floor_divide, np.remainder, np.absolute
    greater, greater_equal, equal = np.greater, np.greater_equal, np.equal
    less, less_equal, maximum, minimum = np.less, np.less_equal, np.maximum, np.minimum
    sqrt, exp, log, tanh, erf = np.sqrt, np.exp, np.log, np.tanh, erf
    approximate_exp, approximate_tanh = np.exp, np.tanh
    rounded_once = in_base_two = cancels = np.positive
    where = staticmethod(np.where)

    def __init__(self, dtype: type) -> None:
        self.dtype = dtype

    def argument(self, values: Any, name: str = "") -> Any:
        return widened(values, self.dtype) if np.ndim(values) else self.dtype(values)

    def constant(self, number: Any) -> Any:
        return self.argument(number)

    def rsqrt(self, x: Any) -> Any:
        return 1 / np.sqrt(x)

    def round_to(self, x: Any, fmt: Format) -> Any:
        return fmt.round(np.atleast_1d(wide(x))).astype(self.dtype).reshape(np.shape(x))

    def may_round(self, x: Any, fmt: Format) -> Any:
        return x

    may_truncate = may_round

    def may_round_weights(self, weights: Any, least: Any, fmt: Format) -> Any:
        return weights

    may_truncate_weights = may_round_weights

    def total(self, x: Any, along: Along, term: Term) -> Any:
        return along.sum(x)

    def dot(self, a: Any, b: Any, along: Along, term: Term) -> Any:
        return along.dot(a, b)

    def amax(self, x: Any, along: Along, term: Term) -> Any:
        return along.reduce(np.maximum, x)

    def take(self, x: Any, index: Array, axis: int) -> Any:
        if not np.ndim(x):
            return x
        index = index if x.shape[axis] > 1 else np.zeros_like(index)
        along = int(np.argmax(index.shape))
        if index.shape[along] == index.size and (along == axis or x.shape[along] == 1):
            return x.take(index.ravel(), axis).swapaxes(axis, along)  # copies whole slices
        return np.take_along_axis(x, index, axis)


INTEGERS = Plain(np.int64)


class Evaluation:
    """A formula's terms, for one call's arguments."""

    def __init__(
        self,
        arithmetic: Any,
        arguments: Mapping[str, Any],
        sizes: Mapping[str, int],
        counts: Mapping[str, Array],
    ) -> None:
        """`sizes` are the arguments' own. Along an axis in `counts` they hold distinct slices."""
        self.arithmetic, self.arguments, self.counts = arithmetic, arguments, counts
        self.axes, self.shape = tuple(sizes), tuple(sizes.values())
        self._whole = whole(self.shape)
        self._sizes, self._most = sizes, BLOCK
        self._memo: _Memo = {}
        self._long_reductions: dict[tuple[Any, ...], Any] = {}

    def blocks(
        self, term: Term, axes: tuple[str, ...], wanted: Callable[[Index], bool] = lambda _: True
    ) -> Iterator[tuple[Index, Any]]:
        """The term over an output with these axes. `output_layout` gives a result those axes."""
        shape = tuple(self.shape[self.axes.index(axis)] for axis in axes)
        spans, indivisible, has_dot = _plan(term)
        self._most = _DOT_BLOCK if has_dot else BLOCK
        if max(map(self._elements, spans)) <= self._most:
            if wanted(whole(shape)):
                yield whole(shape), self._real(term, self._whole, self._memo)
            return
        inner = max(map(self._elements, indivisible), default=1)
        for index in blocks(shape, max(self._most // inner, shape[-1] if has_dot else 1)):
            block = dict(zip(self.axes, self._whole, strict=True))
            block.update(zip(axes, index, strict=True))
            if wanted(index):
                yield index, self._real(term, tuple(block.values()), {})

    def output_layout(self, values: Any, axes: tuple[str, ...]) -> Any:
        if axes == self.axes or not np.ndim(values):
            return values
        order, expanded = _alignment(axes, self.axes)
        kept = tuple(0 if at is None else at for at in expanded)
        return values[kept].transpose(np.argsort(order))

    def _elements(self, axes: frozenset[str]) -> int:
        return math.prod(map(self._sizes.__getitem__, axes))

    def _real(self, term: Term, block: Index, memo: _Memo) -> Any:
        value = self._at(term, block, memo)
        return self.arithmetic.constant(value) if term.integer else value

    def _at(self, term: Term, block: Index, memo: _Memo) -> Any:
        if term not in memo:
            memo[term] = self._evaluate(term, block, memo)
        return memo[term]

    def _evaluate(self, term: Term, block: Index, memo: _Memo) -> Any:
        arithmetic, step = INTEGERS if term.integer else self.arithmetic, term.step
        if not term.operands:
            return self._leaf(term, block, arithmetic)
        if step in REDUCTIONS:
            reduced = self._reduction(term, block, memo, arithmetic)
            return np.asarray(reduced, np.int64) if term.integer else reduced
        evaluate = self._at if term.integer else self._real
        if step == "exactly":
            in_fp32 = Evaluation(Plain(np.float32), self.arguments, self._sizes, self.counts)
            return arithmetic.argument(in_fp32._real(term.operands[0], block, {}))
        if step == "take" and (source := _argument_in(term)) is not None:
            return arithmetic.argument(self._gathered(term, block, memo), source.name)
        if step == "take":
            axis, (source, index) = self.axes.index(term.detail), term.operands
            chosen = np.array(self._at(index, block, memo), np.int64, ndmin=len(self.axes))
            row = evaluate(source, *self._moved(block, memo, axis, self._whole[axis]))
            return arithmetic.take(row, chosen, axis)
        operands = [evaluate(operand, block, memo) for operand in term.operands]
        return getattr(arithmetic, step)(*operands, *([term.detail] if term.detail else ()))

    def _leaf(self, term: Term, block: Index, arithmetic: Any) -> Any:
        if term.step == "constant":
            return arithmetic.constant(term.detail)
        if term.step == "argument":
            return arithmetic.argument(self._gathered(term, block, {}), term.name)
        axis = self.axes.index(term.detail)
        if term.step == "position":
            return self._aligned(np.arange(block[axis].start, block[axis].stop), (term.detail,))
        return self.counts[term.detail].sum() if term.detail in self.counts else self.shape[axis]

    def _gathered(self, term: Term, block: Index, memo: _Memo) -> Any:
        """Elements of an argument in its own dtype, so that a table is not widened whole."""
        if term.step == "argument":
            values = self.arguments[term.name]
            if not term.detail:
                return values
            piece = values[tuple(block[self.axes.index(axis)] for axis in term.detail)]
            return self._aligned(piece, term.detail)
        axis, (source, index) = self.axes.index(term.detail), term.operands
        chosen = np.array(self._at(index, block, memo), np.int64, ndmin=len(self.axes))
        rows = self._gathered(source, *self._moved(block, memo, axis, self._whole[axis]))
        return INTEGERS.take(rows, chosen, axis)

    def _aligned(self, array: Array, axes: tuple[str, ...]) -> Array:
        if axes == self.axes:
            return array
        order, expanded = _alignment(axes, self.axes)
        return np.asarray(array.transpose(order)[expanded])

    def _moved(self, block: Index, memo: _Memo, axis: int, to: slice) -> tuple[Index, _Memo]:
        if block[axis] == to:
            return block, memo
        return (*block[:axis], to, *block[axis + 1 :]), {}

    def _reduction(self, term: Term, block: Index, memo: _Memo, arithmetic: Any) -> Any:
        axis = self.axes.index(term.detail)

        def over(chunk: slice) -> Any:
            inner, inner_memo = self._moved(block, memo, axis, chunk)
            operands = [self._real(operand, inner, inner_memo) for operand in term.operands]
            counts = self.counts.get(term.detail)
            if counts is not None:
                counts = self._aligned(wide(counts[chunk]), (term.detail,))
            return getattr(arithmetic, term.step)(*operands, Along(axis, counts), term)

        if memo is self._memo:
            return over(self._whole[axis])
        kept = {name: (at.start, at.stop) for name, at in zip(self.axes, block, strict=True)}
        across = max(
            math.prod(kept[name][1] - kept[name][0] for name in operand.axes & term.axes)
            for operand in term.operands
        )
        if len(parts := chunks(self.shape[axis], max(1, self._most // across))) == 1:
            return over(parts[0])
        # Each block of a long row needs the same sum, which is small beside the row.
        key = (term, *(kept[name] for name in self.axes if name in term.axes))
        if key not in self._long_reductions:
            join = arithmetic.maximum if term.step == "amax" else arithmetic.add
            joined = functools.reduce(join, map(over, parts))
            if term.step == "dot":
                return joined
            self._long_reductions[key] = joined
        return self._long_reductions[key]


def _argument_in(term: Term) -> Term | None:
    """The argument whose elements the term only moves, if any."""
    while term.step == "take":
        term = term.operands[0]
    return term if term.step == "argument" else None


@functools.lru_cache(maxsize=1024)
def _plan(output: Term) -> tuple[set[frozenset[str]], set[frozenset[str]], bool]:
    """The axes of each step; those that each element of the output should have whole, as a row of
    scores or one that `take` reads; and whether there is a dot."""
    used = list(steps([output]))
    has_dot = any(term.step == "dot" for term in used)
    whole_rows = [
        term.operands[0] for term in used if term.step == "take" and _argument_in(term) is None
    ]
    whole_rows += [term for term in used if term.step == "dot"]
    spans = {term.axes for term in used}
    return spans, {term.axes - output.axes for term in whole_rows}, has_dot


@functools.cache
def _alignment(own: tuple[str, ...], axes: tuple[str, ...]) -> tuple[list[int], tuple[Any, ...]]:
    """The transpose and then the index that give an array with its own axes all of them."""
    order = [own.index(axis) for axis in axes if axis in own]
    return order, tuple(slice(None) if axis in own else None for axis in axes)
