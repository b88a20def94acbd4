"""A back end's RMSNorms with their options set, as a port that follows those conventions."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType, SimpleNamespace

OPS = ("rms_norm_forward", "add_rms_norm")
OPTIONS = ("round_before_gamma", "one_plus_gamma")


def with_options(module: ModuleType, names: Sequence[str]) -> SimpleNamespace:
    kernels = {op: partial(getattr(module, op), **dict.fromkeys(names, True)) for op in OPS}
    declared = {name: getattr(module, name) for name in ("SLOW", "EMULATED") if name in dir(module)}
    return SimpleNamespace(**kernels, **declared, CONVENTIONS=dict.fromkeys(OPS, names))
