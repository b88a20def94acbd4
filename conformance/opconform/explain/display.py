"""Values, calls and mismatches as a porter reads them."""

import math
import sys
from typing import Any

import numpy as np

from opconform.judging.oracle import Judgement
from opconform.numerics.formats import FORMAT_OF, FP32, FP64, Array, Format, bits_of
from opconform.spec import Call

_SHOWN_ELEMENTS = 16


def number(value: float, fmt: Format) -> str:
    """The shortest decimal that reads back as the value, in FP32 unless it is FP64."""
    return str(float(value) if fmt is FP64 else np.float32(value)).removesuffix(".0")


def with_bits(value: float, fmt: Format, bits: int | None = None) -> str:
    return f"{number(value, fmt)} (0x{fmt.bits(value) if bits is None else bits:0{2 * fmt.size}X})"


def describe_type(array: Array) -> str:
    shape = "×".join(map(str, array.shape))
    return f"{FORMAT_OF.get(array.dtype, array.dtype)}[{shape}]"


@np.errstate(all="ignore")
def describe_array(array: Array) -> str:
    if not 0 < array.size <= _SHOWN_ELEMENTS:
        return describe_type(array)
    fmt = FORMAT_OF[array.dtype]

    def shown(bits: Any) -> str:
        value = float(bits.view(fmt.dtype))
        return with_bits(value, fmt, int(bits)) if math.isnan(value) else number(value, fmt)

    text = np.array2string(bits_of(array), sys.maxsize, separator=", ", formatter={"all": shown})
    return " ".join(text.split())


def describe_call(call: Call) -> list[str]:
    """The inputs, and whatever is unusual in how they are passed."""
    passed = call.misuse.passed if call.misuse else {}
    parts = []
    for arg in call.op.args:
        value = passed.get(arg.name, call[arg.name])
        if arg.name in passed and arg.axes:
            shown = "an empty tensor" if value is None else describe_type(value)
        elif value is None or arg.role == "dtype":
            shown = str(value)
        elif arg.role != "out":
            shown = describe_array(value) if arg.axes else number(value, FP32)
        else:
            continue
        parts.append(f"{arg.name} = {shown}")
    parts += [f"dtype = {passed['dtype']}"] if "dtype" in passed else []
    layout, notes = call.layout, []
    if layout.shared:
        guest, host = layout.shared
        if layout.shift is None:
            notes.append(f"{guest} is the very same array as {host}")
        else:
            notes.append(f"{guest} starts {layout.shift} bytes from the start of {host}")
    if layout.offsets:
        offsets = ", ".join(f"{name} {offset}" for name, offset in layout.offsets.items())
        notes.append(f"bytes past an aligned address: {offsets}")
    if layout.edge:
        notes.append(f"the {layout.edge} of each array touches a page that cannot be read")
    return ["   ".join(parts), *notes]


@np.errstate(all="ignore")
def describe_mismatch(judgement: Judgement) -> str:
    wrong = judgement.mismatch
    assert wrong is not None
    fmt, got, low, high = wrong.fmt, wrong.got, wrong.low, wrong.high
    text = f"{wrong.output}[{','.join(map(str, wrong.index))}] = {with_bits(got, fmt, wrong.bits)}"
    if math.isnan(low):
        text += "; allowed the bits of the source's NaN" if math.isnan(got) else "; allowed any NaN"
    else:
        text += f"; allowed {with_bits(low, fmt)}"
        text += f" to {with_bits(high, fmt)}" if high != low else ""
    if not (math.isnan(low) or math.isnan(got)):
        steps = abs(fmt.ordinal(got) - fmt.ordinal(high if got > high else low))
        distance = f"{steps:,} ulp{'s' * (steps != 1)} {'above' if got > high else 'below'}"
        text += f": {distance if steps else 'the other zero'}"
    if judgement.wrong > 1:
        text += f" ({judgement.wrong:,} of {judgement.elements:,} elements are wrong)"
    return text
