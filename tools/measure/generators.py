"""The functions that write LLVM code. They run when Numba compiles, for this CPU or another."""

import ast
import re
from collections.abc import Collection, Iterator

from opconform.report.coverage.model import File, Function

_OF_A_GENERATOR = re.compile(r"\b(Builder|Value|Definition|intrinsic|lower_builtin)\b")
_INSTRUCTION = re.compile(r"llvm\.x86\.(\w+)\.")
_FEATURES = {"avx512": "avx512dq"}
"""Where an instruction's name is not that of the CPU feature that it needs."""


def host_features() -> set[str]:
    from llvmlite.binding import get_host_cpu_features

    return {name for name, present in get_host_cpu_features().items() if present}


def _generators(text: str) -> Iterator[tuple[Function, set[str]]]:
    """Each with the features that its instructions need. Its types tell it from a kernel."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef):
            marks = [*node.decorator_list, *(a.annotation for a in node.args.args), node.returns]
        elif isinstance(node, ast.ClassDef):
            marks = [each.annotation for each in node.body if isinstance(each, ast.AnnAssign)]
        else:
            continue
        if any(_OF_A_GENERATOR.match(ast.unparse(each)) for each in marks if each):
            needed = {_FEATURES.get(it, it) for it in _INSTRUCTION.findall(ast.unparse(node))}
            yield Function(node.lineno, node.end_lineno or node.lineno, node.name), needed


def mark_generators(file: File, text: str, features: Collection[str]) -> None:
    """A unit test has the code for other CPUs written too. That must not count as running it."""
    for function, needed in _generators(text):
        if lacking := " and ".join(sorted(needed.difference(features))):
            file.not_run.append((function, f"not run here, since the CPU lacks {lacking}"))
            for number in file.within(function).lines:
                del file.lines[number]
            for inner in [each for each in file.functions if function.holds(each.first)]:
                del file.functions[inner]
        else:
            file.generators.append(function)
