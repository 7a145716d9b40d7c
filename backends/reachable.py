"""Everything that a function can be seen to reach: through its closure, the global names that it reads, and objects."""

import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from gradconform.core.binding.frames import Owner, owner
from gradconform.core.protocols.backend import Backend

ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None)})
LARGEST_CONTAINER = 10_000  # entries; a larger one holds data, and not state
MOST_OBJECTS = 200_000  # about ten times what a model of a thousand layers is made of
# Of a library's objects within one another. A trainer keeps its model two deep, and beyond lie loggers and caches.
MOST_LIBRARY_LEVELS = 4

Items = dict[Any, Any]


class Holder(NamedTuple):
    """Variables, attributes or items, which can be read and set as a whole."""

    read: Callable[[], Items]
    write: Callable[[Items], None]


class Found(NamedTuple):
    value: Any
    name: str  # of the variable through which it is reached
    in_model: bool  # whether it is a model, or a model keeps it directly or in plain containers
    library_levels: int = 0  # how many of a library's objects lie between it and the user's code or a model


@dataclass
class Reach:
    """What was found. Only types and `__dict__` are looked at, so that no property or lazy proxy is run."""

    objects: list[Found] = field(default_factory=list)
    holders: list[tuple[Found, Holder]] = field(default_factory=list)


def reach(roots: Iterable[Any], backend: Backend, leave: Collection[int] = ()) -> Reach:
    """What the roots lead to, the nearest first. The objects whose ids are in `leave` are neither listed nor opened."""
    reached, names = Reach(), set[str]()
    seen: dict[int, bool] = dict.fromkeys(leave, True)
    waiting = deque(Found(root, "", False) for root in roots)
    while waiting and len(seen) < MOST_OBJECTS:
        found = waiting.popleft()
        value = found.value
        is_model = not is_proxy(value) and backend.is_model(value)
        found = found._replace(in_model=is_model or (found.in_model and _is_plain(value, backend)))
        if id(value) in seen and seen[id(value)] >= found.in_model:  # A model's own things count as its own.
            continue
        seen[id(value)] = found.in_model
        reached.objects.append(found)
        if is_array(value, backend) and not is_model:
            # Its copies share its attributes, such as a buffer that a fused kernel adds gradients to.
            if type(backend).dressed is not Backend.dressed and (attributes := _attributes(value)) is not None:
                reached.holders.append((found._replace(in_model=True), _mapping(attributes)))
                waiting.extend(found._replace(value=item) for item in attributes.values() if is_array(item, backend))
            continue
        is_plain = _is_plain(value, backend)
        levels = 0 if is_model or (not is_plain and _is_users(value)) else found.library_levels + (not is_plain)
        if levels > MOST_LIBRARY_LEVELS or (is_proxy(value) and not issubclass(type(value), ModuleType)):
            continue
        holders = list(_holders(value, names))
        reached.holders += [(found._replace(library_levels=levels), holder) for holder in holders]
        children = [*(item for holder in holders for item in holder.read().items()), *_fixed_parts(value)]
        for key, child in children:
            if type(child) not in ATOMS:
                is_variable = type(key) is str and (type(value) is FunctionType or not found.name)
                waiting.append(Found(child, key if is_variable else found.name, found.in_model, levels))
    return reached


def is_array(value: Any, backend: Backend) -> bool:
    """Whether it is an array of NumPy's or of the backend's."""
    return issubclass(type(value), np.ndarray) or (not is_proxy(value) and backend.owns(value))


def is_proxy(value: Any) -> bool:
    """Whether `isinstance` would run code of the object's own, as it does for a lazy proxy."""
    kind: type = type(value)
    return _is_proxy_type(kind)


@lru_cache
def _is_proxy_type(kind: type) -> bool:
    return any("__class__" in vars(base) for base in kind.__mro__[:-1]) or issubclass(kind, ModuleType)


def _is_plain(value: Any, backend: Backend) -> bool:
    return issubclass(type(value), dict | list | tuple | set) or is_array(value, backend)


def _is_users(value: Any) -> bool:
    """Whether the function, the module, the class or the object's class is the user's own."""
    if type(value) is FunctionType:
        return owner(value.__code__.co_filename) is Owner.USER
    kind = value if issubclass(type(value), type) else type(value)
    module = value if issubclass(kind, ModuleType) else sys.modules.get(str(vars(kind).get("__module__")))
    file = (_attributes(module) or {}).get("__file__")
    return owner(file) is Owner.USER if isinstance(file, str) else vars(kind).get("__module__") == "__main__"


def _holders(value: Any, names: set[str]) -> Iterator[Holder]:
    """`names` gathers those that the user's code mentions, which are all that it can take from a module."""
    kind = type(value)
    if kind is FunctionType:
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        yield _descriptors({name: (type(cell).cell_contents, cell) for name, cell in cells.items()})
        if _is_users(value):
            names |= (own := set(_names_in(value.__code__)))
            yield _some_of(value.__globals__, own)
    elif issubclass(kind, ModuleType):
        yield from [_some_of(_attributes(value) or {}, set(names))] if _is_users(value) else ()
        return
    elif issubclass(kind, type):
        yield from [_class_attributes(value)] if _is_users(value) else ()
        return
    elif issubclass(kind, dict) and dict.__len__(value) <= LARGEST_CONTAINER:
        yield _mapping(value)
    elif issubclass(kind, list) and list.__len__(value) <= LARGEST_CONTAINER:
        yield Holder(lambda: dict(enumerate(list.copy(value))), partial(_refill, value))
    elif kind is set and len(value) <= LARGEST_CONTAINER:
        yield Holder(lambda: {id(item): item for item in value}, partial(_refill, value))
    if (attributes := _attributes(value)) is not None:
        yield _mapping(attributes)
    owners = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    slots = {name: (one, value) for own in owners for name, one in own.items() if type(one) is MemberDescriptorType}
    yield from [_descriptors(slots)] if slots else ()


def _fixed_parts(value: Any) -> list[tuple[Any, Any]]:
    """What it leads to in ways that a call does not change."""
    kind, parts = type(value), list[Any]()
    if kind is FunctionType:
        imported = map(sys.modules.get, _names_in(value.__code__)) if _is_users(value) else ()
        parts = [value.__defaults__, value.__kwdefaults__, *imported]
    elif kind is MethodType:
        parts = [value.__func__, value.__self__]
    elif kind in (staticmethod, classmethod):
        parts = [value.__func__]
    elif issubclass(kind, partial):
        parts = [value.func, value.args, value.keywords]
    elif issubclass(kind, tuple) and tuple.__len__(value) <= LARGEST_CONTAINER:
        parts = list(tuple.__iter__(value))
    elif _is_users(value) and not issubclass(kind, ModuleType):
        parts = list(value.__bases__) if issubclass(kind, type) else [kind]
    return [(None, part) for part in parts]


def _attributes(value: Any) -> Items | None:
    with suppress(AttributeError, TypeError):
        if type(attributes := object.__getattribute__(value, "__dict__")) is dict:
            return attributes
    return None


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _mapping(mapping: Any) -> Holder:
    base = OrderedDict if issubclass(type(mapping), OrderedDict) else dict

    def write(items: Items) -> None:
        base.clear(mapping)
        for key, item in items.items():
            base.__setitem__(mapping, key, item)

    return Holder(lambda: dict(base.items(mapping)), write)


def _some_of(namespace: Items, names: set[str]) -> Holder:
    def write(items: Items) -> None:
        namespace.update(items)
        for name in (names & namespace.keys()) - items.keys():
            del namespace[name]

    return Holder(lambda: {name: namespace[name] for name in names if name in namespace}, write)


def _class_attributes(kind: type) -> Holder:
    def read() -> Items:
        return {name: item for name, item in vars(kind).items() if name == "__call__" or not name.startswith("__")}

    def write(items: Items) -> None:
        for name, item in items.items():
            type.__setattr__(kind, name, item)
        for name in read().keys() - items.keys():
            type.__delattr__(kind, name)

    return Holder(read, write)


def _descriptors(places: Mapping[str, tuple[Any, Any]]) -> Holder:
    """Cells or slots, each with the descriptor that reads it. One that is empty is left out."""

    def read() -> Items:
        items = {}
        for name, (descriptor, holder) in places.items():
            with suppress(AttributeError, ValueError):
                items[name] = descriptor.__get__(holder)
        return items

    def write(items: Items) -> None:
        for name, item in items.items():
            places[name][0].__set__(places[name][1], item)
        for name in read().keys() - items.keys():
            places[name][0].__delete__(places[name][1])

    return Holder(read, write)


def _refill(container: Any, items: Items) -> None:
    if type(container) is set:
        container.clear()
        container.update(items.values())
    else:
        list.__setitem__(container, slice(None), items.values())
