"""Recognising a wrong gradient as the right one with a simple mistake in it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradconform.core.binding.vector import Vector
from gradconform.core.numerics.line import Line, Rows
from gradconform.core.numerics.look import Look
from gradconform.core.numerics.moves import relative_move

FITS = 1e-3  # a repair must explain all but this share of the slope, along a fresh direction


def pattern(fault: Look, cotangent: Vector) -> str:
    """A sentence on the mistake whose undoing makes the whole argument's gradient right, or an empty string."""
    base, rows = fault.line.base, Rows(cotangent)
    look = Look.along(Line(base, rows, relative_move(base.point, base.rng).only(fault.line.arrays)), fault.mode).at(0)
    if not look.estimate.bound < FITS * min(look.error, abs(look.estimate.slope)):
        look = look.with_ladder()
    slope, bound = look.estimate.slope, look.estimate.bound
    for sentence, repaired in _repairs(fault, look):
        if abs(repaired - slope) <= bound + FITS * min(look.error, abs(slope)) and bound < 0.1 * look.error:
            return sentence
    return ""


def _repairs(fault: Look, look: Look) -> Iterator[tuple[str, Any]]:
    """Each mistake, with the slope of the look once it is undone."""
    function, cotangent, (array,) = look.mode.function, look.rows.cotangent, look.line.arrays
    slot, along = function.inputs.slots[array], look.line.direction.take([array])

    def pull(weights: Vector) -> Vector:
        return function.gradient(look.mode.point, weights).take([array])

    yield "Its sign is flipped.", -look.observed
    if function.outputs.size == 1:
        yield "The rule ignores its cotangent.", np.asarray(cotangent)[0] * look.observed
    if fault.observed and abs(fault.estimate.slope) > fault.estimate.bound and slot.size > 1:
        factor = float(fault.observed / fault.estimate.slope)
        yield f"It is off by a constant factor of {factor:.7g}.", look.observed / factor
    if slot.is_complex:
        yield "It is the complex conjugate of the right one.", along.dot(_conjugate(pull(cotangent)))[0]
    if any(output.is_complex for output in function.outputs.slots):
        yield "The rule misses a complex conjugate.", along.dot(_conjugate(pull(_conjugate(cotangent))))[0]
    if len(slot.shape) >= 2 and slot.shape[-1] == slot.shape[-2] and not slot.is_complex:
        transposed = pull(cotangent).edited(
            0, lambda xp, part: xp.swapaxes(part.reshape(slot.shape), -1, -2).reshape(-1)
        )
        yield "It is the transpose of the right one.", along.dot(transposed)[0]
    if function.outputs.size == slot.size:
        pushed = pull(function.outputs.vector(np.asarray(along)))
        yield (
            "The rule applies the Jacobian where it should apply its transpose.",
            np.asarray(cotangent) @ np.asarray(pushed),
        )


def _conjugate(vector: Vector) -> Vector:
    for i in (i for i, slot in enumerate(vector.slots) if slot.is_complex):
        vector = vector.edited(i, lambda xp, part: xp.stack([part[::2], -part[1::2]], -1).reshape(-1))
    return vector
