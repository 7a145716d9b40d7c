"""Derivatives under vmap agree with a loop."""

from collections.abc import Callable, Iterator

import numpy as np

from gradconform.core.compare import gradient_finding, value_finding
from gradconform.core.door import guarded
from gradconform.core.errors import Refusal
from gradconform.core.evidence import Evidence, until_refuted
from gradconform.core.protocols.backend import Arrays
from gradconform.core.results import Finding
from gradconform.core.space import Space, Vector
from gradconform.core.trial import Trial

FIELDS = {"observed_by": "under vmap", "expected_by": "in a loop", "advice": "Look at the batching rule."}


def check(trial: Trial) -> list[Evidence]:
    return until_refuted({"batched inputs": lambda: _inputs(trial), "batched cotangents": lambda: _cotangents(trial)})


def _inputs(trial: Trial) -> Iterator[Finding]:
    function, count = trial.subject, len(trial.subject.inputs.slots)

    def value_and_gradient(*arrays: object) -> Arrays:
        outputs, pullback = trial.backend.under_vmap().vjp(function.flat, arrays[:count])
        return (*outputs, *pullback(arrays[count:]))

    mapped = guarded(trial.backend.vmap, value_and_gradient)

    def in_batch(first: Vector, second: Vector) -> tuple[list[Vector], list[Vector]]:
        cotangents = _stack(function.outputs, [trial.cotangent] * 2)
        results = guarded(mapped, *_stack(function.inputs, [first, second]), *cotangents)
        return _unstack(function.outputs, results[:-count]), _unstack(function.inputs, results[-count:])

    points = [trial.neighbour[0], trial.point]
    values, gradients = in_batch(*points)
    for point, value, expected in zip(points, values, (trial.neighbour[1], trial.value), strict=True):
        if difference := trial.differ_beyond_noise(function.outputs, value, expected, function.value, point):
            yield value_finding("wrong-value", "The value is wrong under vmap.", function.outputs, difference, **FIELDS)
    yield from _compare(trial, gradients[0], lambda at: in_batch(at, points[1])[1][0], points[0], 1.0)
    yield from _compare(trial, gradients[1], lambda at: in_batch(points[0], at)[1][1], points[1], 1.0)


def _cotangents(trial: Trial) -> Iterator[Finding]:
    """As a vectorised Jacobian does."""
    function, factors = trial.subject, (-0.5, 1.0)

    def in_batch(point: Vector) -> list[Vector]:
        cotangents = _stack(function.outputs, [factor * trial.cotangent for factor in factors])
        results = guarded(trial.backend.pull_many, function.flat, function.inputs.unpack(point), cotangents)
        return _unstack(function.inputs, results)

    gradients = in_batch(trial.point)
    yield from _compare(trial, gradients[0], lambda at: in_batch(at)[0], trial.point, factors[0])
    yield from _compare(trial, gradients[1], lambda at: in_batch(at)[1], trial.point, factors[1])


def _compare(
    trial: Trial, batched: Vector, again: Callable[[Vector], Vector], point: Vector, factor: float
) -> Iterator[Finding]:
    """`again` gives the batched gradient at another point."""

    def pull(at: Vector) -> Vector:
        return factor * trial.gradient_at(at)

    if difference := trial.gradients_differ_for_good(lambda at: batched if at is point else again(at), pull, point):
        message, cotangent = "The gradient is right on its own and wrong under vmap.", factor * trial.cotangent
        yield gradient_finding("wrong-gradient", message, trial.subject.inputs, difference, cotangent, **FIELDS)


def _stack(space: Space, vectors: list[Vector]) -> Arrays:
    batches = zip(*map(space.views, vectors), strict=True)
    make = space.backend.from_numpy
    return tuple(
        guarded(make, np.stack(batch), slot.dtype, slot.like) for slot, batch in zip(space.slots, batches, strict=True)
    )


def _unstack(space: Space, arrays: Arrays) -> list[Vector]:
    batches = [guarded(space.backend.to_numpy, array) for array in arrays]
    if any(batch.shape[:1] != (2,) for batch in batches):
        raise Refusal("a result under vmap lacks the batch axis")
    return [space.pack(parts) for parts in zip(*batches, strict=True)]
