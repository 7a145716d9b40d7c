"""Saying where a rule's code is, in a form that two interpreters can compare."""

import functools
import gc
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

DEPTH = 4  # autograd keeps a rule in a dict, in a closure, in a closure


def table(label: str, rules: Mapping[Any, Any]) -> dict[str, list[str]]:
    """The sources of each rule in a framework's table, under names such as "VJP of multiply"."""
    found: dict[str, list[str]] = {}
    for key, rule in list(rules.items()):
        name = key if isinstance(key, str) else getattr(key, "__name__", None) or getattr(key, "name", "")
        found.setdefault(f"{label}{name}", []).extend(sources(rule))
    return found


def functions(label: str, namespace: Any) -> dict[str, list[str]]:
    """The sources of a module's or class's functions, for an import that replaces one outright."""
    members = {name: inspect.getattr_static(namespace, name, None) for name in dir(namespace)}
    return {f"{label}.{name}": list(sources(member, 0)) for name, member in members.items() if callable(member)}


def sources(rule: Any, depth: int = DEPTH) -> Iterator[str]:
    """`file:LINE` of a function, and of those that it wraps."""
    parts: list[Any] = []
    if inspect.isfunction(rule):
        yield f"{rule.__code__.co_filename}:{rule.__code__.co_firstlineno}"
        parts = gc.get_referents(*rule.__closure__ or ())  # the cells' contents, without failing on an empty one
    elif isinstance(rule, functools.partial):
        parts = [rule.func, *rule.args]
    elif isinstance(rule, dict | tuple):
        parts = list(rule.values() if isinstance(rule, dict) else rule)
    for part in parts if depth else ():
        yield from sources(part, depth - 1)
