"""Following the calls of a function, in a way that a test cannot see."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import CodeType, FunctionType, MethodType
from typing import Any

import wrapt

Function = Callable[..., Any]
After = Callable[[Any], Any]  # takes a call's result, and returns it
Before = Callable[[Sequence[Any], Mapping[str, Any]], After | None]  # takes a call's arguments

# `warnings` passes over the frames of a file with these two words in its name when it counts `stacklevel`. So a warning
# is still blamed on the same caller, and meets the same filters.
FILE = os.path.join(os.path.dirname(__file__), "stand-in (as transparent as importlib._bootstrap)")
DETOUR = """
def outer({free}):
    def detour(*_args, _gradconform, **_kwargs):
        __tracebackhide__ = True
        if _gradconform is None:
            return [{free}]
        _original, _before, _is_compiling = _gradconform
        if _is_compiling() or (_after := _before(_args, _kwargs)) is None:
            return _original(*_args, **_kwargs)
        return _after(_original(*_args, **_kwargs))
"""


def divert(function: FunctionType, before: Before, is_compiling: Callable[[], bool]) -> Callable[[], None]:
    """Give the function other code, which calls `before` and then its own. Returns what undoes that.

    It stays the same object, so registries, default arguments and tests of identity all still hold it.
    """
    code, keywords, attributes = function.__code__, function.__kwdefaults__, vars(function)
    original = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    original.__kwdefaults__, original.__qualname__ = keywords, function.__qualname__
    added: dict[str, Any] = {"__wrapped__": original}  # `inspect` and TorchScript read the source from that.
    with suppress(TypeError, ValueError, NameError):
        added["__signature__"] = inspect.signature(function)
    added = {name: value for name, value in added.items() if name not in attributes}
    attributes.update(added)
    function.__kwdefaults__ = {**(keywords or {}), "_gradconform": (original, _Listening(before), is_compiling)}
    # A compiler keeps its results by code object, and only a few for each. So each function gets its own.
    function.__code__ = _detour(code.co_freevars).replace(co_name=code.co_name)

    def undo() -> None:
        function.__code__, function.__kwdefaults__ = code, keywords
        for name in added:
            attributes.pop(name, None)

    return undo


@cache
def _detour(free: tuple[str, ...]) -> CodeType:
    """A function's code can be replaced only by one with the same free variables."""
    code = compile(DETOUR.format(free=", ".join(free)), FILE, "exec")
    for _ in range(2):
        code = next(one for one in code.co_consts if isinstance(one, CodeType))
    return code


class _Listening:
    """A function that is pickled whole leaves this behind."""

    def __init__(self, before: Before) -> None:
        self._before = before

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> After | None:
        return self._before(args, kwargs)

    def __reduce__(self) -> Any:
        return eval, ("lambda args, kwargs: None", {})


class StandIn(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """For what has no code of its own to replace: a compiled function, or one with a custom rule."""

    def __init__(self, original: Function, before: Before, is_compiling: Callable[[], bool], address: str) -> None:
        """`address` is where it will be, as "module:name"."""
        super().__init__(original)
        self._self_parts, self._self_address = (original, before, is_compiling), address
        self._self_call = FunctionType(_detour(()).replace(), globals())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._self_call(*args, _gradconform=self._self_parts, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return MethodType(self, instance) if binds and not inspect.ismethod(self.__wrapped__) else self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pkgutil.resolve_name, (self._self_address,)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self
