"""A call's models and arguments as a list of arrays: their paths, which are differentiated, and what they share."""

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.binding.objects import ObjectState
from gradconform.core.binding.tree import Change, Leaf, Tree, leaves_of, within
from gradconform.core.binding.twin_model import Ported, TwinModel
from gradconform.core.binding.wrappers import Wrapped, owner
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import listed
from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.backend import Backend, Node, as_numpy
from gradconform.core.protocols.slots import EPSILON, Slot

OUTPUT = "output"

# With no more entries than this in all, NumPy computes with the arrays, since it starts an operation sooner than a
# framework does. On a GPU, copying so few takes about as long as fetching one sum.
FEW_ENTRIES = 2**12
Function = Callable[..., Any]


class Arguments:
    """Each mention of a floating array is a leaf. Call `release` when done, to put back the user's own arrays."""

    def __init__(
        self, fn: Function, args: Sequence[Any], backend: Backend, options: Options, variables: Collection[int] = ()
    ) -> None:
        """`variables` are the ids of trainable arrays that the function holds outside any model."""
        self.fn, self.backend, self._options, self._variables = fn, backend, options, variables
        self._args, self._kwargs = tuple(args), dict(options.kwargs or {})
        self.names = argument_names(fn, len(args))
        self._wrapped: dict[int, Wrapped] = {}
        given, held = set(map(id, (*args, *self._kwargs.values()))), self._opened(fn).models
        self._models = [
            pair for key, pair in held.items() if key not in variables and (key not in given or not pair[0])
        ]
        self._loose = [pair for key, pair in held.items() if key in variables]

        # Models are containers too. The paths of a single one have no prefix.
        is_single = len(self._models) == 1 and not backend.is_variable(self._models[0][1])
        prefixes = [""] if is_single else _distinct([name for name, _ in self._models])
        labels = [*prefixes, *self.names, *self._kwargs]
        labels += _distinct([*labels, *(name for name, _ in self._loose)])[len(labels) :]
        children = [*(one for _, one in self._models), *args, *self._kwargs.values(), *(one for _, one in self._loose)]
        self.tree = Tree(Node(labels, children, list), backend, self.is_inexact, self.is_trainable)
        if not self.tree.leaves:
            self.tree = Tree(Node(labels, children, list), backend, lambda value: isinstance(value, float | complex))
        self.leaves, self.slots = self.tree.leaves, self.slots_of(self.tree.leaves)
        self.passed, self.objects = self._passed_leaves(), ObjectState(self.tree.holders)
        ignored = self._paths(options.ignore)
        self.ignored_outputs = [path for path in ignored if within(path, OUTPUT) and OUTPUT not in self.names]
        self._ignored = matching(self.leaves, [path for path in ignored if path not in self.ignored_outputs], "ignore")
        self._twin_model = self._match(options.twin)

    def release(self) -> None:
        if self._twin_model:
            self._twin_model.release()
        self.tree.restore()
        self.objects.reset()

    def call(self, fn: Function, arrays: Sequence[Array], change: Change | None = None) -> Any:
        """Call the function, its twin or its surrogate, with one array for each leaf."""
        self.objects.reset()
        built, first = self.tree.build(arrays, change), len(self._models)
        last = len(built) - len(self._loose)
        pairs = zip((*self._models, *self._loose), (*built[:first], *built[last:]), strict=True)
        new = {id(old): model for (_, old), model in pairs}
        if fn is self._options.twin and self._twin_model:
            paths = [slot.path for slot in self.slots]  # The model's come first, and win over an argument's.
            by_path = dict(zip(paths[::-1], arrays[::-1], strict=True))
            new[id(self._twin_model.original)] = self._twin_model.holding(by_path)
        fn = fn.given(self, arrays) if isinstance(fn, Ported) else self._opened(fn).holding(new)
        return self._apply(fn, built[first:last])

    def call_with_numpy(self, fn: Function, arrays: Sequence[Any]) -> Any:
        """Call another function of the same arguments, with a NumPy array for each leaf."""
        tree = self._passed_tree()
        if tree.in_place or (self.tree.in_place and not self.has_opened_wrappers):
            raise UsageError("a reference that is a function cannot take a module; give its results as data")
        return guarded(self._apply, fn, tree.build(arrays[i] for i in self.passed))

    def chosen(self) -> tuple[list[int], list[int]]:
        """The positions of the leaves to differentiate, and apart from them those of the arguments that are data.

        An argument is data if it requires no gradient and another one does, unless an option asks for its gradient.
        """
        leaves, options = self.leaves, self._options
        if options.wrt is not None:
            wanted = self._paths(options.wrt)
            chosen = {i for i in matching(leaves, wanted, "wrt") if not leaves[i].fixed or leaves[i].path in wanted}
            return sorted(chosen - self._ignored), []
        chosen = {i for i, leaf in enumerate(leaves) if not leaf.fixed} - self._ignored
        plain = {i for i in chosen.intersection(self.passed) if not leaves[i].in_model}
        data = {i for i in plain if not self.is_trainable(leaves[i].value)}
        has_answers = any(getattr(options.reference, name, None) is not None for name in ("gradient", "jacobian"))
        data = set() if data == plain or has_answers else data
        return sorted(chosen - data), sorted(data)

    def symmetric(self) -> set[int]:
        """The positions of the leaves that are declared to be symmetric."""
        chosen = matching(self.leaves, self._paths(self._options.symmetric), "symmetric")
        for slot, leaf in ((self.slots[i], self.leaves[i]) for i in chosen):
            if not slot.is_symmetric(guarded(as_numpy, self.backend, leaf.value)):
                raise UsageError(f"symmetric= names {slot.path}, of shape {slot.shape}, which is not symmetric")
        return chosen

    @property
    def has_opened_wrappers(self) -> bool:
        return any(name for name, _ in (*self._models, *self._loose))

    @property
    def wrapped(self) -> set[int]:
        """The positions of the leaves that were found behind wrappers, which no option about arguments describes."""
        return set(range(len(self.leaves))) - set(self.passed) if self.has_opened_wrappers else set()

    def unopened_models(self) -> list[str]:
        """The names of the models that the function holds, and whose parameters are not among the inputs."""
        found = Wrapped(self.fn, self.backend, self.is_inexact, opens=True).models
        known = {*self._opened(self.fn).models, *map(id, (*self._args, *self._kwargs.values()))}
        return [name for key, (name, _) in found.items() if name and key not in known]

    def held_arrays(self) -> dict[int, str]:
        """By id, the names of the arrays that the function can be seen to hold, outside its models or in them."""
        held = Wrapped(self.fn, self.backend, self.is_inexact, opens=True)
        leaves = (leaves_of(value, name, self.backend, self.backend.owns) for name, value in held.models.values())
        named = [*held.others, *((leaf.path, leaf.value) for some in leaves for leaf in some)]
        return {id(array): name for name, array in named if name}

    def loose_trainables(self) -> set[int]:
        """The ids of the trainable arrays that the function holds outside any model."""
        return {id(array) for _, array in self._opened(self.fn).others if self.is_trainable(array)}

    def is_inexact(self, value: Any) -> bool:
        if self.backend.owns(value):
            return self.backend.dtype(value) in EPSILON
        return isinstance(value, np.ndarray | np.generic) and value.dtype.name in EPSILON

    def is_trainable(self, value: Any) -> bool:
        """Whether it is an array that the caller has marked as requiring a gradient."""
        return self.backend.owns(value) and self.backend.requires_gradient(value)

    def slots_of(self, leaves: Sequence[Leaf]) -> list[Slot]:
        backend, shapes = self.backend, [tuple(np.shape(leaf.value)) for leaf in leaves]
        is_native = sum(map(math.prod, shapes)) > FEW_ENTRIES

        def slot(leaf: Leaf, shape: tuple[int, ...]) -> Slot:
            if not backend.owns(value := leaf.value):
                return Slot(leaf.path, shape, np.asarray(value).dtype.name)
            return Slot(leaf.path, shape, backend.dtype(value), value, backend.vectors(value) if is_native else None)

        return list(map(slot, leaves, shapes))

    def path(self, item: int | str) -> str:
        """The path that an option means by this name or position."""
        if isinstance(item, str):
            return self.backend.plain_path(item.replace("'", '"'))
        if not -len(self.names) <= item < len(self.names):
            raise UsageError(f"there is no argument at position {item}: the call has {len(self.names)}")
        return self.names[item]

    def _paths(self, selection: Any) -> list[str]:
        return list(map(self.path, selection or ()))

    def _opened(self, fn: Function) -> Wrapped:
        if id(fn) not in self._wrapped:
            opened = partial(Wrapped, opens=self._options.opens_wrappers, variables=self._variables)
            self._wrapped[id(fn)] = opened(fn, self.backend, self.is_inexact)
        return self._wrapped[id(fn)]

    def _apply(self, fn: Function, values: Sequence[Any]) -> Any:
        count = len(self._args)
        return fn(*values[:count], **dict(zip(self._kwargs, values[count:], strict=True)))

    def _passed_tree(self) -> Tree:
        values, ids = [*self._args, *self._kwargs.values()], {id(leaf.value) for leaf in self.leaves}
        root = Node([*self.names, *self._kwargs], values, list)
        return Tree(root, self.backend, lambda value: self.is_inexact(value) or id(value) in ids, self.is_trainable)

    def _passed_leaves(self) -> range:
        """The positions of the leaves that lie in the arguments: after the models', and before the variables."""
        models = Node([""] * len(self._models), [model for _, model in self._models], list)
        first = len(Tree(models, self.backend, self.is_inexact, self.is_trainable).leaves)
        return range(first, len(self.leaves) - len(self._loose))

    def _match(self, twin: Function | None) -> TwinModel | None:
        ours = self._opened(self.fn).models
        others = self._opened(twin).models.items() if twin else ()
        theirs = [model for key, (_, model) in others if key not in ours and key not in self._variables]
        if not theirs or (not self._models and owner(twin) is not theirs[0]):  # type: ignore[arg-type]
            return None
        if max(len(theirs), len(self._models)) > 1:
            raise UsageError("a twin's parameters are matched with those of one model; put the parts into one module")
        given = [leaf for _, model in self._models for leaf in leaves_of(model, "", self.backend, self.is_inexact)]
        return TwinModel(theirs[0], self.backend, self.is_inexact, given)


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


def matching(leaves: list[Leaf], prefixes: list[str], option: str) -> set[int]:
    found: set[int] = set()
    for prefix in prefixes:
        matches = {i for i, leaf in enumerate(leaves) if within(leaf.path, prefix)}
        if not matches:
            paths = listed([leaf.path for leaf in leaves])
            raise UsageError(f"{option}= names {prefix}, which holds no floating array; there are: {paths}")
        found |= matches
    return found
