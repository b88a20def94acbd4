"""Judges a kernel against its PyTorch reference."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from opconform.api.verifying.options import Options
from opconform.api.verifying.verification import Verification
from opconform.errors import NotJudged, UsageError
from opconform.numerics.fp_mode import PortMode, default_mode


def verify(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    axes: Mapping[str, Sequence[str] | str] | None = None,
    sizes: Mapping[str, Sequence[int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    fixed: Iterable[str] | str = (),
    skip: Iterable[str] | str = (),
    only: Iterable[str] | str = (),
    tf32: bool = False,
    depth: int | None = None,
    seed: int = 0,
) -> Verification:
    """Raises AssertionError unless the kernel computes what the reference does, to within the
    error of a legal FP32 kernel that may round wherever the reference has 16 bits.

    `args` and `kwargs` are an example, from which the inputs are drawn. Arguments go by the
    reference's names for them, and parameters by their names in the module.

    `backward` judges the gradients too.
    `axes` names arguments' axes, as in `{"x": "rows D", "w": "D"}`, and so lets their sizes vary.
    `sizes` lists those that an axis may take, as in `{"D": [64, 128]}`.
    `ranges` gives an argument's least and greatest value. Those in `fixed` keep the example's.
    `skip` and `only` name clauses.
    `tf32` lets FP32 matrix products and convolutions cut their operands to TF32.
    `depth` is the kernel's longest chain of additions, which tightens the bound on sums.

    Raises `NotJudged` if the reference cannot be traced, or its bound is too wide to mean anything.
    """
    __tracebackhide__ = True
    for name, given in (("kwargs", kwargs), ("axes", axes), ("sizes", sizes), ("ranges", ranges)):
        if not isinstance(given, Mapping | None):
            raise UsageError(f"{name} must be a dict by name, not {given!r}")
    options = Options(
        {name: _words(each) for name, each in (axes or {}).items()},
        sizes or {},
        ranges or {},
        fixed=_words(fixed),
        skip=_words(skip),
        only=_words(only),
        backward=backward,
        tf32=tf32,
        depth=depth,
        seed=seed,
    )
    report = verification(kernel, reference, args, kwargs or {}, options)
    if report.failure:
        raise AssertionError(report.failure)
    if report.not_judged:
        raise NotJudged(f"{report.name}: {report.not_judged}\n{report}")
    return report


def _words(given: Iterable[str] | str) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise UsageError(f"axes, fixed, skip and only take names, not {given!r}")
    return tuple(given.replace(",", " ").split() if isinstance(given, str) else given)


def verification(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    options: Options,
    watch: Callable[[str | None], None] = lambda clause: None,
) -> Verification:
    """`watch` is given the clause as the kernel starts to run, and None as it ends."""
    if not (callable(kernel) and callable(reference)):
        raise UsageError("verify takes the kernel, the reference, and then the example's arguments")
    require_torch()
    from opconform.api.verifying.session import judged
    from opconform.api.verifying.subject import Subject

    mode = PortMode()
    with default_mode(), np.errstate(all="ignore"):
        return judged(Subject(kernel, reference, args, kwargs, options, mode, watch))


def require_torch() -> None:
    if not find_spec("torch"):
        raise UsageError("verify needs PyTorch: pip install torch")
