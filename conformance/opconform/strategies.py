"""What the clauses draw from, for your own tests and your own ops' clauses.

`calls`, `shapes` and `arrays` are Hypothesis strategies. The others are kinds of value, which
`arrays`, `calls`, `Arg(values=...)` and a clause's `Draw` all take.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from opconform.clauses import add_shared
from opconform.errors import UsageError
from opconform.inputs import calls as clause_calls
from opconform.inputs.choices import Choices, HypothesisSource
from opconform.inputs.draw import Draw
from opconform.inputs.limits import Limits
from opconform.inputs.values import (
    Values,
    infinities,
    integers,
    magnitudes,
    nans,
    near,
    negative,
    normals,
    one_of,
    ones,
    ordinary,
    positive,
    shortened,
    sprinkled,
    subnormals,
    ties_of,
    zeros,
)
from opconform.numerics.formats import FORMATS, Array, Format
from opconform.numerics.fp_mode import default_mode
from opconform.ops import find_op, unknown
from opconform.spec import Call, Dtypes, Op, Shape, label

# fmt: off
__all__ = [
    "Draw", "Values", "arrays", "calls", "infinities", "integers", "magnitudes", "nans", "near",
    "negative", "normals", "one_of", "ones", "ordinary", "positive", "shapes", "shortened",
    "sprinkled", "subnormals", "ties_of", "zeros",
]
# fmt: on

MAX_ELEMENTS = 2**10


def calls(
    op: Op | str,
    dtype: Format | Dtypes | str,
    *,
    clause: str = "formula",
    limits: Mapping[str, Any] | None = None,
    max_elements: int = MAX_ELEMENTS,
    values: Mapping[str, Any] | None = None,
) -> st.SearchStrategy[Call]:
    """The calls of a clause, in any shape. `call.arguments()` is what to pass to a kernel.

    `dtype` is a format, or a name such as "bf16" or "fp32-bf16", and `limits` a port's `LIMITS`.
    `values` gives some arguments a kind of value, or numbers, in place of the clause's.
    """
    op = find_op(op)
    dtypes, given = _dtypes(op, dtype), dict(values or {})
    if "alignment" not in op.clauses:  # an op of the user's that no `--spec` has loaded
        add_shared(op)
    if clause not in op.clauses:
        raise unknown(f"clause of {op} named", clause, op.clauses)
    if strange := given.keys() - op.arg.keys():
        raise unknown(f"argument of {op} named", min(strange), op.arg)
    chosen = op.clauses[clause]
    if not chosen.only(dtypes):
        raise UsageError(f"{chosen.id} does not apply to {label(dtypes)}")
    if not chosen.any_shape or chosen.tier != "kernel":
        raise UsageError(f"{chosen.id} needs its own shapes or layouts: use `opconform run`")

    def generate(draw: Draw) -> Call:
        with default_mode():
            call: Call = chosen.generate(draw)
            return call.having(**{name: draw(name, each) for name, each in given.items()})

    drawn = replace(chosen, generate=generate)
    return clause_calls.calls(
        drawn, dtypes, Limits.parse(limits or {}, op), _bits(max_elements), None
    )


def shapes(
    op: Op | str, *, limits: Mapping[str, Any] | None = None, max_elements: int = MAX_ELEMENTS
) -> st.SearchStrategy[Shape]:
    """The op's sizes, in the order of `op.axes`. Only `limits` and `relate` can take their product
    past `max_elements`."""
    op = find_op(op)
    return clause_calls.shapes_of(op, Limits.parse(limits or {}, op), _bits(max_elements))


@st.composite
def arrays(
    draw: st.DrawFn,
    dtype: Format | str,
    shape: Shape | st.SearchStrategy[Shape],
    values: Values = ordinary,
) -> Array:
    """NumPy arrays of one kind of value."""
    if (fmt := FORMATS.get(str(dtype).lower())) is None:
        raise unknown("dtype", str(dtype), FORMATS)
    sizes = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    if not all(sizes):
        return np.empty(sizes, fmt.dtype)
    with default_mode(), np.errstate(all="ignore"):
        return np.array(values(Choices(HypothesisSource(draw)), fmt, sizes or (1,))).reshape(sizes)


def _dtypes(op: Op, dtype: Format | Dtypes | str) -> Dtypes:
    name = (label(dtype) if isinstance(dtype, tuple) else str(dtype)).lower()
    known = {label(each): each for each in op.all_dtypes}
    if name not in known:
        raise UsageError(f"{op} has no dtypes {name}; it has {', '.join(map(label, op.dtypes))}")
    return known[name]


def _bits(max_elements: int) -> int:
    if max_elements < 1:
        raise UsageError("max_elements must be at least 1")
    return max_elements.bit_length() - 1
