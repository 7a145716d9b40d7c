"""Following a tape through the forward pass of each `autograd.Function`, and noticing what it cannot see there.

Private API: `_SingleLevelFunction`.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from unittest import mock
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.autograd.function import _SingleLevelFunction

from gradconform.backends.patching import Patch, passed_on, patched
from gradconform.backends.torch.recording.layout import flat_layout, is_inexact, local, on_storage, storage_of
from gradconform.backends.torch.recording.nodes import Site, here
from gradconform.backends.torch.recording.operators import UNINITIALISED, results_of, traits, written_by
from gradconform.backends.torch.recording.tape import Tape, is_stopped
from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.widening import tensors_in
from gradconform.core.binding import frames
from gradconform.core.protocols.locator import Place

EXITS = ("numpy", "tolist", "__dlpack__")  # the methods by which values leave torch without an operator


class Rule(NamedTuple):
    """One use of a custom backward pass."""

    name: str
    place: Place | None  # of the call
    definition: Place | None  # of its `backward`
    module: int  # the id of the module that called it
    inputs: tuple[int, ...]  # the sources behind each of its tensors
    is_cut: bool = False  # It is a checkpoint that torch takes to have no gradient. Its one input is then its result.


@dataclass
class _Open:
    is_checkpoint: bool  # Its forward pass is ordinary code, whose detaches are meant.
    is_inspected: bool
    blind: Site | None = None
    escaped: int = 0
    checksums: WeakKeyDictionary[Any, int] = field(default_factory=WeakKeyDictionary)


class Rules:
    def __init__(self, tape: Tape, is_recording: Callable[[], bool]) -> None:
        self.used: dict[Rule, None] = {}  # in order
        self._tape, self._is_recording, self._open, self._stops = tape, is_recording, list[_Open](), 0
        tape.is_stopped = lambda: bool(self._stops) or (not self._open and is_stopped())
        tape.keeps_detaches = lambda: all(rule.is_checkpoint for rule in self._open)

    @property
    def is_inside(self) -> bool:
        return bool(self._open)

    @contextmanager
    def installed(self) -> Iterator[None]:
        # On the class that `Function.apply` hands over to, since the code may have bound that method already.
        apply = classmethod(lambda cls, *args, **kwargs: self._apply(cls, args, kwargs))
        exits = [(Tensor, name, partial(self._leave, name)) for name in EXITS]
        patches: list[Patch] = [*exits, (Tensor, "detach_", self._detach_in_place)]
        with mock.patch.object(_SingleLevelFunction, "apply", apply, create=True), patched(patches):
            yield

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        """A kernel that the dispatcher does not see shows as a change of memory between two operators."""
        rule = next((rule for rule in reversed(self._open) if rule.is_inspected), None)
        if rule is None or traits(func).is_view:
            return self._tape.run(func, args, kwargs)
        kind, tensors = traits(func), tensors_in([*args, *kwargs.values()])
        self._verify(rule, tensors)
        result = self._tape.run(func, args, kwargs)
        if kind.is_collective:  # It may still be writing.
            rule.checksums.clear()
            return result
        results = results_of(written_by(func, args, kwargs), result)
        for tensor in results if kind.name.startswith(UNINITIALISED) else ():
            tensor.zero_()  # It could hold just what the kernel will write, from an earlier call.
        self._remember(rule, results)
        if type(result) is float:
            self._escape(args[0], "item")
        return result

    def _apply(self, function: Any, args: Any, kwargs: Any) -> Any:
        tape, call = self._tape, partial(passed_on, super(_SingleLevelFunction, function).apply, *args, **kwargs)  # type: ignore[misc]
        if not self._is_recording():
            return call()
        is_checkpoint, was_stopped = "checkpoint" in function.__name__.lower(), tape.is_stopped()
        is_foreign = not function.__module__.startswith(("torch.", "gradconform.backends"))
        rule, given = _Open(is_checkpoint, is_foreign and not (is_checkpoint or was_stopped)), tensors_in(args)
        with ExitStack() as stack:
            self._open.append(rule)
            stack.callback(self._open.pop)
            if was_stopped:
                stack.enter_context(self._stopped())
            elif is_checkpoint:
                stack.enter_context(self._counting_no_grad(rule, function))
            with unobserved():
                tape.notice(given)
                inputs = [tape.depending_on([tensor]) for tensor in given if rule.is_inspected]
                self._remember(rule, given if rule.is_inspected else [])
            result = call()
            outputs = [tensor for tensor in results_of([], result) if is_inexact(tensor)]
            with unobserved():
                if rule.is_inspected:
                    self._close(rule, function, given, outputs)
                    self._note(function, tuple(node.live for node in inputs))
                elif is_checkpoint and not (was_stopped or any(tensor.requires_grad for tensor in outputs)):
                    self._note(function, (tape.depending_on(outputs).live,), is_cut=True)
        return result

    def _close(self, rule: _Open, function: Any, given: list[Tensor], outputs: list[Tensor]) -> None:
        self._verify(rule, outputs)
        if rule.blind:
            sources = self._tape.depending_on([*given, *outputs])
            sources.live, sources.reach = sources.live | rule.escaped, sources.reach | rule.escaped
            self._tape.bind_unseen(
                outputs, sources, Site(f"{rule.blind.what} in {function.__name__}", rule.blind.place)
            )

    def _note(self, function: Any, inputs: tuple[int, ...], *, is_cut: bool = False) -> None:
        definition = frames.definition(function.backward)
        definition = definition and frames.past_decorators(definition)
        if any(inputs):
            self.used[Rule(function.__name__, here(), definition, _calling_module(), inputs, is_cut)] = None

    def _remember(self, rule: _Open, tensors: list[Tensor]) -> None:
        for storage in (storage for storage in map(storage_of, map(local, tensors)) if storage is not None):
            rule.checksums[storage] = _checksum(storage)

    def _verify(self, rule: _Open, tensors: list[Tensor]) -> None:
        for storage in (storage for storage in map(storage_of, map(local, tensors)) if storage is not None):
            if not rule.blind and storage in rule.checksums and rule.checksums[storage] != _checksum(storage):
                rule.blind = Site("a kernel", here())
        for tensor in (tensor for tensor in tensors if not is_inexact(tensor) and self._tape.follows(tensor)):
            rule.blind = rule.blind or Site(f"a view as {tensor.dtype}", here())

    def _leave(self, name: str, original: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if self._is_recording():
            with unobserved():
                self._escape(tensor, "a NumPy call" if name == "numpy" else name)
        return passed_on(original, tensor, *args, **kwargs)

    def _escape(self, tensor: Tensor, how: str) -> None:
        sources = self._tape.escape(tensor, how)
        for rule in (rule for rule in self._open if rule.is_inspected and sources):
            rule.blind, rule.escaped = rule.blind or Site(how, here()), rule.escaped | sources

    def _detach_in_place(self, original: Callable[..., Any], tensor: Tensor) -> Any:
        if self._is_recording() and self._tape.keeps_detaches():
            self._tape.stop(local(tensor), Site("detach_", here()))
        return passed_on(original, tensor)

    @contextmanager
    def _stopped(self) -> Iterator[None]:
        self._stops += 1
        try:
            yield
        finally:
            self._stops -= 1

    def _counting_no_grad(self, rule: _Open, function: Any) -> Any:
        """A reentrant checkpoint turns gradients off itself, which would hide the code's own `no_grad` blocks."""

        def count(change: int, original: Callable[..., Any], *args: Any) -> Any:
            caller: Any = inspect.currentframe()
            while caller.f_globals.get("__name__", "").startswith("gradconform.backends."):
                caller = caller.f_back
            is_own = caller.f_code is getattr(inspect.unwrap(function.forward), "__code__", None)
            is_counted = rule is self._open[-1]  # A nested checkpoint counts for itself.
            self._stops += change * (is_counted and not is_own and self._tape.keeps_detaches())
            return passed_on(original, *args)

        changes = {"__enter__": 1, "__exit__": -1}
        return patched((torch.no_grad, name, partial(count, change)) for name, change in changes.items())


def _checksum(storage: Any) -> int:
    word = torch.int16 if storage.nbytes() % torch.int16.itemsize == 0 else torch.uint8
    return int(on_storage(storage, flat_layout(storage, word)).sum())


def _calling_module() -> int:
    frame = inspect.currentframe()
    while frame and frame.f_code is not torch.nn.Module._call_impl.__code__:
        frame = frame.f_back
    return id(frame.f_locals["self"]) if frame else 0
