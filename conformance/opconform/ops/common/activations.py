"""The two GELUs, each of which is often taken for the other, and the activations' clauses."""

import math
from functools import cache

import numpy as np

from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import FAST_PATHS
from opconform.numerics.formats import BF16, Array, Format, wide
from opconform.spec import Call, Op, Term, erf, sqrt, tanh


def gelu(x: Term) -> Term:
    return 0.5 * x * (1 + erf(x / sqrt(2)))


def gelu_tanh(x: Term, approximate: bool = False) -> Term:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3), approximate))


@cache
@np.errstate(invalid="ignore")
def _within(fmt: Format, low: int, high: int) -> Array:
    """Every normal 16-bit value of such a magnitude. For FP32, those that BF16 holds."""
    every = values.every_value(fmt if fmt.size == 2 else BF16)
    size = np.abs(wide(every))
    return np.asarray(
        every[(size >= max(2.0**low, fmt.min_normal)) & (size <= 2.0**high)], fmt.dtype
    )


def add(op: Op) -> None:
    first = op.args[0]
    others = {arg.name: values.magnitudes(-1, 0) for arg in op.inputs[1:]}

    @op.clause(shapes=shapes.listed((240, 256)), dense=True, any_shape=False)
    def every_value(draw: Draw) -> Call:
        """Every 16-bit value of the domain gives the right result."""
        pool = _within(draw.fmt(first.name), *first.domain)
        return draw.call(**{first.name: values.sampled_from(pool)}, **others)

    @op.clause(shapes=shapes.joined(shapes.spread, shapes.listed((2, 4000))), **FAST_PATHS)
    def tails(draw: Draw) -> Call:
        """The result is right where the curve flattens, and where an exponential in it would
        overflow or underflow."""
        reach = draw.variant(120, 12, 6, 24)
        x = draw.uniform(-reach, reach, draw.shape(first.name))
        return draw.call(**{first.name: np.where(np.abs(x) < 2**-10, 1, x)})

    @op.clause(large_shape_variants=2)
    def final_rounding(draw: Draw) -> Call:
        """Only the store rounds: no step is held in the storage dtype, or taken from a table."""
        return draw.call(**{first.name: values.magnitudes(*draw.variant((-2, 2), (-8, -2)))})
