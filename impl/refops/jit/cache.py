"""Compiles with Numba's disk cache, under names that keep it from going stale.

Numba keys its cache by the CPU's features but notices edits only in the compiled function's own
file. So every name holds a digest of all the sources. It holds the specialisation too, which
gives each its own files and keeps processes that compile at once out of each other's way.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.extending import register_jitable

from refops.jit.formats import TARGET

# NumPy's error model divides without testing for zero. Nothing here needs Numba's allocator.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))

# Marks a function that only compiled code calls.
inline: Callable[[Any], Any] = register_jitable(forceinline=True, **_OPTIONS)


def compile_function(
    function: Any, signature: Any, c_function: bool = False, **options: Any
) -> Any:
    """A Numba `cfunc`, or an entry point that Python calls without a look at the types."""
    cells = function.__closure__ or ()
    names = [getattr(cell.cell_contents, "__qualname__", None) for cell in cells]
    digest = hashlib.sha256(_SOURCES + repr((TARGET, names, signature)).encode()).hexdigest()
    named = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{digest[:20]}"
    cache = os.environ.get("REFOPS_JIT_CACHE") != "0" and _can_cache(named)
    if c_function:
        return numba.cfunc(signature, cache=cache, **_OPTIONS)(named)
    dispatcher = numba.njit(cache=cache, no_cfunc_wrapper=True, **_OPTIONS, **options)(named)
    return dispatcher.compile(signature)


def _can_cache(function: Any) -> bool:
    """Whether there is a folder to write to: beside the sources, or else the user's own."""
    with contextlib.suppress(RuntimeError):
        return bool(numba.njit(cache=True)(function))
    return False
