"""Joins the parts of a run into one report that has every source file of `refops`."""

from collections.abc import Iterable
from pathlib import Path

from measure.cuda import add_uncompiled
from measure.generators import host_features, mark_generators
from measure.instrument import nothing_run
from opconform.report.coverage.model import Coverage
from provenance import ROOT

PACKAGE = ROOT / "impl/refops"
GROUPS = ("front", "scalar", "jit", "cuda")
NEEDS_A_GPU = "cuda/gpu.py"
SUFFIXES = (".py", ".cu", ".cuh")


def kernels(root: Path = PACKAGE) -> list[str]:
    """Patterns for the files that the clauses must cover with no help from a unit test.

    A family of ops has a file of the same name in each back end.
    """
    families = {path.stem for each in ("scalar/*.py", "cuda/*.cu") for path in root.glob(each)}
    own = sorted(families - {"__init__", "support"})
    python = (f"{back_end}/{family}.py" for back_end in ("scalar", "jit") for family in own)
    return ["cuda/*.cu", "cuda/*.cuh", "jit/sweep.py", *python]


def merge(parts: Iterable[Path], root: Path = PACKAGE) -> Coverage:
    """Paths start at the repository. A part that was never written leaves its lines missed."""
    counted = Coverage()
    for part in parts:
        if part.exists():
            counted.add(Coverage.read(part))
    if not counted.files:
        counted = nothing_run(root)

    def group(path: Path) -> str:
        return "front" if path.parent == root else path.relative_to(root).parts[0]

    report, sources = Coverage(), [p for p in sorted(root.rglob("*")) if p.suffix in SUFFIXES]
    for path in sorted(sources, key=lambda p: (*GROUPS, group(p)).index(group(p))):
        name = path.relative_to(root.parent.parent).as_posix()
        if path == root / NEEDS_A_GPU:
            report.not_measured[name] = "it calls CuPy, which only a real GPU can run"
            continue
        report.files[name] = file = counted.files[str(path)]
        file.group = group(path)
        if path.suffix == ".py":
            mark_generators(file, path.read_text("utf-8"), host_features())
        else:
            add_uncompiled(file, path.read_text("utf-8"))
    return report


def entered(coverage: Coverage) -> Coverage:
    """Only the kernels' functions that were called."""
    found, patterns = Coverage(), kernels()
    for name, file in coverage.files.items():
        for function, calls in file.functions.items():
            if calls and any(map(Path(name).match, patterns)):
                found.files[name].group = file.group
                found.files[name].functions[function] = calls
                found.files[name].lines |= file.within(function).lines
    return found


def misses(coverage: Coverage, patterns: Iterable[str] = ("*",)) -> list[str]:
    """`path:line` for each miss in the files that match."""
    return [
        f"{name}:{number}"
        for name, file in coverage.files.items()
        if any(map(Path(name).match, patterns))
        for number in file.misses()
    ]
