"""Compiles with Numba's disk cache, under names that keep it from going stale.

Numba keys its cache by the CPU's features but not by the optimisation level, and notices edits only
in the compiled function's own file. So every name holds a digest of that level and all the sources.
It holds the specialisation too, which gives each its own files and keeps processes that compile at
once out of each other's way.

The cache only saves time: a file that is damaged, or cannot be written, costs a compilation.
"""

import contextlib
import hashlib
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import caching, codegen, compiler, serialize, sigutils
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from refops.jit.formats import TARGET

# NumPy's error model divides without testing for zero. Nothing here needs Numba's allocator.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


class _LinkedOnly(codegen.JITCodeLibrary):
    """Code that only its callers need. Numba would optimise it and make machine code of it, and
    again with each caller's caller, which doubles the time of a compilation."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # a copy, which is kept
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _InlineCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


# Marks a function that only compiled code calls.
inline: Callable[[Any], Any] = register_jitable(
    forceinline=True, pipeline_class=_InlineCompiler, **_OPTIONS
)


def compile_function(
    function: Any, signature: Any, c_function: bool = False, **options: Any
) -> Any:
    """A Numba `cfunc`, or an entry point that Python calls without a look at the types."""
    cells = function.__closure__ or ()
    names = [
        [getattr(cell.cell_contents, name, None) for name in ("__module__", "__qualname__")]
        for cell in cells
    ]
    key = TARGET, numba.config.OPT, names, signature
    digest = hashlib.sha256(_SOURCES + repr(key).encode()).hexdigest()
    named = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{digest[:20]}"
    if c_function:
        compiled = CFunc(named, sigutils.normalize_signature(signature), {}, dict(_OPTIONS))
        compiled._cache = _cache_for(named)
        compiled.compile()
        return compiled
    dispatcher = numba.njit(no_cfunc_wrapper=True, **_OPTIONS, **options)(named)
    dispatcher._cache = _cache_for(named)
    return dispatcher.compile(signature)


def _cache_for(function: Any) -> Any:
    """Numba raises where it finds no folder to write to: beside the sources, or the user's own."""
    if os.environ.get("REFOPS_JIT_CACHE") != "0":
        with contextlib.suppress(RuntimeError):
            return _TolerantCache(function)
    return caching.NullCache()


class _Checksummed(caching.CompileResultCacheImpl):
    """Damaged machine code still unpickles, and then crashes or gives wrong results."""

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        payload = serialize.dumps(super().reduce(result))
        return hashlib.sha256(payload).digest(), payload

    def rebuild(self, context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, payload = stored
        if hashlib.sha256(payload).digest() != checksum:
            raise ValueError("the cached code is damaged")
        return super().rebuild(context, pickle.loads(payload))


class _TolerantCache(caching.FunctionCache):
    """Unpickling a damaged file may raise any exception, and saving reads the index too."""

    _impl_class = _Checksummed

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()  # an empty index, so that the new code can be saved
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, result)
