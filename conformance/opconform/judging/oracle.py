"""Compares a call's outputs with what the contract allows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from opconform.numerics.formats import FP16, Array, Format
from opconform.numerics.intervals import Block, Copy, Formula
from opconform.spec import Call

Outputs: TypeAlias = Mapping[str, Array]
Explains: TypeAlias = Callable[[Call, Outputs], bool]


@dataclass(frozen=True)
class Mismatch:
    """The first wrong element of a call."""

    output: str
    index: tuple[int, ...]
    fmt: Format
    bits: int
    got: float
    low: float
    high: float
    unrounded: float | None = None
    """An exact op's result before its final rounding."""


@dataclass
class Judgement:
    mismatch: Mismatch | None = None
    wrong: int = 0
    unjudged: int = 0
    elements: int = 0
    share: float = 0.0


def compare(
    call: Call, outputs: Outputs, formulas: Mapping[str, Formula] | None = None
) -> Iterator[tuple[str, Block]]:
    """Each block of each output. Floating-point warnings must be off while this runs.

    `formulas` stand in for the contract's.
    """
    right = call.op.reference(call) if call.first.size else {n: Copy(call[n]) for n in outputs}
    for name, formula in {**right, **(formulas or {})}.items():
        for block in formula.compare(outputs[name]) if name in outputs else ():
            if call.rules.flush and block.fmt is FP16 and not block.ok.all():
                block.ok |= block.flushed()
            yield name, block


@np.errstate(all="ignore")
def judge(call: Call, outputs: Outputs, share: bool = False) -> Judgement:
    result = Judgement()
    for name, block in compare(call, outputs):
        result.elements += block.ok.size
        result.unjudged += int(np.count_nonzero(block.unjudged))
        if not block.ok.all():
            result.wrong += block.ok.size - int(np.count_nonzero(block.ok))
            result.mismatch = result.mismatch or _first_wrong(name, block, outputs[name])
        elif share:
            result.share = max(result.share, block.share())
    return result


def _first_wrong(name: str, block: Block, output: Array) -> Mismatch:
    at = np.unravel_index(block.ok.argmin(), block.ok.shape)
    index = tuple(int(part.start + offset) for part, offset in zip(block.index, at, strict=True))
    got, low, high = (float(array[at]) for array in (block.got, block.low, block.high))
    unrounded = None if np.ndim(block.error) else float(block.value[at])
    bits = int(output.view(block.fmt.uint)[index])
    return Mismatch(name, index, block.fmt, bits, got, low, high, unrounded)


def as_if(change: Callable[[Call], Call]) -> Explains:
    """Explains outputs that would be right for another call."""
    return lambda call, outputs: all(b.ok.all() for _, b in compare(change(call), outputs))


def matches(formulas: Callable[[Call], Mapping[str, Formula]]) -> Explains:
    """Explains outputs that would be right under another formula."""
    return lambda call, outputs: all(b.ok.all() for _, b in compare(call, outputs, formulas(call)))
