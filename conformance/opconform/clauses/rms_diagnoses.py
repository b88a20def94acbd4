"""The faults that RMSNorm kernels are known for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.clauses.rms_reference import along_rows, rows_of
from opconform.judging.oracle import as_if, matches
from opconform.numerics.bounds import Bound
from opconform.numerics.double_double import leading
from opconform.numerics.formats import FP32, Array, wide
from opconform.numerics.intervals import Bounded, Formula
from opconform.spec import Call, Diagnosis


def _mean(call: Call, held: Callable[[Array], Array] = np.asarray) -> Any:
    return np.mean(held(wide(call["x"]) ** 2), call.op.width_axis, keepdims=True)


def _width(call: Call) -> int:
    return int(call.first.shape[call.op.width_axis])


def _under_the_root(key: str, sentence: str, wrong: Callable[[Call], Any]) -> Diagnosis:
    """A wrong formula for r is the right one with another eps, which may differ from row to row."""
    explains = as_if(lambda call: call.having(eps=wrong(call) - _mean(call)))
    own = {"intermediate_rounded": "final_rounding", "divisor_d_minus_1": "formula"}.get(key, "eps")
    return Diagnosis(key, sentence, explains, tested_by=(own, "eps", "formula"))


def _fixed_eps(eps: float) -> Diagnosis:
    sentence = f"eps is ignored, and {eps:g} is used." if eps else "eps is left out."
    explains = as_if(lambda call: call.having(eps=float(FP32.array(eps))))
    return Diagnosis("eps_ignored", sentence, explains, tested_by=("eps", "formula"))


OF_R = [
    *map(_fixed_eps, (0, 1e-5, 1e-6, 1e-8, 1e-12)),
    _under_the_root(
        "eps_outside_root",
        "eps is added after the square root.",
        lambda call: (np.sqrt(_mean(call)) + call["eps"]) ** 2,
    ),
    _under_the_root(
        "eps_before_mean",
        "eps is added to the sum of the squares before the division by D.",
        lambda call: _mean(call) + call["eps"] / _width(call),
    ),
    _under_the_root(
        "divisor_d_minus_1",
        "the sum of the squares is divided by D − 1.",
        lambda call: _mean(call) * _width(call) / (_width(call) - 1) + call["eps"],
    ),
    _under_the_root(
        "intermediate_rounded",
        "the squares are taken in {dtype}.",
        lambda call: _mean(call, call.dtypes[0].round) + call["eps"],
    ),
    _under_the_root(
        "intermediate_rounded",
        "r is rounded to {dtype}.",
        lambda call: call.dtypes[0].round(leading(rows_of(call).r)) ** -2,
    ),
]


def of_products(scale: str, bias: str | None) -> list[Diagnosis]:
    def rounded(sentence: str, with_scale: bool) -> Diagnosis:
        def formulas(call: Call) -> dict[str, Formula]:
            fmt, rows = call.dtypes[0], rows_of(call)

            def bound(x: Array, r: Array, rho: Array, scale: Array, bias: Array) -> Bound:
                before, after = (scale, 1.0) if with_scale else (1.0, scale)
                ends = (r * (1 + side * (rho + 3 * FP32.u)) for side in (-1, 1))
                low, high = (fmt.round(x * end * before) * after for end in ends)
                error = np.abs(high - low) / 2 + 2 * FP32.u * (np.abs(high) + np.abs(bias))
                return Bound((low + high) / 2 + bias, error)

            vectors = along_rows(call, scale), along_rows(call, bias)
            return {"y": Bounded(bound, call["x"], leading(rows.r), rows.rho, *vectors)}

        return Diagnosis("intermediate_rounded", sentence, matches(formulas), ("final_rounding",))

    found = [rounded(f"x·r is rounded to {{dtype}} before {scale} multiplies it.", False)]
    if bias:
        found.append(rounded(f"x·r·{scale} is rounded to {{dtype}} before {bias} is added.", True))
    return found
