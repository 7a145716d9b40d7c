"""Watching torch's operations, through a function mode and hooks for what such a mode misses.

Private API: `torch.utils._pytree`, `_SingleLevelFunction`, `_pop_mode_temporarily`,
`torch._C._functorch`, `Tensor._base` and `Tensor._make_subclass`.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd.forward_ad import unpack_dual
from torch.nn import functional
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from gradconform.backends.torch import by_design
from gradconform.backends.torch.applying import Interceptor
from gradconform.backends.torch.compiled import uncompiled
from gradconform.backends.torch.storages import dressed
from gradconform.core.binding.frames import Owner, definition, is_users_call, owner
from gradconform.core.contract.evidence import Mode
from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.locator import Operation, Place, Rule, Watcher

QUERIES = {"shape", "dtype", "device", "ndim", "requires_grad", "requires_grad_", "size", "dim", "numel", "__len__"}
ALIASES = {"data", "detach"}  # their results share memory with a tensor, and no history
STOPS = {*ALIASES, "item", "tolist", "numpy", "__array__", "__float__", "__complex__", "tensor", "__deepcopy__"}
NO_GRAD = "no_grad block"
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty"}
IN_PLACE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__", "__ipow__"}
# The mode slows a solver fivefold, so after this many calls of Functions within one solve, only those are watched.
LONG_SOLVE = 100


class Locator:
    def __init__(self) -> None:
        self._functions = Interceptor()

    def watched(self, fn: Flat, watcher: Watcher) -> Flat:
        def flat(*xs: Array) -> Arrays:
            watch = _Watch(watcher)
            xs = tuple(map(_tracked, xs))
            with uncompiled(), _hooked(watch, self._functions), watch:
                return fn(*xs)

        return flat


class _Watch(TorchFunctionMode):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher
        self._level = _level()
        self._aliases: dict[int, Tensor] = {}
        self._solve, self._nested = ExitStack(), 0  # the library's Function that is running, and the calls within
        self._busy = False  # inside an operation
        self._rerun = False  # inside a library's Function, whose backward may differentiate the user's code afresh

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = _name(func)
        if func is functional.gumbel_softmax and not self._busy:  # A mode misses the stop in its body.
            with self, mock.patch.object(functional, "has_torch_function_unary", return_value=False):
                return func(*args, **kwargs)
        if self._busy or name in QUERIES or (self._rerun and not is_users_call()):
            return func(*args, **kwargs)
        with self._setting(busy=True):
            if _level() != self._level:  # inside torch.func, whose tensors have no values to record
                result = func(*args, **kwargs)
                return self._mapped_stop(name, result) if name in ALIASES else result
            return self._operation(name, func, args, kwargs)

    def function(self, cls: Any, apply: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The call of an `autograd.Function`."""
        place = definition(cls.forward)
        users = place is not None and owner(place.file) is Owner.USER
        if self._busy or _level() != self._level or (self._rerun and not users):
            return apply(*args, **kwargs)

        def rule(mode: Mode) -> Place | None:
            return definition(cls.jvp if mode == "forward" else cls.backward if "vjp" not in vars(cls) else cls.vjp)

        def apply_watched(*args: Any, **kwargs: Any) -> Any:
            with self._setting(busy=False, rerun=True), self._solve:
                return apply(*args, **kwargs)

        self._nested = self._nested + 1 if self._rerun else 0
        if self._nested == LONG_SOLVE:
            self._solve.enter_context(_pop_mode_temporarily())

        with self._setting(busy=True):
            run = apply if users else apply_watched
            result = self._watch(cls.__name__, run, cls.apply, args, kwargs, rule)
            # A result that moves while no argument does comes from a tensor that the Function closes over.
            name, given = f"{cls.__name__}, which reads a tensor that is not an argument", _inexact((args, kwargs))
            return tree_map_only(Tensor, lambda y: self._stop(name, y, given) if _is_inexact(y) else y, result)

    def parameter(self, data: Tensor) -> Tensor:
        """What goes into a new `Parameter`, which starts a history of its own."""
        if self._busy or not _is_inexact(data):
            return data
        with self._setting(busy=True):
            return self._stop("Parameter", data)

    def _operation(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        if func is torch.autograd.grad:
            result = func(*args, **kwargs)
            if kwargs.get("create_graph"):
                return result
            return tree_map_only(Tensor, lambda y: self._stop("autograd.grad without create_graph", y), result)
        if name in UNINITIALISED:  # leftovers in memory would look like values that move
            result = func(*args, **kwargs)
            result.detach().zero_()
            return result
        if name == "register_hook":
            return self._watcher(_hook(*args, **kwargs))
        if func.__name__ == "__set__":
            return self._hidden_write(name, func, args, kwargs, args[0]) if name == "data" else func(*args)
        target = args[0] if args and _is_in_place(name) else kwargs.get("out")
        if _is_inexact(target) and (name == "detach_" or not self._is_tracking() or self._is_alias(target)):
            return self._hidden_write(name, func, args, kwargs, target)
        rule = None if getattr(func, "namespace", "aten") == "aten" else lambda mode: None  # a custom operator
        result = self._watch(name, func, _returning_target(func) if name in IN_PLACE else func, args, kwargs, rule)
        if name in ALIASES:
            self._aliases[id(result)] = result
        return result

    def _watch(self, name: str, func: Any, pure: Any, args: Any, kwargs: Any, rule: Rule | None) -> Any:
        leaves, layout = tree_flatten((args, kwargs))
        positions = [i for i, leaf in enumerate(leaves) if _is_inexact(leaf)]
        if not positions:
            return func(*args, **kwargs)
        tracking = self._is_tracking()

        def call(func: Any, xs: Arrays) -> Any:
            given = dict(zip(positions, xs, strict=True))
            args, kwargs = tree_unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)], layout)
            return func(*args, **kwargs)

        def replay(*xs: Tensor) -> Arrays:
            return _inexact(call(pure, tuple(x.clone() for x in xs)))

        inputs = tuple(leaves[i] for i in positions)
        switches = tuple(leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.dtype == torch.bool)
        label = name if tracking else f"{name} with gradients off"
        operation = Operation(
            label, inputs, lambda xs: call(func, xs), replay, switches, name in STOPS or not tracking, rule
        )
        operation = replace(
            operation, intent=name * (name in ALIASES) if tracking else NO_GRAD, passes_tangents=not tracking
        )
        return self._watcher(replace(operation, departure=by_design.departure(name, kwargs)))

    def _hidden_write(self, name: str, func: Any, args: Any, kwargs: Any, target: Tensor) -> Any:
        """A write that autograd does not record. It carries on as if a constant had been added to the target."""
        before = torch.zeros_like(target) if name == "detach_" else target.detach().clone()
        result = func(*args, **kwargs)
        if before.shape != target.shape:
            return result
        change = target.detach() - before
        held = self._stop(f"{name}, a write that autograd does not see", change, intent=NO_GRAD)
        if held is not change and func.__name__ == "__set__":
            target.data = before + held
        elif held is not change:
            target.data.copy_(before + held)
        return result

    def _stop(self, name: str, value: Tensor, excuses: Arrays = (), *, intent: str = "") -> Tensor:
        operation = Operation(name, (value,), lambda xs: xs[0], lambda x: (x.detach(),), excuses, stop=True)
        return self._watcher(replace(operation, intent=intent, passes_tangents=intent == NO_GRAD))

    def _mapped_stop(self, name: str, value: Tensor) -> Tensor:
        """A stop under `vmap` is a stop of the whole batch."""
        if not (_functorch.is_batchedtensor(value) and _is_inexact(value) and _level() == self._level + 1):
            return value
        batch, axis = _functorch.get_unwrapped(value), _functorch.maybe_get_bdim(value)
        return _functorch._add_batch_dim(self._stop(name, batch, intent=name), axis, _level())

    def _is_tracking(self) -> bool:
        return self._rerun or torch.is_grad_enabled()

    def _is_alias(self, tensor: Tensor) -> bool:
        return id(tensor) in self._aliases or id(tensor._base) in self._aliases

    @contextmanager
    def _setting(self, *, busy: bool, rerun: bool = False) -> Iterator[None]:
        before = self._busy, self._rerun
        self._busy, self._rerun = busy, rerun or self._rerun
        try:
            yield
        finally:
            self._busy, self._rerun = before


@contextmanager
def _hooked(watch: _Watch, functions: Interceptor) -> Iterator[None]:
    thread, make_subclass = threading.get_ident(), Tensor._make_subclass

    def apply(cls: Any, real: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return watch.function(cls, real, args, kwargs) if threading.get_ident() == thread else real(*args, **kwargs)

    def subclass(cls: Any, data: Tensor, *args: Any, **kwargs: Any) -> Any:
        return make_subclass(cls, watch.parameter(data) if threading.get_ident() == thread else data, *args, **kwargs)

    with (
        functions.handing_to(apply),
        mock.patch.object(Tensor, "_make_subclass", staticmethod(subclass)),
    ):
        yield


def _hook(tensor: Tensor, hook: Any) -> Operation:
    """A hook is the rule of an identity. Put on another tensor than the user's, it has no effect."""

    def replay(x: Tensor) -> Arrays:
        y = x.clone()
        if y.requires_grad:
            y.register_hook(hook)
        return (y,)

    def run(xs: Arrays) -> Any:
        return (tensor if xs[0] is tensor else xs[0].requires_grad_()).register_hook(hook)

    return Operation("register_hook", (tensor,), run, replay, rule=lambda mode: definition(hook))


def _level() -> int:
    """How many of torch.func's transforms are active."""
    return _functorch.maybe_current_level() or 0


def _tracked(x: Tensor) -> Tensor:
    """The function must take the path that it takes under autograd, even where only its value is wanted."""
    if x.requires_grad or _level() or unpack_dual(x).tangent is not None:
        return x
    return dressed(x.detach().requires_grad_(), x)


def _name(func: Any) -> str:
    """For the getter or setter of an attribute, the attribute's name."""
    return func.__self__.__name__ if func.__name__ in ("__get__", "__set__") else func.__name__


def _is_in_place(name: str) -> bool:
    return name in IN_PLACE or (name.endswith("_") and not name.endswith("__"))


def _returning_target(func: Callable[..., Any]) -> Callable[..., Any]:
    def call(target: Tensor, *args: Any) -> Tensor:
        func(target, *args)
        return target

    return call


def _inexact(tree: Any) -> Arrays:
    return tuple(filter(_is_inexact, tree_leaves(tree)))


def _is_inexact(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return False
    return (value.is_floating_point() or value.is_complex()) and value.layout == torch.strided
