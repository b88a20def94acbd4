"""Print a clause's rule, or an op's formula, bound and rules."""

import fnmatch
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from opconform.cli import options
from opconform.ops import CLAUSES, OPS, find_clause
from opconform.report import accuracy, notation
from opconform.report.typesetting import Text
from opconform.spec import Op

_WHEN = {
    "library": " (library ports)",
    "exhaustive": " (with --exhaustive)",
    "large": " (with --large)",
    "strided": " (ports that claim it)",
    "concurrent": " (ports that claim it)",
}


def configure(parser: ArgumentParser) -> None:
    options.add_spec(parser.add_argument)
    parser.add_argument("clause", help="a clause id, an op, or a pattern such as '*.subnormals'")


def main(given: Namespace) -> int:
    name = given.clause.lower()
    ids = fnmatch.filter(CLAUSES, f"{name}.*" if name in OPS else name)
    clauses = [CLAUSES[each] for each in ids] or [find_clause(name)]
    for op in dict.fromkeys(clause.op for clause in clauses):
        print(f"{op}({', '.join(op.arg)})")
        print(_paragraph(f"{op.summary} {op.sentence * (op.sentence != op.summary)}"))
        print("", *_formula(op), sep="\n")
        if name in OPS:
            print("", *_accuracy(op), *_conventions(op), sep="\n")
        for clause in (clause for clause in clauses if clause.op is op):
            print(f"\n{clause.id}{_WHEN.get(clause.tier, '')}\n  {clause.sentence}")
        print()
    return 0


def _equations(equations: list[notation.Equation]) -> Iterator[str]:
    for left, right, condition in equations:
        yield f"    {left} = {right}" + f"    ({condition})" * bool(condition)


def _conventions(op: Op) -> Iterator[str]:
    for convention in op.conventions:
        yield "\n" + _paragraph(f"The convention {convention.name}: {convention.sentence}")
        yield from _equations(notation.changed_by(convention, op, Text()))


def _formula(op: Op) -> Iterator[str]:
    yield from _equations(notation.equations(op, Text()))
    judged = "exactly, bit for bit" if op.exact else "within its error bound"
    yield "\n" + _paragraph(f"{notation.legend(op)} It is judged {judged}.")


def _accuracy(op: Op) -> Iterator[str]:
    yield _paragraph(f"{accuracy.arithmetic(op)} {accuracy.verdict(op)}")
    rows = accuracy.step_errors(op)
    width = max((len(step) for step, _ in rows), default=0)
    yield from (_paragraph(adds, f"    {step:{width}}  ") for step, adds in rows)
    yield from (_paragraph(sentence, "  - ") for sentence in accuracy.conditions(op))


def _paragraph(text: str, lead: str = "  ") -> str:
    return textwrap.fill(text, 100, initial_indent=lead, subsequent_indent=" " * len(lead))
