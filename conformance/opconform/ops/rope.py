import itertools
from dataclasses import replace

import numpy as np

from opconform.clauses import bounded, library
from opconform.clauses.bounded import TINY, short
from opconform.inputs import shapes
from opconform.inputs.draw import Draw
from opconform.inputs.shapes import Own
from opconform.inputs.values import magnitudes
from opconform.spec import (
    BOOL,
    FP32,
    Arg,
    Call,
    Diagnosis,
    Misuse,
    Op,
    Shape,
    Term,
    position,
    size,
    take,
    where,
)

_HEADS = ("tokens", "heads", "D")
_TABLE, _TABLES = ("P", "H"), ("cos", "sin")
_WIDEST = 512
"""Of a head. A common shape that is wider is spread over more heads."""


def formula(x: Term, cos: Term, sin: Term, positions: Term, interleaved: bool) -> Term:
    j, half = position("D"), size("H")
    rotated = j < 2 * half
    first = j % 2 < 1 if interleaved else j < half
    distance = 1 if interleaved else half
    pair = where(rotated, j // 2 if interleaved else j % half, 0).named("pair")
    other = where(rotated, where(first, j + distance, j - distance), j).named("other")
    c, s = (take(take(table, "P", positions), "H", pair) for table in (cos, sin))
    partner = take(x, "D", other)
    return where(rotated, x * c + where(first, -partner, partner) * s, x)


def _fold(rows: int, width: int, case_index: int) -> Shape:
    tokens, heads = shapes.split(rows, case_index)
    if width > _WIDEST:
        head = (128, 64, 96, 80, 130)[case_index % 5]
        tokens, heads, width = rows, width // head, head
    half = width // (2, 2, 4, 2, 3)[case_index % 5]
    return tokens, heads, width, (7, 40, 1, 19)[case_index % 4], half


def _relate(sizes: dict[str, int]) -> dict[str, int]:
    width = max(sizes["D"], 2)
    return {"D": width, "H": min(max(sizes["H"], 1), width // 2)}


op = Op(
    "rope",
    formula,
    [
        Arg("x", "in", "the queries or keys", _HEADS),
        Arg("cos", "in", "a cosine for each position and pair", _TABLE, FP32, domain=(-40, 1)),
        Arg("sin", "in", "a sine for each position and pair", _TABLE, FP32, domain=(-40, 1)),
        Arg("positions", "in", "each token's row of the tables", ("tokens",), indexes="P"),
        Arg("interleaved", "scalar", "whether pair i is (2i, 2i + 1) or (i, i + H)", typed=BOOL),
        Arg("y", "out", "the rotated heads", _HEADS),
    ],
    summary="Rotates pairs of elements of each head by its token's position.",
    sentence="""Pair i, (a, b), becomes (a·cos − b·sin, b·cos + a·sin), with the tables' entry for
    the token's position and i. Elements from 2H on are copied.""",
    example={
        "x": [[[1, 2, 3, 4, 5]]],
        "cos": [[1, 1], [0, 0.6]],
        "sin": [[0, 0], [1, 0.8]],
        "positions": [1],
        "interleaved": False,
    },
    notes="2H is at most D. The tables may hold any values, and the positions come in any order.",
    relate=_relate,
    fold=_fold,
    shapes=[(3, 28, 128, 5, 64)],
    model_shapes=[(1, 32, 128, 7, 64)],
    cost=lambda sizes: sizes["tokens"] * sizes["heads"] * sizes["D"],
    may_be_empty=("tokens", "heads"),
    aliases=("y", "x"),
    left_open=("x", "cos", "sin"),
    without=("model_widths", "wide_rows", "regular_integers"),
)

_HEAD_SIZES = [*range(2, 35), 40, 48, 56, 64, 72, 80, 96, 112, 128, 160, 192, 256, 288, 512, 576]
_PAIRINGS = [
    Own((3, 2, head, 5, max(head // part, 1)))
    for head, part, _ in itertools.product(_HEAD_SIZES, (2, 4), (False, True))
]


@op.clause(shapes=shapes.listed(*_PAIRINGS), large_shape_variants=2)
def pairing(draw: Draw) -> Call:
    """Both pairings are right at every head size, for a whole head and for a part of one."""
    return draw.call(interleaved=draw.variant(False, True))


@op.clause(
    shapes=shapes.listed(Own((9, 2, 8, 300, 4)), Own((9, 2, 8, 2100, 4))),
    large_shapes=shapes.listed(Own((33, 2, 8, 140_000, 4)), Own((33, 4, 128, 2**17, 64))),
    any_shape=False,
)
def long_context(draw: Draw) -> Call:
    """A position may be any row of long tables, such as one that 16 bits cannot hold."""
    count = draw.sizes["P"]
    positions = count - 1 - draw.integers(0, count // 2, draw.shape("positions"))
    positions[0] = count - 1
    # Only the rows that are read are drawn. Any other would give 0.
    tables = {name: np.zeros(draw.shape(name), np.float32) for name in _TABLES}
    for table in tables.values():
        table[positions] = magnitudes(-3, 0)(draw, FP32, (len(positions), draw.sizes["H"]))
    return draw.call(positions=positions, **tables)


@op.clause(large_shape_variants=3)
def position_order(draw: Draw) -> Call:
    """Positions that invite a shortcut, such as all equal or rising by one, follow the tables."""
    token, count = np.arange(draw.sizes["tokens"]), draw.sizes["P"]
    start = draw.integer(0, count)
    positions = np.asarray(draw.variant(token + start, start, token, -token - 1, 0))
    return draw.call(positions=positions % count)


@op.clause(large_shape_variants=2)
def final_rounding(draw: Draw) -> Call:
    """Only the store rounds. The tables stay FP32, and the two products may cancel."""
    cos = draw("cos", magnitudes(-1, 0))
    sin = cos * (1 + draw.uniform(-1, 1, cos.shape) / 64)
    x = draw.variant(draw.picks([96, -96, 97], draw.shape("x")), ...)
    return draw.call(x=x, cos=cos, sin=np.clip(sin, -1, 1))


@library.clause(op, 6)
def too_many_pairs(draw: Draw) -> Call:
    """Tables with 2H greater than D are an error."""
    pairs = draw.variant(draw.sizes["D"] // 2 + 1, draw.sizes["D"] + 1)
    tables = {name: np.ones((draw.sizes["P"], pairs), np.float32) for name in _TABLES}
    return replace(draw.call(), misuse=Misuse(tables, (*_TABLES, "x")))


bounded.add_range(op, [{"x": (-14, 13)}])
bounded.add_overflow(op, [{"x": (15, 16), "cos": (-1, 0), "sin": (-1, 0)}])
bounded.add_subnormals(op, [{"x": TINY}, {"cos": (-20, -15), "sin": (-20, -15)}])
_SMALL = short(-19, -16, 2)
bounded.add_subnormal_rounding(op, [{"x": short(-2, 1), "cos": _SMALL, "sin": _SMALL}])
op.known_input(
    "pairing",
    FP32,
    x=[[[1, 0, 0, 0]]],
    cos=[[0, 0]],
    sin=[[1, 1]],
    positions=[0],
    interleaved=False,
)
op.diagnoses += [
    Diagnosis(
        "other_pairing",
        "the elements are paired the other way.",
        ("pairing", "formula"),
        lambda interleaved, **others: formula(interleaved=not interleaved, **others),
    ),
    Diagnosis(
        "other_direction",
        "the rotation goes the other way.",
        ("formula",),
        lambda sin, **others: formula(sin=-sin, **others),
    ),
]
