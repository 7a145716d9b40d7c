"""Finding the arrays in nested arguments and outputs, and putting others in their place."""

import copy
import dataclasses
import inspect
import json
from collections import deque
from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.contract.errors import UsageError
from gradconform.core.protocols.backend import Backend, Node

MAX_DEPTH = 100  # far beyond any model, and well inside Python's recursion limit
MOST_OBJECT_LEVELS = 4  # A transformed mixture of distributions nests this deep. Beyond lie loggers and caches.
MOST_ITEMS = 10_000  # A larger container holds data, and is not searched for settings or inside an object.
ATOMS = (str, bytes, int, float, complex, type(None), type, np.ndarray, np.generic)
MUTABLE = (dict, list, set, deque, bytearray, SimpleNamespace)

Builder = Callable[[], Any]
Wanted = Callable[[Any], bool]


class Leaf(NamedTuple):
    path: str
    value: Any
    fixed: bool = False  # its container says that it is not differentiated
    in_model: bool = False


Change = Callable[[Leaf, Any], Any]  # takes what a call would get for the leaf, and returns what it gets instead


class _Place(NamedTuple):
    path: str = ""
    fixed: bool = False
    in_model: bool = False
    ancestors: tuple[int, ...] = ()
    object_levels: int = 0  # how many ordinary objects it lies in, within its model if it has one


class Tree:
    """The wanted leaves of a value. Each build has mutable containers of its own, and shares everything else."""

    def __init__(
        self, root: Node, backend: Backend, wanted: Wanted, in_objects: Wanted | None = None, *, is_output: bool = False
    ) -> None:
        """Ordinary objects are opened only if `in_objects` says which of their attributes are wanted."""
        self.leaves: list[Leaf] = []
        self.holders: list[Any] = []  # the attributes of the objects that were opened, and the containers in those
        self.constants: list[Leaf] = []  # the other arrays, and the Python floats
        self._backend, self._wanted, self._in_objects = backend, wanted, in_objects
        self._expand = backend.expand_output if is_output else backend.expand
        self._restores: list[Callable[[], None]] = []
        self._shared: dict[int, Any] = {}  # by id, the containers whose second mention is served by the first
        self._held: dict[int, int] = {}  # by id, the positions of the leaves in containers that are altered in place
        self._values: list[Any] = []
        self._copies: dict[int, Any] = {}
        self._change: Change | None = None
        self._children = root.children
        self._build = self._walk_node(root, _Place())

    @property
    def in_place(self) -> bool:
        """Whether building alters a container of the user's, until `restore` is called."""
        return bool(self._restores)

    def build(self, values: Any, change: Change | None = None) -> Any:
        """The root's children with these leaves in place of their own, and with the change made to the constants."""
        self._values, self._change = list(values), change
        try:
            return self._build() if self._build else list(self._children)
        finally:
            self._values, self._copies, self._change = [], {}, None

    def restore(self) -> None:
        for restore in reversed(self._restores):
            restore()

    def _walk(self, value: Any, place: _Place, *, has_settings: bool) -> Builder | None:
        backend, key = self._backend, id(value)
        is_sparse = backend.owns(value) and backend.is_sparse(value)
        if not is_sparse:
            wanted = self._in_objects if place.object_levels and self._in_objects else self._wanted
            if wanted(value):
                self.leaves.append(Leaf(backend.plain_path(place.path), value, place.fixed, place.in_model))
                return partial(self._leaf, len(self.leaves) - 1)
            if backend.owns(value) or isinstance(value, np.ndarray) or (has_settings and type(value) is float):
                return None if place.object_levels else self._constant(Leaf(place.path, value, True, place.in_model))
        if isinstance(value, ATOMS) or key in place.ancestors:
            return None
        if key in self._shared:
            return None if place.object_levels else lambda: self._copies.get(key, value)
        if len(place.ancestors) > MAX_DEPTH:
            raise UsageError(f"{place.path:.40}... is nested more than {MAX_DEPTH} deep")
        return self._walk_container(value, place._replace(ancestors=(*place.ancestors, key)))

    def _walk_container(self, value: Any, place: _Place) -> Builder | None:
        key, count = id(value), len(self.leaves)
        is_copied = not place.object_levels and _is_mutable(value)
        if node := guarded(self._expand, value):
            place = place._replace(in_model=place.in_model or callable(value) or bool(node.restore), object_levels=0)
            if node.restore:
                self._shared[key] = value
                self._restores.append(node.restore)
                return self._walk_node(node, place, value)
        elif not place.object_levels or _is_plain(value):
            node = expand(value)
        if node is None and not is_copied and self._in_objects and place.object_levels < MOST_OBJECT_LEVELS:
            node, place = _object_node(value), place._replace(object_levels=place.object_levels + 1)
            self.holders += [own] if not inspect.ismodule(value) and (own := _own_attributes(value)) is not None else []
        elif place.object_levels and type(value) in (dict, list):
            self.holders.append(value)
        build = self._walk_node(node, place, value) if node else None
        if len(self.leaves) > count or not (build or is_copied or place.object_levels):
            return build
        self._shared[key] = value

        def copied() -> Any:
            built = build() if build else value
            self._copies[key] = copy.copy(value) if built is value and is_copied else built
            return self._copies[key]

        return copied if build or is_copied else None

    def _walk_node(self, node: Node, place: _Place, original: Any = None) -> Builder | None:
        def walk(label: str, child: Any) -> Builder | None:
            if node.restore and (position := self._held.get(id(child))) is not None:
                return partial(self._leaf, position)  # Two modules share it, and it stays one array.
            inner = place._replace(path=(place.path + label).lstrip("."), fixed=place.fixed or label in node.fixed)
            count = len(self.leaves)
            build = self._walk(child, inner, has_settings=len(node.children) <= MOST_ITEMS)
            if node.restore and len(self.leaves) > count and self.leaves[-1].value is child:
                self._held[id(child)] = count
            return build

        before = len(self.leaves)
        parts = [(child, walk(label, child)) for label, child in zip(node.labels, node.children, strict=True)]
        may_stay = original is not None and not node.restore and len(self.leaves) == before

        def build() -> Any:
            children = [one() if one else child for child, one in parts]
            is_same = may_stay and all(new is old for new, (old, _) in zip(children, parts, strict=True))
            return original if is_same else node.rebuild(children)

        return build if any(one for _, one in parts) else None

    def _leaf(self, position: int) -> Any:
        return self._values[position]

    def _constant(self, leaf: Leaf) -> Builder:
        self.constants.append(leaf)
        stand_in = self._backend.expendable(leaf.value) if self._backend.owns(leaf.value) else None

        def build() -> Any:
            value = stand_in() if stand_in else leaf.value
            return self._change(leaf, value) if self._change else value

        return build


def leaves_of(value: Any, name: str, backend: Backend, wanted: Wanted) -> list[Leaf]:
    """The wanted leaves of a value, with paths that start at `name`."""
    return Tree(Node([name], [value], list), backend, wanted).leaves


def within(path: str, prefix: str) -> bool:
    return path == prefix or path.startswith((f"{prefix}.", f"{prefix}["))


def _is_mutable(value: Any) -> bool:
    parameters = getattr(type(value), "__dataclass_params__", None)
    return isinstance(value, MUTABLE) or (parameters is not None and not parameters.frozen)


def _is_plain(value: Any) -> bool:
    """Whether it can be opened quickly, and without running code that may load something."""
    return len(value) <= MOST_ITEMS if isinstance(value, dict | list | tuple) else not isinstance(value, Mapping)


def _own_attributes(value: Any) -> dict[str, Any] | None:
    own: Any = inspect.getattr_static(value, "__dict__", None) is not None and guarded(vars, value)
    return own if type(own) is dict else None


def _object_node(value: Any) -> Node | None:
    if inspect.isroutine(value) or inspect.ismodule(value):
        return None
    kinds = type(value).__mro__ if "__slots__" in dir(type(value)) else ()
    slots = [name for kind in kinds for name, one in vars(kind).items() if inspect.ismemberdescriptor(one)]
    names = [*(_own_attributes(value) or ()), *(name for name in slots if hasattr(value, name))]
    return guarded(attributes, value, names) if names else None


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
    if isinstance(value, deque):
        return Node([f"[{i}]" for i in range(len(value))], list(value), partial(deque, maxlen=value.maxlen))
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
