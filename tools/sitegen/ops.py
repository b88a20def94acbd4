"""The spec: a page for each op, all of it from the op's definition and the reports."""

import ast
import inspect
import math
import sys

from catalogue import FAULTS
from opconform.numerics.bounds import FLOOR, MOST_TERMS, SECOND_ORDER
from opconform.ops import OPS
from opconform.ports.header import prototype
from opconform.report.html import by_dtype, legend
from opconform.report.markup import Content, Html, bullets, folded, joined, markup, table, tag
from opconform.spec import Arg, Clause, Op, label
from refops import scalar
from sitegen.example import example
from sitegen.reports import Reports
from sitegen.text import UNSEARCHED, Blocks, formula, link, op_link, prose, source

ROLES = {"in": "read", "out": "written", "inout": "read and written"}
FLAGS = {"exhaustive": "--exhaustive", "large": "--large"}
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def _power(value: float) -> str:
    return "2" + str(round(math.log2(value))).translate(_RAISED)


def overview(up: str = "") -> Html:
    rows = (
        [op_link(op.name, up), op.summary, "bounded" if op.bound else "exact"]
        for op in OPS.values()
    )
    return table(["Op", "What it does", "Judged"], rows)


def _argument(op: Op, arg: Arg) -> list[Content]:
    dtype = "fp32" if arg.role == "scalar" else str(arg.typed)
    if arg.role != "scalar" and isinstance(arg.typed, int):
        dtype = "T" + (f"({op.type_names[arg.typed]})" if len(op.type_names) > 1 else "")
    shape = f" [{' × '.join(arg.axes)}]" if arg.axes else f" ({arg.role})"
    use = f"{ROLES[arg.role]}: " if arg.axes else ""
    optional = ". May be None, or NULL in C" if arg.optional else ""
    return [tag("code", arg.name), dtype + shape, use + arg.about + optional]


def _dtypes(op: Op) -> str:
    core = ", ".join(map(label, op.core))
    others = ", ".join(label(dtypes) for dtypes in op.dtypes if dtypes not in op.core)
    if op.more_dtypes:
        others = f"any other of the {len(op.dtypes + op.more_dtypes)} combinations, of which the"
        others += f" default run tries {len(op.dtypes)} and `--profile thorough` all"
    several = f"Each T is a dtype, and they are written {label(op.type_names)}"
    return (
        f"{several if len(op.type_names) > 1 else 'T is a dtype'}. A complete port has {core}."
        + f" It may also have {others}." * bool(others)
    )


def _arguments(op: Op) -> Blocks:
    yield table(["Name", "Type", "Meaning"], (_argument(op, arg) for arg in op.args))
    yield f"Arrays are dense and row-major. {_dtypes(op)}"
    yield source(f"def {op.name}({', '.join(op.arg)}): ...", "python")
    yield source(prototype(op), "c")
    count = "`n` is the number of elements, " if op.flat else ""
    yield f"""In C, {count}a dtype is a constant such as `OPCONFORM_BF16`, and the result is
    `OPCONFORM_OK`, or `OPCONFORM_UNSUPPORTED` for dtypes that the port lacks. `opconform header`
    prints the header, which has loads and stores for the 16-bit formats.
    [The porting guide](../../guides/port.md) shows how to build a port and judge it."""


def _accuracy(op: Op) -> Blocks:
    wide = "the compute type" if "compute" in op.arg else "FP32"
    scalars = " Scalars are never rounded to the storage dtype." if op.scalars else ""
    yield f"""Inputs widen to {wide}, and all arithmetic is that wide or wider. Only the store
    rounds to the output's dtype, to nearest with ties to even.{scalars} Where the result is NaN,
    any NaN will do unless a clause says otherwise."""
    if not op.bound:
        yield """This op is **exact**: each output has the very bits of the FP32 result, rounded to
        the output's dtype. There is no tolerance."""
    else:
        yield """This op is **bounded**. With v the real-number result, each output lies from
        round(v − E) to round(v + E), rounded to its dtype. For a 16-bit output that is usually one
        value. Fused multiply-adds are allowed, and either zero will do."""
        yield formula(op.bound)
        yield bullets(_symbols(op, op.bound))
    yield """See also the [rules for every op](../../contract.md), and the
    [primer](../../numerics.md) on formats, rounding and where the bounds come from."""


def _symbols(op: Op, bound: str) -> Blocks:
    fp64 = " (2⁻⁵³ when compute is FP64)" if "compute" in op.arg else ""
    yield f"u = 2⁻²⁴{fp64} bounds the relative error of one rounding."
    if r"\rho" in bound:
        yield "γ(n) = n·u / (1 − n·u) bounds that of n roundings."
        yield """ρ bounds the relative error of r, and n counts the row's non-zero x. It admits any
        order of summation, a multiply by 1/D after the sum, and an rsqrt good to 2 ulps."""
        yield f"""In the clause exact_sums, n is 0 for an exactly summable row: one in which every
        x is a multiple of one power of two q, and Σx² < q²/u. A sum of more than
        {_power(MOST_TERMS)} non-zero terms is judged only on such rows."""
    yield f"""An output's E is then multiplied by 1 + {_power(SECOND_ORDER - 1)}, for
    second-order terms, and {_power(FLOOR)} is added."""
    yield f"""The suite's non-zero finite inputs have magnitudes from {_power(2.0**-op.domain)} to
    {_power(2.0**op.domain)}. With a NaN or infinite input, v is what IEEE 754 gives for the formula
    as written. Where an input is left open, any result will do."""


def _scope(clause: Clause) -> str:
    """The dtypes that a clause is for, or those that it is not for, whichever is shorter."""
    inside = [label(dtypes) for dtypes in clause.op.dtypes if clause.only(dtypes)]
    outside = [label(dtypes) for dtypes in clause.op.dtypes if not clause.only(dtypes)]
    if len(outside) < len(inside):
        return f"Not in {', '.join(outside)}." if outside else ""
    return f"In {', '.join(inside)}."


def _clause(number: int, clause: Clause) -> Html:
    detail = f"../clauses/{clause.op.name}.html#{clause.id}"
    links = [link(f"{detail}-{part}", part) for part in ("test", "results", "lines")]
    flag = f" Runs with `{FLAGS[clause.tier]}`." if clause.tier in FLAGS else ""
    return tag(
        "div.clause",
        tag("span.number", number),
        tag("h4", link(f"#{clause.id}", clause.id), id=clause.id),
        tag("span.links", joined(" · ", links), **UNSEARCHED),
        tag("p", prose(clause.sentence), " ", tag("span.aside", prose(_scope(clause) + flag))),
    )


def _clauses(op: Op) -> Blocks:
    ordered = sorted(op.clauses.values(), key=lambda clause: clause.tier == "library")
    numbered = list(enumerate(ordered, 1))
    yield "### For every port"
    yield markup(_clause(n, clause) for n, clause in numbered if clause.tier != "library")
    yield "### For a library"
    yield "These bind only a port whose tensors carry their shape and dtype, not a bare kernel."
    yield markup(_clause(n, clause) for n, clause in numbered if clause.tier == "library")


def reference_code(op: Op) -> str:
    """The scalar kernel, after the functions of its file that it calls."""
    code = inspect.getsource(sys.modules[getattr(scalar, op.name).__module__])
    functions = {n.name: n for n in ast.parse(code).body if isinstance(n, ast.FunctionDef)}
    used = {node.id for node in ast.walk(functions[op.name]) if isinstance(node, ast.Name)}
    wanted = [node for name, node in functions.items() if name in used | {op.name}]
    return "\n\n\n".join(ast.get_source_segment(code, node) or "" for node in wanted)


def issue_link(seen_in: str) -> Html:
    """`owner/repository#number` on GitHub."""
    repository, _, number = seen_in.partition("#")
    return link(f"https://github.com/{repository}/issues/{number}", seen_in.partition("/")[2])


def _faults(op: Op) -> Blocks:
    faults = [fault for fault in FAULTS if fault.op == op.name]
    seen = ([fault.summary, issue_link(fault.seen_in)] for fault in faults if fault.seen_in)
    yield f"""These kinds of fault have been reported in real kernels, not always of this very op.
    They are among the {len(faults)} faulty ports of it that [test the suite](../trust.md)."""
    yield table(["Fault", "A report of its kind"], seen)
    if op.diagnoses:
        sentences = (each.sentence.format(dtype="16 bits") for each in op.diagnoses)
        yield folded("Faults of this op that a failure can name", bullets(dict.fromkeys(sentences)))


def _results(op: Op, reports: Reports) -> Blocks:
    ours = [(link("../results.html", run.name), run, op.name) for run in reports.implementations]
    peers = [(link("../peers.html", run.name), run, op.name) for run in reports.peers]
    yield by_dtype("Port", ours + peers)
    if peers:
        yield """A framework does not promise this contract, so its failure is a
        [difference](../peers.md), which may be its deliberate choice."""
    yield legend()


def page(op: Op, reports: Reports) -> Blocks:
    yield f"# {op.name}"
    yield tag("p", prose(op.summary))
    yield formula(op.formula)
    yield "## Arguments"
    yield from _arguments(op)
    yield "## Accuracy"
    yield from _accuracy(op)
    if op.notes:
        yield "## Notes"
        yield tag("p", prose(op.notes))
    yield "## Example"
    yield from example(op)
    yield "## Reference code"
    yield """`f32` is NumPy's `float32`, so each step rounds to FP32, and a store rounds once more,
    to the array's dtype. A call with no elements returns before this code."""
    yield source(reference_code(op), "python")
    yield "## Clauses"
    yield from _clauses(op)
    yield "## Known faults"
    yield from _faults(op)
    yield "## Results"
    yield from _results(op, reports)
