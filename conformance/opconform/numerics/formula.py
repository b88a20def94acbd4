"""The notation in which an op's formula is written.

A formula is a Python function of its arguments, each a `Term`. Calling it records the steps. Axes
go by name, so operands broadcast over the axes that they lack, and a sum names the axis it removes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from opconform.errors import UsageError
from opconform.numerics.formats import Format

Operand: TypeAlias = "Term | float"

REDUCTIONS = ("total", "dot", "amax")
_KEEP_INTEGERS = {*REDUCTIONS, "take", "where", "add", "subtract", "shift", "multiply", "negate"}
_KEEP_INTEGERS |= {"absolute", "maximum", "minimum", "equal", "greater", "greater_equal"}
_KEEP_INTEGERS |= {"less", "less_equal"}


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """One step of a formula, with the steps that lead to it."""

    step: str
    """The name of the method that evaluates it, in each arithmetic."""
    operands: tuple["Term", ...] = ()
    axes: frozenset[str] = frozenset()
    detail: Any = None
    """A constant's value, an argument's axes in order, or the step's axis or format."""
    format: Format | None = None
    """Of an argument, or of a value that was rounded to it."""
    integer: bool = False
    """An index, a size or a truth value, which no kernel rounds."""
    name: str = ""

    __array_ufunc__ = None  # so that a NumPy scalar on the left comes here

    def named(self, name: str) -> "Term":
        """The same term, which the spec shows as an equation of its own."""
        return replace(self, name=name)

    def __bool__(self) -> bool:
        raise UsageError("a formula cannot branch on its data: use where(condition, a, b)")

    def __add__(self, other: Operand) -> "Term":
        return _arithmetic("add", self, other)

    def __sub__(self, other: Operand) -> "Term":
        other = term_of(other)
        if other.step == "mean":
            other = replace(other, step="running_mean")
        # Were x − max one of several terms, a kernel could add the others to max, and lose them.
        return _arithmetic(
            "shift" if other.step in ("amax", "cancels") else "subtract", self, other
        )

    def __mul__(self, other: Operand) -> "Term":
        return _arithmetic("multiply", self, other)

    def __truediv__(self, other: Operand) -> "Term":
        return _step("divide", self, other)

    def __radd__(self, other: float) -> "Term":
        return term_of(other) + self

    def __rsub__(self, other: float) -> "Term":
        return term_of(other) - self

    def __rmul__(self, other: float) -> "Term":
        return term_of(other) * self

    def __rtruediv__(self, other: float) -> "Term":
        return term_of(other) / self

    def __neg__(self) -> "Term":
        return _arithmetic("negate", self)

    def __abs__(self) -> "Term":
        return _arithmetic("absolute", self)

    def __pow__(self, exponent: int) -> "Term":
        if not isinstance(exponent, int) or exponent < 1:
            raise UsageError("a formula's power must be a positive integer; see sqrt and rsqrt")
        return self if exponent == 1 else self ** (exponent - 1) * self

    def __floordiv__(self, other: Operand) -> "Term":
        return _on_integers("floor_divide", self, other)

    def __mod__(self, other: Operand) -> "Term":
        return _on_integers("remainder", self, other)

    def __gt__(self, other: Operand) -> "Term":
        return _arithmetic("greater", self, other)

    def __ge__(self, other: Operand) -> "Term":
        return _arithmetic("greater_equal", self, other)

    def __lt__(self, other: Operand) -> "Term":
        return _arithmetic("less", self, other)

    def __le__(self, other: Operand) -> "Term":
        return _arithmetic("less_equal", self, other)


def term_of(value: Any) -> Term:
    if isinstance(value, Term):
        return value
    if isinstance(value, bool):  # == on terms gives one, without looking at any data
        raise UsageError("a formula compares with equal(a, b), not ==, and tests a flag with `if`")
    if not isinstance(value, int | float):
        raise UsageError(f"a formula is made of its arguments and numbers, not {value!r}")
    return Term("constant", detail=value, integer=isinstance(value, int))


def argument(name: str, axes: tuple[str, ...], fmt: Format) -> Term:
    return Term("argument", (), frozenset(axes), axes, fmt, not fmt.precision, name)


def steps(terms: Iterable[Term]) -> Iterator[Term]:
    """Each step once, after its operands."""
    seen: set[Term] = set()
    # A traced loop is deeper than Python's stack.
    stack: list[tuple[Term | None, Iterator[Term]]] = [(None, iter(terms))]
    while stack:
        term, operands = stack[-1]
        if (operand := next(operands, None)) is None:
            stack.pop()
            if term is not None:
                yield term
        elif operand not in seen:
            seen.add(operand)
            stack.append((operand, iter(operand.operands)))


def in_integers(output: Term) -> Term:
    """An integer output's term. If it is made of integers alone, its sums are integers too. On the
    way to a float they are not, since a kernel may then convert their terms first."""
    made: dict[Term, Term] = {}
    for term in steps([output]):
        if not (term.integer or term.step in _KEEP_INTEGERS):
            return output
        made[term] = replace(
            term, operands=tuple(map(made.__getitem__, term.operands)), integer=True
        )
    return made[output]


def _step(step: str, *operands: Operand, **fields: Any) -> Term:
    terms = tuple(map(term_of, operands))
    return Term(step, terms, frozenset().union(*(term.axes for term in terms)), **fields)


def _arithmetic(step: str, *operands: Operand) -> Term:
    """A step that gives an integer if it is given only integers."""
    return _step(step, *operands, integer=all(term_of(each).integer for each in operands))


def _on_integers(step: str, a: Operand, b: Operand) -> Term:
    if not (term := _arithmetic(step, a, b)).integer:
        raise UsageError("// and % in a formula take only indices and sizes")
    return term


def _reduction(step: str, axis: str, *operands: Term) -> Term:
    term = _step(step, *operands, detail=axis)
    if axis not in term.axes:
        raise UsageError(f"{step} is over {axis!r}, but its operand has {sorted(term.axes)}")
    return replace(term, axes=term.axes - {axis})


def size(axis: str) -> Term:
    return Term("size", detail=axis, integer=True)


def position(axis: str) -> Term:
    """0, 1, 2 and so on along the axis."""
    return Term("position", axes=frozenset([axis]), detail=axis, integer=True)


def total(x: Term, axis: str) -> Term:
    """The sum along an axis. That of a product with more axes than either factor is a dot."""
    if x.step == "multiply" and all(axis in each.axes < x.axes for each in x.operands):
        return dot(x.operands[0], x.operands[1], axis)
    return _reduction("total", axis, x)


def dot(a: Term, b: Term, axis: str) -> Term:
    """Σ a·b along an axis, as a matrix unit may compute it."""
    if axis not in a.axes & b.axes:
        raise UsageError(f"dot is over {axis!r}, which both its operands must have")
    return _reduction("dot", axis, a, b)


def mean(x: Term, axis: str) -> Term:
    return _step("mean", _reduction("total", axis, x), size(axis))


def amax(x: Term, axis: str) -> Term:
    """The greatest value along an axis, or NaN if any is."""
    return _reduction("amax", axis, x)


def take(x: Term, axis: str, index: Operand) -> Term:
    """The element of x at `index` along the axis."""
    if not (index := term_of(index)).integer:
        raise UsageError("take needs an index, from an integer argument or from position()")
    axes = _reduction("take", axis, x).axes | index.axes
    return Term("take", (x, index), axes, axis, x.format, x.integer)


def where(condition: Term, then: Operand, otherwise: Operand) -> Term:
    return _arithmetic("where", condition, then, otherwise)


def equal(a: Operand, b: Operand) -> Term:
    return _arithmetic("equal", a, b)


def maximum(a: Operand, b: Operand) -> Term:
    """NaN if either is."""
    return _arithmetic("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Term:
    """NaN if either is."""
    return _arithmetic("minimum", a, b)


def sqrt(x: Operand) -> Term:
    return _step("sqrt", x)


def rsqrt(x: Operand) -> Term:
    return _step("rsqrt", x)


def exp(x: Operand, approximate: bool = False) -> Term:
    return _step("approximate_exp" if approximate else "exp", x)


def log(x: Operand) -> Term:
    return _step("log", x)


def tanh(x: Operand, approximate: bool = False) -> Term:
    return _step("approximate_tanh" if approximate else "tanh", x)


def erf(x: Operand) -> Term:
    return _step("erf", x)


def round_to(x: Operand, fmt: Format | None) -> Term:
    """x as every kernel holds it: rounded to the format, such as an argument's `.format`."""
    return _step("round_to", x, detail=fmt, format=fmt)


def may_round(x: Operand, fmt: Format | None) -> Term:
    """x, which a kernel may round to the format or not."""
    return _step("may_round", x, detail=fmt, format=fmt)


def may_truncate(x: Operand, fmt: Format | None) -> Term:
    """x, which a kernel may round to the format in either direction, or not at all."""
    return _step("may_truncate", x, detail=fmt, format=fmt)


def exactly(x: Term) -> Term:
    """x with each of its steps rounded as IEEE 754 does in FP32. An output that is this is judged
    bit for bit."""
    return _step("exactly", x)


def rounded_once(x: Term) -> Term:
    """A sum that a kernel finishes before it goes on, and does not multiply out."""
    return _step("rounded_once", x)


def in_base_two(x: Term) -> Term:
    """The operand of an exponential, which a kernel may hold multiplied by log₂e."""
    return _step("in_base_two", x)


def cancels(greatest: Term) -> Term:
    """A maximum that is taken from the operands of both a quotient's exponentials, so that any
    number near it gives the same quotient."""
    return _step("cancels", greatest)


def may_round_weights(weights: Term, axis: str, fmt: Format | None, cut: bool = False) -> Term:
    """Exponentials less their maximum, which a kernel may round before it knows that maximum."""
    least = -amax(-where(weights > 0, weights, 1), axis)
    step = "may_truncate_weights" if cut else "may_round_weights"
    return _step(step, weights, least, detail=fmt, format=fmt)


def exponential_in(term: Term) -> str | None:
    """The kind of exponential that the term is, but for a rounding, a division or a move."""
    while term.step in ("divide", "rearrange") or term.step.startswith("may_"):
        term = term.operands[0]
    return term.step if term.step.endswith("exp") else None
