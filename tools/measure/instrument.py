"""Rewrites Python so that it counts its statements, conditions, loops and calls.

As in gcov, each operand of `and` and `or` is a condition of its own. A condition has two branches,
true and then false, and so has a `for`: another iteration, and then the end.
"""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opconform.report.coverage.model import Coverage, Function

COUNT, BRANCH = "__count__", "__branch__"


class Site(NamedTuple):
    """What one counter counts: a line, or else one of its branches, or a function's calls."""

    path: str
    line: int
    is_branch: bool = False
    function: Function | None = None


def instrument(root: Path) -> tuple[dict[str, ast.Module], list[Site]]:
    """Each file under `root`, with calls to COUNT and BRANCH that take an index into the sites."""
    trees: dict[str, ast.Module] = {}
    sites: list[Site] = []
    for path in sorted(root.rglob("*.py")):
        tree = ast.parse(path.read_bytes(), path)
        trees[str(path)] = ast.fix_missing_locations(_Instrumenter(str(path), sites).visit(tree))
    return trees, sites


def tally(sites: list[Site], counts: Mapping[int, int]) -> Coverage:
    coverage = Coverage()
    for index, count in counts.items():
        site = sites[index]
        file = coverage.files[site.path]
        if site.function:
            file.functions[site.function] += count
        elif site.is_branch:
            file.lines[site.line].branches[(index,)] += count
        else:
            file.lines[site.line].count += count
    return coverage


def nothing_run(root: Path) -> Coverage:
    """Every line, branch and function of the Python under `root`, with a count of 0."""
    sites = instrument(root)[1]
    return tally(sites, dict.fromkeys(range(len(sites)), 0))


def _is_inert(node: ast.AST) -> bool:
    """A docstring, `...` or declaration, or a future import, which nothing may come before."""
    if isinstance(node, ast.Global | ast.Nonlocal):
        return True
    if isinstance(node, ast.ImportFrom):
        return node.module == "__future__"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, path: str, sites: list[Site]) -> None:
        self.path, self.sites = path, sites
        self.line = 0  # of the innermost statement
        self.scope: list[str] = []

    def _call(self, name: str, sites: list[Site], *more: ast.expr) -> ast.Call:
        self.sites += sites
        index = ast.Constant(len(self.sites) - len(sites))
        return ast.Call(ast.Name(name, ast.Load()), [index, *more], [])

    def _count(self, at: ast.AST, site: Site) -> ast.stmt:
        return ast.copy_location(ast.Expr(self._call(COUNT, [site])), at)

    def _condition(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.BoolOp():
                node.values = [self._condition(value) for value in node.values]
            case ast.UnaryOp(op=ast.Not()):
                node.operand = self._condition(node.operand)
            case ast.Constant():
                pass
            case _:
                return self._call(BRANCH, [Site(self.path, self.line, True)] * 2, self.visit(node))
        return node

    def visit(self, node: ast.AST) -> Any:
        if _is_inert(node):
            return node
        if not isinstance(node, ast.stmt):
            return super().visit(node)
        outer, self.line = self.line, node.lineno
        # In `if a: b` the line counts once, and the branch tells whether b ran.
        counts = [] if outer == self.line else [self._count(node, Site(self.path, self.line))]
        super().visit(node)
        self.line = outer
        return [*counts, node]

    def _visit_test(self, node: ast.If | ast.While | ast.IfExp) -> ast.AST:
        test, node.test = self._condition(node.test), ast.Constant(None)
        self.generic_visit(node)
        node.test = test
        return node

    visit_If = visit_While = visit_IfExp = _visit_test

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        """Where it gives a value, its last operand decides nothing."""
        node.values = [*map(self._condition, node.values[:-1]), self.visit(node.values[-1])]
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        node.iter, node.ifs = self.visit(node.iter), [self._condition(test) for test in node.ifs]
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        for arm in (node.body, node.orelse):
            arm.insert(0, self._count(node, Site(self.path, node.lineno, True)))
        return node

    def visit_ClassDef(self, node: ast.ClassDef | ast.FunctionDef) -> ast.AST:
        self.scope.append(node.name)
        self.generic_visit(node)
        self.scope.pop()
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.visit_ClassDef(node)
        if not all(map(_is_inert, node.body)):
            name = ".".join([*self.scope, node.name])
            function = Function(node.lineno, node.end_lineno or node.lineno, name)
            site = Site(self.path, node.lineno, function=function)
            node.body.insert(_is_inert(node.body[0]), self._count(node, site))
        return node
