"""The counts of C and C++ code that was built with `--coverage`."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opconform.errors import UsageError
from opconform.report.coverage.model import Coverage, File, Function

_INNERMOST = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]")


def harvest(prefix: Path) -> Coverage:
    """Reads and removes the counters that were written with GCOV_PREFIX set to `prefix`.

    Paths are absolute, and the instances of a template are merged.
    """
    coverage, counters = Coverage(), sorted(prefix.rglob("*.gcda"))
    for path in counters:
        # The notes stay where the compiler left them, and gcov looks for them beside the counters.
        link = path.with_suffix(".gcno")
        notes = "/" / link.relative_to(prefix)
        if not notes.exists():
            raise UsageError(f"{notes} is gone: keep the .gcno files that the compiler writes")
        if not link.is_symlink():
            link.symlink_to(notes)
    for document in _gcov(counters) if counters else []:
        for entry in document["files"]:
            source = Path(document["current_working_directory"], entry["file"])
            _add(coverage.files[os.path.normpath(source)], entry)
    for path in counters:
        path.unlink()
    return coverage


def _gcov(counters: Sequence[Path]) -> list[Any]:
    program = shlex.split(os.environ.get("GCOV") or "gcov")
    command = [*program, "--json-format", "--stdout", "--branch-probabilities", *map(str, counters)]
    try:
        done = subprocess.run(command, capture_output=True, check=True)
    except FileNotFoundError:
        raise UsageError(f"no {program[0]} on the PATH: it comes with GCC") from None
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()[-400:]
        hint = "build with GCC, and set GCOV to the gcov of that version"
        raise UsageError(f"{program[0]} cannot read the counters ({hint}): {said}") from None
    return [json.loads(line.decode(errors="replace")) for line in done.stdout.splitlines() if line]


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
        # Two instances share their branches only if the compiler gave both the same number.
        place = *places.get(found.get("function_name"), ()), len(found["branches"])
        line.branches.update({(*place, n): b["count"] for n, b in enumerate(found["branches"])})


def _plain(name: str) -> str:
    """`float Pack<float, 4>::get<2>(int) const` gives `Pack::get`."""
    name = re.sub(r"operator(\(\)|[^\w\s(]+)", "operator", name)
    while (shorter := _INNERMOST.sub("", name)) != name:
        name = shorter
    name = re.sub(r"\{lambda#\d+\}(::operator)?", "lambda", re.sub(r" const\b", "", name))
    return name.split()[-1].strip(":")
