"""Print a clause's rule, or all the rules of an op."""

import fnmatch
import textwrap
from argparse import ArgumentParser, Namespace

from opconform.cli import options
from opconform.ops import CLAUSES, OPS, find_clause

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
        judged = "exactly, bit for bit" if op.exact else "within its error bound"
        print(f"{op}({', '.join(op.arg)})")
        print(
            _paragraph(
                f"{op.summary} {op.sentence * (op.sentence != op.summary)} It is judged {judged}."
            )
        )
        for clause in (clause for clause in clauses if clause.op is op):
            print(f"\n{clause.id}{_WHEN.get(clause.tier, '')}\n  {clause.sentence}")
        print()
    return 0


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  ")
