"""Giving a twin the weights of the model under test. Those of a function with no model are its first argument."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradconform.backends.nested import dotted, is_array, is_floating, tree_of
from gradconform.core.binding.arguments import Arguments
from gradconform.core.binding.tree import Leaf, within
from gradconform.core.binding.wrappers import Wrapped
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.results import listed
from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.backend import Backend

BOX = re.compile(r"\.(raw_)?value$")  # Flax keeps each weight in an object, under this attribute.
NO_WEIGHTS = (
    "the function has a model, whose weights the twin needs too. Give twin_weights=, which converts them to the "
    "twin's first argument."
)


class Call(NamedTuple):
    """One call of the twin."""

    weights: Any  # by name if the twin has a model, and otherwise its first argument, or None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Weights:
    def __init__(self, twin: Callable[..., Any], convert: Callable[..., Any] | None, backend: Backend) -> None:
        """`backend` is the twin's."""
        self.backend, self.convert = backend, convert
        self._twin = Wrapped(twin, backend, partial(is_floating, backend), opens=True)
        models = [model for _, model in self._twin.models.values()]
        if len(models) > 1:
            raise UsageError("a twin's parameters are matched with those of one model; put the parts into one module")
        self._model = models[0] if models else None
        self._tree = tree_of(self._model, backend, partial(is_floating, backend))

    def release(self) -> None:
        self._tree.restore()

    def of(self, arguments: Arguments) -> dict[int, Leaf]:
        """By position, the leaves that are the function's weights."""
        leaves = dict(enumerate(arguments.leaves))
        held = {i: leaf for i, leaf in leaves.items() if i not in arguments.passed}
        if held or not (self.convert and arguments.names):
            return held
        return {i: leaf for i, leaf in leaves.items() if within(leaf.path, arguments.names[0])}

    def call_for(self, arguments: Arguments, arrays: Sequence[Array], args: tuple[Any, ...], kwargs: Any) -> Call:
        """The twin's call for one of the function, whose leaves hold these arrays."""
        own = self.of(arguments)
        args = args[1:] if own.keys() & set(arguments.passed) else args
        has_models = any(arguments.leaves[i].in_model for i in arguments.passed if i not in own)
        if (own and not (self.convert or self._model is not None)) or (has_models and not self.convert):
            raise UsageError(NO_WEIGHTS)
        if not (own or self.convert):
            return Call(None, args, kwargs)
        counters = {leaf.path: leaf.value for leaf in arguments.tree.constants if leaf.in_model}
        weights: Any = {leaf.path: arrays[i] for i, leaf in own.items()}
        weights = self.convert(counters | weights) if self.convert else weights
        if self._model is None:
            return Call(weights, args, kwargs)
        frozen = set() if self.convert else {_name(leaf.path) for leaf in own.values() if leaf.fixed}
        return Call(self._by_name(weights, arguments.backend, frozen), args, kwargs)

    def run(self, call: Call) -> Any:
        """The arrays of the call are those of the twin's framework."""
        if self._model is None or call.weights is None:
            return self._twin.holding({})(*[call.weights] * (call.weights is not None), *call.args, **call.kwargs)
        model = self._tree.build(call.weights.get(_name(leaf.path), leaf.value) for leaf in self._tree.leaves)[0]
        return self._twin.holding({id(self._model): model})(*call.args, **call.kwargs)

    def _by_name(self, weights: Any, native: Backend, frozen: set[str]) -> dict[str, Array]:
        """A buffer that only one side has is left alone."""
        found = tree_of(weights, self.backend, lambda value: is_array(native, value) or self.backend.owns(value)).leaves
        given = {_name(leaf.path): leaf.value for leaf in found}
        wanted = {_name(leaf.path): leaf for leaf in self._tree.leaves}
        known = {*wanted, *frozen, *(_name(leaf.path) for leaf in self._tree.constants)}
        source = "twin_weights=" if self.convert else "the model"
        lacking = [leaf.path for name, leaf in wanted.items() if name not in given and not leaf.fixed]
        sides = {
            f"the twin has weights that {source} does not give": lacking,
            f"{source} gives weights that the twin does not have": [name for name in given if name not in known],
        }
        if problems := [f"{side}: {listed(names)}" for side, names in sides.items() if names]:
            raise UsageError(
                "; and ".join(problems) + ". Rename or convert them with twin_weights=." * (not self.convert)
            )
        for name, leaf in wanted.items():
            if name in given and (shape := tuple(np.shape(given[name]))) != (needed := tuple(np.shape(leaf.value))):
                raise UsageError(f"{source} gives {leaf.path} the shape {shape}, but the twin's has shape {needed}")
        return {name: array for name, array in given.items() if name in wanted}


def _name(path: str) -> str:
    return BOX.sub("", dotted(path))
