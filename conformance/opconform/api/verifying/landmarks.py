"""What a traced formula says about the inputs that are worth drawing."""

from collections.abc import Iterator, Sequence

import numpy as np

from opconform.api.tracing.values import source_of
from opconform.numerics.formula import Term

_CHOICES = ("greater", "greater_equal", "less", "less_equal", "equal", "maximum", "minimum")
_PASSED_ON = {"rearrange", "gather", "may_round", "add", "where"}
_PASSED_ON |= {"scores", "in_base_two", "cancels"}
_MOST_THRESHOLDS = 16


def _number(term: Term) -> float | None:
    source = source_of(term)
    is_number = source.step == "constant" and np.size(source.detail) == 1
    return float(np.ravel(source.detail)[0]) if is_number else None


def _solved(term: Term, value: float) -> Iterator[float]:
    """The value, and what it is before each constant is added to it or multiplies it."""
    while np.isfinite(value):
        yield value
        term = source_of(term)
        numbers = [_number(operand) for operand in term.operands]
        if term.step in ("negate", "absolute", "maximum", "minimum"):
            term = term.operands[0]
            continue
        if len(numbers) != 2 or numbers.count(None) != 1:
            return
        at = numbers.index(None)
        number = np.float64(numbers[1 - at])
        solutions = {
            "add": value - number,
            "subtract": number - value if at else value + number,
            "multiply": value / number,
            "divide": number / value if at else value * number,
        }
        term, value = term.operands[at], solutions.get(term.step, np.nan)


def thresholds(steps: Sequence[Term]) -> list[float]:
    """The magnitudes at which the formula takes another branch."""
    found: list[float] = []
    for term in steps:
        if term.step in _CHOICES:
            for x, other in (term.operands, term.operands[::-1]):
                if (number := _number(other)) is not None:
                    found += _solved(x, number)
        elif term.step == "stepwise":
            found += (at for edge in (0.5, 1, 1.5, 2.5) for at in _solved(term.operands[0], edge))
    return list(dict.fromkeys(map(abs, found)))[:_MOST_THRESHOLDS]


def logits(steps: Sequence[Term]) -> set[str]:
    """The arguments that reach a softmax as they are, or scaled, so that −∞ masks an element."""
    reached = {term.operands[0] for term in steps if term.step == "shift"}
    for term in reversed(steps):
        if term in reached and term.step in _PASSED_ON:
            reached.update(term.operands[term.step == "where" :])
        elif term in reached and term.step in ("multiply", "divide"):
            reached.update(term.operands[:1] * ((_number(term.operands[1]) or 0) > 0))
    return {term.name for term in reached if term.step == "argument"}
