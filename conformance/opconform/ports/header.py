"""The C interface, generated from the ops' definitions.

A function takes its dtypes, then its sizes, then the op's arguments in the contract's order.
"""

import string
import textwrap
from pathlib import Path

from opconform.numerics.formats import (
    BF16,
    BOOL,
    E4M3,
    E5M2,
    FP16,
    FP32,
    FP64,
    INT8,
    INT32,
    INT64,
    Format,
)
from opconform.ops import OPS
from opconform.spec import Arg, Op

FILE_NAME = "opconform.h"
PREFIX = "opconform_"
CODES = {FP32: 1, FP16: 2, BF16: 3, FP64: 4, INT8: 5}
CODES |= {E4M3: 6, E5M2: 7, INT32: 8, INT64: 9, BOOL: 10}
_C_TYPES = {FP32: "float", FP64: "double", INT8: "int8_t", INT32: "int32_t", INT64: "int64_t"}
UNSUPPORTED = -1000
"""Not a status that code returns by habit: -1, an errno or a cudaError_t."""
ABI = 2883746158
"""Changes only if a library that is already built would be called wrongly: not for a new op."""
_COLUMNS = 96


_RESERVED_WORDS = """
    alignas alignof asm auto bool break case catch char class const constexpr continue default
    delete do double else enum explicit export extern false float for friend goto if inline int
    linux long mutable namespace new operator private protected public register restrict return
    short signed sizeof static stream struct switch template this throw true try typedef typename
    typeof union unix unsigned using virtual void volatile while xor
"""
"""What C, C++, gcc's macros or the CUDA prototype have taken."""


def sizes(op: Op) -> tuple[str, ...]:
    return ("n",) if op.flat else op.axes


def passed(op: Op) -> list[Arg]:
    """The arrays and scalars. An argument that is a dtype goes with the other dtypes."""
    return [arg for arg in op.args if arg.role != "dtype"]


def _dtype_name(op: Op, name: str) -> str:
    return f"{name}_dtype" if name in (arg.name for arg in op.arrays) else name


def _type(arg: Arg) -> str:
    if not arg.axes:
        return f"{_C_TYPES.get(arg.format(()), 'int32_t')} "
    fixed = arg.typed if isinstance(arg.typed, Format) else None
    element = "uint8_t" if fixed is BOOL else _C_TYPES.get(fixed, "void") if fixed else "void"
    return f"{'const ' * (arg.role == 'in')}{element} *"


def prototype(op: Op, cuda: bool = False) -> str:
    """The declaration, with its semicolon."""
    taken = set(_RESERVED_WORDS.split())

    def unique(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    rest = [_type(arg) + unique(arg.name) for arg in passed(op)]
    rest += ["struct CUstream_st *stream"] * cuda
    lead = [f"{PREFIX}dtype {unique(_dtype_name(op, name))}" for name in op.type_names]
    lead += [f"int64_t {unique(name)}" for name in sizes(op)]
    lines = [
        line.replace("~", " ")
        for group in (lead, rest)
        for line in textwrap.wrap(
            " ".join(f"{each},".replace(" ", "~") for each in group), _COLUMNS
        )
    ]
    return "\n    ".join([f"int {PREFIX}{op.name}(", *lines])[:-1] + ");"


def _comment(op: Op) -> str:
    lines = [op.summary or op.name]
    for arg in passed(op):
        facts = [arg.role, f"[{', '.join(sizes(op) if op.flat else arg.axes)}]"] * bool(arg.axes)
        if arg.axes and isinstance(arg.typed, int) and len(op.type_names) > 1:
            facts.append(f"of {_dtype_name(op, op.type_names[arg.typed])}")
        elif isinstance(arg.typed, Format) and arg.typed not in _C_TYPES:
            facts.append("0 or 1" if arg.typed is BOOL else f"of {arg.typed}")
        kind = " ".join([arg.name, *facts, *["or NULL"] * arg.optional])
        lines.append(f"  {kind}: {arg.about}")
    lines += ["{} may be the very same array as {}.".format(*op.aliases)] if op.aliases else []
    inert = (line.replace("*/", "* /").replace("/*", "/ *") for line in lines)
    return "/* " + "\n * ".join(inert) + " */"


def text() -> str:
    template = Path(__file__).with_suffix(".h.in").read_text(encoding="utf-8")
    ops = OPS.values()
    return string.Template(template).substitute(
        abi=ABI,
        unsupported=UNSUPPORTED,
        dtypes=",\n    ".join(f"{PREFIX}{fmt} = {code}".upper() for fmt, code in CODES.items()),
        cpu_ops="\n\n".join(f"{_comment(op)}\nOPCONFORM_EXPORT {prototype(op)}" for op in ops),
        cuda_ops="\n".join(f"OPCONFORM_EXPORT {prototype(op, cuda=True)}" for op in ops),
    )
