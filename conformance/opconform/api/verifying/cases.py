"""The inputs of each clause, for one kernel and its reference."""

import contextlib
import zlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from opconform.api.tracing.traced_op import TracedOp
from opconform.api.verifying import landmarks
from opconform.api.verifying.attempt import REFERENCE_ERRORS, call_of, violation_of
from opconform.api.verifying.clauses import DRAWN
from opconform.api.verifying.draw import Draw
from opconform.api.verifying.rows import ALL_DISTINCT, LEAST_ELEMENTS, Rows
from opconform.api.verifying.sizes import Sizes
from opconform.api.verifying.subject import Subject
from opconform.errors import NotJudged
from opconform.numerics.array_bounds import Indexing
from opconform.spec import Args


class Cases:
    def __init__(self, subject: Subject, op: TracedOp) -> None:
        self.subject, self.op, self.options = subject, op, subject.options
        self.sizes = Sizes(subject.slots, subject.options)
        self._landmarks = landmarks.thresholds(op.steps), landmarks.logits(op.steps)

    def of(self, clause: str) -> Iterator[tuple[Args, Rows]]:
        example = self.subject.example
        if clause == "example":
            yield example, ALL_DISTINCT
        elif clause == "sizes":
            for sizes in self.sizes.drawn(example):
                resized = self.subject.with_gradients(self.sizes.resized(example, sizes, {}))
                yield self._draw(str(sizes), resized, self._keep_signs).inputs(), ALL_DISTINCT
        else:
            if clause == "formula" and self._rows.repeats:  # a call with no two rows the same
                yield self._draw("whole", example, self._keep_signs).inputs(), ALL_DISTINCT
            draw = self._draw(clause, self._rows.distinct(example), self._keep_signs)
            yield from ((each, self._rows) for each in DRAWN[clause](draw) if self._admits(each))

    def _draw(self, key: str, example: Args, keep_signs: bool = False) -> Draw:
        """A clause's inputs do not depend on which others run."""
        rng = np.random.default_rng([self.options.seed, zlib.crc32(key.encode())])
        return Draw([*self.subject.slots.values()], example, rng, *self._landmarks, keep_signs)

    def _admits(self, inputs: Args) -> bool:
        for name, value in self.subject.scalars.items():
            free = (value, value) if name in self.options.fixed else (-np.inf, np.inf)
            low, high = self.options.ranges.get(name, free)
            if inputs[name] is not value and not low <= inputs[name] <= high:
                return False
        return True

    @cached_property
    def _keep_signs(self) -> bool:
        """Whether the reference is singular on much of the data if their signs are mixed."""
        draw = self._draw("signs", self._rows.distinct(self.subject.example))
        if all(slot.example.min() < 0 < slot.example.max() for slot in draw.data):
            return False
        mixed, alike = (draw.inputs((draw.data, how)) for how in (draw.ordinary, draw.like_example))
        return (lost := self._unjudged(mixed)) > 0.1 and lost > self._unjudged(alike) + 0.1

    def _unjudged(self, inputs: Args) -> float:
        """The greatest fraction of any output that has no bound."""
        with contextlib.suppress(*REFERENCE_ERRORS):
            bounds = call_of(self.subject, inputs).bounds.values()
            return max(float(np.mean(x.unjudged)) for x in bounds if x.value.size)
        return 1.0

    @cached_property
    def _rows(self) -> Rows:
        subject, rows, op = self.subject, ALL_DISTINCT, self.op
        given = {name: slot.example for name, slot in subject.slots.items() if not slot.in_module}
        name = max(given, key=lambda name: given[name].size)
        indexed = any(isinstance(t.detail, Indexing) and t.detail.count for t in op.steps)
        # On a GPU, an index past the end of an axis that is cut short would be fatal.
        if op.guards or (indexed and not subject.slots[name].tensor.is_cpu):
            return rows
        for axis in range(given[name].ndim):
            if rows.distinct(given)[name].size > LEAST_ELEMENTS:
                tried = rows.extended(given, name, axis, self.options.seed)
                found = (self._confirmed(each, rows, op) for each in tried)
                rows, op = next(filter(None, found), (rows, op))
        return rows

    def _confirmed(self, tried: Rows, before: Rows, op: TracedOp) -> tuple[Rows, TracedOp] | None:
        """The rows and their op, if the reference's result on the whole call is that op's."""
        subject = self.subject
        with contextlib.suppress(NotJudged, *REFERENCE_ERRORS):
            shorter = subject.trace(example := tried.distinct(subject.example))
            if rows := tried.with_outputs(before, op, shorter):
                inputs = self._draw("rows", example).inputs()
                outcome = subject.run(self.op, rows.expanded(inputs), kernel=False)
                if not violation_of(call_of(subject, inputs, rows), outcome):
                    return rows, shorter
        return None
