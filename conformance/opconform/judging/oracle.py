"""Compares a call's outputs with what its op's formula allows."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from opconform.judging.domain import Domain
from opconform.numerics.blocks import BLOCK, Index, blocks
from opconform.numerics.bounds import Bounded, Bounds
from opconform.numerics.double_double import DoubleDouble, each_part, leading
from opconform.numerics.evaluation import INTEGERS, Evaluation, Plain
from opconform.numerics.formats import FORMAT_OF, FP32, FP64, Array, Format, bits_of, wide
from opconform.numerics.formula import Term
from opconform.numerics.intervals import FLOOR, SLACK, Block, joined, rounded
from opconform.numerics.ranges import RangeBounds
from opconform.numerics.repeats import Repeated, first_occurrences, holds, pieces
from opconform.spec import Call
from opconform.spec.op import Formula

Outputs: TypeAlias = Mapping[str, Array]
_Detail: TypeAlias = Literal["value", "roundings", "everything"]
"""How much of a bounded op's formula is worked out. Only `everything` can fail an element. The
others cost less, admit less, and settle most calls."""

_EVALUATIONS: weakref.WeakKeyDictionary[Call, dict[_Detail, Evaluation]]
_EVALUATIONS = weakref.WeakKeyDictionary()
"""So that a call which is made again, or given to several ports, is worked out once."""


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
    """The result before its final rounding, where that is one value."""


@dataclass
class Judgement:
    mismatch: Mismatch | None = None
    wrong: int = 0
    unjudged: int = 0
    elements: int = 0
    bound_utilisation: float = 0.0


def compare(
    call: Call,
    outputs: Outputs,
    formula: Formula | None = None,
    detail: _Detail = "everything",
    wanted: Callable[[str, Index], bool] = lambda *_: True,
) -> Iterator[tuple[str, Block]]:
    """Each wanted block of each output. Floating-point warnings must be off while this runs.

    `formula` stands in for the op's own. Where the call repeats slices, so must the outputs.
    """
    for name, term in call.op.terms(call.dtypes, call.args, formula).items():
        if name not in outputs:
            continue
        output, axes = outputs[name], call.op.arg[name].axes
        if source := name if not call.elements else _copied(call, term, name):
            for index in filter(partial(wanted, name), blocks(output.shape)):
                bits = call[source][index]
                yield name, Block(index, output[index], wide(bits), source=bits)
            continue
        whole = term.integer and call.op.shortcuts and not FORMAT_OF[output.dtype].precision
        evaluation = call.evaluation(INTEGERS) if whole else _evaluation(call, detail)
        lay_out = partial(evaluation.output_layout, axes=axes)
        for index, found in evaluation.blocks(term, axes, partial(wanted, name)):
            if term.step == "exactly" and isinstance(found, Bounded):
                found = found.value
            if isinstance(found, Bounded):
                found = evaluation.arithmetic.result(found)
                value, unjudged = each_part(lay_out, found.value), lay_out(found.unjudged)
                error = lay_out(_error(call, found, call.op.arg[name].format(call.dtypes)))
            else:
                value, error = wide(lay_out(found)), None
                unjudged = whole and value != lay_out(found).astype(output.dtype)  # it overflows
            if detail == "everything" and (left_open := call.op.left_open_where(call)) is not None:
                unjudged = np.broadcast_to(left_open, output.shape)[index] | unjudged
            yield name, Block(index, output[index], value, error, unjudged, None, call.rules.flush)


def _copied(call: Call, term: Term, output: str) -> str | None:
    """The argument whose very bits the output must have, if any."""
    same = term.format is call.op.arg[output].format(call.dtypes)
    moved = term.step == "argument" and term.detail == call.op.arg[output].axes
    return term.name if call.op.exact and same and moved else None


def _evaluation(call: Call, detail: _Detail) -> Evaluation:
    made = _EVALUATIONS.setdefault(call, {})
    if detail not in made:
        op, compute = call.op, call.op.compute(call.dtypes)
        arithmetic: Any = Plain(np.float32 if op.exact else np.float64)
        if not op.exact and detail == "roundings":
            arithmetic = Bounds(compute, call.rules)
        elif not op.exact and detail == "everything":
            arithmetic = RangeBounds(compute, call.rules, op.left_open)
        made[detail] = call.evaluation(arithmetic)
    return made[detail]


def _error(call: Call, result: Bounded, fmt: Format) -> Any:
    error = result.error * SLACK
    if call.op.compute(call.dtypes) is FP64 and fmt.size < FP32.size:  # it may pass through FP32
        representable = (error == 0) & (rounded(result.value, FP32) == leading(result.value))
        error = error + np.where(representable, 0.0, FP32.u * result.size)
    if result.extent is None:
        return error + FLOOR
    return error + np.where((error == 0) & (result.size >= FLOOR), 0.0, FLOOR)


@np.errstate(all="ignore")
def judge(call: Call, outputs: Outputs, utilisation: bool = False) -> Judgement:
    """With `utilisation`, it also finds how much of the bound a call that passes has used."""
    if not call.repeats:
        return _judge_distinct(call, outputs, utilisation)
    distinct = {name: first_occurrences(each, call.along(name)) for name, each in outputs.items()}
    result = _judge_distinct(call, distinct, utilisation)
    if result.mismatch or not all(_repeats(call, name, distinct, outputs) for name in outputs):
        result = Judgement(bound_utilisation=result.bound_utilisation)
        for name, output in outputs.items():
            _judge_every_occurrence(call, name, distinct[name], output, result)
            result.elements += output.size
    return result


def _judge_distinct(call: Call, outputs: Outputs, utilisation: bool) -> Judgement:
    result = Judgement()
    for name, block in _in_least_detail(call, outputs, _shortcuts(call, outputs, utilisation)):
        result.elements += block.output.size
        if block.unjudged is not False:
            result.unjudged += int(np.broadcast_to(block.unjudged, block.ok.shape).sum())
        if wrong := block.ok.size - int(np.count_nonzero(block.ok)):
            at = np.unravel_index(block.ok.argmin(), block.ok.shape)
            result.wrong += wrong
            result.mismatch = result.mismatch or _mismatch(name, block, at, block.index, at)
        elif utilisation:
            result.bound_utilisation = max(result.bound_utilisation, block.bound_utilisation())
    return result


def _in_least_detail(
    call: Call, outputs: Outputs, shortcuts: tuple[_Detail, ...]
) -> Iterator[tuple[str, Block]]:
    """Each block once: those that a shortcut settles, and then the others in their order."""
    settled: set[tuple[object, ...]] = set()
    left = sum(output.size for output in outputs.values())
    domain = Domain(call) if shortcuts and call.rules.any_data else None

    def key(name: str, index: Index) -> tuple[object, ...]:
        return name, *(part.start for part in index)

    def unsettled(name: str, index: Index) -> bool:
        return not settled or key(name, index) not in settled

    def worth_trying(name: str, index: Index) -> bool:
        return unsettled(name, index) and (domain is None or domain.covers(name, index))

    for detail in shortcuts:
        for name, block in compare(call, outputs, None, detail, worth_trying):
            if _settled(call, block):
                settled.add(key(name, block.index))
                left -= block.output.size
                yield name, block
        if not left:
            return
    yield from compare(call, outputs, wanted=unsettled)


def _shortcuts(call: Call, outputs: Outputs, utilisation: bool) -> tuple[_Detail, ...]:
    if not call.op.shortcuts or call.op.exact or call.rules.exact_sums:
        return ()
    if call.rules.any_data and call.elements <= BLOCK:
        return ()
    # A 16-bit result is nearly always the real value, rounded.
    narrow = all(output.itemsize < FP32.size for output in outputs.values())
    by_value = narrow and not utilisation and call.op.compute(call.dtypes) is FP32
    return ("value", "roundings") if by_value and call.elements < 1024 else ("roundings",)


def _settled(call: Call, block: Block) -> bool:
    """Whether a block that was judged with less than every detail is surely right."""
    if (block.unjudged is not False and np.any(block.unjudged)) or not block.ok.all():
        return False
    if block.error is None:
        return bool(np.isfinite(block.got).all())
    # Where the compute type holds the value, it may be that no step can round.
    nearest = leading(block.value)
    representable = np.atleast_1d(nearest.astype(call.op.compute(call.dtypes).dtype) == nearest)
    if isinstance(block.value, DoubleDouble):
        representable &= block.value.lo == 0
    return not (
        representable.any() and (representable & (block.got != rounded(nearest, block.fmt))).any()
    )


def _repeats(call: Call, name: str, distinct: Outputs, outputs: Outputs) -> bool:
    """Whether equal slices of the inputs gave equal slices of the output, as they mostly do."""
    along = call.along(name)
    return not any(along) or holds(outputs[name], Repeated(distinct[name], along))


def _judge_every_occurrence(
    call: Call, name: str, distinct: Array, output: Array, result: Judgement
) -> None:
    judged = joined([block for _, block in compare(call, {name: distinct})], distinct)
    expected, wrong_at_first = (Repeated(each, call.along(name)) for each in (distinct, ~judged.ok))
    counts = (
        each.counts if each else np.ones(size, int)
        for each, size in zip(expected.along, distinct.shape, strict=True)
    )
    result.unjudged += int(np.sum(math.prod(np.ix_(*counts)) * judged.unjudged))
    for index, piece in pieces(expected if any(expected.along) else distinct):
        differs, bad = bits_of(output[index]) != piece, np.array(wrong_at_first[index])
        if differs.any():
            at = np.nonzero(differs)
            places = expected.place_of([a + part.start for a, part in zip(at, index, strict=True)])
            bad[at] = ~judged.at(places, output[index][at]).ok
        result.wrong += int(np.count_nonzero(bad))
        if bad.any():
            first = np.unravel_index([bad.argmax()], bad.shape)
            place = expected.place_of([a + p.start for a, p in zip(first, index, strict=True)])
            block = judged.at(place, output[index][first])
            found = _mismatch(name, block, (0,), index, [a[0] for a in first])
            earlier = result.mismatch  # pieces that are cut along an inner axis are not in order
            if not earlier or (earlier.output == name and found.index < earlier.index):
                result.mismatch = found


def _mismatch(name: str, block: Block, at: Any, corner: Index, offsets: Any) -> Mismatch:
    index = tuple(int(part.start + offset) for part, offset in zip(corner, offsets, strict=True))
    value, error = (
        float(np.broadcast_to(each, block.ok.shape)[at])
        for each in (leading(block.value), 0.0 if block.error is None else block.error)
    )
    got, low, high = (float(array[at]) for array in (block.got, block.low, block.high))
    bits = int(bits_of(block.output)[at])
    return Mismatch(name, index, block.fmt, bits, got, low, high, None if error else value)
