"""What a twin is given, as a function of the inputs of the function under test."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradconform.backends.nested import is_array, is_floating, tree_of
from gradconform.core.binding.arguments import Arguments
from gradconform.core.binding.function import Binding
from gradconform.core.binding.space import Space
from gradconform.core.binding.tree import Tree
from gradconform.core.binding.twin_model import Ported
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.results import listed
from gradconform.core.numerics.moves import level_move
from gradconform.core.protocols.arrays import Array
from gradconform.core.references.twin import Forms, in_both_precisions
from gradconform.run.ports.weights import Call, Weights

DIFFERENTIABLE = "Convert the weights with the operations of {}, so that their gradients can be converted back"


class Converted(Ported):
    """A twin of the function's own framework, with weights of another layout."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def given(self, arguments: Arguments, arrays: Sequence[Array]) -> Callable[..., Any]:
        return lambda *args, **kwargs: self.weights.run(self.weights.call_for(arguments, arrays, args, kwargs))

    def in_both_precisions(self, binding: Binding, outputs: Space | None, function: object, name: str) -> Forms:
        if function is self:
            Feed(self.weights, binding)  # It raises if the weights do not fit.
        return in_both_precisions(binding, outputs, function, name)


class Feed(Converted):
    """Stands for the twin, and returns the floating arrays that the twin would get. Raises UsageError if it cannot."""

    def __init__(self, weights: Weights, binding: Binding) -> None:
        super().__init__(weights)
        self._binding, self._native = binding, binding.backend
        self._first: list[Tree] = []  # the weights and the arguments of the first call
        names = listed([leaf.path for leaf in weights.of(binding.arguments).values()])
        try:
            self.subject, self._value = binding.function(binding.point, instead=self)
        except Refusal as refusal:
            raise UsageError(f"twin_weights= raised {summarise(refusal)}. The weights are: {names}") from refusal
        self.moving = self._moving()  # the positions of the arrays that depend on the inputs

    def given(self, arguments: Arguments, arrays: Sequence[Array]) -> Callable[..., Any]:
        def feed(*args: Any, **kwargs: Any) -> Any:
            call = self.weights.call_for(arguments, arrays, args, kwargs)
            trees = [tree_of(call.weights, self.weights.backend, self._is_array)]
            trees.append(tree_of(call[1:], self._native, self._is_array))
            self._first = self._first or trees
            if not (fed := [leaf.value for tree in trees for leaf in tree.leaves if self.is_fed(leaf.value)]):
                raise self._unused(self._binding.paths)
            return {"fed": fed}  # under a key, so that an output which is ignored is not taken for one of these

        return feed

    @property
    def arrays(self) -> list[Any]:
        """All those of the first call: the ones that are fed, and constants such as labels."""
        return [leaf.value for tree in self._first for leaf in tree.leaves]

    def call_with(self, arrays: Sequence[Any]) -> Call:
        """The first call, with others in place of `arrays`."""
        weights, arguments = self._first
        return Call(weights.build(arrays[: len(weights.leaves)])[0], *arguments.build(arrays[len(weights.leaves) :])[0])

    def is_fed(self, value: Any) -> bool:
        return self._native.owns(value) and is_floating(self._native, value)

    def _is_array(self, value: Any) -> bool:
        return is_array(self._native, value) or self.weights.backend.owns(value)

    def _moving(self) -> list[int]:
        subject, point, rng = replace(self.subject, fence=None), self._binding.point, np.random.default_rng(0)
        # Away from the point, where a product of weights may have a factor that is still zero.
        elsewhere = subject.inputs.rounded(point.plus(1 / 2, level_move(point, rng)))
        try:
            forward = subject.forward_at(elsewhere)
            reached = forward.pull(subject.outputs.rounded(level_move(self._value.full(1.0), rng))).extent
        except Refusal as refusal:
            advice = DIFFERENTIABLE.format(self._native.framework)
            raise UsageError(f"twin_weights= cannot be differentiated ({summarise(refusal)}). {advice}.") from refusal
        weights = {leaf.path for leaf in self.weights.of(self._binding.arguments).values()}
        pairs = zip(point.slots, reached, strict=True)
        if unused := [slot.path for slot, size in pairs if slot.path in weights and slot.size and size == 0]:
            raise self._unused(unused)
        moved = forward.value
        return [i for i in range(len(moved.slots)) if not moved.take([i]).equals(self._value.take([i]))]

    def _unused(self, paths: list[str]) -> UsageError:
        advice = DIFFERENTIABLE.format(self._native.framework)
        return UsageError(f"twin_weights= does not pass on {listed(paths)}. {advice}, or leave one out with ignore=.")
