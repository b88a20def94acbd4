"""Imports a package with counters in it, which count in the interpreter and in compiled code."""

import importlib.machinery
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from measure.instrument import BRANCH, COUNT, instrument, tally
from opconform.report.coverage.model import Coverage


class PythonCounters:
    """Finds and loads the modules of the package at `root`, from the time it is made."""

    def __init__(self, root: Path) -> None:
        if root.name in sys.modules:
            raise RuntimeError(f"{root.name} is imported already, so it cannot be counted")
        self.root = root
        self.trees, self.sites = instrument(root)
        # Apart, since compiled code counts without the GIL.
        self.interpreted = counts = [0] * len(self.sites)
        self.compiled = np.zeros(len(self.sites), np.int64)
        self.taken = self.compiled.copy()

        def count(index: int) -> None:
            counts[index] += 1

        def branch(index: int, value: Any) -> Any:
            counts[index if value else index + 1] += 1
            return value

        self.hooks = {COUNT: count, BRANCH: branch}
        _teach_numba(count, branch, self.compiled.ctypes.data)
        os.environ["REFOPS_JIT_CACHE"] = "0"  # cached code would hold this process's address
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> Any:
        if name.partition(".")[0] != self.root.name:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path or [str(self.root.parent)])
        if spec and spec.origin in self.trees:
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: object) -> None:
        """Python's own kind of module will do."""

    def exec_module(self, module: ModuleType) -> None:
        path = str(module.__file__)
        vars(module).update(self.hooks)
        exec(compile(self.trees[path], path, "exec", dont_inherit=True), vars(module))

    def take(self) -> Coverage:
        """The counts since the last time."""
        now = self.compiled + self.interpreted
        new, self.taken = now - self.taken, now
        return tally(self.sites, {i: int(new[i]) for i in np.flatnonzero(new).tolist()})


def _teach_numba(count: Any, branch: Any, address: int) -> None:
    """In compiled code each hook is one atomic increment of a word from `address` on."""
    from numba import types
    from numba.core.imputils import impl_ret_borrowed
    from numba.extending import lower_builtin, type_callable

    def increment(builder: Any, index: Any) -> None:
        words = builder.inttoptr(index.type(address), index.type.as_pointer())
        builder.atomic_rmw("add", builder.gep(words, [index]), index.type(1), "monotonic")

    def emit_count(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        increment(builder, args[0])
        return context.get_dummy_value()

    def emit_branch(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index, value = args
        false = builder.not_(context.is_true(builder, signature.args[1], value))
        increment(builder, builder.add(index, builder.zext(false, index.type)))
        return impl_ret_borrowed(context, builder, signature.return_type, value)

    type_callable(count)(lambda context: lambda index: types.none)
    type_callable(branch)(lambda context: lambda index, value: value)
    lower_builtin(count, types.Integer)(emit_count)
    lower_builtin(branch, types.Integer, types.Any)(emit_branch)
