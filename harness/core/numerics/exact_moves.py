"""Slopes in 16 bits, from moves that the input's type holds exactly, so that only the values' rounding is noise.

A ladder must assume that the values are as coarse as the inputs. Here their noise is measured, as what a cubic leaves.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Numbers, Vector

# As shares of each entry: from four ulps of bfloat16 to where a cubic still fits. Two are left over to show the noise.
STEPS = 2.0 ** -np.array([5.0, 4.0, 3.0, 2.5])


class Fits(NamedTuple):
    """One number for each direction. They are all 0 for a direction in which the function has no value."""

    claimed: Numbers  # the slope by the gradient
    error: Numbers  # the slope by the values, less that
    noise: Numbers  # the standard deviation of the error


def fitted(truth: Subject, point: Vector, cotangent: Vector, gradient: Vector, directions: Iterable[Vector]) -> Fits:
    """`gradient` is the pullback of `cotangent`."""

    def measure(move: Vector) -> tuple[float, float]:
        # A number's spacing shrinks towards zero, so a move that is exact outwards is exact inwards too.
        outwards = truth.inputs.rounded(point.map(lambda xp, x, move: x + xp.where(x < 0, -1, 1) * xp.abs(move), move))
        move = (outwards - point).finite.map(lambda xp, size, move: xp.sign(move) * xp.abs(size), move)
        change = (truth.value_or_nan(point + move) - truth.value_or_nan(point - move)) / 2
        claimed = move.dot(gradient.finite).sum()
        return claimed, cotangent.dot(change).sum() - claimed

    samples = np.array([[measure(step * direction) for step in STEPS] for direction in directions])
    samples[~np.isfinite(samples).all(axis=(1, 2))] = 0.0
    design = np.stack([STEPS, STEPS**3], axis=1)
    inverse, errors = np.linalg.pinv(design), samples[..., 1]
    squares = np.square(errors - errors @ inverse.T @ design.T).sum(axis=1) / (len(STEPS) - 2)
    # Two spare values understate the noise half of the time, so each direction gets at least what is usual.
    noise = np.sqrt(np.maximum(squares, squares.mean())) * np.linalg.norm(inverse[0])
    return Fits(samples[..., 0] @ STEPS / (STEPS @ STEPS), errors @ inverse[0], noise)
