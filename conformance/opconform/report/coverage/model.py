"""How often each line ran and each branch was taken, and which clauses ran each line.

It is kept in two files: `NAME.json` in gcovr's format, and beside it `NAME.clauses.json` with what
that format has no place for.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from opconform import files
from opconform.errors import UsageError

FORMAT_VERSION = 1
GCOVR_FORMAT_VERSION = "0.15"
MOST_BYTES = 2**28


class Ratio(NamedTuple):
    covered: int
    total: int

    @classmethod
    def of(cls, counts: Iterable[int]) -> Self:
        ran = [count > 0 for count in counts]
        return cls(sum(ran), len(ran))

    @property
    def percent(self) -> str:
        """Rounded down, so that 100% means all."""
        return f"{1000 * self.covered // self.total / 10:g}%" if self.total else "–"

    def __str__(self) -> str:
        return f"{self.covered}/{self.total} ({self.percent})" if self.total else "none"


class Totals(NamedTuple):
    lines: Ratio
    branches: Ratio
    functions: Ratio


class Function(NamedTuple):
    first: int
    last: int
    name: str

    @property
    def unique_name(self) -> str:
        """gcovr and genhtml take two functions of one name for the same function."""
        return f"{self.name}:{self.first}"

    def holds(self, line: int) -> bool:
        return self.first <= line <= self.last


@dataclass
class Line:
    count: int = 0
    branches: Counter[tuple[int, ...]] = field(default_factory=Counter)
    """The keys put the branches in order, and say which of two runs' branches are the same."""
    clauses: set[str] = field(default_factory=set)
    throws: Counter[tuple[int, ...]] = field(default_factory=Counter)
    """C++ has an exception edge from each call that may throw. One never taken is no miss."""

    @property
    def taken(self) -> list[int]:
        return [count for _, count in sorted(self.branches.items())]

    @property
    def thrown(self) -> list[int]:
        return [count for _, count in sorted(self.throws.items())]

    @property
    def missed(self) -> bool:
        return not (self.count and all(self.taken))

    def mask(self, bits: dict[str, int]) -> str:
        """Its clauses as a hexadecimal number: see `clause_bits`."""
        return f"{sum(bits[clause] for clause in self.clauses):x}"


@dataclass
class File:
    lines: defaultdict[int, Line] = field(default_factory=lambda: defaultdict(Line))
    functions: Counter[Function] = field(default_factory=Counter)
    group: str = ""
    """The summary totals the files of a group."""
    generators: list[Function] = field(default_factory=list)
    """Functions that write machine code, and so count compilations and not runs of that code."""
    not_run: list[tuple[Function, str]] = field(default_factory=list)
    """Functions that this machine cannot run, each with the reason. Their lines have no counts."""

    def misses(self) -> list[int]:
        """The lines that never ran, or have a branch that was never taken."""
        return sorted(number for number, line in self.lines.items() if line.missed)

    def within(self, function: Function) -> "File":
        inside = {n: line for n, line in self.lines.items() if function.holds(n)}
        return File(defaultdict(Line, inside))


def totals(measured: Iterable[File]) -> Totals:
    measured = list(measured)
    lines = [line for file in measured for line in file.lines.values()]
    return Totals(
        Ratio.of(line.count for line in lines),
        Ratio.of(count for line in lines for count in line.taken),
        Ratio.of(count for file in measured for count in file.functions.values()),
    )


def clause_bits(measured: Iterable[File]) -> dict[str, int]:
    """A bit of its own for each clause that ran a line of these files, in the order of the ids."""
    ran = (line.clauses for file in measured for line in file.lines.values())
    return {clause: 1 << place for place, clause in enumerate(sorted(set().union(*ran)))}


def throws(measured: Iterable[File]) -> Ratio:
    lines = (line for file in measured for line in file.lines.values())
    return Ratio.of(count for line in lines for count in line.thrown)


@dataclass
class Coverage:
    files: defaultdict[str, File] = field(default_factory=lambda: defaultdict(File))
    not_measured: dict[str, str] = field(default_factory=dict)
    """Source files with no counts, each with the reason."""

    def add(self, other: "Coverage", clause: str | None = None) -> None:
        """Adds another run's counts. If `clause` made that run, its lines say so."""
        self.not_measured |= other.not_measured
        for path, file in other.files.items():
            self.files[path].functions.update(file.functions)
            for number, line in file.lines.items():
                mine = self.files[path].lines[number]
                mine.count += line.count
                mine.branches.update(line.branches)
                mine.throws.update(line.throws)
                mine.clauses |= {clause} if clause and line.count else line.clauses

    def without(self, part: "Coverage") -> "Coverage":
        """The counts beyond those of `part`. A line or branch with none left stays, as a miss."""

        def less(counts: Counter[Any], others: Counter[Any]) -> Counter[Any]:
            return Counter({key: max(count - others[key], 0) for key, count in counts.items()})

        rest = Coverage()
        for path, file in self.files.items():
            other = part.files.get(path, File())
            rest.files[path].functions = less(file.functions, other.functions)
            for number, line in file.lines.items():
                same = other.lines.get(number, Line())
                rest.files[path].lines[number] = Line(
                    max(line.count - same.count, 0),
                    less(line.branches, same.branches),
                    throws=less(line.throws, same.throws),
                )
        return rest

    def totals(self) -> Totals:
        return totals(self.files.values())

    def left_out(self) -> dict[str, str]:
        """The files and functions that the totals say nothing of, each with the reason."""
        return self.not_measured | {
            f"{path}: {function.name}": why
            for path, file in self.files.items()
            for function, why in file.not_run
        }

    def throws(self) -> Ratio:
        return throws(self.files.values())

    def groups(self) -> dict[str, Totals]:
        names = dict.fromkeys(file.group for file in self.files.values() if file.group)
        return {name: totals(f for f in self.files.values() if f.group == name) for name in names}

    def lines_of(self, clause: str) -> dict[str, list[int]]:
        """The lines that a clause ran, by file."""
        found = {
            path: sorted(n for n, line in file.lines.items() if clause in line.clauses)
            for path, file in self.files.items()
        }
        return {path: numbers for path, numbers in found.items() if numbers}

    def write(self, path: Path) -> None:
        bits = clause_bits(self.files.values())
        masks = {
            name: {
                str(number): line.mask(bits)
                for number, line in sorted(file.lines.items())
                if line.clauses
            }
            for name, file in self.files.items()
        }
        groups = {name: file.group for name, file in self.files.items()}
        generators = {name: file.generators for name, file in self.files.items() if file.generators}
        not_run = {name: file.not_run for name, file in self.files.items() if file.not_run}
        extras = _Extras(list(bits), masks, groups, self.not_measured, generators, not_run)
        files.write_json(_extras_path(path), {"format_version": FORMAT_VERSION, **vars(extras)})
        versions = {"format_version": FORMAT_VERSION, "gcovr/format_version": GCOVR_FORMAT_VERSION}
        entries = [_entry(name, file) for name, file in self.files.items()]
        files.write_json(path, {**versions, "files": entries})

    @classmethod
    def read(cls, path: Path) -> Self:
        counts, rest = (
            files.read_json(each, "coverage file", FORMAT_VERSION, MOST_BYTES)
            for each in (path, _extras_path(path))
        )
        try:
            extras = msgspec.convert(rest, _Extras)
            coverage = cls(not_measured=extras.not_measured)
            for entry in counts["files"]:
                coverage.files[entry["file"]] = _file(entry, extras)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UsageError(f"{path} is not a coverage file: {error!r}") from None
        return coverage


@dataclass
class _Extras:
    clauses: list[str]
    lines: dict[str, dict[str, str]]
    """By file and line, a hexadecimal number whose bit n is set if `clauses[n]` ran the line."""
    groups: dict[str, str]
    not_measured: dict[str, str]
    generators: dict[str, list[Function]] = field(default_factory=dict)
    not_run: dict[str, list[tuple[Function, str]]] = field(default_factory=dict)


def _extras_path(path: Path) -> Path:
    return path.with_suffix(".clauses.json")


def _entry(name: str, file: File) -> dict[str, Any]:
    def line_entry(number: int, line: Line) -> dict[str, Any]:
        around = [function for function in file.functions if function.holds(number)]
        edges = [{"count": count, "throw": False} for count in line.taken]
        edges += [{"count": count, "throw": True, "gcovr/excluded": True} for count in line.thrown]
        return {
            "line_number": number,
            **({"function_name": max(around).unique_name} if around else {}),
            "count": line.count,
            "branches": [{"branchno": n, "fallthrough": False, **it} for n, it in enumerate(edges)],
        }

    functions = [
        {
            "name": function.unique_name,
            "lineno": function.first,
            "execution_count": count,
            "pos": [f"{function.first}:0", f"{function.last}:0"],
        }
        for function, count in sorted(file.functions.items())
    ]
    lines = [line_entry(*numbered) for numbered in sorted(file.lines.items())]
    return {"file": name, "lines": lines, "functions": functions}


def _edges(line: dict[str, Any], throw: bool) -> Counter[tuple[int, ...]]:
    counts = [int(edge["count"]) for edge in line["branches"] if edge["throw"] == throw]
    return Counter({(n,): count for n, count in enumerate(counts)})


def _file(entry: dict[str, Any], extras: _Extras) -> File:
    file, masks = File(group=extras.groups[entry["file"]]), extras.lines[entry["file"]]
    file.generators = extras.generators.get(entry["file"], [])
    file.not_run = extras.not_run.get(entry["file"], [])
    for line in entry["lines"]:
        mask = int(masks.get(str(line["line_number"]), "0"), 16)
        file.lines[int(line["line_number"])] = Line(
            int(line["count"]),
            _edges(line, throw=False),
            {clause for place, clause in enumerate(extras.clauses) if mask >> place & 1},
            _edges(line, throw=True),
        )
    for function in entry["functions"]:
        first, last = (int(position.partition(":")[0]) for position in function["pos"])
        name = function["name"].rpartition(":")[0]
        file.functions[Function(first, last, name)] = int(function["execution_count"])
    return file
