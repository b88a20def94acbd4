"""`--shape OP=SIZES`: a shape that the user's own model has."""

import math
import re
from collections.abc import Mapping

from opconform.errors import UsageError
from opconform.inputs.shapes import related
from opconform.ops import find_op
from opconform.spec import Op, Shape
from opconform.spec.arguments import spelled

MOST_ELEMENTS = 2**28
"""Of any one array."""


def parse_own_shape(text: str) -> tuple[str, Shape]:
    """The sizes come in the op's order, as in `512x7168`, or by name, as in `rows=512,D=7168`."""
    name, _, sizes = text.partition("=")
    try:
        op = find_op(name.strip())
        return op.name, _checked(op, _sizes(op, "".join(sizes.lower().split())))
    except UsageError as error:
        raise UsageError(f"--shape {text}: {error}") from None


def _sizes(op: Op, text: str) -> Shape:
    if "=" in text:
        named = [each.partition("=")[::2] for each in text.split(",")]
        complete = sorted(name for name, _ in named) == sorted(map(str.lower, op.axes))
        words = [dict(named)[axis.lower()] for axis in op.axes] if complete else []
    else:
        words = re.split("[x×,]", text)
    if len(words) != len(op.axes) or not all(re.fullmatch("[1-9][0-9]{0,17}", w) for w in words):
        example = spelled((8,) * (len(op.axes) - 1) + (4096,))
        raise UsageError(f"{op} takes {' × '.join(op.axes)}, each from 1 up, as in {op}={example}")
    return tuple(map(int, words))


def check_size(op: Op, sizes: Mapping[str, int]) -> None:
    if max(math.prod(sizes[axis] for axis in arg.axes) for arg in op.arrays) > MOST_ELEMENTS:
        raise UsageError(f"an array may have at most {MOST_ELEMENTS:,} elements")


def _checked(op: Op, shape: Shape) -> Shape:
    check_size(op, dict(zip(op.axes, shape, strict=True)))
    if related(op, shape) != shape:
        raise UsageError(f"these sizes do not fit each other; {spelled(related(op, shape))} do")
    return shape
