"""The spec: a page for each op, all of it from the op's definition and the reports."""

import ast
import inspect
import sys

from catalogue import FAULTS
from opconform.ports.header import prototype
from opconform.report import accuracy, notation
from opconform.report.typesetting import MathML
from opconform.spec import Arg, Clause, Op, label
from refops import scalar
from refops.scalar import support
from sitegen.example import example
from sitegen.reports import Reports
from sitegen.text import render

_DERIVATIONS = {
    "sums": ["sum or difference", "sum along an axis"],
    "products": ["product", "quotient"],
    "a-mean-that-is-subtracted": ["mean that is subtracted"],
    "a-sum-of-exponentials": ["x − max"],
    "a-dot-product": ["dot product"],
    "attention": ["scores", "may_round, of weights", "may_truncate, of weights"],
    "comparisons": ["where"],
    "the-formats": ["constant", "round_to", "may_round", "may_truncate"],
}
"""The steps that each section of the primer derives. Any other is a function."""


def _derivation(step: str) -> str:
    return next((anchor for anchor, steps in _DERIVATIONS.items() if step in steps), "functions")


def _type(op: Op, arg: Arg) -> str:
    dtype = notation.type_parameter(op, arg.typed) if isinstance(arg.typed, int) else arg.typed
    return f"{dtype} [{' × '.join(arg.axes)}]" if arg.axes else f"{dtype} ({arg.role})"


def _scope(clause: Clause) -> str:
    """The dtypes that a clause is tested in, or where those are many, the few that it is not."""
    inside = [label(dtypes) for dtypes in clause.op.dtypes if clause.only(dtypes)]
    outside = [label(dtypes) for dtypes in clause.op.dtypes if not clause.only(dtypes)]
    if not outside:
        return ""
    if len(inside) > max(len(outside), 3):
        return f"Tested unless T is {' or '.join(outside)}."
    return f"Tested where T is {' or '.join(inside)}."


def reference_code(op: Op) -> str:
    """The scalar kernel, after the functions that it calls."""
    sources, used = {}, {}
    for module in (support, sys.modules[getattr(scalar, op.name).__module__]):
        for node in ast.parse(code := inspect.getsource(module)).body:
            if isinstance(node, ast.FunctionDef):
                sources[node.name] = ast.get_source_segment(code, node) or ""
                names = (each for statement in node.body for each in ast.walk(statement))
                used[node.name] = {each.id for each in names if isinstance(each, ast.Name)}
    wanted = [op.name]
    for name in wanted:
        wanted += used[name] & sources.keys() - {*wanted}
    return "\n\n\n".join(source for name, source in sources.items() if name in wanted)


def page(op: Op, reports: Reports) -> str:
    return render(
        "op.md.jinja",
        op=op,
        ours=reports.implementations,
        peers=reports.peers,
        args=[(arg, _type(op, arg)) for arg in op.args],
        core=[label(dtypes) for dtypes in op.core],
        optional=[label(dtypes) for dtypes in op.dtypes if dtypes not in op.core],
        prototype=prototype(op),
        example=example(op),
        reference_code=reference_code(op),
        faults=[fault for fault in FAULTS if fault.op == op.name],
        diagnoses=dict.fromkeys(each.sentence.format(dtype="16 bits") for each in op.diagnoses),
        equations=notation.equations(op, MathML()),
        conventions=[(each, notation.changed_by(each, op, MathML())) for each in op.conventions],
        indices=notation.legend(op),
        accuracy=accuracy,
        scope=_scope,
        derivation=_derivation,
    )
