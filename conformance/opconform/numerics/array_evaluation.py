"""Evaluates a traced formula. Its arrays broadcast by position, and each step takes them whole."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import numpy as np

from opconform.numerics.array_bounds import ArrayBounds, Indexing, rearranged
from opconform.numerics.blocks import Index, blocks
from opconform.numerics.bounds import Bounded, either
from opconform.numerics.formats import Array, Format
from opconform.numerics.formula import Term, steps

_REDUCTIONS = {"total", "dot", "amax", "bilinear", "product", "count"}
_REDUCTIONS |= {"argmax", "sort", "argsort", "is_greatest", "scores", "may_move_scores"}


class ArrayEvaluation:
    """An `Evaluation` for the oracle, which works out every output at once."""

    def __init__(
        self,
        arithmetic: ArrayBounds,
        arguments: Mapping[str, Array],
        outputs: Sequence[tuple[Term, Format, tuple[int, ...]]],
    ) -> None:
        """No two of the outputs may have one term."""
        self.arithmetic, self.arguments = arithmetic, arguments
        self.outputs = {term: (fmt, shape) for term, fmt, shape in outputs}

    @cached_property
    def results(self) -> dict[Term, Bounded]:
        """An element that is NaN, or that may overflow in its store, is not judged."""
        results = {}
        for term, found in self._evaluated(list(self.outputs)):
            (fmt, shape), found = self.outputs[term], self.arithmetic.result(found)
            lost = np.isnan(found.value) | ~np.isfinite(found.error)
            if fmt.precision:
                lost = lost | np.isfinite(found.size) & (found.size + found.error > fmt.max)
            found = replace(found, unjudged=either(found.unjudged, lost))
            results[term] = rearranged(found, partial(np.broadcast_to, shape=shape))
        return results

    def blocks(
        self, term: Term, axes: tuple[str, ...], wanted: Callable[[Index], bool]
    ) -> Iterator[tuple[Index, Bounded]]:
        found = self.results[term]
        for index in filter(wanted, blocks(found.value.shape)):
            yield index, rearranged(found, itemgetter(index))

    def output_layout(self, values: Any, axes: tuple[str, ...]) -> Any:
        return values

    def _evaluated(self, outputs: Sequence[Term]) -> list[tuple[Term, Bounded]]:
        """A step's arrays are dropped after their last use."""
        order, memo = list(steps(outputs)), dict[Term, Bounded]()
        uses = Counter([*outputs, *(operand for term in order for operand in term.operands)])
        for term in order:
            memo[term] = found = self._step(term, [memo[operand] for operand in term.operands])
            # Kernels differ in what a maximum or a comparison makes of a NaN.
            if term.step != "rearrange" and (nan := np.isnan(found.value)).any():
                memo[term] = replace(found, unjudged=either(found.unjudged, nan))
            for operand in term.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del memo[operand]
        return [(term, memo[term]) for term in outputs]

    def _step(self, term: Term, operands: list[Bounded]) -> Bounded:
        rule: Callable[..., Bounded] = getattr(self.arithmetic, term.step)
        if term.step == "argument":
            return rule(self.arguments[term.name].reshape(term.detail))
        if term.step in _REDUCTIONS:
            return rule(*operands, term.detail, term)
        if term.step in ("scatter_total", "scatter_amax"):
            return rule(term.detail, term, *operands)
        if isinstance(term.detail, Indexing):
            return rule(term.detail, *operands)
        return rule(*operands) if term.detail is None else rule(*operands, term.detail)
