"""The counts of C and C++ code that was built with `--coverage`, by GCC or clang."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import Any

from opconform.errors import UsageError
from opconform.report.coverage import llvm_cov
from opconform.report.coverage.model import Coverage, File, Function

_INNERMOST = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]")
_CLANGS_NOTES = re.compile(rb"oncg\*(804|204|11B.{8}[^/])", re.DOTALL)
"""Clang writes the format of GCC 4 or 11.1, and unlike GCC 11.1 no working directory."""


def harvest(prefix: Path) -> Coverage:
    """Reads and removes the counters that were written with GCOV_PREFIX set to `prefix`."""
    coverage = Coverage()
    for counters in sorted(prefix.rglob("*.gcda")):
        coverage.add(read(prefix, counters))
        counters.unlink()
    return coverage


def notes_of(prefix: Path, counters: Path) -> Path:
    """Where the compiler wrote what these counters mean."""
    return "/" / counters.relative_to(prefix).with_suffix(".gcno")


def read(prefix: Path, counters: Path) -> Coverage:
    """The counts of one object file. Paths are absolute, and a template's instances are merged."""
    link, notes = counters.with_suffix(".gcno"), notes_of(prefix, counters)
    if not notes.exists():
        raise UsageError(f"{notes} is gone: keep the .gcno files that the compiler writes")
    if not link.is_symlink():  # gcov looks for the notes beside the counters
        link.symlink_to(notes)
    with notes.open("rb") as file:
        by_clang = _CLANGS_NOTES.match(file.read(20))
    document, coverage = _clangs(counters, notes) if by_clang else _gccs(counters), Coverage()
    for entry in document["files"]:
        source = Path(document["current_working_directory"], entry["file"])
        _add(coverage.files[os.path.normpath(source)], entry)
    return coverage


def _gccs(counters: Path) -> Any:
    options = ["--json-format", "--stdout", "--branch-probabilities", str(counters)]
    return json.loads(_run("GCOV", "gcov", options)[0])


def _clangs(counters: Path, notes: Path) -> Any:
    """llvm-cov must run where the compiler did, and the notes do not say where that was."""
    options = ["gcov", "--stdout", "-b", "-c", "--demangled-names", str(counters)]
    for folder in (*notes.parents, Path.cwd()):
        listing, complaints = _run("LLVM_COV", "llvm-cov", options, folder)
        if not complaints:
            return {"current_working_directory": folder, "files": llvm_cov.files(listing)}
    hint = "run opconform where the compiler ran, or give the compiler absolute paths"
    raise UsageError(f"llvm-cov cannot show {notes} ({hint}): {complaints}")


def _run(variable: str, name: str, options: list[str], cwd: Path | None = None) -> tuple[str, str]:
    """What the program printed, and the end of what it complained of."""
    program = shlex.split(os.environ.get(variable) or name)
    hint = f"set {variable} to the {name} of your compiler's version"
    try:
        done = subprocess.run([*program, *options], capture_output=True, cwd=cwd)
    except FileNotFoundError:
        raise UsageError(f"no {program[0]} on the PATH: {hint}") from None
    said = done.stderr.decode(errors="replace").strip()[-400:]
    if done.returncode:
        raise UsageError(f"{program[0]} cannot read the counters ({hint}): {said}")
    return done.stdout.decode(errors="replace"), said


def _add(file: File, entry: dict[str, Any]) -> None:
    places = {}
    for function in entry["functions"]:
        places[function["name"]] = function["start_line"], function["start_column"]
        name = _plain(function["demangled_name"])
        key = Function(function["start_line"], function["end_line"], name)
        file.functions[key] += function["execution_count"]
    for found in entry["lines"]:
        line = file.lines[found["line_number"]]
        line.count += found["count"]
        function = places.get(found.get("function_name"), ())
        for kept, counts in zip(
            (line.branches, line.throws), _apart(found["branches"]), strict=True
        ):
            # Two instances share their branches only if the compiler gave both the same number.
            kept.update({(*function, len(counts), n): count for n, count in enumerate(counts)})


def _apart(edges: list[dict[str, Any]]) -> tuple[list[int], list[int]]:
    """The counts of a line's branches, and of its exception edges.

    gcov lists two edges for each block. Those of a call that may throw are its return, which is no
    branch, and the exception.
    """
    throws = [place for place, edge in enumerate(edges) if edge["throw"]]
    branches = set(range(len(edges))).difference(throws)
    for place in throws:
        returns_first = place - 1 in branches and edges[place - 1]["fallthrough"]
        branches.discard(place - 1 if returns_first else place + 1)
    return [edges[n]["count"] for n in sorted(branches)], [edges[n]["count"] for n in throws]


def _plain(name: str) -> str:
    """`float Pack<float, 4>::get<2>(int) const` gives `Pack::get`."""
    name = re.sub(r"operator(\(\)|[^\w\s(]+)", "operator", name)
    while (shorter := _INNERMOST.sub("", name)) != name:
        name = shorter
    name = re.sub(r"(\{lambda#\d+\}|\$_\d+)(::operator)?", "lambda", re.sub(r" const\b", "", name))
    return name.split()[-1].strip(":")
