"""An op's formula as equations, written out from the very terms that the oracle evaluates."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from opconform.numerics.formula import Term
from opconform.report.typesetting import Rank, Text, Written
from opconform.spec import Args, Convention, Dtypes, Op, label

_Indices: TypeAlias = Mapping[str, Written]
_Sides: TypeAlias = tuple[str, str]

_COMPARISONS = {"greater": ">", "greater_equal": "≥", "less": "<", "less_equal": "≤", "equal": "="}
_SUMS = {"add": "+", "subtract": "−", "shift": "−"}
_FUNCTIONS = {"maximum": "max", "minimum": "min"}


class Equation(NamedTuple):
    left: str
    right: str
    condition: str
    """Such as "without bias". Empty if it always holds."""


def index_letters(op: Op) -> dict[str, str]:
    """For each axis, a letter that means nothing else on the op's page."""
    taken = {*op.arg, *op.axes, *(term.name for term in op.steps)}
    letters = itertools.chain("ijklmpstcz", (f"i{number}" for number in itertools.count(1)))
    return dict(zip(op.axes, (each for each in letters if each not in taken), strict=False))


def legend(op: Op) -> str:
    runs = ", ".join(f"{letter} over {axis}" for axis, letter in index_letters(op).items())
    sentence = runs.replace(" over ", " runs over ", 1) + ", from 0."
    if updated := [arg.name for arg in op.outputs if arg.role == "inout"]:
        sentence += f" On the right, {' and '.join(updated)} is as it was before the call."
    return sentence


def equations(op: Op, script: Text) -> list[Equation]:
    """The named terms and then the outputs. One that varies is given for each of its cases."""
    cases = [{"": dtypes} | switches for dtypes in op.dtypes for switches in op.cases]
    # A format is called T only if that saves equations.
    written = min(
        (
            [_Writer(op, script, case[""], generic).equations(case) for case in cases]
            for generic in (False, True)
        ),
        key=lambda each: len(_merged(each)),
    )
    found = []
    for sides in _merged(written):
        holds = [case for case, each in zip(cases, written, strict=True) if sides in each]
        found.append(Equation(*sides, _condition(op, holds, cases)))
    return found


def changed_by(convention: Convention, op: Op, script: Text) -> list[Equation]:
    """The equations that read otherwise under it."""
    plain = equations(op, script)
    return [
        each for each in equations(op.following([convention.name]), script) if each not in plain
    ]


def _merged(lists: Sequence[Sequence[_Sides]]) -> list[_Sides]:
    """Each equation once, beside its other cases, and before those that use it."""
    merged: list[_Sides] = []
    for each in lists:
        place = 0
        for sides in each:
            alike = [at + 1 for at, other in enumerate(merged) if other[0] == sides[0]]
            place = max([place, *alike])
            if sides not in merged:
                merged.insert(place, sides)
                place += 1
    return merged


def _condition(op: Op, holds: Sequence[Args], cases: Sequence[Args]) -> str:
    def words(name: str, value: Any) -> str:
        if not name:
            return f"in {label(value)}"
        if op.arg[name].axes:
            return f"without {name}" if value is None else f"with {name}"
        return f"if {name}" if value else f"unless {name}"

    matter = [
        name
        for name in cases[0]
        if any(case | {name: other[name]} not in holds for case in holds for other in cases)
    ]
    each = (", ".join(words(name, case[name]) for name in matter) for case in holds)
    return " or ".join(dict.fromkeys(each))


class _Writer:
    """Writes the formula for one choice of dtypes, optional arguments and booleans."""

    def __init__(self, op: Op, script: Text, dtypes: Dtypes, generic: bool) -> None:
        self.op, self.script, self.dtypes, self.generic = op, script, dtypes, generic
        self.letters = index_letters(op)
        self.free = {axis: script.name(letter) for axis, letter in self.letters.items()}
        self.in_scope: list[Written] = []
        self.names: dict[Term, str] = {}
        self.defined: dict[str, _Sides] = {}

    def equations(self, case: Args) -> list[_Sides]:
        outputs = []
        for name, term in self.op.terms(self.dtypes, case).items():
            left = self._element(name, self.op.arg[name].axes, self.free)
            self.in_scope = [self.free[axis] for axis in self.op.arg[name].axes]
            write = self._step if term.name == name else self._term
            outputs.append((left.markup, write(term, self.free).markup))
        return [*self.defined.values(), *outputs]

    def _element(self, name: str, axes: Sequence[str], at: _Indices) -> Written:
        return self.script.indexed(name, [at[a] for a in axes]) if axes else self.script.name(name)

    def _term(self, term: Term, at: _Indices) -> Written:
        if not term.name or term.step == "argument":
            return self._step(term, at)
        axes = [axis for axis in self.op.axes if axis in term.axes]
        if term not in self.names:
            outer, self.in_scope = self.in_scope, [self.free[axis] for axis in axes]
            name, right = term.name, self._step(term, self.free).markup
            self.in_scope = outer
            while name in self.op.arg or self.defined.get(name, ("", right))[1] != right:
                name += "′"
            self.names[term] = name
            self.defined[name] = self._element(name, axes, self.free).markup, right
        return self._element(self.names[term], axes, at)

    def _step(self, term: Term, at: _Indices) -> Written:
        script, operands = self.script, term.operands
        match term.step:
            case "argument":
                return self._element(term.name, term.detail, at)
            case "constant":
                digits = repr(abs(term.detail) + 0).removesuffix(".0")
                number = script.number("∞" if digits == "inf" else digits)
                return script.negated(number) if str(term.detail).startswith("-") else number
            case "size":
                return script.name(term.detail)
            case "position":
                return at[term.detail]
            case "take":
                return self._term(operands[0], {**at, term.detail: self._term(operands[1], at)})
            case "total" | "dot" | "amax":
                return self._reduction(term, at)
            case "exactly" | "rounded_once" | "in_base_two" | "cancels":
                return self._term(operands[0], at)
            case "may_round_weights" | "may_truncate_weights":
                rounding = replace(term, step=term.step.removesuffix("_weights"))
                return self._applied(rounding, self._term(operands[0], at))
            case "multiply":
                return self._product(operands, at)
            case "where":
                return self._cases(term, at)
        return self._applied(term, *(self._term(operand, at) for operand in operands))

    def _applied(self, term: Term, a: Written, *others: Written) -> Written:
        script, step, b = self.script, term.step, (a, *others)[-1]
        if step in _COMPARISONS:
            sign = _COMPARISONS[step]
            return script.infix(a, sign, b, Rank.COMPARISON, Rank.REMAINDER, Rank.REMAINDER)
        if step in _SUMS:
            regroups = step == "add" and not self.op.exact and term.operands[1].step != "shift"
            right = Rank.SUM if regroups and b.rank == Rank.SUM else Rank.REDUCTION
            return script.infix(a, _SUMS[step], b, Rank.SUM, Rank.SUM, right)
        match step:
            case "negate":
                return script.negated(a)
            case "absolute":
                return script.fenced(a, "|", "|")
            case "divide" | "mean" | "running_mean":
                return script.fraction(a, b)
            case "floor_divide":
                return script.fenced(script.fraction(a, b), "⌊", "⌋")
            case "remainder":
                return script.infix(a, "mod", b, Rank.REMAINDER, Rank.PRODUCT, Rank.POWER)
            case "sqrt":
                return script.root(a)
            case "rsqrt":
                return script.fraction(script.number("1"), script.root(a))
            case "round_to" | "may_round" | "may_truncate":
                return script.call(step, a, script.name(self._format(term)))
        return script.call(_FUNCTIONS.get(step, step), a, *others)

    def _format(self, term: Term) -> str:
        if not self.generic or self.dtypes.count(term.detail) != 1:
            return str(term.detail)
        return type_parameter(self.op, self.dtypes.index(term.detail))

    def _reduction(self, term: Term, at: _Indices) -> Written:
        """An index that already means something outside the sum gets a prime inside it."""
        letter = self.letters[term.detail]
        while self.script.name(letter) in self.in_scope:
            letter += "′"
        inside = {**at, term.detail: self.script.name(letter)}
        sign = "max" if term.step == "amax" else "Σ"
        self.in_scope.append(inside[term.detail])
        body = self._product(term.operands, inside)
        self.in_scope.pop()
        return self.script.reduction(sign, inside[term.detail], body)

    def _product(self, operands: Sequence[Term], at: _Indices) -> Written:
        """An exact op rounds each step, so there the grouping stays as it was written."""
        script, exact = self.script, self.op.exact
        factors = [self._term(factor, at) for factor in self._factors(operands)]
        powers: list[Written] = []
        for factor, run in itertools.groupby(factors):
            count = len(list(run))
            joins = count > 1 and not (exact and powers)
            powers += [script.power(factor, count)] if joins else [factor] * count
        product = powers[0]
        for factor in powers[1:]:
            right = Rank.POWER if exact else Rank.REDUCTION
            left = Rank.NEGATION if product.rank == Rank.NEGATION else Rank.PRODUCT
            rank = min(Rank.PRODUCT, left, factor.rank if factor.rank >= right else Rank.ATOM)
            product = script.infix(product, "·", factor, rank, left, right)
        return product

    def _factors(self, operands: Sequence[Term]) -> Iterator[Term]:
        for place, term in enumerate(operands):
            if term.step == "multiply" and not term.name and not (self.op.exact and place):
                yield from self._factors(term.operands)
            else:
                yield term

    def _cases(self, term: Term, at: _Indices) -> Written:
        branches = []
        while True:
            test, value, term = term.operands
            branches.append((self._term(test, at), self._term(value, at)))
            if term.step != "where" or term.name:
                return self.script.cases(branches, self._term(term, at))


def type_parameter(op: Op, place: int) -> str:
    return f"T({op.type_names[place]})" if len(op.type_names) > 1 else "T"
