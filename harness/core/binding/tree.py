"""Finding the arrays in nested arguments and outputs, and putting others in their place."""

import copy
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.contract.errors import UsageError
from gradconform.core.protocols.backend import Backend, Node

MAX_DEPTH = 100  # far beyond any model, and well inside Python's recursion limit
ATOMS = (str, bytes, int, float, complex, type(None), type, np.ndarray, np.generic)

Builder = Callable[[Iterator[Any]], Any]


class Leaf(NamedTuple):
    path: str
    value: Any
    fixed: bool  # its container says that it is not differentiated


class Tree:
    """The wanted leaves of a value. A part that holds none is passed through as it is, unless a call may delete it."""

    def __init__(self, root: Node, backend: Backend, wanted: Callable[[Any], bool]) -> None:
        self.leaves: list[Leaf] = []
        self._backend, self._wanted = backend, wanted
        self._restores: list[Callable[[], None]] = []
        self._shared: dict[int, Any] = {}
        self._held: dict[int, int] = {}  # by id, the positions of the leaves in containers that are altered in place
        self._values: list[Any] = []
        self._build = self._walk_node(root, "", False, ())

    @property
    def in_place(self) -> bool:
        """Whether building alters a container of the user's, until `restore` is called."""
        return bool(self._restores)

    def build(self, values: Any) -> Any:
        """The value with these leaves in place of its own."""
        self._values = list(values)
        try:
            return self._build(iter(self._values)) if self._build else None
        finally:
            self._values = []

    def restore(self) -> None:
        for restore in reversed(self._restores):
            restore()

    def _walk(self, value: Any, path: str, fixed: bool, ancestors: tuple[int, ...]) -> Builder | None:
        is_array = self._backend.owns(value)
        is_sparse = is_array and self._backend.is_sparse(value)
        if not is_sparse and self._wanted(value):
            self.leaves.append(Leaf(self._backend.plain_path(path), value, fixed))
            return next
        if is_array and (stand_in := self._backend.expendable(value)):
            return lambda leaves: stand_in()
        if isinstance(value, ATOMS) or is_array != is_sparse or id(value) in ancestors or id(value) in self._shared:
            return None
        if len(ancestors) > MAX_DEPTH:
            raise UsageError(f"{path[:40]}... is nested more than {MAX_DEPTH} deep")
        node = guarded(self._backend.expand, value) or expand(value)
        if node is None:
            return None
        if node.restore:  # altered in place, so a second mention of it is served by the first
            self._shared[id(value)] = value
            self._restores.append(node.restore)
        return self._walk_node(node, path, fixed, (*ancestors, id(value)))

    def _walk_node(self, node: Node, path: str, fixed: bool, ancestors: tuple[int, ...]) -> Builder | None:
        def walk(label: str, child: Any) -> Builder | None:
            if node.restore and (position := self._held.get(id(child))) is not None:
                return lambda leaves: self._values[position]  # Two modules share it, and it stays one array.
            build = self._walk(child, (path + label).lstrip("."), fixed or label in node.fixed, ancestors)
            if node.restore and build is next:
                self._held[id(child)] = len(self.leaves) - 1
            return build

        parts = [(child, walk(label, child)) for label, child in zip(node.labels, node.children, strict=True)]
        if not any(build for _, build in parts):
            return None
        return lambda leaves: node.rebuild([build(leaves) if build else child for child, build in parts])


def leaves_of(value: Any, name: str, backend: Backend, wanted: Callable[[Any], bool]) -> list[Leaf]:
    """The wanted leaves of a value, with paths that start at `name`."""
    return Tree(Node([name], [value], list), backend, wanted).leaves


def expand(value: Any) -> Node | None:
    """One level of a container from the standard library."""
    if isinstance(value, Mapping):
        keys = list(value)
        labels = [f"[{json.dumps(key, ensure_ascii=False) if isinstance(key, str) else repr(key)}]" for key in keys]
        return Node(labels, list(value.values()), lambda new: _with_items(value, dict(zip(keys, new, strict=True))))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return Node([f".{name}" for name in value._fields], value, lambda new: type(value)(*new))
    if isinstance(value, list | tuple):
        return Node([f"[{i}]" for i in range(len(value))], value, type(value))
    if isinstance(value, SimpleNamespace):
        return attributes(value, list(vars(value)))
    if dataclasses.is_dataclass(value):
        return attributes(value, [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)])
    return None


def _with_items(mapping: Any, items: dict[Any, Any]) -> Any:
    if not isinstance(mapping, MutableMapping):
        return type(mapping)(items)
    if not isinstance(mapping, dict) and type(mapping).__module__ != "collections":
        mapping = copy.deepcopy(mapping)  # a shallow copy would share the storage that it wraps
    other = copy.copy(mapping)
    for key, item in items.items():
        other[key] = item
    return other


def attributes(value: Any, names: list[str]) -> Node:
    """An object as a container of these attributes."""

    def rebuild(children: list[Any]) -> Any:
        other = copy.copy(value)  # not through __init__, which may validate or derive fields
        for name, child in zip(names, children, strict=True):
            object.__setattr__(other, name, child)
        return other

    return Node([f".{name}" for name in names], [getattr(value, name) for name in names], rebuild)
