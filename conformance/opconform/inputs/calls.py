"""A clause's calls as a Hypothesis strategy."""

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from opconform.inputs import shapes
from opconform.inputs.choices import HypothesisSource
from opconform.inputs.draw import Draw
from opconform.inputs.limits import Limits
from opconform.spec import Call, Clause, Dtypes, Op, Shape

_FOLDS = st.integers(0, 35)


@st.composite
def shapes_of(draw: st.DrawFn, op: Op, limits: Limits, most_bits: int) -> Shape:
    """Any shape of the op with up to about 2**most_bits elements."""
    shape = shapes.fold(op, draw(shapes.any_shape(most_bits)), draw(_FOLDS) if op.axes[2:] else 0)
    while shapes.outgrows(op, shape) and max(shape) > 1:
        shape = tuple(-(-size // 2) for size in shape)
    shape = shapes.related(op, limits.fit(op, shape))
    assume(limits.admits(op, shape))  # `relate` may have changed a size that is limited
    return shape


@st.composite
def calls(
    draw: st.DrawFn,
    clause: Clause,
    dtypes: Dtypes,
    limits: Limits,
    most_bits: int,
    repeats_seed: int | None,
) -> Call:
    """The shape, the clause's variant, each scalar and each element of a small array are drawn."""
    op = clause.op
    shape = draw(shapes_of(op, limits, most_bits))
    seed = repeats_seed if clause.tier == "kernel" else None
    with np.errstate(all="ignore"):
        call: Call = clause.generate(Draw(op, dtypes, shape, HypothesisSource(draw), limits, seed))
    return call
