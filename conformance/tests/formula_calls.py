"""Calls of ops that are made up from a formula, for testing the oracle."""

import numpy as np

from opconform.judging.oracle import compare
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FORMAT_OF, FP32
from opconform.numerics.intervals import joined
from opconform.spec import Arg, Call, Op


def call_of(formula, out, fmt=FP32, rules=Rules(any_data=True), **inputs):
    """Each input is its axes, a letter for each, and its array. The output is `y`."""
    args = [Arg(n, "in", "", tuple(axes), FORMAT_OF[a.dtype]) for n, (axes, a) in inputs.items()]
    op = Op("made_up", formula, [*args, Arg("y", "out", "", tuple(out))])
    sizes = {n: s for axes, a in inputs.values() for n, s in zip(axes, a.shape, strict=True)}
    y = np.zeros([sizes[axis] for axis in out], fmt.dtype)
    return Call(op, (fmt,), {n: a for n, (_, a) in inputs.items()} | {"y": y}, rules=rules)


@np.errstate(all="ignore")
def allowed(call, y=None):
    """The whole of `y`, beside what the oracle allows there."""
    y = call["y"] if y is None else y
    block = joined([block for _, block in compare(call, {"y": y})], y)
    assert block.ok.shape == block.low.shape == block.high.shape == y.shape
    return block
