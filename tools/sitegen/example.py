"""An op's worked example, computed by the oracle that judges ports."""

from collections.abc import Iterator

import numpy as np

from opconform.judging.display import describe_call, number, with_bits
from opconform.judging.oracle import compare
from opconform.judging.properties import known_call
from opconform.numerics.double_double import leading
from opconform.numerics.formats import BF16, FP16, FP32, Format
from opconform.report.markup import Content, Html, table, tag
from opconform.spec import Call, Dtypes, Op, label
from sitegen.text import Blocks


def _shown(op: Op) -> list[Dtypes]:
    """FP32 and a 16-bit dtype, or where the dtype is all that changes, FP32 to each of those."""
    if len(op.type_names) == 2:
        return [(FP32, FP16), (FP32, BF16)]
    return [next(dtypes for dtypes in op.dtypes if dtypes[0] is fmt) for fmt in (FP32, BF16)]


def _allowed(low: float, high: float, fmt: Format) -> Content:
    if np.isnan(low):
        return "any NaN"
    if low == high:
        return tag("code", with_bits(low, fmt))
    count = tag("small", f" {fmt.ordinal(high) - fmt.ordinal(low) + 1:,} values")
    return [tag("code", number(low, fmt)), " to ", tag("code", number(high, fmt)), count]


def _rows(call: Call) -> Iterator[list[Content]]:
    outputs = {arg.name: call[arg.name] for arg in call.op.outputs if call[arg.name] is not None}
    for name, block in compare(call, outputs):
        shape = block.got.shape
        value, low, high = np.broadcast_arrays(leading(block.value), block.low, block.high)
        for at in np.ndindex(shape):
            element = tag("code", f"{name}[{','.join(map(str, at))}]")
            allowed = _allowed(float(low[at]), float(high[at]), block.fmt)
            yield [element, f"{value[at]:.10g}", allowed]


def _worked(op: Op, dtypes: Dtypes) -> Html:
    call = known_call(op, dtypes, op.example)
    with np.errstate(all="ignore"):
        rows = list(_rows(call))
    head = ["Output", "Real result v" if op.bound else "FP32 result", "Allowed"]
    inputs = tag("pre.failure", describe_call(call)[0])
    return tag("div", tag("p", tag("strong", label(dtypes))), inputs, table(head, rows))


def example(op: Op) -> Blocks:
    yield from (_worked(op, dtypes) for dtypes in _shown(op))
