"""Values for each tensor of a call, within what its example, its range and its dtype allow."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from opconform.api.verifying.arguments import Slot
from opconform.numerics.formats import Array, wide
from opconform.spec import Args

Values = Callable[[Slot], Any]


def within_range(slot: Slot, values: Any, rng: np.random.Generator) -> Array:
    """The values in the slot's format. One beyond its range is mirrored into it."""
    (low, high), fmt, values = slot.range, slot.fmt, wide(values)
    if (low, high) == (-math.inf, math.inf):
        kept = np.isinf(values) & fmt.has_infinity
        return fmt.array(np.where(kept, values, values.clip(-fmt.max, fmt.max)))
    low = fmt.round(np.array([max(low, -fmt.max)], float), np.ceil)[0]
    high = fmt.round(np.array([min(high, fmt.max)], float), np.floor)[0]
    values = np.where(
        values < low, 2 * low - values, np.where(values > high, 2 * high - values, values)
    )
    if (outside := (values < low) | (values > high)).any():
        anywhere = rng.uniform(low, min(high, low + 2.0**20 + abs(low)), values.shape)
        values = np.where(outside, anywhere, values)
    return fmt.array(values.clip(low, high))


@dataclass
class Draw:
    slots: Sequence[Slot]
    example: Args
    """It sets the shapes."""
    rng: np.random.Generator
    thresholds: Sequence[float] = ()
    logits: Collection[str] = ()
    keep_signs: bool = False
    """Whether a tensor whose example has one sign keeps it, since the reference needs that."""
    _seed: int = 0
    """Of the present call."""
    _scales: dict[str, float] = field(default_factory=dict)

    @cached_property
    def floats(self) -> list[Slot]:
        return [s for s in self.slots if s.takes_any_float and self.example[s.name].size]

    @cached_property
    def data(self) -> list[Slot]:
        """The arguments among them, or else the parameters."""
        arguments = [slot for slot in self.floats if slot.role == "argument"]
        return arguments or [slot for slot in self.floats if slot.in_module]

    @cached_property
    def weights(self) -> list[Slot]:
        """What may be the other operand of a matrix product or a convolution."""
        return [s for s in self.floats if s not in self.data[:1] and len(self.shape(s)) > 1]

    def shape(self, slot: Slot) -> tuple[int, ...]:
        return tuple(self.example[slot.name].shape)

    def inputs(self, *choices: tuple[Sequence[Slot], Values], end: Any = None) -> Args:
        """Each slot gets the values of the first choice that names it, or else ordinary ones.

        `end`, which is np.min or np.max, fills the integers whose example repeats a value.
        """
        chosen: Mapping[Slot, Values] = {s: how for slots, how in choices[::-1] for s in slots}
        inputs, self._seed = dict(self.example), int(self.rng.integers(2**32))
        for slot in self.slots:
            if slot in self.floats:
                values = np.broadcast_to(chosen.get(slot, self.ordinary)(slot), self.shape(slot))
                inputs[slot.name] = within_range(slot, values, self.rng)
            elif not slot.fixed and inputs[slot.name].size:
                inputs[slot.name] = np.array(self._discrete(slot, end), slot.example.dtype)
        return inputs

    def _discrete(self, slot: Slot, end: Any) -> Any:
        """The example's values. Distinct ones stay distinct, and offsets stay as they are."""
        example, rng = self.example[slot.name], self.rng
        if np.isfinite(slot.range).all() and not slot.fmt.precision:
            low, high = math.ceil(slot.range[0]), math.floor(slot.range[1])
            drawn = rng.integers(low, high, example.shape, endpoint=True)
            return np.full(example.shape, end([low, high])) if end else drawn
        if example.size == 1:
            return example
        rows = example.reshape(-1, example.shape[-1])
        steps, whole = np.diff(wide(rows)), slot.fmt.size > 1 and not slot.fmt.precision
        if whole and example.ndim == 1 and (steps >= 0).all() and (steps > 1).any():
            return example
        if whole and np.diff(np.sort(rows)).all():
            return rng.permutation(rng.permutation(example, -1), 0)
        ends = rows.min(), rows.max()
        at_an_end = 1 if end else rng.choice([-1, 0, 0, 0.9])  # a probability; −1 keeps the example
        if at_an_end < 0:
            return example
        drawn = rng.choice(rows.ravel(), rows.shape)
        drawn[rng.random(rows.shape) < at_an_end] = end(ends) if end else rng.choice(ends)
        # If each row of a mask leaves something visible, a kernel may count on that.
        first = rng.integers(rows.shape[1], size=len(rows))
        for offset, value in enumerate(ends):
            if (rows == value).any(1).all():
                drawn[np.arange(len(rows)), first - offset] = value
        return drawn.reshape(example.shape)

    def scale(self, slot: Slot) -> float:
        if slot.name not in self._scales:
            values = wide(slot.example)
            square = np.mean(values**2, where=np.isfinite(values))
            self._scales[slot.name] = float(np.sqrt(square)) or 1.0
        return self._scales[slot.name]

    def signed(self, slot: Slot, values: Any) -> Any:
        example = self.example[slot.name]
        if self.keep_signs and (example >= 0).all():
            return np.abs(values)
        return -np.abs(values) if self.keep_signs and (example <= 0).all() else values

    def normal(self, slot: Slot) -> Any:
        return self.signed(slot, self.rng.standard_normal(self.shape(slot)))

    def like_example(self, slot: Slot) -> Any:
        """The example's values in another order, or values around its only one."""
        example = self.example[slot.name]
        if example.ndim and not np.isfinite(wide(example)).all():
            return self.rng.permuted(wide(example), axis=-1)  # so each row leaves as much visible
        if (example != example.flat[0]).any():
            return self.rng.choice(example.ravel(), example.shape)
        return wide(example) + self.scale(slot) * self.rng.uniform(-0.5, 0.5, example.shape)

    def ordinary(self, slot: Slot) -> Any:
        return self.like_example(slot) if slot.in_module else self.scale(slot) * self.normal(slot)

    def kept(self, slot: Slot, count: float) -> Array:
        """About so many places, with the first and the last: the same in tensors of one shape."""
        shape = self.shape(slot)
        kept = np.array(np.random.default_rng(self._seed).random(shape) * math.prod(shape) < count)
        kept.flat[0] = kept.flat[-1] = True
        return kept

    def one_term_each(self, slot: Slot, axis: int = 0) -> Array:
        """One element of about 1 for each place along the axis, and zeros."""
        shape = self.shape(slot)
        places = [self.rng.integers(size, size=shape[axis]) for size in shape]
        places[axis], values = np.arange(shape[axis]), np.zeros(shape)
        values[tuple(places)] = self.rng.uniform(0.5, 1.5, shape[axis])
        return self.signed(slot, values * self.rng.choice([-1, 1], shape))

    def power(self, slot: Slot, exponent: Any) -> Any:
        """2 to that power, or the nearest to it at which the dtype holds normal data."""
        return 2.0 ** np.clip(exponent, slot.fmt.emin, slot.fmt.emax - 2)

    def one_of(self, slot: Slot, values: Any) -> Any:
        return self.signed(slot, self.rng.choice(values, self.shape(slot)))
