"""Derivatives under vmap agree with a loop."""

from collections.abc import Iterator
from functools import partial

from gradconform.core.binding.door import guarded
from gradconform.core.binding.space import Space
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.agreement import Pull, other_gradients_differ, other_values_differ, values_differ
from gradconform.core.checks.pullbacks import backward_noise
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Evidence, until_refuted
from gradconform.core.contract.results import Finding
from gradconform.core.protocols.arrays import Arrays

FIELDS = {"observed_by": "under vmap", "expected_by": "in a loop", "advice": "Look at the batching rule."}


def check(trial: Trial) -> list[Evidence]:
    return until_refuted({"batched inputs": lambda: _inputs(trial), "batched cotangents": lambda: _cotangents(trial)})


def _inputs(trial: Trial) -> Iterator[Finding]:
    function, count = trial.subject, len(trial.subject.inputs.slots)

    def value_and_gradient(*arrays: object) -> Arrays:
        outputs, pullback = trial.backend.under_vmap().vjp(function.flat, arrays[:count])
        return (*outputs, *pullback(arrays[count:]))

    mapped = guarded(trial.backend.vmap, value_and_gradient)
    points = [trial.neighbour.point, trial.point]

    def in_batch(points: list[Vector], cotangent: Vector) -> tuple[list[Vector], list[Vector]]:
        for point in points if function.fence else ():
            function.inside(function.inputs.unpack(point))
        cotangents = _stack(function.outputs, [cotangent] * 2)
        with trial.backend.eagerly():
            results = guarded(mapped, *_stack(function.inputs, points), *cotangents)
        return _unstack(function.outputs, results[:-count]), _unstack(function.inputs, results[-count:])

    def value_at(row: int, point: Vector) -> Vector:
        return in_batch([point if i == row else other for i, other in enumerate(points)], trial.cotangent)[0][row]

    def gradient_at(row: int, point: Vector, cotangent: Vector) -> Vector:
        return in_batch([point if i == row else other for i, other in enumerate(points)], cotangent)[1][row]

    values, gradients = in_batch(points, trial.cotangent)
    for row, results in enumerate(zip(values, (trial.neighbour.value, trial.value), strict=True)):
        if difference := other_values_differ(trial, partial(value_at, row), function.value, points[row], results):
            if trial.is_replayed:
                raise Refusal("the function draws random numbers, and other ones under vmap")
            alone = function.outputs.pack(function.evaluate(function.inputs.bare(points[row])))
            if values_differ(trial, alone, results[1]):
                raise Refusal("the function reads the memory beside its input, which a batch does not have")
            yield difference.in_value("wrong-value", "The value is wrong under vmap.", **FIELDS)
    for row, point in enumerate(points):
        yield from _compare(trial, gradients[row], partial(gradient_at, row), point, 1.0)


def _cotangents(trial: Trial) -> Iterator[Finding]:
    """As a vectorised Jacobian does."""
    function, factors = trial.subject, (-0.5, 1.0)

    def in_batch(point: Vector, cotangent: Vector) -> list[Vector]:
        cotangents = _stack(function.outputs, [factor * cotangent for factor in factors])
        arrays = function.inside(function.inputs.unpack(point))
        results = guarded(trial.backend.pull_many, function.flat, arrays, cotangents)
        return _unstack(function.inputs, results)

    def gradient_at(row: int, point: Vector, cotangent: Vector) -> Vector:
        return in_batch(point, cotangent)[row]

    for row, gradient in enumerate(in_batch(trial.point, trial.cotangent)):
        yield from _compare(trial, gradient, partial(gradient_at, row), trial.point, factors[row])


def _compare(trial: Trial, batched: Vector, again: Pull, point: Vector, factor: float) -> Iterator[Finding]:
    """`again` gives the batched gradient for another point or cotangent."""

    def observe(at: Vector, cotangent: Vector) -> Vector:
        return batched if at is point and cotangent is trial.cotangent else again(at, cotangent)

    def expect(at: Vector, cotangent: Vector) -> Vector:
        return trial.gradient_at(at, cotangent) if factor == 1 else factor * trial.gradient_at(at, cotangent)

    # An array that is what is left of terms that cancel is all noise, which no nudge of the inputs need show.
    differs = partial(other_gradients_differ, trial, observe, expect, point)
    if differs() and (difference := differs(backward_noise(trial))):
        message, cotangent = "The gradient is right on its own and wrong under vmap.", factor * trial.cotangent
        yield difference.in_gradient("wrong-gradient", message, cotangent, **FIELDS)


def _stack(space: Space, vectors: list[Vector]) -> Arrays:
    pairs = zip(*(space.bare(vector, is_spare=True) for vector in vectors), strict=True)  # Stacking copies them.
    return tuple(guarded(space.backend.xp.stack, list(pair)) for pair in pairs)


def _unstack(space: Space, arrays: Arrays) -> list[Vector]:
    if any(tuple(array.shape)[:1] != (2,) for array in arrays):
        raise Refusal("a result under vmap lacks the batch axis")
    # No function can keep a batched array to write to later.
    return [space.pack([array[row] for array in arrays], may_share=True) for row in range(2)]
