"""The thread's floating-point mode: its rounding direction, and whether it flushes subnormals.

Any library can change it for the whole thread, as one linked with -ffast-math does on loading.
Python may compile this file in such a mode, so it has no arithmetic on constants.
"""

import contextlib
import ctypes
import struct
import sys
from collections.abc import Iterator
from typing import Any

from opconform.errors import UsageError

if sys.platform == "win32":
    # `_controlfp` has the same bits on x86 and Arm, where Windows' fenv_t has not.
    _runtime = ctypes.CDLL("ucrtbase")
    _MCW_DN, _MCW_RC = 0x03000000, 0x00000300
    _DEFAULT: Any = 0  # _DN_SAVE | _RC_NEAR

    def _get() -> Any:
        return _runtime._controlfp(0, 0)

    def _set(mode: Any) -> None:
        _runtime._controlfp(mode, _MCW_DN | _MCW_RC)

else:
    _runtime = ctypes.CDLL(None)
    # FE_DFL_ENV is an object in Apple's library, and the address -1 in glibc and musl.
    if sys.platform == "darwin":
        _DEFAULT: Any = ctypes.byref(ctypes.c_char.in_dll(_runtime, "_FE_DFL_ENV"))
    else:
        _DEFAULT: Any = ctypes.c_void_p(-1) if sys.platform == "linux" else None
    _Environment = ctypes.c_uint64 * 32  # larger than any fenv_t

    def _get() -> Any:
        mode = _Environment()
        _runtime.fegetenv(mode)
        return mode

    def _set(mode: Any) -> None:
        if mode is not None:
            _runtime.fesetenv(mode)


_SUBNORMAL, _ONE, _QUARTER_ULP = struct.unpack(">3d", struct.pack(">3Q", 1, 1023 << 52, 969 << 52))


def departures() -> list[str]:
    """How arithmetic in this thread differs from IEEE 754's default, found by doing some."""
    flushes = _SUBNORMAL + _SUBNORMAL == 0
    nearest = _ONE + _QUARTER_ULP == _ONE and _ONE + 3 * _QUARTER_ULP > _ONE
    return ["flush-to-zero"] * flushes + ["directed rounding"] * (not nearest)


@contextlib.contextmanager
def restored_mode() -> Iterator[None]:
    """Undoes any change to the mode."""
    before = _get()
    try:
        yield
    finally:
        _set(before)


@contextlib.contextmanager
def default_mode() -> Iterator[None]:
    """Keeps subnormals and rounds to nearest, then gives the caller's mode back. Decorates too."""
    with restored_mode():
        _set(_DEFAULT)
        if wrong := departures():
            raise UsageError(f"cannot judge: {' and '.join(wrong)} could not be turned off")
        yield


class PortMode:
    """The mode of a port's own code. It starts as the current one, and the port may change it."""

    def __init__(self) -> None:
        self._mode = _get()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with restored_mode():
            _set(self._mode)
            try:
                yield
            finally:
                self._mode = _get()
