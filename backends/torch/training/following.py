"""Following a training loop from outside: its backward passes, and the gradients that its optimisers consume.

`watch` and `check_step` both build on this. Private API: `torch.autograd._engine_run_backward`, and the stack of
dispatch modes.
"""

import gc
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode

from gradconform.backends.patching import passed_on, patched
from gradconform.backends.torch.recording.layout import NO_DISPATCH, local
from gradconform.backends.torch.recording.nodes import Site
from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.training.clipping import Clipping
from gradconform.backends.torch.training.shards import Part, indices_of, weight_of
from gradconform.backends.torch.widening import tensors_in
from gradconform.core.binding import frames
from gradconform.core.protocols.locator import Place

STEP_WRAPPER = Optimizer.profile_hook_step(lambda: None).__code__  # It runs the hooks around every optimiser's step.


class Given(NamedTuple):
    """A gradient that an optimiser has been given."""

    gradient: Part  # this rank's part, as it is
    unclipped: Tensor  # the same without clipping, or a scale that the optimiser itself removes
    clip: Site | None
    change: Site | None  # the last other operation on it since the backward pass

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Given":
        part = self.gradient._replace(values=change(self.gradient.values))
        return self._replace(gradient=part, unclipped=change(self.unclipped))


class Follower:
    """A subclass overrides the methods that are called `on_...`."""

    def __init__(self) -> None:
        self.clipping = Clipping()
        self.optimizers: WeakKeyDictionary[Optimizer, Place | None] = WeakKeyDictionary()  # with where each was made
        self.trained: dict[int, Tensor] = {}  # every tensor that one of them has held, by its id
        self.loss_scale = 1.0  # what a `GradScaler` has last multiplied a loss by
        self.is_wanted = False  # whether operations are to be seen; call `sync` after changing it
        self._mode, self._pauses, self._is_updating, self._process = _Mode(self), 0, False, os.getpid()
        self._in_backward = self._is_stepping = self._has_stepped = False

    def on_operation(self, func: Any, args: Any, kwargs: Any) -> Any:
        return passed_on(func, *args, **kwargs)

    def on_wrappers(self, tensors: list[Tensor]) -> None:
        """An operation on subclasses, whose operations on plain tensors follow."""

    @contextmanager
    def on_backward(self, outputs: Any, cotangents: Any, inputs: Any, *, accumulates: bool) -> Iterator[list[Tensor]]:
        """A context for one pass. It gives the tensors whose `.grad` the pass may fill."""
        yield []

    def on_gradients(self, optimizer: Optimizer, evaluation: int) -> None:
        """The optimiser is about to use them. It may evaluate a closure several times in one step, counted from 0."""

    def on_stepped(self, optimizer: Optimizer) -> None:
        return

    def on_skipped(self, optimizer: Optimizer) -> None:
        """A `GradScaler` has found an overflow, and dropped the step."""

    @property
    def is_on(self) -> bool:
        return self.is_wanted and not (self._pauses or self._is_updating) and not self._is_forked

    @property
    def _is_forked(self) -> bool:
        return os.getpid() != self._process

    @contextmanager
    def installed(self, optimizers: Sequence[Optimizer] | None = None) -> Iterator[None]:
        """Any optimiser that is made later is added to these, which by default are all that there are."""
        if optimizers is None:
            gc.collect()  # One that a notebook has replaced must not count as holding a parameter.
        for optimizer in existing(Optimizer) if optimizers is None else optimizers:
            self._register(optimizer, None)
        patches = [
            (torch.autograd, "_engine_run_backward", self._backward),
            (Optimizer, "add_param_group", self._add_group),
            (torch.amp.GradScaler, "scale", self._scale),
            (torch.amp.GradScaler, "step", self._scaler_step),
            (torch.amp.GradScaler, "update", self._scaler_update),
        ]
        with ExitStack() as stack:
            stack.enter_context(patched((*target, _uncompiled(handler)) for *target, handler in patches))  # type: ignore[misc]
            stack.enter_context(register_optimizer_step_pre_hook(_uncompiled(self._before_step)))
            stack.enter_context(register_optimizer_step_post_hook(_uncompiled(self._after_step)))
            self.sync()
            try:
                yield
            finally:
                self.is_wanted = False
                self.sync()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        self.sync()
        try:
            yield
        finally:
            self._pauses -= 1
            self.sync()

    def sync(self) -> None:
        """Put the dispatch mode under all others, or take it away. While it is away, it costs nothing."""
        modes = [torch._C._pop_torch_dispatch_stack(None) for _ in range(torch._C._len_torch_dispatch_stack())]
        for mode in [self._mode] * self.is_on + [mode for mode in reversed(modes) if mode is not self._mode]:
            torch._C._push_on_torch_dispatch_stack(mode)

    def given(self, tensor: Tensor, optimizer: Optimizer | None = None) -> Given | None:
        if (gradient := tensor.grad) is None:
            return None
        unclipped = self.clipping.unclipped(gradient).detach().to_dense()
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:  # A fused optimiser does the unscaling.
            unclipped = unclipped / scale.to(unclipped.device)
        part = Part(local(gradient).detach().to_dense(), indices_of(gradient), weight_of(gradient))
        return Given(part, unclipped, self.clipping.clip_of(gradient), self.clipping.change_of(gradient))

    def dispatch(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not (self.is_on and is_real(func, types)):  # It is not on in a data loader's forked worker.
            return passed_on(func, *args, **kwargs)
        tensors = tensors_in([*args, *kwargs.values()])
        if any(kind.__torch_dispatch__ is not NO_DISPATCH for kind in types):
            self.on_wrappers(tensors)
            return NotImplemented
        if self.clipping.involves(tensors):
            return self.clipping.run(func, args, kwargs, partial(self.on_operation, func, args, kwargs))
        return self.on_operation(func, args, kwargs)

    def _register(self, optimizer: Optimizer, place: Place | None, *, is_stepping: bool = False) -> None:
        if "param_groups" in vars(optimizer) or is_stepping:  # A wrapper only forwards to another.
            self.optimizers.setdefault(optimizer, place)
            self.trained.update({id(one): one for one in held_by(optimizer)})

    def _add_group(self, original: Callable[..., Any], optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        passed_on(original, optimizer, *args, **kwargs)
        self._register(optimizer, frames.call_site(None).place)

    def _scale(self, original: Callable[..., Any], scaler: Any, *args: Any, **kwargs: Any) -> Any:
        scaled = passed_on(original, scaler, *args, **kwargs)
        if self.is_wanted:
            with self.paused():
                self.loss_scale = scaler.get_scale()
        return scaled

    def _scaler_step(self, original: Callable[..., Any], scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        self._has_stepped = False
        result = passed_on(original, scaler, optimizer, *args, **kwargs)
        if scaler.is_enabled() and not self._has_stepped:
            self.on_skipped(optimizer)
        return result

    def _scaler_update(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.loss_scale = 1.0
        passed_on(original, *args, **kwargs)

    def _backward(self, original: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any) -> Any:
        """The pass itself runs unseen, since some of torch's rules take another path under a dispatch mode."""
        cotangents, _, makes_graph, inputs = args[:4]
        call, accumulates = partial(passed_on, original, outputs, *args, **kwargs), kwargs.get("accumulate_grad", False)
        self._is_updating = self._is_updating and _step_depth() > 0  # The step may have raised.
        is_inner = self._in_backward or self._pauses or self._is_updating or self._is_forked or is_tracing()
        if is_inner or (makes_graph and not accumulates):
            return call()
        with self.paused(), self.on_backward(outputs, cotangents, inputs, accumulates=accumulates) as parameters:
            self._in_backward = True
            try:
                with self._following_hooks(parameters) as removed:
                    result = call()
            finally:
                self._in_backward = False
            with unobserved():
                filled = [one.grad for one in parameters if one.grad is not None]
                self.clipping.start(filled if accumulates else tensors_in([result]) if parameters else [])
                for tensor, part, clip in removed.values():
                    self.clipping.restore(tensor.grad, part, clip)
        return result

    @contextmanager
    def _following_hooks(self, parameters: list[Tensor]) -> Iterator[dict[int, Any]]:
        """A parameter's hook may clip its gradient. Gives what has been taken from each `.grad` in that way."""
        removed: dict[int, Any] = {}

        def add(tensor: Tensor, gradient: Tensor, clipping: Clipping) -> None:
            if clip := clipping.clip_of(gradient):
                part = clipping.unclipped(gradient) - local(gradient)
                removed[id(tensor)] = tensor, part + removed.get(id(tensor), (None, 0))[1], clip

        def follow(hook: Any, tensor: Tensor, gradient: Tensor) -> Any:
            (inner := Follower()).is_wanted = True
            inner.clipping.start([gradient])
            with inner._mode:
                result = passed_on(hook, gradient)
            add(tensor, gradient if result is None else result, inner.clipping)
            return result

        def put_back(hooks: Any, key: int, hook: Any) -> None:
            if key in hooks:  # It may have removed itself.
                hooks[key] = hook

        with ExitStack() as stack:
            for tensor in (tensor for tensor in parameters if tensor._backward_hooks):
                hooks: Any = tensor._backward_hooks
                if tensor.grad is not None:
                    add(tensor, tensor.grad, self.clipping)
                for key, hook in list(hooks.items()):
                    hooks[key] = partial(follow, hook, tensor)
                    stack.callback(put_back, hooks, key, hook)
            yield removed

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        if _step_depth() > 1 or self._is_forked:  # A subclass or a wrapper passes its step on to another.
            return None
        self._register(optimizer, None, is_stepping=True)
        self._is_updating = True
        self.sync()
        has_overflowed = getattr(optimizer, "found_inf", False)  # A scaler calls a fused optimiser even so.
        self._is_stepping = self._has_stepped = not has_overflowed
        closure, evaluations = args[1] if len(args) > 1 else kwargs.get("closure"), 0

        def evaluate(*args: Any, **kwargs: Any) -> Any:
            nonlocal evaluations
            self._is_updating = False
            self.sync()
            loss = passed_on(closure, *args, **kwargs)
            self._is_updating, evaluations = True, evaluations + 1
            self.sync()
            self.on_gradients(optimizer, evaluations - 1)
            return loss

        if self._is_stepping and callable(closure) and len(args) > 1:
            return (optimizer, evaluate, *args[2:]), kwargs
        if self._is_stepping and callable(closure):
            return args, kwargs | {"closure": evaluate}
        if self._is_stepping:
            self.on_gradients(optimizer, 0)
        return None

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        if _step_depth() <= 1 and not self._is_forked:
            self._is_updating = False
            if self._is_stepping:
                self.on_stepped(optimizer)
            self.sync()


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, follower: Follower) -> None:
        super().__init__()
        self._follower = follower

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, torch would not compile anything while the mode is on."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._follower.dispatch(func, types, args, kwargs or {})


def is_real(func: Any, types: Any) -> bool:
    """Whether it is a plain operator that computes. A `DTensor` first tries each one out on fake tensors."""
    return isinstance(func, torch._ops.OpOverload) and not (FakeTensor in types or is_tracing())


def is_tracing() -> bool:
    """Whether a compiler is at work, or anything else that computes with fake tensors."""
    has_fakes = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    return has_fakes or torch._guards.CompileContext.try_get() is not None


def held_by(optimizer: Optimizer) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def existing(*kinds: type) -> list[Any]:
    """Every object of these classes in the process."""
    objects = gc.get_objects()
    wanted = {kind for kind in set(map(type, objects)) if issubclass(kind, kinds)}
    return [item for item in objects if type(item) in wanted]


def _step_depth() -> int:
    """How many optimisers' steps are running."""
    stack = frames.stack_from(inspect.currentframe())
    return sum((file, name) == (STEP_WRAPPER.co_filename, STEP_WRAPPER.co_name) for file, _, name in stack)


def _uncompiled(handler: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compiler.disable(lambda *args, **kwargs: handler(*args, **kwargs))
