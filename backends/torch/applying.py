"""Intercepting every call of an `autograd.Function`, also through an `apply` that was looked up earlier."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import BuiltinFunctionType, CellType, MethodType
from typing import Any
from unittest import mock

import torch
from torch.autograd.function import Function, _SingleLevelFunction

Handler = Callable[[type, Callable[..., Any], Any, Any], Any]  # takes the class, its own `apply`, and the arguments


class Interceptor:
    """Where `Function.apply` is Python, it calls its base class's, so that is the place for a hook.

    In torch 2.16 it is C, and a name such as `rule = Rule.apply` leads past any hook. Those names are replaced too.
    """

    def __init__(self) -> None:
        self._is_python = isinstance(vars(Function)["apply"], classmethod)
        self._aliases = [] if self._is_python else list(_aliases())

    @contextmanager
    def handing_to(self, handler: Handler) -> Iterator[None]:
        def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
            return handler(cls, vars(torch._C._FunctionBase)["apply"].__get__(None, cls), args, kwargs)

        with ExitStack() as stack:
            owner = _SingleLevelFunction if self._is_python else Function
            stack.enter_context(mock.patch.object(owner, "apply", classmethod(apply)))
            for put, alias in self._aliases:
                put(MethodType(apply, alias.__self__))
                stack.callback(put, alias)
            yield


def _aliases() -> Iterator[tuple[Callable[[Any], None], Any]]:
    """Each variable, attribute or item that holds the `apply` of a Function, with what sets it."""
    methods = (item for item in gc.get_objects() if type(item) is BuiltinFunctionType and item.__name__ == "apply")
    found = {id(method): method for method in methods if isinstance(method.__self__, type(Function))}
    for holder in gc.get_referrers(*found.values()) if found else ():
        if type(holder) is CellType:
            yield partial(setattr, holder, "cell_contents"), holder.cell_contents
        elif holder is not found and type(names := getattr(holder, "__dict__", holder)) is dict:
            yield from [(partial(names.__setitem__, key), item) for key, item in names.items() if id(item) in found]
