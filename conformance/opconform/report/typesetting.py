"""The two scripts in which a formula is written out: plain text and MathML."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from markupsafe import escape

from opconform.clauses.words import superscript


class Rank(IntEnum):
    """How tightly an expression binds."""

    CASES = 0
    COMPARISON = 1
    REMAINDER = 2
    SUM = 3
    NEGATION = 4
    REDUCTION = 5
    """It would seem to take in a factor on its right, as Σ and a slash do."""
    PRODUCT = 6
    POWER = 7
    ATOM = 8


class Written(NamedTuple):
    markup: str
    rank: Rank = Rank.ATOM


class Text:
    def name(self, name: str) -> Written:
        return Written(name)

    def number(self, digits: str) -> Written:
        return Written(digits)

    def sign(self, sign: str) -> str:
        return sign if sign == "·" else f" {sign} "

    def row(self, *parts: str) -> str:
        return "".join(parts)

    def fenced(self, x: Written, left: str = "(", right: str = ")") -> Written:
        return Written(f"{left}{x.markup}{right}")

    def at_least(self, rank: Rank, x: Written) -> str:
        return (x if x.rank >= rank else self.fenced(x)).markup

    def infix(self, a: Written, sign: str, b: Written, rank: Rank, *needed: Rank) -> Written:
        """`needed` is what the left and the right operand must have to go without parentheses."""
        left, right = map(self.at_least, needed, (a, b))
        return Written(self.row(left, self.sign(sign), right), rank)

    def negated(self, x: Written) -> Written:
        return Written("−" + self.at_least(Rank.REDUCTION, x), Rank.NEGATION)

    def listed(self, items: Sequence[Written]) -> Written:
        return Written(", ".join(item.markup for item in items))

    def indexed(self, name: str, indices: Sequence[Written]) -> Written:
        return Written(f"{name}[{','.join(each.markup for each in indices)}]")

    def call(self, function: str, *operands: Written) -> Written:
        given = self.fenced(self.listed(operands))
        return Written(self.row(self.name(function).markup, given.markup))

    def power(self, x: Written, exponent: int) -> Written:
        return Written(self.at_least(Rank.ATOM, x) + superscript(exponent), Rank.POWER)

    def fraction(self, a: Written, b: Written) -> Written:
        return self.infix(a, "/", b, Rank.REDUCTION, Rank.REDUCTION, Rank.POWER)

    def root(self, x: Written) -> Written:
        return self.call("√", x)

    def reduction(self, sign: str, index: Written, x: Written) -> Written:
        return self.call(f"{sign}_{index.markup}", x)

    def cases(self, branches: Sequence[tuple[Written, Written]], otherwise: Written) -> Written:
        parts = (
            f"{self.at_least(Rank.COMPARISON, value)} if {self.at_least(Rank.COMPARISON, test)}, "
            for test, value in branches
        )
        return Written(f"{'else '.join(parts)}else {otherwise.markup}", Rank.CASES)


class MathML(Text):
    """Each markup is one element."""

    def name(self, name: str) -> Written:
        return Written(f"<mi>{escape(name)}</mi>")

    def number(self, digits: str) -> Written:
        return Written(f"<mn>{digits}</mn>")

    def sign(self, sign: str) -> str:
        return f"<mo>{escape(sign)}</mo>"

    def row(self, *parts: str) -> str:
        return f"<mrow>{''.join(parts)}</mrow>"

    def fenced(self, x: Written, left: str = "(", right: str = ")") -> Written:
        return Written(self.row(self.sign(left), x.markup, self.sign(right)))

    def negated(self, x: Written) -> Written:
        return Written(self.row(self.sign("−"), self.at_least(Rank.REDUCTION, x)), Rank.NEGATION)

    def listed(self, items: Sequence[Written]) -> Written:
        return Written(self.row(self.sign(",").join(item.markup for item in items)))

    def indexed(self, name: str, indices: Sequence[Written]) -> Written:
        return Written(f"<msub>{self.name(name).markup}{self.listed(indices).markup}</msub>")

    def power(self, x: Written, exponent: int) -> Written:
        base, above = self.at_least(Rank.ATOM, x), f"<mn>{exponent}</mn>"
        if base.startswith("<msub>"):
            inside = base.removeprefix("<msub>").removesuffix("</msub>")
            return Written(f"<msubsup>{inside}{above}</msubsup>", Rank.POWER)
        return Written(f"<msup>{base}{above}</msup>", Rank.POWER)

    def fraction(self, a: Written, b: Written) -> Written:
        return Written(f"<mfrac>{a.markup}{b.markup}</mfrac>", Rank.POWER)

    def root(self, x: Written) -> Written:
        return Written(f"<msqrt>{x.markup}</msqrt>")

    def reduction(self, sign: str, index: Written, x: Written) -> Written:
        over = f"<munder>{self.sign(sign.replace('Σ', '∑'))}{index.markup}</munder>"
        return Written(self.row(over, self.at_least(Rank.REDUCTION, x)), Rank.REDUCTION)

    def cases(self, branches: Sequence[tuple[Written, Written]], otherwise: Written) -> Written:
        lines = [(value, f"<mtext>if&#160;</mtext>{test.markup}") for test, value in branches]
        rows = "".join(
            f"<mtr><mtd>{value.markup}</mtd><mtd>{test}</mtd></mtr>"
            for value, test in [*lines, (otherwise, "<mtext>otherwise</mtext>")]
        )
        table = f'<mtable class="cases">{rows}</mtable>'
        return Written(self.row(self.sign("{"), table), Rank.CASES)
