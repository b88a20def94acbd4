"""Shapes on both sides of the sizes at which kernels change path.

Most are written as (rows, D), and `fold` maps them to an op's own axes.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from opconform.spec import Dtypes, Op, Shape
from opconform.spec.op import Shapes


class Own(tuple[int, ...]):
    """A shape that is written in an op's own axes."""


def listed(*shapes: Shape) -> Shapes:
    return lambda op, dtypes: shapes


def joined(*sets: Shapes) -> Shapes:
    return lambda op, dtypes: [shape for shapes in sets for shape in shapes(op, dtypes)]


def along(axes: Sequence[str], of: Shapes) -> Shapes:
    """Each width as the length of each of these axes. The other axes are short."""
    return lambda op, dtypes: [
        Own(width if axis == long else min(rows, 2) for axis in op.axes)
        for long in axes
        for rows, width in of(op, dtypes)
    ]


def around_powers(first: int, last: int) -> list[int]:
    return [2**power + step for power in range(first, last + 1) for step in (-1, 0, 1)]


def fold(op: Op, shape: Shape, case_index: int) -> Shape:
    """The other axes take the rows by turns: each alone, and two of them in equal shares.

    Where no argument has all the axes, as in a matrix product, they also take the width by turns.
    """
    if isinstance(shape, Own):
        return tuple(shape)
    rows, width = shape
    if op.fold:
        return op.fold(rows, width, case_index)
    if len(op.axes) == 1:
        return (rows * width,)
    others = [axis for axis in op.axes if axis != op.width]
    if all(len(arg.axes) < len(op.axes) for arg in op.args):
        others = [*others, op.width]
        others.pop(case_index // 3 % len(others) - 1)
    sizes = dict.fromkeys(op.axes, width) | dict.fromkeys(others, 1)
    first, second = (
        others[(case_index // 9 * (len(others) > 2) + n) % len(others)] for n in (0, 1)
    )
    for axis, factor in zip((first, second), split(rows, case_index), strict=True):
        sizes[axis] *= factor
    return tuple(sizes.values())


def split(rows: int, case_index: int) -> tuple[int, int]:
    """Two factors of it, by turns: all in the first, about equal, and all in the second."""
    balanced = max(n for n in range(1, math.isqrt(rows) + 1) if rows % n == 0)
    second = (1, rows // balanced, rows)[case_index % 3]
    return rows // second, second


def related(op: Op, shape: Shape) -> Shape:
    sizes = dict(zip(op.axes, shape, strict=True))
    return tuple((sizes | dict(op.relate(sizes.copy()))).values())


def outgrows(op: Op, shape: Shape) -> bool:
    """Whether `relate` makes a shape far larger, as it would a long row of a square matrix."""
    return math.prod(related(op, shape)) > max(16 * math.prod(shape), 2**18)


@st.composite
def any_shape(draw: st.DrawFn, most_bits: int) -> Shape:
    """(rows, D) of up to 2**most_bits elements. Each size is about as likely as its double, and
    a width is often a multiple of a vector, a tile or a block."""

    def size(bits: int) -> int:
        return draw(st.integers(2**bits // 2 + 1, 2**bits))

    width_bits = draw(st.integers(0, min(most_bits, 18)))
    row_bits = draw(st.integers(0, min(most_bits - width_bits, 17)))
    multiple = min(draw(st.sampled_from([1, 1, 8, 64, 512])), 2**width_bits)
    return size(row_bits), -(-size(width_bits) // multiple) * multiple


none = listed()

# fmt: off
spread = listed(
    (1, 3), (2, 7), (4, 8), (6, 33), (3, 64), (8, 128), (9, 131), (1, 1), (16, 16), (4, 256),
    (34, 20), (4, 515), (2, 1024), (1, 1031), (2, 4096), (1, 4099),
)
"""Tails alone, vector bodies alone and both, from one thread's work to several blocks'."""

_COMMON_WIDTHS = (
    40, 48, 56, 72, 80, 96, 112, 160, 192, 320, 384, 576, 640, 768, 896, 1000, 1152, 1280, 1536,
    1600, 2304, 2560, 2880, 3072, 3584, 4608, 5120, 6144, 6656, 7168, 11008, 12288, 14336,
)
_SHORT_VECTOR_TAILS = (66, 68, 130, 132, 258, 260, 264, 1026, 1028, 1032, 2050, 4100, 8200, 12296)
_OTHER_MODEL_WIDTHS = (
    448, 960, 2688, 2752, 3200, 3456, 4544, 5504, 8640, 8960, 10944, 13696, 17920, 18176, 18944,
    19200, 22016, 27392, 29568, 32000, 43008, 51200,
)
"""Hidden and MLP sizes that are no multiple of their bucket's step."""
# fmt: on


def widths(op: Op, dtypes: Dtypes) -> Sequence[Shape]:
    chosen = sorted([*range(1, 37), *around_powers(6, 14), *_COMMON_WIDTHS, *_SHORT_VECTOR_TAILS])
    rows = itertools.cycle([1] if op.flat else [2, 3, 1, 4, 2])
    return [(min(next(rows), 4 if width < 4000 else 2), width) for width in chosen]


def model_widths(op: Op, dtypes: Dtypes) -> Sequence[Shape]:
    """With `widths`, every entry of a dispatch table that goes in steps of 128 up to 2,048, and so
    on up to steps of 4,096. Between them lie widths for the paths that take no multiples."""
    steps = {2048: 128, 8192: 256, 16384: 512, 32768: 1024, 65536: 4096}
    entries = {width for top, step in steps.items() for width in range(step, top + 1, step)}
    between = {round(2 ** (quarter / 4 + 1 / 8)) | 1 for quarter in range(4 * 8, 4 * 16)}
    chosen = {*entries, *between, *_OTHER_MODEL_WIDTHS} - {w for _, w in widths(op, dtypes)}
    return [(1 if op.flat or width > 8192 else 2, width) for width in sorted(chosen)]


def heights(op: Op, dtypes: Dtypes) -> Sequence[Shape]:
    counts = [*range(1, 14), *around_powers(4, 10), 2049, 4097]
    narrow = itertools.cycle([8, 3, 16, 1, 5, 4, 2])
    squares = [(side, side) for side in (2, 3, 4, 8, 32, 64, 128)]
    tiles = [(33, 129), (65, 264), (130, 66), (17, 1025), (5, 4096), (257, 64)]
    return [(rows, next(narrow)) for rows in counts] + squares + tiles


def ragged_tiles(op: Op, dtypes: Dtypes) -> Sequence[Shape]:
    """For an op in which no argument has all the axes: whole and partial tiles along each."""
    if any(len(arg.axes) == len(op.axes) for arg in op.args):
        return []
    sides = [(33, 65, 129), (32, 64, 128), (17, 130, 257)] if len(op.axes) == 3 else [(3, 17, 33)]
    rotations = itertools.product(sides, range(3))
    return [
        Own(each[(n + rotation) % 3] for n in range(len(op.axes))) for each, rotation in rotations
    ]


def wide_rows(op: Op, dtypes: Dtypes) -> Sequence[Shape]:
    shapes = [(3, 32767), (2, 32768), (3, 32769), (2, 65543), (1, 65536), (2, 131080)]
    return [(1, width) for _, width in shapes] if op.flat else shapes


many_rows = listed((70001, 3), (65540, 8), (65537, 2), (131075, 1))

thread_splits = listed((2, 20487), (255, 257), (128, 512), (131, 1031), (1027, 130), (67, 4096))

many_elements = listed((514, 4096), (1027, 1031), (1, 2**20 + 37))

tall_and_wide = listed(
    (8195, 512), (4099, 1280), (2051, 2560), (515, 7168), (307, 12288), (137, 18440), (137, 36864)
)
"""For each octave of widths, some millions of elements and more rows than an H100 has
multiprocessors."""


def past_caches(op: Op, dtypes: Dtypes) -> Sequence[Shape]:
    """An output of more than 32 MiB, or for 8-bit elements an input, with a tail in every row. It
    has more elements than a GPU's resident threads hold in their registers."""
    sizes = (arg.format(dtypes).size for arg in (op.outputs[0], op.args[0]))
    size = min(next((size for size in sizes if size > 1), 1), 4)
    return [(2**13 // size + 1, 4107)]


def past_caches_in_fp32(op: Op, dtypes: Dtypes) -> Sequence[Shape]:
    """Where that takes the fewest elements: for the clauses that only a streaming path's special
    cases need at this size."""
    shapes = past_caches(op, dtypes)
    return shapes if shapes[0][0] < 2**12 and dtypes not in op.sampled else []


def threaded_paths(op: Op, variants: int) -> Sequence[tuple[Shape, int]]:
    """Shapes and case indices: every variant where work may be split among threads, and the first
    where a row is too wide for a block's memory, and where there are rows enough to tile."""
    first = [((2, 32776), 0), ((1030, 16), 0), *[((1030, 16), 2)] * (len(op.axes) > 2)]
    return [((17, 4096), index) for index in range(variants)] + first * bool(variants)


fast_paths = listed((133, 8192))
"""Past the size at which a kernel may take another path, with its own handling of values."""

FAST_PATHS: dict[str, Any] = {"large_shapes": fast_paths, "large_shape_variants": 3}
"""The options of a clause on values that a kernel's fast paths may treat in their own way."""

NAN_PATHS: dict[str, Any] = FAST_PATHS | {"large_shapes": joined(past_caches_in_fp32, fast_paths)}

past_float_indices = listed((4099, 4099), (1, 2**24 + 2**16 + 5))
"""More elements than FP32 can count, or 65,535 blocks of 256 threads can cover."""
