"""The clauses of `verify` that differ in their values. Each docstring is the clause's sentence."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opconform.api.verifying.arguments import Slot
from opconform.api.verifying.draw import Draw, Values
from opconform.numerics.formats import wide
from opconform.numerics.repeats import seams
from opconform.spec import Args

_MOST_VARIED_ALONE = 4
"""Of the arguments that get a call of their own in a clause."""


def formula(draw: Draw) -> Iterator[Args]:
    """The results follow the reference on ordinary data."""
    yield draw.inputs((draw.floats, draw.like_example))
    yield draw.inputs()
    if len(draw.floats) > len(draw.data):
        yield draw.inputs((draw.floats, lambda slot: draw.scale(slot) * draw.normal(slot)))


def scaled(draw: Draw) -> Iterator[Args]:
    """The data may be of any size from 2⁻²⁰ to 2²⁰ that the dtype holds."""

    def by(exponent: Callable[[tuple[int, ...]], Any]) -> Values:
        return lambda slot: draw.normal(slot) * draw.power(slot, exponent(draw.shape(slot)))

    first, others = draw.data[:1], draw.data[1:_MOST_VARIED_ALONE]
    cases = [(first, exponent) for exponent in (2, -10, 4, 7, -5, -20, 20)]
    cases += [(draw.data, exponent) for exponent in (2, -20, 10) if others]
    cases += [([slot], exponent) for slot in others for exponent in (-20, 6)]
    for slots, exponent in cases:
        yield draw.inputs((slots, by(lambda shape: exponent)))  # noqa: B023
    yield draw.inputs(
        (first, by(lambda shape: draw.rng.uniform(-20, 20, (*shape[:-1], 1)[: len(shape)])))
    )
    yield draw.inputs((draw.data, by(lambda shape: draw.rng.uniform(-20, 20, shape))))
    if draw.weights:  # so that no sum hides the tails of what follows a product
        yield draw.inputs((first, by(lambda shape: 4)), (draw.weights, draw.one_term_each))


def offset(draw: Draw) -> Iterator[Args]:
    """The data may lie far from 0, on either side."""

    def around(sign: int, exponent: int, spread: float = 1.0) -> Values:
        def values(slot: Slot) -> Any:
            centre = draw.power(slot, exponent)
            noise = max(spread, 4 * slot.fmt.u * centre) * draw.normal(slot)
            return draw.signed(slot, sign * centre + noise)

        return values

    first = draw.data[:1]
    yield draw.inputs((first, around(1, 0, 2.0**-6)))
    for sign, exponent in ((-1, 4), (1, 7), (-1, 8), (1, 10), (-1, 12), (1, 20), (-1, 20)):
        yield draw.inputs((first, around(sign, exponent)))
    for sign, exponent in ((1, 10), (-1, 6)) * (len(draw.data) > 1):
        yield draw.inputs((draw.data, around(sign, exponent)))


def sparse(draw: Draw) -> Iterator[Args]:
    """Where most terms of a sum are 0, the others are summed as precisely as a short sum."""

    def in_each_row(slot: Slot) -> Any:
        kept = draw.kept(slot, 2 * math.prod(draw.shape(slot)[:-1]))
        return np.where(kept, draw.normal(slot), -1e4 if slot.name in draw.logits else 0.0)

    def thinned(count: Callable[[tuple[int, ...]], float]) -> Values:
        return lambda slot: draw.kept(slot, count(draw.shape(slot))) * draw.normal(slot)

    yield draw.inputs((draw.data[:1], in_each_row))
    yield draw.inputs((draw.data, thinned(lambda shape: math.prod(shape) / 16)))
    yield draw.inputs((draw.data, thinned(lambda shape: 6)))
    if draw.weights:
        for axis in (0, 1, -1):
            yield draw.inputs((draw.weights, partial(draw.one_term_each, axis=axis)))
        yield draw.inputs((draw.weights, thinned(lambda shape: 2 * max(shape[:2]))))
        yield draw.inputs((draw.floats, in_each_row))


def tied(draw: Draw) -> Iterator[Args]:
    """Equal values, and small integers, whose sums are exact in any order."""
    yield draw.inputs((draw.floats, lambda slot: draw.one_of(slot, [-2, -1, 0, 1, 2])))
    yield draw.inputs((draw.data, lambda slot: draw.one_of(slot, np.arange(-3.5, 4, 0.5))))
    yield draw.inputs((draw.floats, lambda slot: draw.one_of(slot, [1, 1, 1, 2])))


def outliers(draw: Draw) -> Iterator[Args]:
    """One element of a row may dwarf the others, or stand alone, wherever along an axis it lies."""

    def lone(axis: int, where: str, size: float, rest: float = 1.0) -> Values:
        def values(slot: Slot) -> Any:
            shape = draw.shape(slot)
            length = shape[axis] if len(shape) >= -axis else 1
            ends: dict[str, Any] = {"first": [0], "last": [length - 1], "seams": seams(length)}
            across = [1 if at - len(shape) == axis else n for at, n in enumerate(shape)]
            places = draw.rng.choice(ends.get(where, length), across)
            chosen = (
                np.arange(length).reshape(-1, *[1] * (-axis - 1)) == places if length > 1 else 0
            )
            spikes = draw.signed(slot, size) * draw.rng.uniform(1, 2, shape)
            return np.where(chosen, spikes, rest * draw.normal(slot))

        return values

    first, others = draw.data[:1], draw.data[1:]
    rank = max((len(draw.shape(slot)) for slot in first), default=0)
    for axis in range(-1, -rank - 1, -1):
        yield draw.inputs((first, lone(axis, "last", 2.0**12)))
        yield draw.inputs((first, lone(axis, "first", 2.0**12)))
    for where, size, rest in (
        ("seams", 256, 1),
        ("any", 256, 1),
        ("last", -256, 1),
        ("seams", 1, 0),
    ):
        yield draw.inputs((first, lone(-1, where, size, rest)))
    for axis in (-1, -2) * bool(others):
        yield draw.inputs((others, lone(axis, "last", 256)))


def constant(draw: Draw) -> Iterator[Args]:
    """A row, or a whole tensor, may hold one value, which may be 0."""

    def by_row(slot: Slot) -> Any:
        values = draw.normal(slot)
        return values[..., :1] if values.ndim else values

    yield draw.inputs((draw.data[:1], lambda slot: 0), end=np.min)
    yield draw.inputs((draw.data[:1], by_row), end=np.max)
    yield draw.inputs((draw.data, lambda slot: draw.signed(slot, -0.75)))
    if len(draw.data) > 1:
        yield draw.inputs((draw.data, lambda slot: 0))


def masked(draw: Draw) -> Iterator[Args]:
    """Runs of the data may be masked: with −∞ before a softmax, and with 0 or −10⁴ elsewhere."""

    def hiding(where: Callable[[Any], Any], fill: float) -> Values:
        def values(slot: Slot) -> Any:
            shape = draw.shape(slot)
            along = np.linspace(0, 1, shape[-1]) if shape else np.float64(0)
            hidden = where(along - draw.rng.random((*shape[:-1], 1)[: len(shape)]))
            value = -math.inf if slot.name in draw.logits else draw.signed(slot, fill)
            return np.where(hidden, value, draw.ordinary(slot))

        return values

    slots = [slot for slot in draw.data if slot.name in draw.logits][:1] or draw.data[:1]
    yield draw.inputs((slots, hiding(lambda past: past < 0, 0)))
    yield draw.inputs((slots, hiding(lambda past: past > 0, -1e4)))
    if draw.logits:
        yield draw.inputs((slots, hiding(lambda past: draw.rng.random(past.shape) < 0.5, 0)))


def thresholds(draw: Draw) -> Iterator[Args]:
    """The data may lie at the reference's own thresholds or a range's ends, or beside them."""

    def at_them(slot: Slot) -> Any:
        ends = [end for end in slot.range if math.isfinite(end)]
        points = slot.fmt.array([*draw.thresholds, *ends, 0])
        points = wide(points)[np.isfinite(wide(points))]
        apart = slot.fmt.ulp(np.where(points, points, 2.0**-17))
        near = np.concatenate([points + count * apart for count in (0, 0, -1, 1, -64, 64)])
        return draw.one_of(slot, np.concatenate([near, -near]))

    if not draw.thresholds and not any(np.isfinite(slot.range).any() for slot in draw.data):
        return
    yield draw.inputs((draw.data, at_them))
    for slot in draw.data[:_MOST_VARIED_ALONE] * (len(draw.floats) > 1):
        for neutral in (0, 1):
            yield draw.inputs(([slot], at_them), (draw.floats, lambda _: neutral))  # noqa: B023


def state(draw: Draw) -> Iterator[Args]:
    """A result does not depend on earlier calls, even those with the very same tensors."""
    yield (first := draw.inputs())
    yield draw.inputs((draw.data[:1], lambda slot: draw.normal(slot) * draw.power(slot, 6)))
    yield first


def scalars(draw: Draw) -> Iterator[Args]:
    """An argument that is a Python float may have another value."""
    for name, value in draw.example.items():
        if isinstance(value, float) and value and math.isfinite(value):
            small = draw.data[:1] * (abs(value) < 2.0**-8)  # at which an eps counts
            size = math.sqrt(abs(value))
            inputs = draw.inputs((small, lambda slot: size * draw.normal(slot)))  # noqa: B023
            yield inputs | {name: value * 0.75}


DRAWN = {
    clause.__name__: clause
    for clause in (
        formula,
        sparse,
        tied,
        thresholds,
        scaled,
        offset,
        outliers,
        constant,
        masked,
        scalars,
        state,
    )
}
SENTENCES = {
    "example": "The results follow the reference on the example.",
    **{name: str(clause.__doc__) for name, clause in DRAWN.items()},
    "sizes": "Each named axis may have another size.",
    "in_place": "An argument that the reference writes to ends with the same values.",
    "unchanged": "The other arguments and the parameters keep their values.",
}
ON_EVERY_CALL = ("in_place", "unchanged")
ORDINARY = ("example", "formula", "sparse", "tied", "thresholds")
"""In the others a bound may be narrow only because most of the formula has no effect."""
