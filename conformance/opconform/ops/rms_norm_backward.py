from typing import Any

import numpy as np

from opconform.clauses import add_common, bounded, formula, rms
from opconform.clauses.bounded import TINY
from opconform.clauses.rms_reference import rows_of
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.judging.oracle import as_if
from opconform.numerics.blocks import sums
from opconform.numerics.bounds import (
    MOST_TERMS,
    Bound,
    finite,
    gamma_n,
    out_of_range,
    overflows,
    reach,
    unjudged,
)
from opconform.numerics.formats import BF16, FP32, Array, wide
from opconform.numerics.intervals import Bounded, Formula
from opconform.numerics.rms import Rows
from opconform.spec import MATRIX, VECTOR, Arg, Args, Call, Diagnosis, Op

U = FP32.u


def _dx(call: Call, rows: Rows) -> Formula:
    x, gamma, dy, r, width = call["x"], call["gamma"], call["dy"], rows.r, call["x"].shape[1]

    def terms(x: Array, gamma: Array, dy: Array) -> tuple[Array, ...]:
        term = x * dy * gamma
        return term, np.abs(term), term != 0

    p, magnitude, k = sums(terms, x, gamma, dy, axis=1)
    k = call.rules.roundings(k)
    p_error = np.abs(p) * (3 * rows.rho + 8 * U) + gamma_n(k + 3) * magnitude
    beyond, lost = rows.beyond + unjudged(k > MOST_TERMS), np.zeros_like(p)
    if call.rules.any_data:
        # P may be summed as it is, or as r·P from x·r.
        (most,) = sums(lambda *factors: (reach(*factors),), x, gamma, dy, axis=1)
        most = most * reach(finite(r))
        lost = 4 * FP32.min_subnormal * most * reach(finite(1 / r))
        beyond = beyond + overflows(most)

    def bound(
        x: Array,
        gamma: Array,
        dy: Array,
        r: Array,
        p: Array,
        share: Array,
        spread: Array,
        lost: Array,
        beyond: Array,
    ) -> Bound:
        direct, cubed = gamma * dy * r, r**3 / width
        if call.rules.any_data:
            r = finite(r)
            beyond = beyond + out_of_range(gamma, dy, r) + out_of_range(x, r, r, r, p)
            beyond = beyond + np.abs(x) * (finite(cubed) * lost)
        return Bound(direct - x * (cubed * p), np.abs(direct) * share + np.abs(x) * spread, beyond)

    spread = r**3 / width * p_error + 2.0**-148
    return Bounded(bound, x, gamma, dy, r, p, rows.rho + 4 * U, spread, lost, beyond)


def _dgamma(call: Call, rows: Rows) -> Formula:
    def terms(x: Array, dy: Array, r: Array, share: Array) -> list[Array]:
        term = dy * x * r
        size = np.abs(term)
        lost = [out_of_range(dy, x, finite(r))] if call.rules.any_data else []
        return [term, size, size * share, term != 0, *lost]

    per_column = sums(terms, call["x"], call["dy"], rows.r, rows.rho + 2 * U, axis=0)

    def bound(
        old: Array, total: Array, size: Array, from_r: Array, m: Array, lost: Any = 0.0
    ) -> Bound:
        m, most = call.rules.roundings(m), np.abs(old) + size
        beyond = lost + rows.beyond.max() + unjudged(m > MOST_TERMS) + overflows(most)
        return Bound(old + total, from_r + gamma_n(m + 1) * most, beyond)

    return Bounded(bound, call["dgamma"], *(column[0] for column in per_column))


def _reference(call: Call) -> dict[str, Formula]:
    rows = rows_of(call)
    return {"dx": _dx(call, rows), "dgamma": _dgamma(call, rows)}


def _ordinary(draw: Draw) -> Args:
    """In a tall call dy is sparse down every other column, so a row lost from dgamma shows."""
    (rows, width), args = draw.dims, rms.ordinary(draw)
    if rows > 200:
        keep = np.zeros((rows, 1), bool)
        keep[values.positions(draw.rng, rows, 200)] = True
        dense = ((np.arange(width) + draw.turn) % 2 == 0) & (rows <= MOST_TERMS)
        args["dy"] = values.blend(keep | dense, draw.ordinary("dy"), draw.full("dy", 0))
    return args


op = Op(
    "rms_norm_backward",
    summary="The gradients of rms_norm_forward: dx is overwritten and dgamma is added to.",
    formula=rf"""{rms.R}
P &= \sum_j x_j \cdot dy_j \cdot gamma_j
dx_j &= r \cdot (gamma_j \cdot dy_j - x_j \cdot r^2 \cdot P / D)
dgamma_j &\leftarrow dgamma_j + \sum_\text{{rows}} dy_j \cdot x_j \cdot r""",
    bound=rf"""{rms.RHO}
E_P &= |P| \cdot (3\rho + 8u) + \gamma(k + 3) \cdot \sum |x \cdot dy \cdot gamma|
E_{{dx}} &= r \cdot |gamma \cdot dy| \cdot (\rho + 4u) + |x| \cdot (r^3 E_P / D + 2^{{-148}})
E_{{dgamma}} &= \sum |t| \cdot (\rho + 2u) + \gamma(m + 1) \cdot (|old| + \sum |t|)""",
    args=(
        Arg("x", "in", "the forward op's rows, each with its own r and P", MATRIX),
        Arg("gamma", "in", "the forward op's gains", VECTOR),
        Arg("dy", "in", "the gradient of the forward op's y", MATRIX),
        rms.EPS,
        Arg("dx", "out", "the gradient of x", MATRIX),
        Arg("dgamma", "inout", "the gradient of gamma, added to its old value", VECTOR),
    ),
    reference=_reference,
    example={
        "x": [[1, 3], [2, -2]],
        "gamma": [1, 2],
        "dy": [[1, 0], [0.5, 1]],
        "eps": 0,
        "dgamma": [8, 0],
    },
    notes="""In the bound, k counts the non-zero terms of P, t is dy·x·r in each row, m counts the
non-zero t, and old is dgamma before the call. A NaN in x, or a zero row when eps is 0, makes
that row of dx and all of dgamma NaN. Infinite inputs are left open.""",
    domain=24,
    ordinary=_ordinary,
)
formula.add(
    op,
    """With r as in the forward op and P = Σ x·dy·gamma over each row, dx is
    r·(gamma·dy − x·r²·P/D), and dgamma grows by the sum over the rows of dy·x·r.""",
)


@op.clause(shapes=shapes.heights, big=shapes.listed((4100, 64), (65540, 4)))
def accumulates(draw: Draw) -> Call:
    """The old dgamma and every row's term are summed in FP32 or wider. Only the store rounds."""
    call = draw.call()
    if draw.turn % 2:
        return call.having(dgamma=draw.between("dgamma", *draw.pick((3, 8), (-12, -3))))
    total = (wide(call["dy"]) * wide(call["x"]) * rows_of(call).r).sum(0)
    return call.having(dgamma=draw.full("dgamma", np.where(np.abs(total) > 2**-10, -total, 1)))


@op.clause(paths=2)
def final_rounding(draw: Draw) -> Call:
    """Only the store rounds dx, so its two terms may cancel."""
    x, gamma = draw.ordinary("x"), draw.ordinary("gamma")
    dy = draw.full("dy", wide(x) / wide(gamma) * draw.pick(1, -3))
    return draw.call(x=x, gamma=gamma, dy=dy, eps=draw.cycle(0.0, 2.0**-10))


def _sparse_dy(draw: Draw, call: Call) -> Call:
    """Where dy is 0, dx is the term from P alone, and with few terms P's bound is tight."""
    keep = np.zeros(draw.dims[1], bool)
    keep[values.positions(draw.rng, keep.size, draw.pick(100, 0))] = True
    if 1 < keep.size < 64:
        keep[draw.rng.integers(keep.size, size=keep.size // 2)] = False
    return call.having(dy=values.blend(keep, call["dy"], draw.full("dy", 0)))


@op.clause(shapes=shapes.widths, big=shapes.wide_rows)
def sparse_gradient(draw: Draw) -> Call:
    """Every term counts in P, and P counts in dx even where dy is 0."""
    return _sparse_dy(draw, draw.call(dy=draw.between("dy", 2, 5)))


rms.add(op, lambda draw, call: _sparse_dy(draw, call) if draw.dims[1] > MOST_TERMS else call)
bounded.add(
    op,
    fp16_range=[
        {"x": (-14, -11), "gamma": (-8, -2), "dy": (-14, -4), "dgamma": (-14, 15)},
        {"x": (12, 16), "gamma": (8, 16), "dy": (0, 5), "dgamma": (-14, 14)},
        {"x": (12, 16), "gamma": (-3, 3), "dy": (3, 6), "dgamma": (-14, 0)},
        {"x": (-2, 16), "gamma": (-14, 4), "dy": (-14, 2), "dgamma": (-14, 15)},
        {"x": (-1, 1), "gamma": (-14, -11), "dy": (-14, -11), "dgamma": (-14, -11)},
        {"x": (-14, -12), "gamma": (-14, -12), "dy": (-14, -12), "dgamma": (-14, -11)},
    ],
    overflowing=[{"x": (-1, 1), "gamma": (-1, 2), "dy": (13, 16), "dgamma": (14, 16)}],
    tiny=[
        {"x": (-1, 1), "gamma": (-1, 1), "dy": TINY, "dgamma": TINY},
        {"x": (-22, -14), "gamma": (-5, -3), "dy": (-10, -7)},
        {"x": (-1, 1), "gamma": TINY},
        {"x": (-1, 1), "gamma": (-14, -12), "dy": (-3, -1)},
        {"x": (-1, 1), "dy": (-14, -13), "dgamma": (-14, -13)},
    ],
)
add_common(op)
_ONES = np.ones((1024, 1))
op.known_input("accumulates", BF16, x=_ONES, gamma=[1], dy=_ONES, eps=0, dgamma=[8])
op.diagnoses.append(
    Diagnosis(
        "overwritten",
        "dgamma is overwritten in place of added to.",
        as_if(lambda call: call.having(dgamma=np.zeros_like(call["dgamma"]))),
        tested_by=("accumulates", "formula"),
    )
)
