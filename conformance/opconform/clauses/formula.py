"""The clauses that every op starts with."""

from typing import Any

import numpy as np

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


def _regular(draw: Draw, name: str) -> Any:
    drawn = wide(draw(name))
    options = [1.0, -1.0, drawn.flat[0], np.abs(drawn), -np.abs(drawn), np.sort(drawn)]
    options += [drawn[:1], np.ceil(np.abs(drawn)) * np.sign(drawn)]
    if not draw.op.exact:  # in an exact op, zeros belong to the clause on their sign
        options += [0.0, np.maximum(drawn, 0.0)]
    return draw.pick(*options)
