"""The tokens of the user's own files in g++'s preprocessed output."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

MARKER = re.compile(r'^# (\d+) "(.*)"([ \d]*)\n', re.MULTILINE)
_TOKEN = re.compile(
    r"""\n\#.*|\n
    |(?:u8|[uUL])?R"([^\s(]*)\((?s:.*?)\)\1"
    |"(?:\\.|[^"\\\n])*"
    |\.?\d(?:[eEpP][+-]|'\w|[\w.])*
    |'(?:\\.|[^'\\\n])*'
    |[\w$]+
    |::|->|<<|[<>=!]=|\S""",
    re.VERBOSE,
)
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")


class Token(NamedTuple):
    text: str
    start: int
    file: str
    """As g++ quotes it."""
    line: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokens(source: str, libraries: Sequence[str]) -> Iterator[Token]:
    """Leaves out the system's headers, and those in the folders `libraries`."""
    markers, skipped = list(MARKER.finditer(source)), set()
    ends = [marker.start() for marker in markers[1:]] + [len(source)]
    for marker, end in zip(markers, ends, strict=True):
        line, file, flags = int(marker[1]) - 1, marker[2], marker[3].split()
        if flags[:2] == ["1", "3"] or file.startswith(tuple(libraries)):
            skipped.add(file)
        for found in () if file in skipped else _TOKEN.finditer(source, marker.end() - 1, end):
            if not found[0].startswith("\n"):
                yield Token(found[0], found.start(), file, line)
            line += found[0].count("\n")


class Words(list[str]):
    """The tokens' texts, with ways to step over brackets. Running off the end is an IndexError."""

    def partner(self, at: int) -> int:
        """The bracket that matches the one at `at`."""
        step = 1 if self[at] in _OPENING else -1
        depth = 0
        while depth := depth + (self[at] in _OPENING) - (self[at] in _CLOSING):
            at += step
        return at

    def outermost(self, start: int, step: int = 1) -> Iterator[int]:
        """The places from `start` on, or back. Of a pair of brackets, only the first met."""
        at = start
        while True:
            yield at
            entered = self[at] in (_OPENING if step > 0 else _CLOSING)
            at = (self.partner(at) if entered else at) + step

    def find(self, start: int, *wanted: str, step: int = 1) -> int:
        return next(at for at in self.outermost(start, step) if self[at] in wanted)

    def split(self, start: int, stop: int) -> Iterator[range]:
        """The parts between the commas that no brackets or template's arguments enclose."""
        depth = 0
        for at in self.outermost(start):
            depth = max(depth + (self[at] == "<") - (self[at] == ">"), 0)
            if at == stop or (self[at] == "," and not depth):
                yield range(start, at)
                start = at + 1
            if at == stop:
                return
