"""Turns the listing of `llvm-cov gcov`, which writes no JSON, into the entries of gcov's JSON."""

import re
from typing import Any

_SOURCE = re.compile(r"^ +-: +0:Source:", re.MULTILINE)
_FUNCTION = re.compile(r"function (.*) called (\d+) returned ")
_LINE = re.compile(r" *(\d+|#####|=====):\s*(\d+):")
_BRANCH = re.compile(r"branch +\d+ (?:taken (\d+)|never executed)")


def files(listing: str) -> list[dict[str, Any]]:
    return [_entry(*text.split("\n")) for text in _SOURCE.split(listing)[1:]]


def _count(text: str | None) -> int:
    return int(text) if text and text.isdigit() else 0


def _entry(path: str, *rows: str) -> dict[str, Any]:
    """The listing says only where a function starts, so it is taken to last up to the next."""
    functions: list[dict[str, Any]] = []
    lines: list[dict[str, Any]] = []
    announced: list[dict[str, Any]] = []
    current: list[dict[str, Any]] = []
    for row in rows:
        if found := _FUNCTION.match(row):
            names = dict.fromkeys(["name", "demangled_name"], found[1])
            announced.append(names | {"execution_count": _count(found[2]), "start_column": 0})
        elif found := _LINE.match(row):
            number = int(found[2])
            lines.append({"line_number": number, "count": _count(found[1]), "branches": []})
            if announced:
                current, announced = [each | {"start_line": number} for each in announced], []
                functions += current
            for function in current:
                function["end_line"] = number
        elif found := _BRANCH.match(row):
            lines[-1]["branches"].append({"count": _count(found[1]), "throw": False})
    return {"file": path, "functions": functions, "lines": lines}
