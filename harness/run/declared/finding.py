"""Finding every case of a module, and giving each an id of its own."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any

from gradconform.core.contract.case import Case
from gradconform.run.declared.marks import Mark, marks_in, marks_on, unwrap_marks
from gradconform.run.declared.recording import rebound_variables, recorded

MAX_DEPTH = 8  # of containers and classes within one another; a case that lies deeper is found as one without a name
PLAIN_DATA = frozenset({int, float, complex, str, bytes, bool, type(None)})
SUITES_PACKAGE = "gradconform.cases"


@dataclass(frozen=True, kw_only=True)
class Declared:
    """A case, and its place in a module."""

    case: Case
    path: tuple[str, ...]  # a name in the module, then attributes, keys and positions
    classes: tuple[type, ...] = ()  # those that the path starts with
    marks: tuple[Mark, ...] = ()  # on the case itself, the nearest first
    is_method: bool = False  # whether the builder takes an instance of the last class
    is_shallow: bool = False  # whether a name holds it directly, or in a flat list
    rebound: str = ""  # a variable that the builder reads, and that the loop around it has changed


def declared_in(namespace: Mapping[str, Any]) -> list[Declared]:
    """The cases that a module holds, however nested, and those that it declared and then lost the name of."""
    if not Case.any_exists:
        return []
    seen: set[int] = set()
    places = [one for name, value in list(namespace.items()) for one in _walk(value, (name,), (), seen)]
    chosen: dict[object, Declared] = {}
    for one in sorted(places, key=lambda one: (not one.is_shallow, bool(one.classes))):
        if one.case not in chosen:  # an inherited case is one case for each class
            chosen.setdefault((one.case, one.classes[-1]) if one.classes else one.case, one)
    held = {one.case for one in chosen.values()}
    found = [*chosen.values(), *_nameless([case for case in recorded(namespace) if case not in held], namespace)]
    found = [one for one in found if one.is_shallow or not _is_builtin(one.case)]
    rebound, order = rebound_variables(namespace), {name: position for position, name in enumerate(namespace)}
    named = [
        replace(
            one,
            case=one.case if one.case.id == name else replace(one.case, id=name),
            marks=(*marks_on(one.case.build), *one.marks),
            rebound=rebound.get(one.case, ""),
        )
        for one, name in zip(found, _ids(found), strict=True)
    ]
    return sorted(named, key=lambda one: (order[one.path[0]], one.is_shallow))


def inherited_marks(declared: Declared, namespace: Mapping[str, Any]) -> list[Mark]:
    """The marks of the classes and the module that hold a case, the nearest first."""
    holders = [*(vars(base) for owner in reversed(declared.classes) for base in owner.__mro__), namespace]
    return [mark for holder in holders for mark in marks_in(holder.get("pytestmark", ()))]


def _is_builtin(case: Case) -> bool:
    """Whether it is from a suite. A module that keeps those in a table looks them up, and has not declared them."""
    builder = case.build.func if isinstance(case.build, partial) else case.build
    return str(getattr(builder, "__module__", "")).startswith(f"{SUITES_PACKAGE}.")


def _walk(value: Any, path: tuple[str, ...], classes: tuple[type, ...], seen: set[int]) -> Iterator[Declared]:
    """Only types are looked at, since a lazy proxy would come to life at the touch of an attribute."""
    value, marks = unwrap_marks(value)
    is_static = type(value) in (staticmethod, classmethod)
    if is_static:
        value, inner_marks = unwrap_marks(value.__func__)
        marks = inner_marks + marks
    if issubclass(type(value), Case):
        code = getattr(value.build, "__code__", None)
        takes_self = code is not None and code.co_varnames[: min(code.co_argcount, 1)] in (("self",), ("cls",))
        is_method = takes_self and len(path) == len(classes) + 1 > 1
        shallow = len(path) == 1
        yield Declared(
            case=value, path=path, classes=classes, marks=tuple(marks), is_method=is_method, is_shallow=shallow
        )
        return
    is_flat_list = len(path) == 1 and type(value) in (list, tuple)
    if len(path) > MAX_DEPTH or path[0].startswith("__") or (id(value) in seen and not is_flat_list):
        return
    if members := _members(value):
        seen.add(id(value))
    if issubclass(type(value), type) and len(path) == len(classes) + 1:
        classes = (*classes, value)
    for key, member in members:
        for one in _walk(member, (*path, str(key)), classes, seen):
            yield replace(one, is_shallow=True) if is_flat_list and len(one.path) == 2 else one


def _members(value: Any) -> list[tuple[str | int, Any]]:
    kind = type(value)
    if issubclass(kind, list | tuple):
        items = list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value)
        return [(at, member) for at, member in enumerate(items) if type(member) not in PLAIN_DATA]
    if kind is SimpleNamespace or issubclass(kind, dict):
        pairs = dict.items(vars(value) if kind is SimpleNamespace else value)
        return [(key if type(key) in (str, int) else at, member) for at, (key, member) in enumerate(pairs)]
    if issubclass(kind, type) and (value.__name__.startswith("Test") or not type.__subclasses__(value)):
        attributes = {name: member for base in reversed(value.__mro__[:-1]) for name, member in vars(base).items()}
        return [(name, member) for name, member in attributes.items() if not str(name).startswith("__")]
    return []


def _nameless(cases: list[Case], namespace: Mapping[str, Any]) -> Iterator[Declared]:
    """Each is listed under its builder's name if the module still has that, and otherwise under the last name."""
    last = next((name for name in reversed(list(namespace)) if not name.startswith("__")), "__name__")
    for case in cases:
        name = case.id.partition("/")[2]
        yield Declared(case=case, path=(name if name in namespace else last, ""))


def _ids(found: list[Declared]) -> Iterator[str]:
    """A case is called after its builder where that is enough, and otherwise after its place."""
    shallow_uses = Counter(one.case.id for one in found if one.is_shallow)
    uses = Counter(one.case.id for one in found)
    numbers = {name: count() for name in uses}
    taken: set[str] = set()
    for one in found:
        own = one.case.id
        is_nameless = one.path[1:] == ("",)
        if (one.is_shallow and shallow_uses[own] == 1) or (is_nameless and uses[own] == 1):
            name = own
        elif is_nameless:
            name = f"{own}/{next(numbers[own])}"
        else:
            name = "/".join([own.partition("/")[0], *one.path])
        while name in taken:
            name = f"{own}/{next(numbers[own])}"
        taken.add(name)
        yield name
