"""Turns preprocessed CUDA into C++. Every token of the user's keeps its file and line.

`k<<<grid, block>>>(x)` becomes `(configure(grid, block), k(x))`, so C++ resolves the call as CUDA
would. The body of `k` becomes a lambda that the runtime runs in each thread. A `__shared__`
variable becomes a reference to memory that the runtime gives it.
"""

import re
from collections.abc import Iterable, Sequence

from cudaemu.errors import BuildError
from cudaemu.headers import INCLUDE
from cudaemu.tokens import MARKER, Words, tokens

_OURS = f'\n# 1 "{INCLUDE}/cudaemu/rewritten" 1\n'
"""What follows is in no file of the user's, so gcov counts none of its branches there."""
_NOT_NAMES = {"if", "while", "for", "switch", "else", "do", "return", "constexpr"}
_ATTRIBUTES = {"__attribute__", "__launch_bounds__", "alignas", "noexcept", "decltype"}
_ASM = ("asm", "__asm__", "__asm")


def rewrite(source: str, libraries: Sequence[str], optimised: bool) -> str:
    """`libraries` are the folders of the headers that need no rewriting."""
    return _without_repeated_names(_Rewriter(source, libraries, optimised).result())


def _without_repeated_names(source: str) -> str:
    """gcov loses the end of a function in which a line marker names the same file again."""
    current = None

    def shortened(marker: re.Match[str]) -> str:
        nonlocal current
        if marker[2] == current and not marker[3]:
            return f"# {marker[1]}\n"
        if not marker[0].endswith((_OURS[1:], '"" 2\n')):
            current = marker[2] if "3" not in marker[3] else None
        return marker[0]

    return MARKER.sub(shortened, source)


def _is_name(word: str) -> bool:
    return word.isidentifier() and word not in _NOT_NAMES


class _Rewriter:
    def __init__(self, source: str, libraries: Sequence[str], optimised: bool) -> None:
        self.source, self.tokens = source, list(tokens(source, libraries))
        self.words = Words(token.text for token in self.tokens)
        self.written = list(self.words)
        # gcov counts no calls of a function that is always inlined.
        self.inlined = "__attribute__((always_inline))" * optimised
        self.optimised = optimised
        self.scopes, self.kernel_body = [-1], -2
        self.declared: set[tuple[int, str]] = set()

    def result(self) -> str:
        rules = {
            "<<": self._launch,
            "__global__": self._kernel,
            "__shared__": self._shared,
            "__launch_bounds__": lambda at: self._erase(range(at, self.words.partner(at + 1) + 1)),
            "__noinline__": self._noinline,
            "return": self._return,
            "{": self.scopes.append,
            "}": lambda _: self.scopes.pop(),
            **dict.fromkeys(_ASM, self._asm),
        }
        for at, word in enumerate(self.words):
            try:
                if word in rules:
                    rules[word](at)
            except IndexError:
                token = self.tokens[at]
                raise BuildError(
                    f"{token.file}:{token.line}: error: the code around this {word} is incomplete"
                ) from None
        pieces, done = list[str](), 0
        for token, text in zip(self.tokens, self.written, strict=True):
            if text != token.text:
                pieces += self.source[done : token.start], text
                done = token.end
        return "".join([*pieces, self.source[done:]])

    def _erase(self, places: Iterable[int]) -> None:
        for at in places:
            self.written[at] = " " * len(self.words[at])

    def _copy(self, places: range) -> str:
        """Those tokens on one line, apart only where they were."""
        return "".join(
            " " * (self.tokens[at - 1].end < self.tokens[at].start) + self.words[at]
            for at in places
        )

    def _aside(self, at: int, text: str) -> str:
        """`text` in no file of the user's, and then back to the line of token `at`."""
        return f'{_OURS}{text}\n# {self.tokens[at].line} "" 2\n'

    def _launch(self, at: int) -> None:
        words = self.words
        if words[at + 1] != "<" or words[at - 1] == "operator":
            return
        end = next(i for i in words.outermost(at) if words[i : i + 4] == [">", ">", ">", "("])
        callee = range(self._callee(at - 1), at)
        self._erase([*callee, at + 1, end + 1, end + 2])
        self.written[at], self.written[end] = "(::cudaemu::configure(", f"), {self._copy(callee)}"
        self.written[words.partner(end + 3)] += ")"

    def _callee(self, at: int) -> int:
        """Where the expression that ends at `at` begins."""
        words = self.words
        if words[at] == ">":
            depth = 0
            for each in words.outermost(at, -1):
                if not (depth := depth + (words[each] == ">") - (words[each] == "<")):
                    return self._callee(each - 1)
        if words[at] in (")", "]"):
            at = words.partner(at)
            goes_on = _is_name(words[at - 1]) or words[at - 1] in (">", "]")
            return self._callee(at - 1) if goes_on else at
        at -= words[at - 1] == "template"
        if words[at - 1] == "::" and not (_is_name(words[at - 2]) or words[at - 2] == ">"):
            return at - 1
        return self._callee(at - 2) if words[at - 1] in ("::", ".", "->") else at

    def _kernel(self, at: int) -> None:
        words = self.words
        self._erase([at])
        body = words.find(at, "{", ";")
        if words[body] == ";":
            return
        self.kernel_body = body
        head_end = words.find(at, "{", "->", "requires")
        opening = [
            i
            for i in range(at, head_end)
            if words[i] == "(" and words[i - 1] not in _ATTRIBUTES and self._outside(at, i)
        ][-1]
        parameters = [
            range(part.start, next((i for i in part if words[i] == "="), part.stop))
            for part in words.split(opening + 1, words.partner(opening))
        ]
        start = next((i for i in range(at, -1, -1) if words[i] in (";", "{", "}")), 0)
        bounds = [i + 1 for i in range(start, body) if words[i] == "__launch_bounds__"]
        limits = self._copy(range(bounds[0], words.partner(bounds[0]) + 1)) if bounds else "()"
        signature = ",".join(map(self._copy, parameters))
        prologue = (
            f"static auto cudaemu_kernel = ::cudaemu::describe<void({signature})>{limits};"
            " if (::cudaemu::identifies(cudaemu_kernel)) return;"
            " ::cudaemu::run(cudaemu_kernel,"
        )
        opener = f"[=]() mutable {self.inlined} -> void {{"
        self.written[body] = "{" + self._aside(body, prologue) + opener
        self.written[words.partner(body)] += ");}"

    def _outside(self, start: int, at: int) -> bool:
        """Whether no bracket that opens from `start` on encloses `at`."""
        return next(each for each in self.words.outermost(start) if each >= at) == at

    def _shared(self, at: int) -> None:
        """The declaration becomes a struct's, from which C++ can tell each variable's type."""
        words = self.words
        start, end = self._declaration_start(at), words.find(at, ";")
        extern = "extern" in words[start:end]
        self._erase(i for i in range(start, end) if words[i] in ("static", "extern", "__shared__"))
        holder, references = f"cudaemu_shared_{at}", []
        for part in words.split(start, end):
            name = self._declared_name(part)
            if words[name + 1 : name + 3] == ["[", "]"]:
                self.written[name + 1] = "[1"
            if extern and (self.scopes[-1], words[name]) in self.declared:
                continue
            self.declared.add((self.scopes[-1], words[name]))
            memory = f"{'extern_' * extern}shared<decltype({holder}::{words[name]})>"
            references.append(f'static auto& {words[name]} = ::cudaemu::{memory}("{words[name]}");')
        if not self.optimised and self._in_function():
            references.insert(0, "::cudaemu::end_basic_block();")
        self.written[start] = f"struct {holder} {{ {self.written[start]}"
        self.written[end] = f"; }};{self._aside(end, ' '.join(references))}"

    def _in_function(self) -> bool:
        """Whether any open brace is not that of a namespace or of an `extern "C"`."""
        heads = (self.words[self._declaration_start(at) : at] for at in self.scopes[1:])
        return any("namespace" not in head and head[-2:-1] != ["extern"] for head in heads)

    def _declaration_start(self, at: int) -> int:
        words = self.words
        while at and words[at - 1] not in (";", "{", "}", ":"):
            at = words.partner(at - 1) if words[at - 1] in (")", "]") else at - 1
        return at

    def _declared_name(self, declarator: range) -> int:
        words, names = self.words, list[int]()
        for at in words.outermost(declarator.start):
            if at >= declarator.stop:
                break
            if words[at] == "{":
                names.clear()
            elif words[at].isidentifier() and words[at] not in _ATTRIBUTES:
                names.append(at)
        if not names:
            token = self.tokens[declarator.start]
            raise BuildError(
                f"{token.file}:{token.line}: the emulation lacks __shared__ variables with no name"
            )
        return names[-1]

    def _return(self, at: int) -> None:
        """One that may end a thread early, unlike one that gives a function's result."""
        if self.words[at + 1] == ";" or self.kernel_body in self.scopes:
            self.written[at] = "{ ::cudaemu::returns(); return"
            self.written[self.words.find(at, ";")] += " }"

    def _noinline(self, at: int) -> None:
        if self.words[at - 1] not in ("(", ",", "::"):
            self._erase([at])

    def _asm(self, at: int) -> None:
        words = self.words
        opening = words.find(at, "(")
        closing = words.partner(opening)
        code = words[opening + 1 : words.find(opening + 1, ":", "::", ")")]
        self._erase(range(at, closing + 1))
        # With no instruction it only restrains the compiler.
        if re.search(r'[^"\s]', "".join(code)):
            self.written[at] = "::cudaemu_inline_ptx()"
