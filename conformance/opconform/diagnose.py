"""Names the fault behind a wrong value, where one known kind explains all that the port does."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opconform.judge import Explains, Outputs, as_if, compare
from opconform.numerics.double_double import leading
from opconform.numerics.formats import FORMAT_OF, FP32, Array, wide
from opconform.numerics.intervals import Block
from opconform.spec import Args, Call, Diagnosis


def _everywhere(holds: Callable[[Block, Array], Any]) -> Explains:
    """`holds` is given each block and what the output held before the call."""
    return lambda call, outputs: all(
        np.all(holds(block, wide(call[name][block.index])))
        for name, block in compare(call, outputs)
    )


def _same(got: Array, value: Array) -> Array:
    return np.asarray((got == value) | np.isnan(got) & np.isnan(value))


def _within(block: Block, value: Array, error: Any, to_integer: Any = np.rint) -> Array:
    low, high = (block.fmt.round(value + side * error, to_integer) for side in (-1, 1))
    return np.asarray((low <= block.got) & (block.got <= high) | _same(block.got, value))


def _stored_by(to_integer: Callable[[Array], Array]) -> Explains:
    return _everywhere(
        lambda block, old: _within(block, leading(block.value), block.error, to_integer)
    )


def _away(values: Array) -> Array:
    return np.asarray(np.trunc(values + np.copysign(0.5, values)))


def _accumulated(block: Block, old: Array) -> Array:
    total = old + leading(block.value)
    return _within(
        block, total, block.error + block.fmt.ulp(leading(block.value)) + 2.0**-23 * np.abs(total)
    )


def _never_written(call: Call, outputs: Outputs) -> bool:
    # Where an argument is updated in place, its old value is also what many a wrong formula gives.
    plain = all(np.all(np.abs(wide(call[arg.name])) >= 2.0**-3) for arg in call.op.inputs)
    fresh = all(arg.role == "out" for arg in call.op.outputs) and not call.layout.shared
    finite_poison = all(np.isfinite(wide(call[name])).all() for name in outputs)
    unchanged = _everywhere(lambda block, old: block.ok | (block.got == old))
    return (fresh or plain) and finite_poison and unchanged(call, outputs)


def _subnormal(block: Block) -> Array:
    return np.asarray(np.abs(leading(block.value)) - block.error < block.fmt.min_normal)


def _flushed(call: Call, outputs: Outputs) -> bool:
    def flush(array: Array) -> Array:
        fmt, values = FORMAT_OF[array.dtype], wide(array)
        return fmt.array(np.where(np.abs(values) < fmt.min_normal, values * 0, values))

    arrays = {a.name: flush(call[a.name]) for a in call.op.inputs if call[a.name] is not None}
    scalars = {a.name: float(flush(FP32.array([call[a.name]]))[0]) for a in call.op.scalars}
    results = _everywhere(lambda block, old: block.ok | _subnormal(block) & (block.got == 0))
    inputs: list[Args] = [{}, arrays, arrays | scalars]
    return any(results(call.having(**flushed), outputs) for flushed in inputs)


def _scalars_rounded(call: Call) -> Call:
    return call.having(
        **{a.name: float(call.dtypes[0].array(call[a.name])) for a in call.op.scalars}
    )


_GENERAL = [
    Diagnosis("never_written", "the wrong elements are never written.", _never_written),
    Diagnosis(
        "accumulated",
        "the result is added to the output's old contents.",
        _everywhere(_accumulated),
    ),
    Diagnosis(
        "truncation",
        "the store truncates toward zero in place of rounding to nearest.",
        _stored_by(np.trunc),
        ("final_rounding", "formula"),
    ),
    Diagnosis(
        "ties_away",
        "ties round away from zero, not to even.",
        _stored_by(_away),
        ("final_rounding",),
    ),
    Diagnosis("flush_to_zero", "subnormals are flushed to zero.", _flushed, ("subnormals",)),
    Diagnosis(
        "saturation",
        "the store saturates at the greatest finite value in place of giving infinity.",
        _everywhere(
            lambda block, old: (
                block.ok
                | (block.low == block.high)
                & np.isinf(block.low)
                & (block.got == np.sign(block.low) * block.fmt.max)
            )
        ),
        ("overflow",),
    ),
    Diagnosis(
        "scalar_rounded",
        "a scalar argument is rounded to {dtype}.",
        as_if(_scalars_rounded),
        ("scalar_precision", "eps", "formula"),
    ),
    Diagnosis(
        "nan_swallowed",
        "a NaN is swallowed: where the result should be NaN it is a number.",
        _everywhere(
            lambda block, old: (
                block.ok | np.isnan(block.low) & np.isfinite(block.got) & (block.got != old)
            )
        ),
        ("nan", "formula"),
    ),
    Diagnosis(
        "zero_sign",
        "the sign of a zero is lost.",
        _everywhere(lambda block, old: block.ok | (block.got == 0) & (block.low == 0)),
        ("signed_zero",),
    ),
]


@np.errstate(all="ignore")
def diagnose(
    failures: Iterable[tuple[Call, Outputs]],
    more: Callable[[Diagnosis], Iterable[tuple[Call, Outputs]]] = lambda _: (),
) -> Diagnosis | None:
    """The one diagnosis that explains every failure, and every further call that `more` makes."""
    failures = list(failures)
    known = [*failures[0][0].op.diagnoses, *_GENERAL]
    likely = [d for d in known if all(d.explains(*failure) for failure in failures)]
    confirmed = [d for d in likely if all(d.explains(*shown) for shown in more(d))]
    return confirmed[0] if len({d.key for d in confirmed}) == 1 else None
