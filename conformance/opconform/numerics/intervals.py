"""The values that the contract allows for each element of an output, beside those that it has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opconform.numerics.blocks import Index, whole, widened
from opconform.numerics.double_double import DoubleDouble, each_part, leading
from opconform.numerics.formats import FORMAT_OF, FP64, Array, Format, bits_of

FLOOR = 2.0**-126
"""Added to every bound, which lets a result be flushed in FP32."""
SLACK = 1 + 2.0**-20
"""Covers the oracle's own roundings."""
_ALLOWED = ("value", "error", "unjudged", "source")


@dataclass
class Block:
    """A block of an output. The other arrays broadcast to its shape."""

    index: Index
    output: Array
    value: Any
    """The result before its final rounding."""
    error: Any = None
    """E, for a bounded op. An exact op has none, and the sign of its zeros counts."""
    unjudged: Any = False
    source: Array | None = None
    """The very bits that a copy must have."""
    flush: bool = False
    """Zero may stand for a subnormal result."""

    @property
    def fmt(self) -> Format:
        return FORMAT_OF[self.output.dtype]

    @cached_property
    def got(self) -> Array:
        return widened(self.output)

    @cached_property
    def low(self) -> Array:
        return self._end(-1)

    @cached_property
    def high(self) -> Array:
        return self._end(1)

    def _end(self, side: int) -> Array:
        """In a format with no infinity, an end that overflows is NaN."""
        end = rounded(self.value, self.fmt)
        if self.error is not None:
            moved = rounded(self.value + side * self.error, self.fmt)
            end = np.where(np.isfinite(leading(self.value)), moved, end)
        return np.broadcast_to(end, self.output.shape)

    @cached_property
    def excess(self) -> Array:
        """How far each element is from the value, beyond what the final rounding accounts for.

        The spacing at the smaller magnitude is never more than that around the element.
        """
        nearest = leading(self.value)
        gap: Array = nearest - self.got
        if isinstance(self.value, DoubleDouble):
            gap += self.value.lo
        np.abs(gap, out=gap)
        if self.fmt.precision:
            half = self.fmt.ulp(np.fmin(np.abs(self.got), np.abs(nearest)))
            half *= 0.5
            gap -= half
        return gap

    @cached_property
    def ok(self) -> Array:
        """Each test settles nearly all that is left, and the later ones cost more."""
        got, ok = self.got, self._plainly_ok()
        if self.source is None and not ok.all():
            low, high = self.low, self.high
            ok |= np.isnan(got) & (np.isnan(low) | np.isnan(high))
            if self.error is not None:
                ok |= (low <= got) & ((got <= high) | np.isnan(high)) | np.isnan(low) & (
                    got <= high
                )
            if self.flush:
                ok |= self.flushed()
        if self.unjudged is not False:
            ok |= self.unjudged
        return ok

    def _plainly_ok(self) -> Array:
        if self.source is not None:
            return np.asarray(bits_of(self.source) == bits_of(self.output))
        if self.error is None:
            return np.asarray(bits_of(self.got) == bits_of(rounded(self.value, self.fmt)))
        return np.asarray(self.excess * SLACK < self.error)

    def flushed(self) -> Array:
        """Where the output is zero and a subnormal would be right."""
        least = np.abs(leading(self.value)) - (0.0 if self.error is None else self.error)
        return np.asarray(
            (least <= self.fmt.min_normal) & (self.got == 0) & (self.fmt.precision > 0)
        )

    def bound_utilisation(self) -> float:
        """The least fraction of the bound that admits every element of a block that passed."""
        if self.error is None:
            return 0.0
        used = np.divide(self.excess, self.error)
        if (infinite := np.isinf(self.got)).any():
            used = np.where(infinite, 0.0, used)
        return min(float(np.fmax.reduce(used, axis=None, initial=0.0)), 1.0)

    def at(self, places: tuple[Array, ...], output: Array) -> "Block":
        """Other output elements, each held to what is allowed at its place in this block."""

        def chosen(values: Any) -> Any:
            return None if values is None else np.broadcast_to(values, self.output.shape)[places]

        allowed = {name: each_part(chosen, getattr(self, name)) for name in _ALLOWED}
        return replace(self, output=output, **allowed)


def joined(parts: Sequence[Block], output: Array) -> Block:
    """One block for the whole of an output."""

    def assembled(*values: Any) -> Any:
        if values[0] is None:
            return None
        array = np.empty(output.shape, np.result_type(*values))
        for part, each in zip(parts, values, strict=True):
            array[part.index] = each
        return array

    allowed = {n: each_part(assembled, *(getattr(part, n) for part in parts)) for n in _ALLOWED}
    return replace(parts[0], index=whole(output.shape), output=output, **allowed)


def rounded(value: Any, fmt: Format) -> Array:
    if isinstance(value, DoubleDouble):
        value = value.hi if fmt is FP64 else value.to_odd()
    return fmt.round(np.atleast_1d(value))
