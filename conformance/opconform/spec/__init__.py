"""What an op, a call and a clause are, with all that a file which defines an op needs."""

from opconform.numerics.formats import BF16, BOOL, E4M3, E5M2, FP16, FP32, FP64, INT8, INT32, INT64
from opconform.numerics.formula import (
    Term,
    amax,
    dot,
    equal,
    erf,
    exp,
    log,
    maximum,
    may_round,
    may_truncate,
    mean,
    minimum,
    position,
    round_to,
    rsqrt,
    size,
    sqrt,
    take,
    tanh,
    total,
    where,
)
from opconform.spec.arguments import EACH_FLOAT, MATRIX, VECTOR, Arg, Args, Dtypes, Shape, label
from opconform.spec.call import Call, Layout, Misuse
from opconform.spec.op import Clause, Diagnosis, Op

# fmt: off
__all__ = [
    "BF16", "BOOL", "E4M3", "E5M2", "EACH_FLOAT", "FP16", "FP32", "FP64", "INT8", "INT32", "INT64",
    "MATRIX", "VECTOR", "Arg", "Args", "Call", "Clause", "Diagnosis", "Dtypes", "Layout", "Misuse",
    "Op", "Shape", "Term", "amax", "dot", "equal", "erf", "exp", "label", "log", "maximum",
    "may_round", "may_truncate", "mean", "minimum", "position", "round_to", "rsqrt", "size", "sqrt",
    "take", "tanh", "total", "where",
]
# fmt: on
