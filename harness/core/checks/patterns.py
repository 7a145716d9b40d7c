"""Recognising a wrong gradient as the right one with a simple mistake in it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.numerics.ladder import Ladder, three_step_estimate
from gradconform.core.numerics.line import Line
from gradconform.core.numerics.projection import Projection
from gradconform.core.protocols.vectors import Vector, random_weights, zeros

FITS = 1e-3  # a repair must explain all but this share of the slope, along a fresh direction


def pattern(projection: Projection, cotangent: Vector) -> str:
    """A sentence on the mistake whose undoing makes the whole argument's gradient right, or an empty string."""
    base, inputs = projection.base, projection.base.function.inputs
    position = projection.array
    span = inputs.spans[position]
    direction = zeros(inputs.size)
    direction[span] = random_weights(base.rng, span.stop - span.start) * base.sizes[span]
    line, gradient = Line(base, cotangent[None], direction), base.function.gradient(base.point, cotangent)
    observed, estimate = direction[span] @ gradient[span], three_step_estimate(line).at(0)
    if not estimate.bound < FITS * min(abs(observed - estimate.slope), abs(estimate.slope)):
        estimate = Ladder(line).estimate().at(0)
    error = abs(observed - estimate.slope)
    for sentence, repaired in _repairs(projection, position, cotangent, direction, gradient[span]):
        left = abs(repaired - estimate.slope)
        if left <= estimate.bound + FITS * min(error, abs(estimate.slope)) and estimate.bound < 0.1 * error:
            return sentence
    return ""


def _repairs(
    projection: Projection, position: int, cotangent: Vector, direction: Vector, gradient: Vector
) -> Iterator[tuple[str, Any]]:
    """Each mistake, with the slope along `direction` once it is undone."""
    base, function = projection.base, projection.base.function
    slot, span = function.inputs.slots[position], function.inputs.spans[position]
    along = direction[span]

    def pull(weights: Vector) -> Vector:
        return function.gradient(base.point, weights)[span]

    yield "Its sign is flipped.", -along @ gradient
    if len(cotangent) == 1:
        yield "The rule ignores its cotangent.", cotangent[0] * along @ gradient
    if projection.observed and abs(projection.estimate.slope) > projection.estimate.bound and slot.size > 1:
        factor = projection.observed / float(projection.estimate.slope)
        yield f"It is off by a constant factor of {factor:.7g}.", along @ gradient / factor
    if slot.is_complex:
        yield "It is the complex conjugate of the right one.", along @ _conjugate(gradient)
    if any(output.is_complex for output in function.outputs.slots):
        mirrored = pull(_conjugate_all(function.outputs, cotangent))
        yield "The rule misses a complex conjugate.", along @ (_conjugate(mirrored) if slot.is_complex else mirrored)
    if len(slot.shape) >= 2 and slot.shape[-1] == slot.shape[-2] and not slot.is_complex:
        yield "It is the transpose of the right one.", along @ slot.view(gradient).swapaxes(-1, -2).ravel()
    if len(cotangent) == slot.size:
        yield "The rule applies the Jacobian where it should apply its transpose.", cotangent @ pull(along)


def _conjugate(part: Vector) -> Vector:
    return np.conj(np.ascontiguousarray(part).view(np.complex128)).view(np.float64)


def _conjugate_all(space: Space, vector: Vector) -> Vector:
    parts = zip(space.slots, space.spans, strict=True)
    return np.concatenate([_conjugate(vector[span]) if slot.is_complex else vector[span] for slot, span in parts])
