"""Recognising a wrong gradient as the right one with a simple mistake in it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradconform.core.sources.differences.ladder import Ladder
from gradconform.core.sources.differences.line import Line, scatter
from gradconform.core.sources.differences.projection import Cell
from gradconform.core.space import Space, Vector

FITS = 1e-3  # a repair must explain all but this share of the slope, along a fresh direction


def pattern(cell: Cell, cotangent: Vector) -> str:
    """A sentence on the mistake whose undoing makes the whole argument's gradient right, or an empty string."""
    site, inputs = cell.site, cell.site.function.inputs
    position = inputs.position(cell.inputs[0])
    span = inputs.spans[position]
    direction = np.zeros(inputs.size)
    direction[span] = scatter(site.rng, span.stop - span.start) * site.sizes[span]
    estimate = Ladder(Line(site, cotangent[None], direction)).estimate().at(0)
    gradient = site.function.gradient(site.point, cotangent)
    error = abs(direction[span] @ gradient[span] - estimate.slope)
    for sentence, repaired in _repairs(cell, position, cotangent, direction, gradient[span]):
        left = abs(repaired - estimate.slope)
        if left <= estimate.bound + FITS * min(error, abs(estimate.slope)) and estimate.bound < 0.1 * error:
            return sentence
    return ""


def _repairs(
    cell: Cell, position: int, cotangent: Vector, direction: Vector, gradient: Vector
) -> Iterator[tuple[str, Any]]:
    """Each mistake, with the slope along `direction` once it is undone."""
    site, function = cell.site, cell.site.function
    slot, span = function.inputs.slots[position], function.inputs.spans[position]
    along = direction[span]

    def pull(weights: Vector) -> Vector:
        return function.gradient(site.point, weights)[span]

    yield "Its sign is flipped.", -along @ gradient
    if len(cotangent) == 1:
        yield "The rule ignores its cotangent.", cotangent[0] * along @ gradient
    if cell.observed and abs(cell.estimate.slope) > cell.estimate.bound and slot.size > 1:
        factor = cell.observed / float(cell.estimate.slope)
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
