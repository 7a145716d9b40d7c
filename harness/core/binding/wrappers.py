"""Finding the models that a function holds, behind partials, methods, closures and global names."""

import dis
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from gradconform.core.binding import frames
from gradconform.core.binding.door import guarded
from gradconform.core.binding.tree import ATOMS, attributes, expand, leaves_of
from gradconform.core.protocols.backend import Backend, Node

MOST_LEVELS = 12  # of wrappers and containers around a model
LARGEST_CONTAINER = 256  # entries; a larger one holds data and not layers

Replacements = Mapping[int, Any]  # by the id of the model that each replaces
Builder = Callable[[Replacements], Any]


class Wrapped:
    """A function with the models in it. A model is a container of the framework's that is called, or has a method."""

    def __init__(
        self,
        fn: Callable[..., Any],
        backend: Backend,
        wanted: Callable[[Any], bool],
        *,
        opens: bool,
        variables: Collection[int] = (),
    ) -> None:
        """Unless it `opens` wrappers, the only model is the function itself, or the owner of a method.

        The arrays whose ids are among `variables` count as models too.
        """
        self._variables = variables
        self.models: dict[int, tuple[str, Any]] = {}  # by id, each with the name that it was found under
        self.others: list[tuple[str, Any]] = []  # the arrays that the function holds outside those
        self._fn, self._backend, self._wanted = fn, backend, wanted
        self._seen: dict[int, tuple[Any, Builder | None]] = {}
        direct = owner(fn)
        is_model = guarded(backend.expand, direct) and (not opens or leaves_of(direct, "", backend, wanted))
        if is_model:
            self.models[id(direct)] = "", direct
            self._build: Builder | None = lambda new: rebound(fn, new.get(id(direct), direct))
        else:
            self._build = self._walk(fn, "", 0, is_called=True) if opens else None

    def holding(self, new: Replacements) -> Callable[..., Any]:
        """The function around these models. Whatever leads to none of them is the user's own object."""
        return self._build(new) if self._build else self._fn

    def _walk(self, value: Any, name: str, level: int, *, is_called: bool = False) -> Builder | None:
        if self._backend.is_variable(value) or id(value) in self._variables:
            self.models.setdefault(id(value), (name or "variable", value))
            return lambda new: new.get(id(value), value)
        if self._backend.owns(value):
            self.others.append((name, value))
        elif not (isinstance(value, ATOMS) or level > MOST_LEVELS or id(value) in self._seen):
            self._seen[id(value)] = value, None
            self._seen[id(value)] = value, self._open(value, name, level, is_called or callable(value))
        return self._seen.get(id(value), (None, None))[1]

    def _open(self, value: Any, name: str, level: int, is_called: bool) -> Builder | None:
        is_model = is_called and not isinstance(value, partial | FunctionType) and guarded(self._backend.expand, value)
        if is_model and not all(leaf.fixed for leaf in leaves_of(value, "", self._backend, self._wanted)):
            self.models[id(value)] = name or "model", value
            return lambda new: new.get(id(value), value)
        if (node := guarded(self._parts, value)) is None:
            return None
        builders = [
            self._walk(child, _name(name, label), level + 1, is_called=isinstance(value, MethodType))
            for label, child in zip(node.labels, node.children, strict=True)
        ]

        is_compiled = guarded(self._backend.uncompiled, value) is not value  # It would miss a change made in place.

        def build(new: Replacements) -> Any:
            children = [one(new) if one else child for one, child in zip(builders, node.children, strict=True)]
            is_same = all(child is old for child, old in zip(children, node.children, strict=True))
            return value if is_same and not is_compiled else node.rebuild(children)

        return build if any(builders) else None

    def _parts(self, value: Any) -> Node | None:
        if isinstance(value, partial):
            return _partial_parts(value)
        if isinstance(value, MethodType):
            return Node(["", ""], [value.__func__, value.__self__], lambda parts: MethodType(*parts))
        if isinstance(value, FunctionType):
            return _function_parts(value)
        if (inner := self._backend.uncompiled(value)) is not value:
            return Node([""], [inner], lambda parts: parts[0])
        if type(value) in (list, tuple, dict):
            return expand(value) if len(value) <= LARGEST_CONTAINER else None
        file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
        is_users = _is_users(file) if file else type(value).__module__ not in sys.builtin_module_names
        return attributes(value, list(vars(value))) if is_users and hasattr(value, "__dict__") else None


def owner(fn: Callable[..., Any]) -> Any:
    """The object behind a method, or else the function itself. Either may be a model."""
    return fn.__self__ if inspect.ismethod(fn) else fn


def rebound(fn: Callable[..., Any], model: Any) -> Callable[..., Any]:
    """`fn` with another model in the place of its owner."""
    if model is owner(fn):
        return fn
    return fn.__func__.__get__(model) if inspect.ismethod(fn) else model


def _name(outer: str, label: str) -> str:
    """A variable starts a new name, and an item or an attribute adds to one."""
    return label if label.isidentifier() else (outer + label).lstrip(".")


def _is_users(file: str) -> bool:
    return frames.owner(file) is frames.Owner.USER


def _partial_parts(value: "partial[Any]") -> Node:
    count = 1 + len(value.args)
    kind: Any = type(value)

    def rebuild(parts: list[Any]) -> Any:
        return kind(*parts[:count], **dict(zip(value.keywords, parts[count:], strict=True)))

    labels = ["", *(f".args[{i}]" for i in range(len(value.args))), *value.keywords]
    return Node(labels, [value.func, *value.args, *value.keywords.values()], rebuild)


def _function_parts(fn: FunctionType) -> Node:
    """Its closure, and in the user's own code its defaults and the global names that it reads."""
    code, is_users = fn.__code__, _is_users(fn.__code__.co_filename)
    cells = dict(zip(code.co_freevars, fn.__closure__ or (), strict=True))
    free = {name: cell.cell_contents for name, cell in cells.items() if cell != CellType()}
    uses = list(_global_uses(code)) if is_users else []
    read = {name: fn.__globals__[name] for _, name in uses if name in fn.__globals__}
    defaults = (fn.__defaults__ or ()) if is_users else ()

    def rebuild(parts: list[Any]) -> FunctionType:
        new_free, new_read = (dict(zip(old, parts[at:], strict=False)) for old, at in ((free, 0), (read, len(free))))
        closure = tuple(
            cell if new_free.get(name) is free.get(name) else CellType(new_free[name]) for name, cell in cells.items()
        )
        changed = {name: value for name, value in new_read.items() if value is not read[name]}
        # Assignments to a copy of the globals would be lost.
        may_copy = changed and all(operation != "STORE_GLOBAL" for operation, _ in uses)
        names = fn.__globals__ | changed if may_copy else fn.__globals__
        other = FunctionType(
            code, names, fn.__name__, tuple(parts[len(free) + len(read) :]) or fn.__defaults__, closure
        )
        other.__kwdefaults__ = fn.__kwdefaults__
        vars(other).update(vars(fn))
        return other

    with_default = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
    return Node([*free, *read, *with_default], [*free.values(), *read.values(), *defaults], rebuild)


def _global_uses(code: CodeType) -> Iterator[tuple[str, str]]:
    yield from ((one.opname, one.argval) for one in dis.get_instructions(code) if one.opname.endswith("_GLOBAL"))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_uses(inner)
