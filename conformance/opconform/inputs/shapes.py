"""Shapes on both sides of the sizes at which kernels change path.

Most are written as (rows, D), and `fold` maps them to an op's own axes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from opconform.spec import Dtypes, Op

Shape: TypeAlias = tuple[int, ...]
Shapes: TypeAlias = "Callable[[Op, Dtypes], Sequence[Shape]]"


def listed(*shapes: Shape) -> Shapes:
    return lambda op, dtypes: shapes


def joined(*sets: Shapes) -> Shapes:
    return lambda op, dtypes: [shape for shapes in sets for shape in shapes(op, dtypes)]


def around_powers(first: int, last: int) -> list[int]:
    return [2**power + step for power in range(first, last + 1) for step in (-1, 0, 1)]


def fold(op: Op, shape: Shape, turn: int) -> Shape:
    """Three axes take the rows as outer, as both outer and stride, and as stride, by turns."""
    if len(shape) == len(op.axes):
        return shape
    rows, width = shape
    if len(op.axes) == 1:
        return (rows * width,)
    balanced = max((n for n in range(1, math.isqrt(rows) + 1) if rows % n == 0), default=1)
    stride = max((1, rows // balanced, rows)[turn % 3], 1)
    return rows // stride, width, stride


none = listed()

# fmt: off
spread = listed(
    (1, 3), (2, 7), (4, 8), (6, 33), (3, 64), (8, 128), (9, 131), (1, 1), (16, 16), (4, 256),
    (34, 20), (4, 515), (2, 1024), (1, 1031), (2, 4096), (1, 4099),
)
"""Tails alone, vector bodies alone and both, from one thread's work to several blocks'."""

_MODEL_WIDTHS = (
    40, 48, 56, 72, 80, 96, 112, 160, 192, 320, 384, 576, 640, 768, 896, 1000, 1152, 1280, 1536,
    1600, 2304, 2560, 2880, 3072, 3584, 4608, 5120, 6144, 6656, 7168, 11008, 12288, 14336,
)
_SHORT_VECTOR_TAILS = (66, 68, 130, 132, 258, 260, 264, 1026, 1028, 1032, 2050, 4100, 8200, 12296)
# fmt: on


def widths(op: Op, dtypes: Dtypes) -> Sequence[Shape]:
    chosen = sorted([*range(1, 37), *around_powers(6, 14), *_MODEL_WIDTHS, *_SHORT_VECTOR_TAILS])
    rows = itertools.cycle([1] if op.flat else [2, 3, 1, 4, 2])
    return [(min(next(rows), 4 if width < 4000 else 2), width) for width in chosen]


def heights(op: Op, dtypes: Dtypes) -> Sequence[Shape]:
    counts = [*range(1, 14), *around_powers(4, 10), 2049, 4097]
    narrow = itertools.cycle([8, 3, 16, 1, 5, 4, 2])
    squares = [(side, side) for side in (2, 3, 4, 8, 32, 64, 128)]
    tiles = [(33, 129), (65, 264), (130, 66), (17, 1025), (5, 4096), (257, 64)]
    return [(rows, next(narrow)) for rows in counts] + squares + tiles


def wide_rows(op: Op, dtypes: Dtypes) -> Sequence[Shape]:
    shapes = [(3, 32767), (2, 32768), (3, 32769), (2, 65543), (1, 65536), (2, 131080)]
    return [(1, width) for _, width in shapes] if op.flat else shapes


many_rows = listed((70001, 3), (65540, 8), (65537, 2), (131075, 1))

thread_splits = listed((2, 20487), (255, 257), (128, 512), (131, 1031), (1027, 130), (67, 4096))

many_elements = listed((514, 4096), (1027, 1031), (1, 2**20 + 37))


def paths(op: Op, variants: int) -> list[tuple[Shape, int]]:
    """Shapes and turns: every variant where work may be split among threads, and the first where
    a row is too wide for a block's memory, and where there are rows enough to tile."""
    wide_and_tall: list[Shape] = [(2, 32776), (1030, 16), *[(1, 16, 1030)] * (len(op.axes) == 3)]
    threaded = [((17, 4096), turn) for turn in range(variants)]
    return threaded + [(shape, 0) for shape in wide_and_tall if variants]


fast_paths = listed((129, 8192))
"""Past the size at which a kernel may take another path, with its own handling of values."""

past_float_indices = listed((4099, 4099), (1, 2**24 + 2**16 + 5))
"""More elements than FP32 can count, or 65,535 blocks of 256 threads can cover."""
