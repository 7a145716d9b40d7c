"""Finding a package's public functions and methods, and following their calls."""

import importlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from itertools import takewhile
from types import FunctionType, ModuleType
from typing import Any

from wrapt import register_post_import_hook

from gradconform.core.contract.errors import UsageError, summarise
from gradconform.run.loading import is_skip, loaded_namespaces
from gradconform.sweep import frameworks
from gradconform.sweep.call import Target
from gradconform.sweep.recording.stand_ins import After, Before, Function, StandIn, divert

# Takes what is called, the original function, and the call's positional and keyword arguments.
Listener = Callable[[Target, Function, Sequence[Any], Mapping[str, Any]], After | None]

ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "pow")
OPERATORS = {"__call__", "__neg__", *(f"__{side}{name}__" for name in ARITHMETIC for side in ("", "r"))}


class Wrapping:
    """Tells a listener of the calls to some packages. A module that is imported later is taken in then."""

    def __init__(self, packages: Sequence[str], listener: Listener) -> None:
        """Raises UsageError if a package cannot be imported."""
        self.listener = listener
        self.public: set[str] = set()  # the names of the functions, and of the methods where they first become public
        self._packages = packages
        self._classes: dict[type, Target] = {}  # the public ones
        self._followed: dict[int, Any] = {}  # by id, the functions and the stand-ins
        self._stand_ins: dict[int, StandIn] = {}  # by the id of what each stands for in the modules
        self._undo: list[Callable[[], None]] | None = []
        self._modules = [name for package in packages for name in _module_names(_import(package))]
        self._take_in()
        for name in self._modules:
            if name not in sys.modules:
                register_post_import_hook(lambda _: self._take_in(), name)

    @property
    def never_imported(self) -> list[str]:
        """The public modules whose functions are therefore unknown."""
        return [name for name in self._modules if self._is_public(name) and name not in sys.modules]

    def undo(self) -> None:
        steps, self._undo, self.listener = self._undo or [], None, lambda *_: None
        for step in steps:
            step()
        _rebind({id(one): one.__wrapped__ for one in self._stand_ins.values()})

    def _take_in(self) -> None:
        if self._undo is None:
            return
        aliases: dict[int, tuple[Any, list[Target]]] = {}
        for module in (name for name in self._modules if name in sys.modules and self._is_public(name)):
            for name, value in list(vars(sys.modules[module]).items()):
                if not name.startswith("_") and id(value) not in self._followed and self._home(value):
                    aliases.setdefault(id(value), (value, []))[1].append(Target(module, name))
        classes, count = list[type](), len(self._stand_ins)
        for value, targets in aliases.values():
            target = _usual_name(targets, self._home(value), getattr(value, "__name__", ""))
            if issubclass(type(value), type):
                self._followed[id(value)], self._classes[value] = value, target
                classes.append(value)
            elif (stand_in := self._function(target, value)) is not value:
                self._stand_ins[id(value)] = stand_in
        for kind in classes:
            self._take_in_class(kind)
        if len(self._stand_ins) > count:
            _rebind(self._stand_ins)

    def _take_in_class(self, kind: type) -> None:
        """Its bases may be private, and then what it inherits from them is its own."""
        for base in filter(self._home, kind.__mro__):
            for name, member in list(vars(base).items()):
                if not name.startswith("_") or name in OPERATORS:
                    self._take_in_member(self._classes.get(base, self._classes[kind]), base, name, member)

    def _take_in_member(self, owner: Target, base: type, name: str, member: Any) -> None:
        is_decorated, is_static = type(member) in (staticmethod, classmethod), type(member) is staticmethod
        function = member.__func__ if is_decorated else member
        is_new, target = id(function) not in self._followed, Target(owner.module, f"{owner.attribute}.{name}")
        if issubclass(type(function), type) or (is_new and not self._home(function)):
            return
        is_listed_elsewhere = not is_new and (is_static or base in self._classes)
        if not (is_listed_elsewhere or getattr(function, "__isabstractmethod__", False)):
            self.public.add(target.name)
        follow = self._function if is_static else partial(self._method, base)
        if is_new and (stand_in := follow(target, function)) is not function:
            type.__setattr__(base, name, type(member)(stand_in) if is_decorated else stand_in)
            self._to_undo(partial(type.__setattr__, base, name, member))

    def _function(self, target: Target, function: Function) -> Any:
        self.public.add(target.name)
        return self._follow(function, lambda args, kwargs: self.listener(target, function, args, kwargs), target)

    def _method(self, base: type, defined: Target, function: Function) -> Any:
        name = defined.attribute.rpartition(".")[2]
        targets: dict[type, Target | None] = {}

        def target_for(kind: type) -> Target | None:
            """None for a call through `super()`, which the instance would not repeat."""
            member = inspect.getattr_static(kind, name, None)
            public = next((self._classes[base] for base in kind.__mro__ if base in self._classes), None)
            is_reached = member is followed or getattr(member, "__func__", None) is followed
            return Target(public.module, f"{public.attribute}.{name}", True) if public and is_reached else None

        def before(args: Sequence[Any], kwargs: Mapping[str, Any]) -> After | None:
            first: Any = args[0] if args else None
            if (kind := first if issubclass(type(first), type) else type(first)) not in targets:
                targets[kind] = target_for(kind) if base in kind.__mro__ else defined  # It may be bound already.
            return (target := targets[kind]) and self.listener(target, function, args, kwargs)

        followed = self._follow(function, before, defined)
        return followed

    def _follow(self, function: Function, before: Before, target: Target) -> Any:
        """Returns the function itself, or else the stand-in to put in its place."""
        is_compiling = next((one.is_compiling for one in frameworks.imported() if one.is_compiling is not bool), bool)
        self._followed[id(function)] = function
        if type(function) is FunctionType:
            self._to_undo(divert(function, before, is_compiling))
            return function
        stand_in = StandIn(function, before, is_compiling, f"{target.module}:{target.attribute}")
        self._followed[id(stand_in)] = stand_in
        return stand_in

    def _to_undo(self, step: Callable[[], None]) -> None:
        assert self._undo is not None
        self._undo.append(step)

    def _home(self, value: Any) -> str:
        """The module that defines a function or a class of the packages', and otherwise nothing."""
        inner: Any = value.func if type(value) is partial else value
        if issubclass(type(inner), type):
            is_left = issubclass(inner, Enum | BaseException) or any(f.is_rule(inner) for f in frameworks.imported())
            module = "" if is_left or inner is not value else inner.__module__
        elif type(inner) is FunctionType:
            is_lazy = inspect.isgeneratorfunction(inner) or inspect.iscoroutinefunction(inner)
            module = "" if is_lazy else inner.__module__
        else:
            module = next(filter(None, (one.home(inner) for one in frameworks.imported())), "")
        # A part of a package may export what a private module beside it defines.
        module, roots = str(module), {package.partition(".")[0] for package in self._packages}
        is_beside = module.partition(".")[0] in roots and "._" in module
        return module if (self._is_inside(module) or is_beside) and not _is_test(module) else ""

    def _is_inside(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{package}.") for package in self._packages)

    def _is_public(self, module: str) -> bool:
        return any(module == package or _is_public_part(module, package) for package in self._packages)


def _is_public_part(module: str, package: str) -> bool:
    return module.startswith(f"{package}.") and "._" not in module.removeprefix(package)


def _import(package: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except BaseException as error:  # It is the package's own code, which may also exit or skip itself.
        if not (isinstance(error, Exception | SystemExit) or is_skip(error)):
            raise
        raise UsageError(f"the package {package} cannot be imported: {summarise(error)}") from error


def _module_names(package: ModuleType) -> list[str]:
    """Those of the package and all its modules but tests, found without importing any."""

    def inside(name: str, folders: Iterable[str]) -> Iterator[str]:
        yield name
        for module in pkgutil.iter_modules(folders):
            if not _is_test(module.name) and module.name != "__main__":
                parts = [os.path.join(getattr(module.module_finder, "path", ""), module.name)] * module.ispkg
                yield from inside(f"{name}.{module.name}", parts)

    known = [name for name in sys.modules if name.startswith(f"{package.__name__}.") and not _is_test(name)]
    return list(dict.fromkeys([*inside(package.__name__, getattr(package, "__path__", ())), *known]))


def _is_test(module: str) -> bool:
    parts = module.split(".")[module.count(".") > 0 :]
    return any(
        part in ("test", "tests", "conftest") or part.startswith("test_") or part.endswith("_test") for part in parts
    )


def _usual_name(targets: Sequence[Target], home: str, own_name: str) -> Target:
    """The public name that is nearest to where it is defined."""

    def distance(target: Target) -> tuple[Any, ...]:
        shared = sum(takewhile(bool, map(str.__eq__, target.module.split("."), home.split("."))))
        return -shared, target.module.count("."), target.attribute != own_name, target.name

    return min(targets, key=distance)


def _rebind(new: Mapping[int, Any]) -> None:
    """In every module, since any may have imported a function by name."""
    for names in loaded_namespaces() if new else ():
        names.update({name: new[id(value)] for name, value in list(names.items()) if id(value) in new})
