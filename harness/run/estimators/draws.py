"""A random function, for one set of random numbers after another."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.binding.state import seed_generators
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.tree import Leaf
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, Unsupported, UsageError, summarise
from gradconform.diagnose import random_keys
from gradconform.run.estimators.segment import Draw


class Draws:
    """Each seeds the global generators afresh, and has other keys in place of those among the arguments."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._rng, self._seed = trial, trial.rng("draws"), 0
        self._keys = {id(leaf.value): leaf.value for leaf in random_keys(trial)}
        self._function = self._objective = trial.subject
        if trial.options.surrogate:
            self._objective = self._surrogate(trial.options.surrogate)
        if self._keys and (trial.subject is not trial.eager or trial.options.surrogate):
            raise Unsupported("a key among the arguments cannot be changed in a compiled function or a surrogate")
        if self._keys:
            self._function = self._objective = trial.binding.changed(trial.eager, self._with_keys)
        trial.binding.replay.is_on = False  # It would give every draw the same numbers.

    def next(self) -> tuple[Draw, Vector]:
        """Another draw, and its gradient at the point."""
        trial = self._trial
        self._seed = int(self._rng.integers(np.iinfo(np.uint32).max))
        self._keys = {given: guarded(trial.backend.another_key, key) for given, key in self._keys.items()}
        value, gradient = self._both_at(trial.point)
        value = value if self._objective is self._function else self._value_at(trial.point)
        functions = self._value_at, lambda point: self._both_at(point)[1], trial.subject.inputs.rounded
        return Draw(*functions, value, self._rng.uniform()), gradient

    def _value_at(self, point: Vector) -> float:
        seed_generators(self._trial.backend, self._seed)
        return self._weighted(self._objective.value(point))

    def _both_at(self, point: Vector) -> tuple[float, Vector]:
        seed_generators(self._trial.backend, self._seed)
        forward = self._function.forward_at(point)
        if self._trial.options.is_by_hand:  # A gradient function draws for itself.
            seed_generators(self._trial.backend, self._seed)
        return self._weighted(forward.value), forward.pull(self._trial.cotangent)

    def _weighted(self, value: Vector) -> float:
        return float(self._trial.cotangent.dot(value).sum())

    def _with_keys(self, leaf: Leaf, value: Any) -> Any:
        return self._keys.get(id(leaf.value), value)

    def _surrogate(self, surrogate: Callable[..., Any]) -> Subject:
        try:
            function = self._trial.binding.function(self._trial.point, instead=surrogate)[0]
        except Refusal as refusal:
            raise UsageError(f"the surrogate raised {summarise(refusal)}") from refusal
        if [slot.shape for slot in function.outputs.slots] != [slot.shape for slot in self._function.outputs.slots]:
            raise UsageError("the surrogate must return arrays of the same shapes as the function")
        return function
