"""The changes, and where in a Python or CUDA source they fit."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import tree_sitter_cuda
import tree_sitter_python
from tree_sitter import Language, Node, Parser

# fmt: off
SWAPS = {
    "+": ["-"], "-": ["+"], "*": ["/"], "/": ["*"], "%": ["/"], "&": ["|"], "|": ["&"],
    "+=": ["-=", "="], "-=": ["+="], "*=": ["+="],
    "<": ["<=", ">"], "<=": ["<"], ">": [">=", "<"], ">=": [">"], "==": ["!="], "!=": ["=="],
    "is": ["is not"], "is not": ["is"], "in": ["not in"], "not in": ["in"],
}
_OPERATIONS = {
    "binary_operator", "comparison_operator", "augmented_assignment",
    "binary_expression", "assignment_expression",
}
# fmt: on
_FLIPS = {"True": "False", "False": "True", "true": "false", "false": "true"}
_DEFINITIONS = {"function_definition", "class_definition", "struct_specifier", "alias_declaration"}
EVERYWHERE = "top level"


@dataclass(frozen=True)
class Mutant:
    file: str
    line: int
    within: str
    """The outermost function, class or struct around it."""
    change: str
    """Its name in the file, which no change to another line alters."""
    source: str


def _text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def _walk(node: Node) -> Iterator[Node]:
    if node.type != "type":  # a Python annotation
        yield node
        for child in node.children:
            yield from _walk(child)


@functools.cache
def _parts(file: str, source: str) -> list[tuple[str, Node]]:
    """Each top-level statement, with the name that it defines."""
    grammar = tree_sitter_python if file.endswith(".py") else tree_sitter_cuda
    root = Parser(Language(grammar.language())).parse(source.encode()).root_node
    if root.has_error:
        broken = next(n for n in _walk(root) if n.is_error or n.is_missing)
        raise ValueError(f"cannot parse {file}, line {broken.start_point.row + 1}")
    return [(_name(part), part) for part in root.children]


def _name(part: Node) -> str:
    node = next((node for node in _walk(part) if node.type in _DEFINITIONS), None)
    if node is None:
        return EVERYWHERE
    while inner := node.child_by_field_name("name") or node.child_by_field_name("declarator"):
        node = inner
    return _text(node)


def _replacements(node: Node, python: bool) -> Iterator[tuple[Node, str]]:
    text, field = _text(node), node.child_by_field_name
    true, false = ("True", "False") if python else ("true", "false")
    if _text(field("operator")) in ("and", "or", "&&", "||"):
        yield from ((node, _text(field(side))) for side in ("left", "right"))
    elif node.type in _OPERATIONS:
        yield from ((sign, new) for sign in node.children for new in SWAPS.get(sign.type, ()))
    elif node.type in ("not_operator", "unary_operator", "unary_expression"):
        yield node, _text(field("argument"))
    elif node.type in ("integer", "number_literal") and (digits := re.fullmatch(r"(\d+)u?", text)):
        value = int(digits[1])
        yield from ((node, str(new)) for new in ([0, 2] if value == 1 else [value + 1]))
    elif node.type in ("true", "false"):
        yield node, _FLIPS[text]
    elif node.type == "conditional_expression":
        condition = field("condition") or node.named_children[1]
        yield from ((condition, constant) for constant in (true, false))
    elif node.type == "if_statement" and (test := field("condition")):
        yield test, true if python else f"({true})"  # removing the body is the other constant
    elif node.type == "call" and _text(field("function")) == "range":
        yield from ((node, f"{text}[{part}]") for part in ("1:", ":-1"))
    elif _removable(node):
        yield node, "pass" if python else ";"


def _removable(node: Node) -> bool:
    """Not a docstring, nor the first binding of a name, whose loss any call would show."""
    if node.type == "return_statement":
        return not node.named_children or _text(node.parent).startswith("if")
    if node.type != "expression_statement" or not node.named_children:
        return node.type == "raise_statement"
    inner = node.named_children[0]
    target = inner.child_by_field_name("left")
    if inner.type == "assignment" and target and target.type in ("identifier", "pattern_list"):
        scope = node
        while scope.parent and scope.type not in _DEFINITIONS:
            scope = scope.parent
        earlier = (n for n in _walk(scope) if n.end_byte <= node.start_byte)
        return _text(target).split(",")[0] in map(_text, earlier)
    return inner.type != "string"


def mutants(file: str, source: str) -> list[Mutant]:
    data, found, seen = source.encode(), [], Counter[str]()
    for within, part in _parts(file, source):
        for node in _walk(part):
            for old, new in _replacements(node, file.endswith(".py")):
                before, after = data[: old.start_byte].decode(), data[old.end_byte :].decode()
                left, right = before.rpartition("\n")[2], re.split(r"\n|  #|  //", after)[0]
                change = " ".join(f"{within}: {left}«{_text(old)} → {new}»{right}".split())
                seen[change] += 1
                change += f" ({seen[change]})" if seen[change] > 1 else ""
                line = old.start_point.row + 1
                found.append(Mutant(file, line, within, change, before + new + after))
    return found


def users(name: str, sources: Mapping[str, str]) -> set[str]:
    """The definition, and those that name it or name one that does."""
    mentions = [
        (within, {_text(node) for node in _walk(part) if node.type.endswith("identifier")})
        for file, source in sources.items()
        for within, part in _parts(file, source)
        if within != EVERYWHERE
    ]
    found = {name}
    while more := {within for within, named in mentions if named & found} - found:
        found |= more
    return found
