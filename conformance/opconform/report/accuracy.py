"""How an op's outputs are judged, in words. Each sentence is given only to an op that it fits."""

import inspect
import math
import re
from collections.abc import Iterator

import numpy as np

from opconform.clauses.words import power_of_two
from opconform.numerics.bounds import MOST_RELATIVE_ERROR, MOST_TERMS, Bounds
from opconform.numerics.formats import FP32, FP64
from opconform.numerics.formula import Term, steps
from opconform.numerics.intervals import FLOOR, SLACK
from opconform.spec import Op

_RULE_OF = {"subtract": "add", "mean": "divide"}
"""The steps that `Bounds` hands on to another step's rule."""
_TITLES = {
    "add": "sum or difference",
    "shift": "x − max",
    "multiply": "product",
    "divide": "quotient",
    "running_mean": "mean that is subtracted",
    "total": "sum along an axis",
    "dot": "dot product",
    "in_base_two": "scores",
    "may_round_weights": "may_round, of weights",
    "may_truncate_weights": "may_truncate, of weights",
}
_ROUNDINGS = {"round_to", "may_round", "may_truncate"}
_POLYNOMIAL = {"argument", "constant", "negate", "add", "subtract", "multiply", "total", "dot"}
_SINGULAR = {"divide": "divisor", "sqrt": "root's operand", "rsqrt": "root's operand"}
_SINGULAR |= {"log": "logarithm's operand"}


def _power(value: float) -> str:
    return power_of_two(round(math.log2(value)))


def _can_round(term: Term) -> bool:
    if term.step == "constant":
        with np.errstate(over="ignore"):
            return bool(float(np.float32(term.detail)) != term.detail)
    return not term.integer


def _taken(op: Op) -> list[str]:
    terms = (t for types in op.dtypes for case in op.cases for t in op.terms(types, case).values())
    return list(dict.fromkeys(term.step for term in steps(terms) if _can_round(term)))


def arithmetic(op: Op) -> str:
    """What a kernel computes in, and what the store does."""
    taken, stored = set(_taken(op)), any(arg.is_float for arg in op.outputs)
    compute = "the compute type" if any(arg.role == "dtype" for arg in op.args) else "FP32"
    sentences = [f"Floating-point inputs widen to {compute}."]
    if taken - {"argument"}:
        sentences.append("All arithmetic is that wide" + ("." if op.exact else " or wider."))
    if any(arg.is_float for arg in op.scalars):
        sentences.append("Scalars are never rounded to the storage dtype.")
    if stored:
        sentences += [
            f"{'The' if taken & _ROUNDINGS else 'Only the'} store rounds to the output's dtype, to "
            "nearest with ties to even.",
            "Where the result is NaN, any NaN will do unless a clause says otherwise.",
        ]
    return " ".join(sentences)


def verdict(op: Op) -> str:
    if not op.exact:
        terms = op.terms(op.dtypes[0], op.cases[0])
        exact = " and ".join(name for name, term in terms.items() if term.step == "exactly")
        return f"{exact} has the very bits of its FP32 result, rounded. " * bool(exact) + (
            f"With v the real-number result and E its error bound, each {'other ' * bool(exact)}"
            "output lies from round(v − E) to round(v + E), rounded to its dtype. Either zero "
            "will do. Each step passes on the errors of its operands, and adds its own to make E."
        )
    if any(arg.is_float for arg in op.outputs):
        return "Each output has the very bits of the FP32 result, rounded to the output's dtype."
    return "Each output is the very integer that the formula gives."


def step_errors(op: Op) -> list[tuple[str, str]]:
    """Each kind of step in a bounded op's formula that adds an error, and what it adds."""
    taken, rows = _taken(op), []
    for rule in dict.fromkeys(_RULE_OF.get(step, step) for step in taken if not op.exact):
        if rule == "exactly":
            continue
        text = " ".join((inspect.getdoc(getattr(Bounds, rule)) or "").split())
        fitting = (s for s in re.split(r"(?<=\.) ", text) if "exp" in taken or "exponen" not in s)
        if text:
            rows.append((_TITLES.get(rule, rule), " ".join(fitting)))
    return rows


def conditions(op: Op) -> list[str]:
    """The symbols of `step_errors`, and all else that decides a bounded op's interval."""
    return [] if op.exact else [*_symbols(op), *_adjustments(op), *_limits(op)]


def _symbols(op: Op) -> Iterator[str]:
    text = " ".join(adds for _, adds in step_errors(op))
    wide = any(op.compute(dtypes) is FP64 for dtypes in op.all_dtypes)
    yield (
        f"u = {_power(FP32.u)}{f' ({_power(FP64.u)} when it computes in FP64)' * wide} bounds the "
        f"relative error of one rounding.{' An ulp is at most 2u of a value.' * ('ulp' in text)}"
    )
    if "γ" in text:
        count = "n and D count" if "running_mean" in _taken(op) else "n counts"
        yield f"γ(k) = k·u / (1 − k·u) bounds that of k roundings, and {count} a sum's terms."


def _adjustments(op: Op) -> Iterator[str]:
    if "multiply" in _taken(op):
        yield "A product that underflows may also lose the least subnormal, times later factors."
    yield (
        f"E is then multiplied by 1 + {_power(SLACK - 1)}, for the oracle's own roundings, and "
        f"{_power(FLOOR)} is added, so that a result which is subnormal in FP32 may be flushed."
    )
    outputs = (term for case in op.cases for term in op.terms(op.dtypes[0], case).values())
    if any(all(t.integer or t.step in _POLYNOMIAL for t in steps([term])) for term in outputs):
        yield (
            "No step can round where every term is a multiple of one power of two q, and "
            f"Σ|term| < q/u. There E is 0, unless |v| is below {_power(FLOOR)}."
        )
    if op.summed_axes:
        yield (
            "A sum along an axis is exactly summable if every term is a multiple of one power of "
            f"two q, and Σ|term| < q/u. One of more than {_power(MOST_TERMS)} non-zero terms is "
            "judged only then, and its additions add no error."
            + " In the clause exact_sums they add none at any length."
            * ("exact_sums" in op.clauses)
        )


def _limits(op: Op) -> Iterator[str]:
    domains: dict[str, list[str]] = {}
    for arg in (arg for arg in op.operands if arg.is_float):
        low, high = map(power_of_two, arg.domain)
        domains.setdefault(f"from {low} to {high}", []).append(arg.name)
    if domains:
        each = "; ".join(f"{window} in {', '.join(names)}" for window, names in domains.items())
        yield f"It is tested on non-zero finite magnitudes {each}."
    left_open = f" What depends on an infinity in {' or '.join(op.left_open)} is left open."
    yield (
        "With a NaN or infinite input, v is what IEEE 754 gives for the formula as written."
        + left_open * bool(op.left_open)
    )
    singular = " or ".join(dict.fromkeys(_SINGULAR[s] for s in _taken(op) if s in _SINGULAR))
    uncertain = f", or where a {singular} is uncertain by over {_power(MOST_RELATIVE_ERROR)} of it"
    yield f"An element is not judged where a step can overflow{uncertain * bool(singular)}."
