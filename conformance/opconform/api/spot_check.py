"""Judges one call on the porter's own data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.errors import UsageError
from opconform.explain.diagnose import diagnose
from opconform.inputs.values import poison
from opconform.judging.display import describe_mismatch, describe_type
from opconform.judging.oracle import judge
from opconform.numerics.arrays import to_numpy
from opconform.numerics.blocks import blocks
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FORMAT_OF, FORMATS, FP32, FP64, Array, Format, bits_of
from opconform.numerics.fp_mode import default_mode
from opconform.ops import find_op, unknown
from opconform.spec import Arg, Args, Call, Dtypes, Op, label

_DIAGNOSED_ELEMENTS = range(256, 2**20)
"""With fewer, a wrong explanation could fit by chance."""


class NotJudged(AssertionError):
    """No element is known to be wrong, but some lie where the contract gives no result."""


@default_mode()
@np.errstate(all="ignore")
def assert_conforms(op: str, inputs: Any, outputs: Any, *, depth: int | None = None) -> float:
    """Raises AssertionError unless every output element is one that the contract allows.

    One call is a spot check; `opconform run` is the test.

    `inputs` and `outputs` are dicts by argument name, or sequences in the contract's order, and a
    single output may stand alone. An argument updated in place is in both, as it was before and
    after. `depth` is the kernel's longest chain of additions, which tightens the bound on sums.

    Returns the share of the error bound that was used, from 0 to 1. An exact op gives 0.
    """
    definition = find_op(op)
    if depth is not None and not (isinstance(depth, int | np.integer) and depth >= 0):
        raise UsageError(f"depth must be a count of additions, not {depth!r}")
    given = _named("input", [arg for arg in definition.args if arg.role != "out"], inputs)
    found = _named("output", definition.outputs, outputs)
    call, results = _assemble(definition, given, found)
    call = replace(call, rules=Rules(any_data=not in_domain(call), depth=depth))
    judgement, name = judge(call, results, share=True), f"{definition} [{label(call.dtypes)}]"
    if judgement.mismatch:
        known = diagnose(call, results) if call.first.size in _DIAGNOSED_ELEMENTS else None
        hint = f"\n{known.about(call)}" if known else ""
        raise AssertionError(f"{name} does not conform: {describe_mismatch(call, judgement)}{hint}")
    if judgement.unjudged:
        raise NotJudged(
            f"{name}: {judgement.unjudged:,} of {judgement.elements:,} elements were not judged."
            " There an intermediate can overflow, underflow can spoil r, an infinite input is left"
            " open, or a sum has more than 2¹⁸ terms and no depth is given."
        )
    return judgement.share


def in_domain(call: Call) -> bool:
    """Whether a bounded op's non-zero inputs all have the magnitudes that its bound assumes."""
    op = call.op
    for arg in (*op.inputs, *op.scalars) if op.bound else ():
        if call[arg.name] is None:
            continue
        fmt = arg.format(call.dtypes)
        end = 40 if arg.name == "eps" else op.domain
        low = fmt.power_bits(max(-end, fmt.emin - fmt.precision + 1))
        high = min(fmt.power_bits(min(end, fmt.emax + 1)), fmt.bits(fmt.max))
        bits = bits_of(np.atleast_1d(np.asarray(call[arg.name], fmt.dtype)))
        for index in blocks(bits.shape):
            size = bits[index] & (fmt.sign_bit - 1)
            if size.max() > high or (size - 1).min() < low - 1:  # a zero wraps round
                return False
    return bool(0 <= call.args.get("eps", 0) <= 1)


def _named(what: str, args: Sequence[Arg], given: Any) -> Args:
    names = [arg.name for arg in args]
    if not isinstance(given, Mapping):
        values = given if isinstance(given, list | tuple) else [given]
        if len(values) > len(names):
            raise UsageError(f"got {len(values)} {what}s; the {what}s are {', '.join(names)}")
        given = dict(zip(names, values, strict=False))
    if strange := [name for name in given if name not in names]:
        raise unknown(what, str(strange[0]), names)
    for arg in args:
        if given.get(arg.name) is None and not arg.optional and arg.role != "dtype":
            raise UsageError(
                f"the {what} {arg.name} is missing; the {what}s are {', '.join(names)}"
            )
    converted = {}
    for arg in args:
        try:
            converted[arg.name] = _converted(arg, given.get(arg.name))
        except (TypeError, ValueError) as error:
            kind = "an array" if arg.axes else f"a {arg.role}"
            raise UsageError(f"the {what} {arg.name} must be {kind}: {error}") from None
    return converted


def _converted(arg: Arg, value: Any) -> Any:
    if value is None:
        return None
    if arg.role == "scalar":
        return float(FP32.array(to_numpy(value).astype(np.float64).item()))
    if arg.role == "dtype":
        name = str(getattr(value, "__name__", value)).lower().removeprefix("torch.")
        return FORMATS.get(name) or _format(arg.name, np.dtype(name))
    array = to_numpy(value)
    if arg.typed is FORMATS["int8"] and array.dtype in (np.bool_, np.uint8):
        array = array.view(np.int8)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _format(name: str, dtype: np.dtype[Any]) -> Format:
    if dtype not in FORMAT_OF:
        raise UsageError(f"{name} has dtype {dtype}, which the contract does not know")
    return FORMAT_OF[dtype]


def _dtypes(op: Op, given: Args, found: Args) -> Dtypes:
    formats: dict[Any, Format] = {}
    for name, value in (*given.items(), *found.items()):
        if value is not None and op.arg[name].role != "scalar":
            fmt = value if isinstance(value, Format) else _format(name, value.dtype)
            formats.setdefault(op.arg[name].typed, fmt)
    narrowest_compute = FP64 if FP64 in (formats[0], formats.get(1)) else FP32
    dtypes = tuple(formats.get(index, narrowest_compute) for index in range(len(op.type_names)))
    if dtypes not in op.dtypes + op.more_dtypes:
        raise UsageError(f"{op} is not defined for {label(dtypes)}")
    return dtypes


def _assemble(op: Op, given: Args, found: Args) -> tuple[Call, dict[str, Array]]:
    """Checks shapes and dtypes, and folds any leading axes into rows."""
    dtypes, shape = _dtypes(op, given, found), given[op.args[0].name].shape
    if len(op.axes) == 2:
        dims = (math.prod(shape[:-1]), shape[-1] if shape else 1)
    elif len(dims := shape) != len(op.axes):
        raise UsageError(f"x must have the axes {' × '.join(op.axes)}, and is {shape}")

    def fitted(arg: Arg, array: Array, error: type[Exception]) -> Array:
        fmt, folded = arg.format(dtypes), tuple(dims[op.axes.index(axis)] for axis in arg.axes)
        fits = array.shape == shape if arg.axes == op.axes else array.size == math.prod(folded)
        if not fits or array.dtype != fmt.dtype:
            right = poison(fmt, shape if arg.axes == op.axes else folded)
            raise error(f"{op}: {arg.name} is {describe_type(array)}, not {describe_type(right)}")
        return array.reshape(folded)

    results = {
        a.name: fitted(a, found[a.name], AssertionError)
        for a in op.outputs
        if found[a.name] is not None
    }
    args: Args = dict.fromkeys(op.arg) | given
    for arg in op.args:
        if arg.role == "dtype":
            args[arg.name] = arg.format(dtypes)
        elif arg.role == "out" and arg.name in results:
            # With no elements an output must stay as it was, which cannot be seen from here.
            result = results[arg.name]
            args[arg.name] = poison(arg.format(dtypes), result.shape) if math.prod(dims) else result
        elif arg.axes and args[arg.name] is not None:
            args[arg.name] = fitted(arg, args[arg.name], UsageError)
            if arg.role == "inout" and np.shares_memory(args[arg.name], results[arg.name]):
                raise UsageError(f"the input {arg.name} must be a copy from before the call")
    return Call(op, dtypes, args), results
