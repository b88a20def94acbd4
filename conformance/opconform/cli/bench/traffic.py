"""The bytes that a call must move."""

import math
from collections.abc import Mapping

from opconform.spec import Op


def traffic(op: Op, sizes: Mapping[str, int], itemsizes: Mapping[str, int]) -> int:
    """Each of the arrays in `itemsizes`, once each way. Of a table, only the rows looked up."""
    touched = dict(sizes)
    for arg in op.arrays:
        if arg.indexes:
            touched[arg.indexes] = min(sizes[arg.indexes], math.prod(sizes[a] for a in arg.axes))
    return sum(
        math.prod(touched[axis] for axis in arg.axes)
        * itemsizes[arg.name]
        * (1 + (arg.role == "inout"))
        for arg in op.arrays
        if arg.name in itemsizes
    )
