"""The clauses that every op starts with."""

import itertools
from typing import Any

import numpy as np

from opconform.inputs import shapes
from opconform.inputs.draw import Draw
from opconform.numerics.formats import wide
from opconform.spec import Call, Op

_TARGETED_EXAMPLES = 24
"""Calls enough for Hypothesis to steer some toward the edge of the bound."""


def add(op: Op) -> None:
    names = [arg.name for arg in op.inputs if arg.is_float and not arg.positive]

    @op.clause(op.sentence, examples=4 if op.exact else _TARGETED_EXAMPLES)
    def formula(draw: Draw) -> Call:
        return draw.call()

    @op.clause(only=lambda dtypes: dtypes[0].precision > 0, large_shape_variants=len(names) + 1)
    def regular_data(draw: Draw) -> Call:
        """Inputs that invite a shortcut, such as all ones, all equal, all of one sign or in
        order, get the same result as any others."""
        chosen = draw.variant(names, *([name] for name in names), names[1:])
        return draw.call(**{name: _regular(draw, name) for name in chosen})

    if integers := [arg.name for arg in op.inputs if not arg.is_float]:
        _add_regular_integers(op, integers)


def _add_regular_integers(op: Op, names: list[str]) -> None:
    kinds = [np.min, np.max, lambda v: v.flat[0], np.sort, lambda v: np.sort(v)[..., ::-1]]
    chosen = dict.fromkeys([tuple(names), *((name,) for name in names)])
    variants = list(itertools.product(chosen, kinds))
    # The folds come round every 9 cases, so each meets each variant if 3 does not divide those.
    variants += variants[:1] * (len(variants) % 3 == 0)
    count = 9 * len(variants)

    @op.clause(shapes=shapes.listed(*[(36, 24)] * count, *[(1, 4099)] * count))
    def regular_integers(draw: Draw) -> Call:
        """Masks, indices and other integers that are all equal, all at one end or in order get the
        same result as any others."""
        changed, kind = draw.variant(*variants)
        return draw.call(**{name: kind(draw(name)) for name in changed})


def _regular(draw: Draw, name: str) -> Any:
    drawn = wide(draw(name))
    options = [1.0, -1.0, drawn.flat[0], np.abs(drawn), -np.abs(drawn), np.sort(drawn)]
    options += [drawn[:1], np.ceil(np.abs(drawn)) * np.sign(drawn)]
    if not draw.op.exact:  # in an exact op, zeros belong to the clause on their sign
        options += [0.0, np.maximum(drawn, 0.0)]
    return draw.pick(*options)
