"""r, which every RMSNorm's formula starts from."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from opconform.numerics.evaluation import Plain
from opconform.numerics.formats import Array
from opconform.numerics.formula import argument
from opconform.spec import Arg, Call, Term, mean, rsqrt

InverseRms: TypeAlias = Callable[[Term, Term, str], Term]

EPS = Arg(
    "eps",
    "scalar",
    "added to the mean of the squares: 0, or from 2⁻⁴⁰ to 1",
    domain=(-40, 0),
    positive=True,
)


def inverse_rms(x: Term, eps: Term, axis: str) -> Term:
    return rsqrt(mean(x * x, axis) + eps).named("r")


def r_of(call: Call) -> Array:
    """Its real value, shaped to broadcast over x."""
    op = call.op
    x, eps = (argument(a.name, a.axes, a.format(call.dtypes)) for a in (op.arg["x"], EPS))
    r = np.empty(call["x"].shape)
    evaluation = call.evaluation(Plain(np.float64))
    for index, values in evaluation.blocks(inverse_rms(x, eps, op.width), op.axes):
        r[index] = values
    return r
