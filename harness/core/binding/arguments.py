"""Turning a user's function and nested arguments into a flat function of the arrays to be differentiated."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from gradconform.core.binding import footprint
from gradconform.core.binding.domain import Fence
from gradconform.core.binding.door import CallCounter, Counted, guarded
from gradconform.core.binding.space import EPSILON, Slot, Space
from gradconform.core.binding.state import Replay
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.tree import Leaf, Tree, leaves_of
from gradconform.core.binding.twin_model import TwinModel
from gradconform.core.binding.wrappers import Wrapped, owner
from gradconform.core.contract.errors import Refusal, UsageError
from gradconform.core.contract.options import Options
from gradconform.core.protocols.arrays import Array, Arrays
from gradconform.core.protocols.backend import Backend, Node, as_numpy
from gradconform.core.protocols.vectors import Vector

OUTPUT = "output"
PATHS_SHOWN = 12  # in the message about a path that matches nothing


class Binding:
    """A function with its arguments. Call `release` when done, to put back what was swapped in the user's modules."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        backend: Backend,
        options: Options,
        counter: CallCounter | None = None,
        seed: int = 0,
    ) -> None:
        self.backend, self._fn, self._args = backend, fn, tuple(args)
        self.counter = counter or CallCounter()
        self.replay = Replay(backend, seed)
        self._options, self._kwargs = options, dict(options.kwargs or {})
        self._names = argument_names(fn, len(args))
        self._wrapped: dict[int, Wrapped] = {}
        # Models are containers too. The paths of a single one have no prefix.
        given = set(map(id, (*args, *self._kwargs.values())))
        self._models = [pair for key, pair in self._opened(fn).models.items() if key not in given or not pair[0]]
        is_single = len(self._models) == 1 and not backend.is_variable(self._models[0][1])
        prefixes = [""] if is_single else _distinct([name for name, _ in self._models])
        children = [*(model for _, model in self._models), *args, *self._kwargs.values()]
        root = Node([*prefixes, *self._names, *self._kwargs], children, list)
        self._tree = Tree(root, backend, self._is_inexact)
        if not self._tree.leaves:
            self._tree = Tree(root, backend, lambda value: isinstance(value, float | complex))
        self._slots = [self._slot(leaf) for leaf in self._tree.leaves]
        ignored = [self.path(item) for item in _items(options.ignore)]
        self._ignored_outputs = [path for path in ignored if _within(path, OUTPUT) and OUTPUT not in self._names]
        self._active = self._choose(options, [path for path in ignored if path not in self._ignored_outputs])
        self.inputs = Space([self._slots[i] for i in self._active], backend)
        held = sorted(set(range(len(self._slots))) - set(self._active))
        footprint.require(footprint.bytes_needed(self.inputs.slots, [self._slots[i] for i in held]))
        self._held = {i: np.array(self._given(i)) for i in held}  # The other arrays' values are in `point`.
        self._twin_model = self._match(options.twin)
        self._symmetric = self._choose_symmetric(options)
        self._latest: list[Array] = []
        self._has_returned = False
        self._needs_flags = False  # The function runs only if its arrays require gradients, as the caller's do.
        self.point = self.inputs.pack(tuple(map(self._given, self._active)))
        if not self.inputs.size:
            raise UsageError(self._why_nothing())
        fence = None if options.domain is None else Fence(options.domain, self)
        # A domain that leaves out the given input is only for a search.
        self.fence = fence if fence and fence.allows(self.point) else None

    def release(self) -> None:
        if self._twin_model:
            self._twin_model.release()
        self._tree.restore()

    def function(self, at: Vector, *, wide: bool = False, instead: Any = None) -> tuple[Subject, Vector]:
        """The flat function and its value, from one plain call.

        Args:
            at: Where to call it.
            wide: Give it float64 arguments, whatever the user's are.
            instead: Another function of the same arguments, to call in its place.
        """
        slots = [slot.widened() for slot in self._slots] if wide else self._slots
        inputs = Space([slots[i] for i in self._active], self.backend)

        def call(*arrays: Array) -> Any:
            leaves = self._all_leaves(arrays, slots)
            models, args, kwargs = self._split(self._tree.build(leaves))
            return self._callable(self._fn if instead is None else instead, models, leaves)(*args, **kwargs)

        if self.fence and at is not self.point:
            self.fence.require(inputs.unpack(at))
        returned = self._first_call(lambda: guarded(Counted(call, self.counter), *inputs.unpack(at)))
        if not (first := self._output_leaves(returned)):
            kind = type(returned).__name__
            raise UsageError(
                f"nothing to differentiate: the function returns no floating or complex array, but a {kind}"
            )
        kept = self._choose_outputs(first, is_own=instead is None)
        paths = [first[i].path for i in kept]
        outputs = Space([self._slot(first[i]) for i in kept], self.backend)
        if not self._has_returned:  # Only now is the size of the outputs known. One copy of each array exists already.
            both = [*self.inputs.slots, *outputs.slots]
            footprint.require(footprint.bytes_needed(both) - footprint.bytes_of(both))
            self._has_returned = True

        def flat(*arrays: Array) -> Arrays:
            result = call(*arrays)
            if paths == [OUTPUT] and self.backend.owns(result) and not self.backend.is_sparse(result):
                return (result,)
            leaves = self._output_leaves(result)
            found = {leaf.path: leaf.value for leaf in leaves}
            if not found.keys() >= set(paths):  # tracing may swap a named tuple for a plain sequence
                found = {old.path: new.value for old, new in zip(first, leaves, strict=True)}
            return tuple(self._native(found[path]) for path in paths)

        value = outputs.pack(tuple(first[i].value for i in kept))
        counted = Counted(flat, self.counter, self.replay.before_call)
        return Subject(self.backend, counted, inputs, outputs, self._bookmark, self.fence), value

    def is_trained(self, slot: Slot) -> bool:
        """Whether the caller's own array requires a gradient."""
        return slot.like is not None and self.backend.requires_gradient(slot.like)

    @property
    def has_opened_wrappers(self) -> bool:
        return any(name for name, _ in self._models)

    @property
    def symmetric_paths(self) -> list[str]:
        return [self._slots[i].path for i in sorted(self._symmetric)]

    def unopened_models(self) -> list[str]:
        """The names of the models that the function holds, and whose parameters are not among the inputs."""
        found = Wrapped(self._fn, self.backend, self._is_inexact, opens=True).models
        known = {*self._opened(self._fn).models, *map(id, (*self._args, *self._kwargs.values()))}
        return [name for key, (name, _) in found.items() if name and key not in known]

    def names_of(self, arrays: Arrays) -> dict[int, str]:
        """By id, the names under which the function holds these arrays, where it can be seen to."""
        held, ids = Wrapped(self._fn, self.backend, self._is_inexact, opens=True), set(map(id, arrays))
        leaves = (leaves_of(value, name, self.backend, lambda v: id(v) in ids) for name, value in held.models.values())
        named = [*held.others, *((leaf.path, leaf.value) for some in leaves for leaf in some)]
        return {id(array): name for name, array in named if name}

    def call_with_numpy(self, fn: Callable[..., Any], point: Vector) -> Any:
        """Call another function with the arguments at a point, with float64 NumPy arrays for the backend's."""
        arrays = self._held | dict(zip(self._active, self.inputs.views(point), strict=True))
        values = [np.array(arrays[i], slot.widened().dtype) for i, slot in enumerate(self._slots)]
        if self._tree.in_place:
            raise UsageError("a reference that is a function cannot take a module; give its results as data")
        _, args, kwargs = self._split(self._tree.build(values))
        return guarded(partial(fn, *args, **kwargs))

    def point_of(self, args: Sequence[Any]) -> Vector:
        """Other arguments of the same structure, as a point."""
        options = replace(self._options, wrt=None, ignore=(), twin=None, symmetric=(), domain=None)
        other = Binding(self._fn, args, self.backend, options)
        values = {slot.path: other._given(i) for i, slot in enumerate(other._slots)}
        if any(
            np.shape(values.get(slot.path, ())) != slot.shape or slot.path not in values for slot in self.inputs.slots
        ):
            raise UsageError("first_at must have the structure and shapes of the case's arguments")
        return self.inputs.pack(tuple(values[slot.path] for slot in self.inputs.slots))

    def _opened(self, fn: Callable[..., Any]) -> Wrapped:
        """Some options describe the arguments alone, and would not fit if a model's parameters were added to them."""
        if id(fn) not in self._wrapped:
            options = self._options
            is_by_path = options.domain is None or isinstance(options.domain, Mapping)
            opens = options.opens_wrappers and is_by_path and options.reference is None and options.strategy is None
            self._wrapped[id(fn)] = Wrapped(fn, self.backend, self._is_inexact, opens=opens)
        return self._wrapped[id(fn)]

    def _split(self, built: list[Any]) -> tuple[list[Any], list[Any], dict[str, Any]]:
        """The models, the positional arguments and the keyword arguments."""
        first, last = len(self._models), len(built) - len(self._kwargs)
        return built[:first], built[first:last], dict(zip(self._kwargs, built[last:], strict=True))

    def _first_call(self, call: Callable[[], Any]) -> Any:
        try:
            return self.replay.watch(call)
        except Refusal:
            if self._needs_flags or not any(map(self.is_trained, self.inputs.slots)):
                raise
            self._needs_flags = True
            with suppress(Refusal):
                return self.replay.watch(call)
            self._needs_flags = False
            raise

    def _all_leaves(self, arrays: Arrays, slots: list[Slot]) -> list[Array]:
        """An array that is not differentiated still requires a gradient if the caller's does."""
        given, leaves = dict(zip(self._active, arrays, strict=True)), []
        for i, slot in enumerate(slots):
            leaf = given[i] if i in given else self.backend.from_numpy(self._held[i], slot.dtype, slot.like)
            if i in self._symmetric:
                mirrored = self.backend.xp.swapaxes(leaf, -1, -2)
                leaf = (leaf + (self.backend.xp.conj(mirrored) if slot.is_complex else mirrored)) / 2
            is_flagged = (self._needs_flags or i not in given) and self.is_trained(slot)
            leaves.append(self.backend.requiring_gradient(leaf, slot.like) if is_flagged else leaf)
        self._latest = leaves if self._tree.in_place else []
        return leaves

    def _bookmark(self) -> Callable[[], None]:
        leaves = self._latest

        def rebind() -> None:
            if leaves is not self._latest and leaves:
                self._latest = leaves
                self._tree.build(leaves)
            self.replay.before_pullback()

        return rebind

    def _match(self, twin: Callable[..., Any] | None) -> TwinModel | None:
        ours = self._opened(self._fn).models
        theirs = [model for key, (_, model) in self._opened(twin).models.items() if key not in ours] if twin else []
        if not theirs or (not self._models and owner(twin) is not theirs[0]):  # type: ignore[arg-type]
            return None
        if max(len(theirs), len(self._models)) > 1:
            raise UsageError("a twin's parameters are matched with those of one model; put the parts into one module")
        given = [leaf for _, model in self._models for leaf in leaves_of(model, "", self.backend, self._is_inexact)]
        return TwinModel(theirs[0], self.backend, self._is_inexact, given)

    def _callable(self, fn: Callable[..., Any], models: list[Any], leaves: list[Array]) -> Callable[..., Any]:
        new = {id(old): model for (_, old), model in zip(self._models, models, strict=True)}
        if fn is self._options.twin and self._twin_model:
            paths = [slot.path for slot in self._slots]  # The model's come first, and win over an argument's.
            arrays = dict(zip(paths[::-1], leaves[::-1], strict=True))
            new[id(self._twin_model.original)] = self._twin_model.holding(arrays)
        return self._opened(fn).holding(new)

    def _is_inexact(self, value: Any) -> bool:
        if self.backend.owns(value):
            return self.backend.dtype(value) in EPSILON
        return isinstance(value, np.ndarray | np.generic) and value.dtype.name in EPSILON

    def _output_leaves(self, result: Any) -> list[Leaf]:
        return leaves_of(result, OUTPUT, self.backend, lambda v: isinstance(v, float | complex) or self._is_inexact(v))

    def _slot(self, leaf: Leaf) -> Slot:
        if self.backend.owns(leaf.value):
            return Slot(leaf.path, tuple(np.shape(leaf.value)), self.backend.dtype(leaf.value), leaf.value)
        values = np.asarray(leaf.value)
        return Slot(leaf.path, values.shape, values.dtype.name)

    def _given(self, position: int) -> Any:
        """The values of one of the caller's own arrays, whose memory they may share."""
        return guarded(as_numpy, self.backend, self._tree.leaves[position].value)

    def _native(self, value: Any) -> Array:
        if self.backend.owns(value):
            return value
        values = np.array(value)
        return self.backend.from_numpy(values, values.dtype.name)

    def path(self, item: int | str) -> str:
        """The path that an option means by this name or position."""
        if isinstance(item, str):
            return self.backend.plain_path(item.replace("'", '"'))
        if not -len(self._names) <= item < len(self._names):
            raise UsageError(f"there is no argument at position {item}: the call has {len(self._names)}")
        return self._names[item]

    def _choose(self, options: Options, ignored: list[str]) -> list[int]:
        leaves = self._tree.leaves
        if options.wrt is None:
            chosen = {i for i, leaf in enumerate(leaves) if not leaf.fixed}
        else:
            wanted = [self.path(item) for item in _items(options.wrt)]
            chosen = {i for i in _matching(leaves, wanted, "wrt") if not leaves[i].fixed or leaves[i].path in wanted}
        return sorted(chosen - _matching(leaves, ignored, "ignore"))

    def _choose_symmetric(self, options: Options) -> set[int]:
        paths = [self.path(item) for item in _items(options.symmetric or ())]
        chosen = _matching(self._tree.leaves, paths, "symmetric")
        for slot, values in ((self._slots[i], self._given(i)) for i in chosen):
            if not slot.is_symmetric(values):
                raise UsageError(f"symmetric= names {slot.path}, of shape {slot.shape}, which is not symmetric")
        return chosen

    def _choose_outputs(self, leaves: list[Leaf], *, is_own: bool) -> list[int]:
        """A twin or a surrogate need not return the outputs that are ignored."""
        paths = [path for path in self._ignored_outputs if is_own or any(_within(leaf.path, path) for leaf in leaves)]
        ignored = _matching(leaves, paths, "ignore")
        kept = [i for i in range(len(leaves)) if i not in ignored]
        if not kept:
            raise UsageError("nothing to differentiate: every output is ignored")
        return kept

    def _why_nothing(self) -> str:
        if not self._tree.leaves:
            return "nothing to differentiate: no argument holds a floating or complex array, or a float"
        if not self._active:
            return "nothing to differentiate: every array is frozen, or left out by wrt= or ignore="
        return "nothing to differentiate: every floating array is empty"


def argument_names(fn: Callable[..., Any], count: int) -> list[str]:
    """What the function calls its first `count` arguments, or `args[i]` where it does not say."""
    target: Any = fn
    if isinstance(fn, MethodType | BuiltinMethodType) and fn.__name__ == "apply" and hasattr(fn.__self__, "forward"):
        target = target.__self__.forward  # a class of derivative rules, whose `forward` may take a context first
    try:
        parameters = list(inspect.signature(getattr(target, "forward", target)).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = names[1:] if target is not fn and names[:1] == ["ctx"] else names
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]


def _distinct(names: list[str]) -> list[str]:
    return [name if names.count(name) == 1 else f"{name}_{i}" for i, name in enumerate(names)]


def _items(selection: Any) -> tuple[int | str, ...]:
    return tuple(selection)  # Options has made it a tuple already


def _within(path: str, prefix: str) -> bool:
    return path == prefix or path.startswith((f"{prefix}.", f"{prefix}["))


def _matching(leaves: list[Leaf], prefixes: list[str], option: str) -> set[int]:
    found: set[int] = set()
    for prefix in prefixes:
        matches = {i for i, leaf in enumerate(leaves) if _within(leaf.path, prefix)}
        if not matches:
            paths = ", ".join(leaf.path for leaf in leaves[:PATHS_SHOWN]) + ", ..." * (len(leaves) > PATHS_SHOWN)
            raise UsageError(f"{option}= names {prefix}, which holds no floating array; there are: {paths}")
        found |= matches
    return found
