"""Turns a formula into the allowed values of each output element, and compares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opconform.numerics.blocks import Index, blocks, cut, widened
from opconform.numerics.bounds import FLOOR, SECOND_ORDER, Bound
from opconform.numerics.double_double import DoubleDouble, leading
from opconform.numerics.formats import FORMAT_OF, FP32, FP64, Array, Format, bits_of, wide


@dataclass
class Block:
    """A block of an output beside what the contract allows, all held in FP64."""

    index: Index
    fmt: Format
    got: Array
    value: Any
    """The result before its final rounding."""
    error: Any
    ok: Array
    unjudged: Any = False
    excess: Any = 0.0
    """How far each element is from the value, beyond what the final rounding accounts for."""

    @cached_property
    def low(self) -> Array:
        return self._end(-1)

    @cached_property
    def high(self) -> Array:
        return self._end(1)

    def _end(self, side: int) -> Array:
        exact = leading(self.value)
        end = self.value + side * self.error if np.ndim(self.error) else exact
        return np.where(np.isfinite(exact), rounded(end, self.fmt), exact)

    def flushed(self) -> Array:
        """Where the output is zero and a subnormal would be right."""
        subnormal = np.abs(leading(self.value)) - self.error <= self.fmt.min_normal
        return np.asarray(subnormal & (self.got == 0) & (self.fmt.precision > 0))

    def share(self) -> float:
        """The least fraction of the bound that admits every element of a block that passed."""
        used = np.where(np.isinf(self.got), 0.0, np.divide(self.excess, self.error))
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
        got, value = widened(output), wide(self.function(*cut(self.operands, index, np.float32)))
        want = fmt.round(value)
        ok = bits_of(got) == bits_of(want)
        if not ok.all():
            ok |= np.isnan(got) & np.isnan(want)
        return Block(index, fmt, got, value, 0.0, ok)


class Copy(Formula):
    """The very bits of one operand."""

    def __init__(self, source: Array) -> None:
        super().__init__(wide, source)

    def _block(self, index: Index, fmt: Format, output: Array) -> Block:
        source = self.operands[0][index]
        return Block(
            index, fmt, wide(output), wide(source), 0.0, bits_of(source) == bits_of(output)
        )


class Bounded(Formula):
    """Anything in [round(v − E), round(v + E)]. The function returns a `Bound`."""

    def _block(self, index: Index, fmt: Format, output: Array) -> Block:
        bound: Bound = self.function(*cut(self.operands, index))
        got, value, exact = widened(output), bound.value, leading(bound.value)
        error = bound.error * SECOND_ORDER + (FLOOR + bound.beyond)
        gap = exact - got
        if isinstance(value, DoubleDouble):
            gap += value.lo
            if fmt.size == 2:  # an FP64 result may pass through FP32
                error = error + FP32.u * np.abs(exact)
        # Nearly every element is settled here, without rounding the interval's ends. The spacing
        # at the smaller magnitude is never more than that between `got` and its next neighbour.
        excess = np.abs(gap) - fmt.ulp(np.minimum(np.abs(got), np.abs(exact))) / 2
        block = Block(index, fmt, got, value, error, excess * (1 + 2.0**-20) < error, excess=excess)
        if not block.ok.all():
            block.ok |= (got == exact) | np.isnan(got) & np.isnan(exact)
        if not block.ok.all():
            block.ok |= (block.low <= got) & (got <= block.high)
        if np.isinf(bound.beyond).any():
            block.unjudged = np.broadcast_to(np.isinf(bound.beyond), got.shape)
            block.ok |= block.unjudged
        return block


def rounded(value: Any, fmt: Format) -> Array:
    if isinstance(value, DoubleDouble):
        value = value.hi if fmt is FP64 else value.to_odd()
    return fmt.round(value)
