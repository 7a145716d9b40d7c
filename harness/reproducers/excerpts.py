"""The source of a function, with that of everything it uses from the built-in suites."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from gradconform.run.declared.finding import SUITES_PACKAGE


class _Plain(ast.NodeTransformer):
    """Drops annotations, which name gradconform's own types."""

    def visit_arg(self, node: ast.arg) -> ast.arg:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return node if node.value is None else ast.Assign([node.target], node.value, lineno=node.lineno)


def excerpt(function: Callable[..., Any]) -> str:
    """Top-level statements that define the function, without its decorators, in an order that runs."""
    return "\n\n\n".join(dict.fromkeys(_definition(function.__module__, function.__name__, set(), bare=True)))


def _definition(module: str, name: str, seen: set[tuple[str, str]], *, bare: bool = False) -> Iterator[str]:
    if (module, name) in seen:
        return
    seen.add((module, name))
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if name not in _bound(node):
            continue
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("gradconform"):
            if node.module and node.module.startswith(SUITES_PACKAGE):
                yield from _definition(node.module, name, seen)
            continue
        if bare and isinstance(node, ast.FunctionDef):
            node.decorator_list = []
        plain = _Plain().visit(node)
        for used in ast.walk(plain):
            if isinstance(used, ast.Name):
                yield from _definition(module, used.id, seen)
        yield ast.unparse(plain)


def _bound(node: ast.stmt) -> set[str]:
    """The names that a top-level statement defines."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
    return set()
