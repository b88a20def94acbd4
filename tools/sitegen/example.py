"""An op's worked example, computed by the oracle that judges ports."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opconform.inputs.draw import known_call
from opconform.judging.display import describe_call, number, with_bits
from opconform.judging.oracle import compare
from opconform.numerics.double_double import leading
from opconform.numerics.formats import BF16, FP32
from opconform.spec import Call, Dtypes, Op
from sitegen.text import render


def _shown(op: Op) -> list[Dtypes]:
    """FP32 and a 16-bit dtype, or for a conversion, FP32 to two narrower ones."""
    if len(op.type_names) == 2:
        return [dtypes for dtypes in op.dtypes if dtypes[0] is FP32 and dtypes[1].size < 4][:2]
    return [next(dtypes for dtypes in op.dtypes if dtypes[0] is fmt) for fmt in (FP32, BF16)]


def _elements(call: Call) -> Iterator[tuple[Any, ...]]:
    """Each output element's name, format and real value, and the least and greatest allowed."""
    outputs = {arg.name: call[arg.name] for arg in call.op.outputs if call[arg.name] is not None}
    for name, block in compare(call, outputs):
        columns = np.broadcast_arrays(leading(block.value), block.low, block.high)
        for at in np.ndindex(block.got.shape):
            yield f"{name}[{','.join(map(str, at))}]", block.fmt, *(float(c[at]) for c in columns)


def example(op: Op) -> str:
    calls = [known_call(op, dtypes, op.example) for dtypes in _shown(op)]
    with np.errstate(all="ignore"):
        worked = [(call.dtypes, describe_call(call)[0], list(_elements(call))) for call in calls]
    helpers = {"isnan": np.isnan, "number": number, "with_bits": with_bits}
    return render("example.html.jinja", op=op, worked=worked, **helpers)
