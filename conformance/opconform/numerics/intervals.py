"""Turns a formula into the allowed values of each output element, and compares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.numerics.blocks import Index, blocks, cut
from opconform.numerics.bounds import FLOOR, SECOND_ORDER, Bound
from opconform.numerics.double_double import DoubleDouble, leading
from opconform.numerics.formats import FORMAT_OF, FP32, FP64, Array, Format, bits_of, wide


@dataclass(frozen=True)
class Block:
    """A block of an output beside what the contract allows, all held in FP64."""

    index: Index
    fmt: Format
    got: Array
    value: Any
    """The result before its final rounding."""
    error: Any
    low: Array
    high: Array
    ok: Array
    unjudged: Any = False

    def share(self) -> float:
        """The least fraction of the bound that admits every element of a block that passed."""
        if not np.any(self.error):
            return 0.0
        gap = leading(self.value - self.got)
        # The spacing on the side of `got` that faces the value, which differs at a power of two.
        rounding = self.fmt.ulp(self.got + gap * 2.0**-10) / 2
        used = (np.abs(gap) - rounding) / self.error
        return min(float(np.fmax.reduce(used, axis=None, initial=0.0)), 1.0)


class Formula:
    """An output as a function of operands that broadcast to its shape."""

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        self.function, self.operands = function, operands

    def compare(self, output: Array) -> Iterator[Block]:
        for index in blocks(output.shape):
            yield self._block(index, FORMAT_OF[output.dtype], output[index])

    def _block(self, index: Index, fmt: Format, output: Array) -> Block:
        raise NotImplementedError


class Exact(Formula):
    """The FP32 result, rounded to the output's format. Any NaN stands for a NaN."""

    def _block(self, index: Index, fmt: Format, output: Array) -> Block:
        got, value = wide(output), wide(self.function(*cut(self.operands, index, np.float32)))
        want = fmt.round(value)
        ok = bits_of(got) == bits_of(want)
        if not ok.all():
            ok |= np.isnan(got) & np.isnan(want)
        return Block(index, fmt, got, value, 0.0, want, want, ok)


class Copy(Formula):
    """The very bits of one operand."""

    def __init__(self, source: Array) -> None:
        super().__init__(wide, source)

    def _block(self, index: Index, fmt: Format, output: Array) -> Block:
        source = self.operands[0][index]
        want, ok = wide(source), bits_of(source) == bits_of(output)
        return Block(index, fmt, wide(output), want, 0.0, want, want, ok)


class Bounded(Formula):
    """Anything in [round(v − E), round(v + E)]. The function returns a `Bound`."""

    def _block(self, index: Index, fmt: Format, output: Array) -> Block:
        bound: Bound = self.function(*cut(self.operands, index))
        got, value = wide(output), bound.value
        error = bound.error * SECOND_ORDER + (FLOOR + bound.beyond)
        if isinstance(value, DoubleDouble) and fmt.size == 2:
            error = error + FP32.u * np.abs(value.hi)  # an FP64 result may pass through FP32
        low, high = rounded(value - error, fmt), rounded(value + error, fmt)
        ok = (low <= got) & (got <= high)
        if not ok.all():
            exact = leading(value)
            special = ~np.isfinite(exact)
            low, high = np.where(special, exact, low), np.where(special, exact, high)
            ok = (low <= got) & (got <= high) | np.isnan(got) & np.isnan(exact)
        unjudged = np.isinf(bound.beyond)
        if unjudged.any():
            unjudged = np.broadcast_to(unjudged, ok.shape)
            return Block(index, fmt, got, value, error, low, high, ok | unjudged, unjudged)
        return Block(index, fmt, got, value, error, low, high, ok)


def rounded(value: Any, fmt: Format) -> Array:
    if isinstance(value, DoubleDouble):
        value = value.hi if fmt is FP64 else value.to_odd()
    return fmt.round(value)
