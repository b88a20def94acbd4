"""Makes a failing call simpler: shorter along its named axes, mostly zeros, plain numbers.

A kernel may be built for the example's shape, so no other axis is cut.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from opconform.api.verifying.arguments import Slot
from opconform.api.verifying.attempt import Attempt, attempt
from opconform.api.verifying.sizes import Sizes
from opconform.api.verifying.subject import Subject
from opconform.explain.shrink import with_few_bits
from opconform.numerics.formats import Array, wide
from opconform.spec import Args

SECONDS, LEAST_TRIES, MOST_TRIES = 2.0, 6, 200


@dataclass
class Shrinker:
    subject: Subject
    sizes: Sizes
    simplest: Attempt
    _tries: int = 0
    _deadline: float = field(default_factory=lambda: time.monotonic() + SECONDS)

    def run(self) -> Attempt:
        for axis in self.sizes.example:
            any(map(self._fails, self._shorter(axis)))
        slots = [slot for slot in self.subject.slots.values() if slot.takes_any_float]
        own = {slot.name: slot.example for slot in slots if slot.in_module}
        if own and self._fails(self.simplest.inputs | own):
            slots = [slot for slot in slots if not slot.in_module]
        for slot in slots[::-1]:
            if slot.in_module and self._fails_with(slot, slot.example):
                continue
            if not any(self._fails_with(slot, np.full((), number)) for number in (1, 0)):
                self._crop(slot)
                short = with_few_bits(wide(self.simplest.inputs[slot.name]), slot.fmt)
                any(self._fails_with(slot, each) for each in short)
        return self.simplest

    @property
    def _spent(self) -> bool:
        late = self._tries >= LEAST_TRIES and time.monotonic() > self._deadline
        return late or self._tries >= MOST_TRIES

    def _fails(self, inputs: Args) -> bool:
        """Takes the call as the simplest so far, if it fails in the same way."""
        if self._spent:
            return False
        self._tries += 1
        found, before = attempt(self.subject, inputs), self.simplest.violation
        if fails := bool(found.violation and before and found.violation.kind == before.kind):
            self.simplest = found
        return fails

    def _fails_with(self, slot: Slot, values: Array) -> bool:
        if self._spent or not np.all((slot.range[0] <= values) & (values <= slot.range[1])):
            return False
        array = slot.fmt.array(np.broadcast_to(values, self.simplest.inputs[slot.name].shape))
        return self._fails(self.simplest.inputs | {slot.name: array})

    def _wrong_places(self, size: int) -> list[int]:
        """Where the wrong element lies, along each of its output's axes of this size."""
        assert self.simplest.call and self.simplest.violation
        if not (wrong := self.simplest.violation.mismatch):
            return []
        shape = self.simplest.call[wrong.output].shape
        return [at for at, length in zip(wrong.index, shape, strict=True) if length == size]

    def _shorter(self, axis: str) -> Iterator[Args]:
        sizes = self.sizes.of(inputs := self.simplest.inputs)
        for size in (size for size in self.sizes.choices(axis) if size < sizes[axis]):
            near = [min(at, sizes[axis] - size) for at in self._wrong_places(sizes[axis])]
            for start in dict.fromkeys([*near, 0]) if not self._spent else ():
                yield self.subject.with_gradients(
                    self.sizes.resized(inputs, sizes | {axis: size}, {axis: start})
                )

    def _crop(self, slot: Slot) -> None:
        for axis, size in enumerate(self.simplest.inputs[slot.name].shape):

            def keeping(part: slice, axis: int = axis) -> bool:
                values = wide(self.simplest.inputs[slot.name])
                index, kept = (*[slice(None)] * axis, part), np.zeros(values.shape)
                kept[index] = values[index]
                return self._fails_with(slot, kept)

            if size > 1 and any(keeping(slice(at, at + 1)) for at in self._wrong_places(size)):
                continue
            start, stop = 0, size
            while stop - start > 1:
                middle, quarter = (start + stop) // 2, (stop - start) // 4
                parts = [(start, middle), (middle, stop), (start + quarter, stop - quarter)]
                part = next((p for p in parts[: 2 + (quarter > 0)] if keeping(slice(*p))), None)
                if part is None:
                    break
                start, stop = part
