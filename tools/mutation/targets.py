"""What is mutated, and how a mutant takes the original's place in a forked process."""

import ast
import graphlib
import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from mutation.mutants import Mutant, mutants, users
from opconform import files
from opconform.ops import OPS
from opconform.ports.port import Outcome
from opconform.spec import Call
from provenance import ROOT

PACKAGE = "impl/refops"
# Without these, what an index past a thread's own array does is up to the compiler.
_TRAP_BAD_INDICES = "-fsanitize=bounds -fsanitize-undefined-trap-on-error"


def _reload(module: ModuleType, source: str) -> None:
    """A class keeps its identity, which compiled code knows it by, and takes the new methods."""
    names = vars(module)
    classes = {name: old for name, old in names.items() if isinstance(old, type)}
    exec(compile(source, module.__name__, "exec"), names)
    for name, old in classes.items():
        if old.__module__ == module.__name__:
            for key, member in vars(names[name]).items():
                if isinstance(member, FunctionType | property):
                    setattr(old, key, member)
            names[name] = old


def _module(file: str) -> str:
    name = file.removeprefix("impl/").removesuffix(".py").removesuffix("/__init__")
    return name.replace("/", ".")


def _in_import_order(sources: dict[str, str]) -> list[str]:
    """Each file after those that it imports from. A package's own file holds its exports."""
    file_of, graph = {_module(file): file for file in sources}, graphlib.TopologicalSorter[str]()
    for file, source in sources.items():
        graph.add(file)
        for node in (node for node in ast.parse(source).body if isinstance(node, ast.ImportFrom)):
            names = (str(node.module), *(f"{node.module}.{each.name}" for each in node.names))
            found = (file_of[name] for name in names if name in file_of)
            graph.add(file, *(each for each in found if not each.endswith("__init__.py")))
    return list(graph.static_order())


class Target:
    """Python modules, in any order."""

    def __init__(self, name: str, port: str, names: Sequence[str], tests: Sequence[str]):
        self.name, self.port, self.tests = name, port, tests
        paths = [f"{PACKAGE}/{name}" for name in names]
        self.sources = {path: (ROOT / path).read_text("utf-8") for path in paths}

    def mutants(self) -> list[Mutant]:
        """A package's own file holds only declarations."""
        code = (file for file in self.sources if not file.endswith("__init__.py"))
        return [mutant for file in code for mutant in mutants(file, self.sources[file])]

    def load(self, scratch: Path) -> Any:
        """The unchanged port. `scratch` lasts as long as its mutants."""
        return importlib.import_module(self.port)

    def entered(self, call: Call) -> set[str]:
        """The functions at which the call just made came into the sources."""
        return {call.op.name}

    def reaching(self, mutant: Mutant) -> set[str]:
        """The functions from which the change can be reached."""
        # The suite makes tensors itself, so what no op names may matter to them all.
        found = users(mutant.within, self.sources) & set(OPS)
        return found if found and mutant.file != f"{PACKAGE}/tensor.py" else set(OPS)

    def install(self, mutant: Mutant) -> None:
        """Runs the changed module again, and those that may have imported from it."""
        order = _in_import_order(self.sources)
        for file in order[order.index(mutant.file) :]:
            source = mutant.source if file == mutant.file else self.sources[file]
            _reload(importlib.import_module(_module(file)), source)

    def failed_to_build(self, outcome: Outcome) -> bool:
        return False


class Cuda(Target):
    """The emulation, compiling from a copy of the sources into a cache of its own."""

    def load(self, scratch: Path) -> Any:
        port = super().load(scratch)
        self.scratch = scratch
        self._use(scratch / "unchanged", self.sources)
        os.environ["REFOPS_CACHE_DIR"] = str(scratch / "cache")
        os.environ["REFOPS_EMULATION_FLAGS"] = _TRAP_BAD_INDICES
        self.host = port.host
        self._launches = self.host.launches.copy()
        return port

    def entered(self, call: Call) -> set[str]:
        before, self._launches = self._launches, self.host.launches.copy()
        return {kernel.name for kernel in self._launches - before}

    def reaching(self, mutant: Mutant) -> set[str]:
        kernels = {kernel.name for kernel in self.host.launches}
        return users(mutant.within, self.sources) & kernels or kernels

    def install(self, mutant: Mutant) -> None:
        self._use(self.scratch / "mutant", self.sources | {mutant.file: mutant.source})
        reaching = self.reaching(mutant)
        for kernel in [kernel for kernel in self.host.libraries if kernel.name in reaching]:
            del self.host.libraries[kernel]

    def failed_to_build(self, outcome: Outcome) -> bool:
        return outcome.raised == "exception" and "BuildError" in outcome.message

    @staticmethod
    def _use(folder: Path, sources: dict[str, str]) -> None:
        for file, source in sources.items():
            files.write(folder / Path(file).name, source.encode())
        vars(importlib.import_module("refops.cuda.device"))["SOURCES"] = folder


def targets() -> list[Target]:
    front = ["dtypes", "tensor", "shortcut", "backends", "checks", "front", "__init__"]
    front += ["shapes", "planning", "dispatch"]
    scalar = sorted(file.stem for file in (ROOT / PACKAGE / "scalar").glob("*.py"))
    cuda = sorted((ROOT / PACKAGE / "cuda").glob("*.cu*"))
    both = ["impl/tests/test_kernel_ports.py", "impl/tests/test_front_values.py"]
    scalar_tests = [*both, "-k", "scalar"]
    cuda_tests = ["impl/tests/test_cuda_scratch.py", "impl/tests/test_cuda_transformer.py"]
    front_tests = ["impl/tests/test_front.py", "impl/tests/test_jit_shortcut.py", *both]
    front_tests += ["-k", "not (test_kernel_ports and jit)"]
    return [
        Cuda("CUDA", "refops.cuda.emulated", [f"cuda/{file.name}" for file in cuda], cuda_tests),
        Target("scalar", "refops.scalar", [f"scalar/{name}.py" for name in scalar], scalar_tests),
        Target("front", "refops", [f"{name}.py" for name in front], front_tests),
    ]
