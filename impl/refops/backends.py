"""Finds the kernel port that serves a call, and imports it on first use."""

import importlib
from types import SimpleNamespace

from refops.prototypes import PARAMETERS
from refops.tensor import Error

# The kind of device whose memory each back end works on.
_DEVICES = {"scalar": "cpu", "jit": "cpu", "cuda": "cuda"}
_DEFAULTS = {"cpu": "jit", "cuda": "cuda"}
_loaded: dict[str | None, dict[str, SimpleNamespace]] = {name: {} for name in (None, *_DEVICES)}


def choose(op: str, backend: str | None, device: str) -> SimpleNamespace:
    """The unchecked kernels of that back end, or with None of the device's default."""
    try:
        return _loaded[backend][device]
    except (KeyError, TypeError):
        pass
    port = _load(op, backend, device)
    _loaded[backend][device] = port
    return port


def _load(op: str, backend: str | None, device: str) -> SimpleNamespace:
    kind = device.partition(":")[0]
    name = _DEFAULTS[kind] if backend is None else backend
    if not isinstance(name, str) or name not in _DEVICES:
        raise Error(f"{op}: backend must be one of {', '.join(_DEVICES)}, not {name!r}")
    try:
        port = importlib.import_module(f"refops.{name}")
        if hasattr(port, "self_check"):
            port.self_check()
    except Exception as reason:
        raise Error(f"{op}: backend {name!r} cannot run: {reason}") from reason
    if _DEVICES[name] != kind:
        raise Error(f"{op}: backend {name!r} cannot take arrays that are on {device}")
    return SimpleNamespace(**{each: getattr(port, each).unchecked for each in PARAMETERS})
