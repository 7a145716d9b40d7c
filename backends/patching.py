"""Watching a framework that has no hook for it, by replacing its functions for the length of one call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.locator import Operation, Rule, Watcher
from gradconform.core.protocols.slots import EPSILON

INTENDED_STOPS = {"detach": "detach", "stop_gradient": "stop_gradient", "StopGradient": "stop_gradient"}

Handler = Callable[..., Any]  # takes the original function, and then the arguments of its call
Patch = tuple[Any, str, Handler]  # a module or a class, the name of a function in it, and what is called instead


@contextmanager
def patched(patches: Iterable[Patch]) -> Iterator[None]:
    """Hand every call of these functions to their handlers."""
    with ExitStack() as stack:
        for owner, name, handler in patches:
            stack.enter_context(mock.patch.object(owner, name, _calling(handler, getattr(owner, name))))
        yield


def _calling(handler: Handler, original: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function, so that in a class it becomes a method."""
    return lambda *args, **kwargs: handler(original, *args, **kwargs)


def passed_on(foreign: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Make a call for the watched code. This frame shows that what it raises is that code's own error."""
    return foreign(*args, **kwargs)


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """The value with the change applied to everything in its plain lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(mapped(change, item) for item in value)
    if type(value) is dict:
        return {key: mapped(change, item) for key, item in value.items()}
    return change(value)


class Target(NamedTuple):
    """A function of the framework's that makes one operation."""

    owner: Any
    attribute: str
    stop: bool = False  # it passes on no derivative
    # From the call's arguments: the operation's name if that is not the attribute's, and its custom rule.
    describe: Callable[..., tuple[str, Rule | None]] | None = None


@dataclass(frozen=True)
class PatchingLocator:
    """Sees the outermost calls of the targets. An operation that returns nothing has written to its first array."""

    backend: Backend
    targets: Sequence[Target]
    uncompiled: Callable[[], AbstractContextManager[Any]] = nullcontext  # in which compiled functions run as Python

    def watched(self, fn: Flat, watcher: Watcher) -> Flat:
        is_inside = False

        def handle(target: Target, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            nonlocal is_inside
            if is_inside or not (operation := self._operation(target, original, args, kwargs)).inputs:
                return original(*args, **kwargs)
            is_inside = True
            try:
                return watcher(operation)
            finally:
                is_inside = False

        def flat(*xs: Array) -> Arrays:
            with self.uncompiled(), patched((one.owner, one.attribute, partial(handle, one)) for one in self.targets):
                return fn(*xs)

        return flat

    def _operation(self, target: Target, original: Callable[..., Any], args: Any, kwargs: Any) -> Operation:
        def run(inputs: Arrays) -> Any:
            given = iter(inputs)
            new = mapped(lambda value: next(given) if self._has_type(EPSILON, value) else value, (args, kwargs))
            return original(*new[0], **new[1])

        def replay(*inputs: Array) -> Arrays:
            copies = tuple(x * 1 for x in inputs)
            result = run(copies)
            return self._arrays(EPSILON, copies[0] if result is None else result)

        name, rule = target.describe(*args) if target.describe else (target.attribute.strip("_"), None)
        inputs, switches = (self._arrays(types, (args, kwargs)) for types in (EPSILON, ("bool",)))
        intent = INTENDED_STOPS.get(name, "")
        return Operation(name, inputs, run, replay, switches, target.stop or bool(intent), rule, intent=intent)

    def _arrays(self, types: Iterable[str], value: Any) -> Arrays:
        found: list[Any] = []
        mapped(found.append, value)
        return tuple(item for item in found if self._has_type(types, item))

    def _has_type(self, types: Iterable[str], value: Any) -> bool:
        return self.backend.owns(value) and self.backend.dtype(value) in types
