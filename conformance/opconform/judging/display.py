"""Values, calls and mismatches as a porter reads them."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform.inputs.values import poison
from opconform.judging.oracle import Judgement, Mismatch
from opconform.numerics.formats import BOOL, FORMAT_OF, FP64, Array, Format, bits_of
from opconform.spec import Call, label

_SHOWN_ELEMENTS, _SHOWN_CALLS = 16, 3


def number(value: float, fmt: Format) -> str:
    """The shortest decimal that reads back as the value, in FP32 unless it is FP64."""
    if not fmt.precision:
        return str(bool(value) if fmt is BOOL else int(value))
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
    call = call.expanded()
    passed = call.misuse.passed if call.misuse else {}
    parts = []
    for arg in call.op.args:
        value = passed.get(arg.name, call[arg.name])
        if arg.name in passed and arg.axes:
            shown = "an empty tensor" if value is None else describe_type(value)
        elif value is None or arg.role == "dtype":
            shown = str(value)
        elif arg.role != "out":
            shown = describe_array(value) if arg.axes else number(value, arg.format(call.dtypes))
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
    if layout.strides:
        strides = (f"{n} {each.strides(call[n].shape)}" for n, each in layout.strides.items())
        backwards = any(min(each.steps) < 0 for each in layout.strides.values())
        unsigned = " (PyTorch tensors get them without the sign)" * backwards
        notes.append(f"strides, in elements: {', '.join(strides)}{unsigned}")
    if layout.concurrent:
        sizes = ", ".join("×".join(map(str, shape)) for shape in layout.concurrent)
        notes.append(f"while other threads make calls of {sizes}")
    if layout.edge:
        notes.append(f"the {layout.edge} of each array touches a page that cannot be read")
    return ["   ".join(parts), *notes]


def describe_earlier(earlier: Sequence[Call], call: Call) -> list[str]:
    """The calls that lead up to a failing one."""
    if not earlier:
        return []
    lines = [f"It fails after {'this call' if len(earlier) == 1 else f'{len(earlier):,} calls'}:"]
    for each in earlier[:_SHOWN_CALLS]:
        text = f"  {each.op} [{label(each.dtypes)}]   {describe_call(each)[0]}"
        lines.append(text + _difference(each, call))
    more = len(earlier) - _SHOWN_CALLS
    return lines + [f"  and {more:,} more"] * (more > 0)


def _difference(earlier: Call, call: Call) -> str:
    """Points to a cache whose key is an address or a shape, and leaves out the values."""
    if (earlier.op, earlier.dtypes, earlier.layout) != (call.op, call.dtypes, call.layout):
        return ""
    earlier, call = earlier.expanded(), call.expanded()
    pairs = {
        arg.name: (np.asarray(earlier[arg.name]), np.asarray(call[arg.name]))
        for arg in call.op.operands
    }
    if any(old.shape != new.shape for old, new in pairs.values()):
        return ""
    changed = [name for name, (old, new) in pairs.items() if old.tobytes() != new.tobytes()]
    if not changed:
        return "   (the same inputs)"
    return f"   (the same shapes, with other values in {', '.join(changed)})"


@np.errstate(all="ignore")
def describe_mismatch(call: Call, judgement: Judgement) -> str:
    wrong = judgement.mismatch
    assert wrong is not None
    element = f"{wrong.output}[{','.join(map(str, wrong.index))}]"
    got = with_bits(wrong.got, wrong.fmt, wrong.bits)
    unchanged = wrong.bits == bits_of(_element(call, wrong.output, wrong.index))
    if not call.elements:
        text = f"{element} must stay unchanged in a call with no elements, but became {got}"
    elif unchanged and (unwritten := _unwritten(call, wrong)):
        text = f"{element} {unwritten}; {_allowed(wrong)}"
    else:
        # An integer output has so few values that it often gets its old one again.
        verb = "still holds its old value," if unchanged and wrong.fmt.precision else "="
        text = f"{element} {verb} {got}; {_allowed(wrong)}{_distance(wrong)}{_origin(call, wrong)}"
    if judgement.wrong > 1:
        text += f" ({judgement.wrong:,} of {judgement.elements:,} elements are wrong)"
    return text


def _element(call: Call, name: str, index: tuple[int, ...]) -> Array:
    return np.asarray(call.expanded()[name][tuple(slice(at, at + 1) for at in index)]).reshape(())


def _unwritten(call: Call, wrong: Mismatch) -> str:
    """Words for an element that is as it was before the call, if that was the suite's poison."""
    if call.op.arg[wrong.output].role != "out" or wrong.output in (call.layout.shared or ()):
        return ""
    if not math.isfinite(wrong.got):
        old = "NaN" if math.isnan(wrong.got) else "infinity"
        return f"was never written, or the {old} that it held before the call was read"
    if wrong.bits != bits_of(poison(wrong.fmt, ())):
        return ""
    # In 16 bits the poison is large enough to swallow a result that is added to it.
    swallows = wrong.fmt.array(wrong.got + wrong.low) == wrong.got and wrong.low != 0
    return "was never written" + ", or was added to" * bool(swallows)


def _allowed(wrong: Mismatch) -> str:
    if math.isnan(wrong.low):
        exact = math.isnan(wrong.got)
        return "allowed the bits of the source's NaN" if exact else "allowed any NaN"
    ends = dict.fromkeys((wrong.low, wrong.high))
    return f"allowed {' to '.join(with_bits(end, wrong.fmt) for end in ends)}"


def _distance(wrong: Mismatch) -> str:
    fmt, got, low, high = wrong.fmt, wrong.got, wrong.low, wrong.high
    if math.isnan(low) or math.isnan(got) or not fmt.precision:
        return ""
    steps = abs(fmt.ordinal(got) - fmt.ordinal(high if got > high else low))
    distance = f"{steps:,} ulp{'s' * (steps != 1)} {'above' if got > high else 'below'}"
    return f": {distance if steps else 'the other zero'}"


def _origin(call: Call, wrong: Mismatch) -> str:
    """The bits that a conversion started from, and whether the rounding was of a tie."""
    first, *others = call.op.inputs
    tie = wrong.unrounded is not None and _is_tie(wrong.unrounded, wrong.fmt)
    if call.op.own_output_type and not others and first.axes == call.op.arg[wrong.output].axes:
        source = _element(call, first.name, wrong.index)
        shown = with_bits(float(source), FORMAT_OF[source.dtype], int(bits_of(source)))
        return f"; {first.name} is {shown}" + ", a tie" * tie
    return f"; before rounding it is {wrong.unrounded}, a tie" if tie else ""


def _is_tie(value: float, fmt: Format) -> bool:
    if not (fmt.precision and abs(value) / 2 < 2.0**fmt.emax):
        return False
    return bool(abs(value) / fmt.ulp(np.array([value]))[0] % 1 == 0.5)
