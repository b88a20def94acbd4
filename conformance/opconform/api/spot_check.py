"""Judges one call on the porter's own data."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.errors import NotJudged, UsageError
from opconform.explain.conventions import advice, explaining
from opconform.explain.diagnose import diagnose
from opconform.inputs.values import as_scalar, poison
from opconform.judging.display import describe_mismatch, describe_type
from opconform.judging.domain import in_domain
from opconform.judging.oracle import judge
from opconform.numerics.arrays import shares_memory, to_numpy
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FORMAT_OF, FORMATS, FP32, FP64, Array, Format
from opconform.numerics.fp_mode import default_mode
from opconform.ops import find_op, unknown
from opconform.spec import Arg, Args, Call, Dtypes, Op, Shape, label

_DIAGNOSED_ELEMENTS = range(256, 2**20)
"""With fewer, a wrong explanation could fit by chance."""


@default_mode()
@np.errstate(all="ignore")
def assert_conforms(
    op: Op | str,
    inputs: Any,
    outputs: Any,
    *,
    depth: int | None = None,
    conventions: Sequence[str] | str = (),
) -> float:
    """Raises AssertionError unless every output element is one that the contract allows.

    One call is a spot check; `opconform run` is the test.

    `op` is an op's name, or an `Op` of your own.
    `inputs` and `outputs` are dicts by argument name, or sequences in the contract's order, and a
    single output may stand alone. An argument updated in place is in both, as it was before and
    after. `depth` is the kernel's longest chain of additions, which tightens the bound on sums.
    `conventions` names those of the op's conventions that the kernel follows.

    Returns the fraction of the error bound that was used, from 0 to 1. An exact op gives 0.
    """
    names = [conventions] if isinstance(conventions, str) else conventions
    definition = find_op(op).following(names) if names else find_op(op)
    if depth is not None and not (isinstance(depth, int | np.integer) and depth >= 0):
        raise UsageError(f"depth must be a count of additions, not {depth!r}")
    read = [arg for arg in definition.args if arg.role != "out"]
    inputs, outputs = _named("input", read, inputs), _named("output", definition.outputs, outputs)
    given, found = _numpy("input", read, inputs), _numpy("output", definition.outputs, outputs)
    _refuse_shared_memory(inputs, outputs)
    call, results = _assemble(definition, given, found)
    call = replace(call, rules=Rules(any_data=not in_domain(call), depth=depth))
    judgement, name = judge(call, results, utilisation=True), f"{definition} [{label(call.dtypes)}]"
    if judgement.mismatch:
        known = diagnose(call, results) if call.elements in _DIAGNOSED_ELEMENTS else None
        hint = f"\n{known.about(call.dtypes)}" if known else ""
        if variant := next(explaining([(call, results)]), None):
            how = f"conventions={[*variant.followed]}"
            hint += "\n" + " ".join(advice(variant, "every output", how))
        raise AssertionError(f"{name} does not conform: {describe_mismatch(call, judgement)}{hint}")
    if judgement.unjudged:
        raise NotJudged(
            f"{name}: {judgement.unjudged:,} of {judgement.elements:,} elements were not judged."
            " There an intermediate can overflow, underflow can spoil r, an infinite input is left"
            " open, or a sum has more than 2¹⁸ terms and no depth is given."
        )
    return judgement.bound_utilisation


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
    return dict(given)


def _numpy(what: str, args: Sequence[Arg], given: Args) -> Args:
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
        number = to_numpy(value).astype(np.float64).item()
        if (scalar := as_scalar(number, arg.format(()))) != number and not arg.is_float:
            raise ValueError(f"{value!r} is no {arg.typed}")
        return scalar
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
    used = {arg.typed for arg in op.args}
    formats: dict[Any, Format] = {n: fmt for n, fmt in enumerate(op.dtypes[0]) if n not in used}
    for name, value in (*given.items(), *found.items()):
        if value is not None and isinstance(op.arg[name].typed, int):
            fmt = value if isinstance(value, Format) else _format(name, value.dtype)
            formats.setdefault(op.arg[name].typed, fmt)
    narrowest_compute = FP64 if FP64 in (formats.get(arg.typed) for arg in op.inputs) else FP32
    dtypes = tuple(formats.get(index, narrowest_compute) for index in range(len(op.type_names)))
    if dtypes not in op.all_dtypes:
        raise UsageError(f"{op} is not defined for {label(dtypes)}")
    return dtypes


def _assemble(op: Op, given: Args, found: Args) -> tuple[Call, dict[str, Array]]:
    """Checks shapes and dtypes, and folds any leading axes into rows."""
    dtypes, (sizes, leading) = _dtypes(op, given, found), _sizes(op, given, found)

    def fitted(arg: Arg, array: Array, error: type[Exception]) -> Array:
        fmt, folded = arg.format(dtypes), tuple(sizes[axis] for axis in arg.axes)
        shape = (*leading, *folded[1:]) if arg.axes[0] == op.axes[0] else folded
        # A vector may have any shape with as many elements.
        is_vector = len(arg.axes) == 1 and len(op.axes) > 1
        fits = array.size == folded[0] if is_vector else array.shape == shape
        if not fits or array.dtype != fmt.dtype:
            right = describe_type(poison(fmt, shape))
            raise error(f"{op}: {arg.name} is {describe_type(array)}, not {right}")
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
            args[arg.name] = (
                poison(arg.format(dtypes), result.shape) if all(sizes.values()) else result
            )
        elif arg.axes and args[arg.name] is not None:
            args[arg.name] = fitted(arg, args[arg.name], UsageError)
    call = Call(op, dtypes, args)
    call.check_sizes()
    return call, results


def _sizes(op: Op, given: Args, found: Args) -> tuple[dict[str, int], Shape]:
    """The op's sizes, and the first argument's leading axes that make up the first of them."""
    first = op.args[0]
    shape, rest = given[first.name].shape or (1,), len(first.axes) - 1
    if len(shape) != len(first.axes) and rest != 1:
        raise UsageError(
            f"{first.name} must have the axes {' × '.join(first.axes)}, and is {shape}"
        )
    leading = shape[: len(shape) - rest] if given[first.name].ndim else ()
    sizes = dict(zip(first.axes, (math.prod(leading), *shape[len(shape) - rest :]), strict=True))
    for arg in op.arrays:
        array = given.get(arg.name, found.get(arg.name))
        if array is not None and (new := set(arg.axes) - set(sizes)):
            if array.ndim < len(arg.axes):
                raise UsageError(f"{arg.name} must have the axis {min(new)}")
            sizes = dict(zip(arg.axes[::-1], array.shape[::-1], strict=False)) | sizes
    return sizes, leading


def _refuse_shared_memory(inputs: Args, outputs: Args) -> None:
    """A kernel that wrote to an input has destroyed what its output is to be judged by."""
    for (name, array), (output, result) in itertools.product(inputs.items(), outputs.items()):
        if array is not None and result is not None and shares_memory(array, result):
            raise UsageError(
                f"the input {name} shares memory with the output {output}, so it no longer holds"
                " what the kernel read: pass a copy from before the call"
            )
