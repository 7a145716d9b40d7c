"""A declared change of outside state takes effect in later calls, and does not reach back into an earlier one.

Each scenario has a build of its own and runs on the builder's own arrays and modules, since those are what a change
such as an optimiser's step holds.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.binding.function import Binding
from gradconform.core.binding.state import seed_generators
from gradconform.core.binding.subject import Pass, Subject
from gradconform.core.binding.tree import leaves_of
from gradconform.core.binding.vector import Numbers
from gradconform.core.checks.agreement import calls_differ, gradients_differ
from gradconform.core.checks.trial import Call, Trial
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.evidence import Evidence, until_refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.limits import FLOOR_FLOAT32
from gradconform.core.protocols.arrays import Arrays
from gradconform.core.protocols.backend import Backend, Node

LATER_CALLS, OPEN_PULLBACK = "outside state: later calls", "outside state: open pullback"
STALE = "After the change of outside state, the {} differs from that of a fresh build."
STALE_ADVICE = "Pass the state as an argument, or clear the cache or recording that keeps it."
REACHES_BACK = (
    "Outside state changed between a forward pass and its pullback, which neither kept the earlier gradient nor raised."
)
LEAK_ADVICE = "Save a copy of the state in the forward pass, or pass it as an argument."


def check(trial: Trial) -> list[Evidence]:
    if not _declares_change(trial):
        return []
    return until_refuted({LATER_CALLS: lambda: later_calls(trial), OPEN_PULLBACK: lambda: open_pullback(trial)})


def _declares_change(trial: Trial) -> bool:
    try:
        return trial.case.rebuilds and guarded(trial.case.parts, trial.backend.xp)[2] is not None
    except Refusal:
        return False  # a builder that works only once is listed by the check against a fresh build


class Scenario:
    """One build of the case, with its change still to come."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._backend = trial, _keeping_modules(trial.backend)
        self._seed()
        self._fn, self._args, self._change = guarded(trial.case.parts, trial.backend.xp)
        self._prepared: Subject | None = None

    def change(self) -> None:
        assert self._change is not None
        self._seed()
        try:
            guarded(self._change)
        except Refusal as error:
            raise UsageError(f"the change of outside state raised {summarise(error)}") from error

    def forward(self) -> Pass:
        """A plain call and then a forward pass. A backend that records or compiles does so at the first only."""
        binding = Binding(self._fn, self._args, self._backend, self._trial.options, self._trial.binding.counter)
        self._seed()
        function = binding.function(binding.point)[0]
        copies = function.inputs.unpack(binding.point)
        arrays: Arrays = tuple(
            array if slot.like is None else slot.like for slot, array in zip(function.inputs.slots, copies, strict=True)
        )
        if self._prepared is None:
            prepared = function.prepared(arrays)
            self._prepared = None if prepared is function else prepared
        return (self._prepared or function).forward(arrays)

    def call(self) -> Call:
        return self._trial.call(self.forward())

    def arguments(self) -> Numbers:
        """Every array that the harness can see, with a model's parameters and buffers."""
        backend, model = self._backend, getattr(self._fn, "__self__", self._fn)
        leaves = leaves_of([model, *self._args], "", backend, lambda v: backend.owns(v) or isinstance(v, np.ndarray))
        arrays = [leaf.value if isinstance(leaf.value, np.ndarray) else _values(backend, leaf.value) for leaf in leaves]
        parts = (array.ravel() for array in arrays if array.dtype.kind in "fc")
        return np.concatenate([np.zeros(0, complex), *parts]).view(np.float64)

    def _seed(self) -> None:
        seed_generators(self._backend, self._trial.seed)


def later_calls(trial: Trial) -> Iterator[Finding]:
    used = Scenario(trial)
    before = used.call()
    used.change()
    observed, arguments = used.call(), used.arguments()
    expected, fresh_arguments = _fresh(trial)
    if arguments.shape != fresh_arguments.shape or not np.allclose(arguments, fresh_arguments, FLOOR_FLOAT32, 0, True):
        raise Refusal("calling the function alters its own arrays, so it cannot be compared with a fresh build")
    elif found := _stale(trial, observed, expected, before):
        if _stale(trial, _fresh(trial)[0], expected, before):
            raise Refusal("each build of the case, once changed, gives another function")
        yield found
    elif not _stale(trial, before, expected, before):
        raise Refusal("the change makes no difference, even to a fresh build")


def open_pullback(trial: Trial) -> Iterator[Finding]:
    scenario = Scenario(trial)
    expected, forward = scenario.call().gradient, scenario.forward()
    scenario.change()
    try:
        observed = forward.pull(trial.cotangent)
    except Refusal:
        return  # to refuse is right too
    if found := gradients_differ(trial, observed, expected):
        labels = {"observed_by": "after the change", "expected_by": "before it", "advice": LEAK_ADVICE}
        yield found.in_gradient("cache-leak", REACHES_BACK, trial.cotangent, **labels)


def _fresh(trial: Trial) -> tuple[Call, Numbers]:
    scenario = Scenario(trial)
    scenario.change()
    return scenario.call(), scenario.arguments()


def _stale(trial: Trial, observed: Call, expected: Call, before: Call) -> Finding | None:
    fields = {"observed_by": "after the change", "expected_by": "fresh build", "advice": STALE_ADVICE}
    return next(calls_differ(trial, observed, expected, before, STALE, "stale-value", "stale-value", **fields), None)


def _values(backend: Backend, array: Any) -> Any:
    """Nothing for an integer or a random key, which NumPy may have no type for."""
    return backend.to_numpy(array) if "float" in (kind := backend.dtype(array)) or "complex" in kind else np.zeros(0)


def _keeping_modules(backend: Backend) -> Backend:
    """The same backend, except that it leaves a module's own parameters in it."""

    def expand(value: Any) -> Node | None:
        node = backend.expand(value)
        return replace(node, rebuild=lambda _: value, restore=lambda: None) if node and node.restore else node

    other = copy.copy(backend)
    vars(other)["expand"] = expand
    return other
