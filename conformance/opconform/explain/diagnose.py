"""Names the fault behind a wrong value, where one known kind explains all that the port does."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from opconform.judging.oracle import Outputs, compare, judge
from opconform.numerics.double_double import leading
from opconform.numerics.formats import FORMAT_OF, FP32, Array, wide
from opconform.numerics.intervals import Block
from opconform.spec import Arg, Args, Call, Diagnosis, Op

Explains: TypeAlias = Callable[[Call, Outputs], bool]


def _explains(diagnosis: Diagnosis, call: Call, outputs: Outputs) -> bool:
    call = call.expanded()
    call = call.having(
        **{a.name: np.asarray(call[a.name]) for a in call.op.arrays if call[a.name] is not None}
    )
    if diagnosis.explains:
        return diagnosis.explains(call, outputs)
    return all(block.ok.all() for _, block in compare(call, outputs, diagnosis.formula))


def _everywhere(holds: Callable[[Block, Array], Any]) -> Explains:
    """`holds` is given each block and what the output held before the call."""
    return lambda call, outputs: all(
        np.all(holds(block, wide(call[name][block.index])))
        for name, block in compare(call, outputs)
    )


def _error(block: Block) -> Any:
    return 0.0 if block.error is None else block.error


def _same(got: Array, value: Array) -> Array:
    return np.asarray((got == value) | np.isnan(got) & np.isnan(value))


def _within(block: Block, value: Array, error: Any, to_integer: Any = np.rint) -> Array:
    low, high = (
        block.fmt.round(np.atleast_1d(value + side * error), to_integer) for side in (-1, 1)
    )
    return np.asarray((low <= block.got) & (block.got <= high) | _same(block.got, value))


def _stored_by(to_integer: Callable[[Array], Array]) -> Explains:
    def holds(block: Block, old: Array) -> Array:
        # The bound hides how a store of more than 16 bits rounds.
        if block.error is not None and block.fmt.size > 2:
            return block.ok
        return _within(block, leading(block.value), _error(block), to_integer)

    return _everywhere(holds)


def _away(values: Array) -> Array:
    return np.asarray(np.trunc(values + np.copysign(0.5, values)))


def _accumulated(call: Call, outputs: Outputs) -> bool:
    def holds(block: Block, old: Array) -> Array:
        value = leading(block.value)
        error = (
            _error(block) + block.fmt.ulp(np.atleast_1d(value)) + 2 * FP32.u * np.abs(old + value)
        )
        return _within(block, old + value, error if block.fmt.precision else 0)

    wrong = [name for name, output in outputs.items() if judge(call, {name: output}).mismatch]
    fresh = all(call.op.arg[name].role == "out" for name in wrong)
    # Beside an old NaN or infinity, any use of the old contents would look the same.
    finite = all(np.isfinite(wide(call[name])).all() for name in wrong)
    return fresh and finite and _everywhere(holds)(call, {name: outputs[name] for name in wrong})


def _saturated(block: Block, old: Array) -> Array:
    overflows = np.isinf(block.low) & np.isinf(block.high)
    return np.asarray(block.ok | overflows & (block.got == np.sign(block.low) * block.fmt.max))


def _swallowed(call: Call, outputs: Outputs) -> bool:
    """An output that keeps its old value may be unwritten, but a sum may have had 0 added."""

    def holds(name: str, block: Block) -> Any:
        accumulates = call.op.arg[name].role == "inout" and len(outputs) > 1
        written = accumulates | (block.got != wide(call[name][block.index]))
        return np.all(block.ok | np.isnan(block.low) & ~np.isnan(block.got) & written)

    return all(holds(name, block) for name, block in compare(call, outputs))


def _floats(call: Call, scalars: bool = False) -> list[Arg]:
    args = call.op.scalars if scalars else call.op.inputs
    return [a for a in args if a.format(call.dtypes).precision and call[a.name] is not None]


def _never_written(call: Call, outputs: Outputs) -> bool:
    # Where an argument is updated in place, its old value is also what many a wrong formula gives.
    plain = all(np.all(np.abs(wide(call[arg.name])) >= 2.0**-3) for arg in _floats(call))
    fresh = all(arg.role == "out" for arg in call.op.outputs) and not call.layout.shared
    finite_poison = all(np.isfinite(wide(call[name])).all() for name in outputs)
    unchanged = _everywhere(lambda block, old: block.ok | (block.got == old))
    return (fresh or plain) and finite_poison and unchanged(call, outputs)


def _flushed(call: Call, outputs: Outputs) -> bool:
    def flush(array: Array) -> Array:
        fmt, values = FORMAT_OF[array.dtype], wide(array)
        return fmt.array(np.where(np.abs(values) < fmt.min_normal, values * 0, values))

    arrays = {a.name: flush(call[a.name]) for a in _floats(call)}
    scalars = {a.name: float(flush(FP32.array([call[a.name]]))[0]) for a in _floats(call, True)}
    results = _everywhere(lambda block, old: block.ok | block.flushed())
    inputs: list[Args] = [{}, arrays, arrays | scalars]
    return any(results(call.having(**flushed), outputs) for flushed in inputs)


def _scalars_rounded(call: Call, outputs: Outputs) -> bool:
    rounded = {a.name: float(call.dtypes[0].array(call[a.name])) for a in _floats(call, True)}
    return _everywhere(lambda block, old: block.ok)(call.having(**rounded), outputs)


def _general(key: str, sentence: str, explains: Explains, tested_by: tuple[str, ...]) -> Diagnosis:
    return Diagnosis(key, sentence, tested_by, explains=explains)


_GENERAL = [
    _general("never_written", "the wrong elements are never written.", _never_written, ("sizes",)),
    _general(
        "accumulated",
        "the result is added to the output's old contents.",
        _accumulated,
        ("formula",),
    ),
    _general(
        "truncation",
        "the store truncates toward zero in place of rounding to nearest.",
        _stored_by(np.trunc),
        ("final_rounding", "formula"),
    ),
    _general(
        "ties_away",
        "ties round away from zero, not to even.",
        _stored_by(_away),
        ("final_rounding",),
    ),
    _general("flush_to_zero", "subnormals are flushed to zero.", _flushed, ("subnormals", "range")),
    _general(
        "saturation",
        "the store saturates at the greatest finite value in place of giving infinity.",
        _everywhere(_saturated),
        ("overflow",),
    ),
    _general(
        "scalar_rounded",
        "a scalar argument is rounded to {dtype}.",
        _scalars_rounded,
        ("scalar_precision", "eps", "formula"),
    ),
    _general(
        "nan_swallowed",
        "a NaN is swallowed: where the result should be NaN it is not.",
        _swallowed,
        ("nan", "formula"),
    ),
    _general(
        "zero_sign",
        "the sign of a zero is lost.",
        _everywhere(lambda block, old: block.ok | (block.got == 0) & (block.low == 0)),
        ("signed_zero",),
    ),
]


def clause_about(op: Op, key: str | None) -> str:
    """The name of the op's clause that is about the fault with this diagnosis, if it has one."""
    tested_by = (name for d in [*op.diagnoses, *_GENERAL] if d.key == key for name in d.tested_by)
    return next((name for name in tested_by if name in op.clauses), "")


@np.errstate(all="ignore")
def diagnose(
    call: Call,
    outputs: Outputs,
    further: Callable[[Diagnosis], Iterable[tuple[Call, Outputs]]] = lambda _: (),
) -> Diagnosis | None:
    """The one diagnosis that explains a failing call, and each further call made to test it."""
    narrow = call.dtypes[0].size == 2  # else rounding to the dtype is no fault
    known = [d for d in (*call.op.diagnoses, *_GENERAL) if narrow or "{dtype}" not in d.sentence]
    likely = [d for d in known if _explains(d, call, outputs)]
    confirmed = [d for d in likely if all(_explains(d, *shown) for shown in further(d))]
    return confirmed[0] if len({d.key for d in confirmed}) == 1 else None
