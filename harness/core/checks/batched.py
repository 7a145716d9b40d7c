"""Derivatives under vmap agree with a loop."""

from collections.abc import Iterator

import numpy as np

from gradconform.core.compare import differ_beyond_noise, gradient_finding, value_finding
from gradconform.core.protocols.backend import Arrays
from gradconform.core.results import Finding
from gradconform.core.space import Space, Vector
from gradconform.core.trial import Trial

FIELDS = {"observed_by": "under vmap", "expected_by": "in a loop", "advice": "Look at the batching rule."}


def check(trial: Trial) -> Iterator[Finding]:
    yield from trial.first_finding({"batched inputs": _inputs, "batched cotangents": _cotangents})


def _inputs(trial: Trial) -> Iterator[Finding]:
    function, count = trial.function, len(trial.function.inputs.slots)

    def value_and_gradient(*arrays: object) -> Arrays:
        outputs, pullback = trial.backend.under_vmap().vjp(function.flat, arrays[:count])
        return (*outputs, *pullback(arrays[count:]))

    mapped = trial.backend.vmap(value_and_gradient)
    points = [trial.neighbour[0], trial.point]
    results = mapped(*_stack(function.inputs, points), *_stack(function.outputs, [trial.cotangent] * 2))
    values, gradients = _unstack(function.outputs, results[:-count]), _unstack(function.inputs, results[-count:])
    for point, value, expected in zip(points, values, (trial.neighbour[1], trial.value), strict=True):
        if difference := differ_beyond_noise(trial, value, expected, function.value, point):
            yield value_finding("wrong-value", "The value is wrong under vmap.", function.outputs, difference, **FIELDS)
    for point, gradient in zip(points, gradients, strict=True):
        yield from _compare(trial, gradient, point, 1.0)


def _cotangents(trial: Trial) -> Iterator[Finding]:
    """As a vectorised Jacobian does."""
    function, factors = trial.function, (-0.5, 1.0)
    cotangents = _stack(function.outputs, [factor * trial.cotangent for factor in factors])
    results = trial.backend.pull_many(function.flat, function.inputs.unpack(trial.point), cotangents)
    for factor, gradient in zip(factors, _unstack(function.inputs, results), strict=True):
        yield from _compare(trial, gradient, trial.point, factor)


def _compare(trial: Trial, observed: Vector, point: Vector, factor: float) -> Iterator[Finding]:
    def pull(at: Vector) -> Vector:
        return factor * (trial.gradient if at is trial.point else trial.function.gradient(at, trial.cotangent))

    if difference := differ_beyond_noise(trial, observed, pull(point), pull, point):
        message, cotangent = "The gradient is right on its own and wrong under vmap.", factor * trial.cotangent
        yield gradient_finding("wrong-gradient", message, trial.function.inputs, difference, cotangent, **FIELDS)


def _stack(space: Space, vectors: list[Vector]) -> Arrays:
    batches = zip(*map(space.views, vectors), strict=True)
    make = space.backend.from_numpy
    return tuple(make(np.stack(batch), slot.dtype, slot.like) for slot, batch in zip(space.slots, batches, strict=True))


def _unstack(space: Space, arrays: Arrays) -> list[Vector]:
    return [space.pack(parts) for parts in zip(*map(space.backend.to_numpy, arrays), strict=True)]
