"""Telling whether a function treats a matrix as symmetric. If so, its derivative is defined along symmetric moves."""

from typing import Any

import numpy as np

from gradconform.core.binding.vector import Vector
from gradconform.core.checks.by_design import has_only_builtin_rules
from gradconform.core.checks.trial import NEAR, Trial
from gradconform.core.numerics.difference import differ


def symmetric_arrays(trial: Trial) -> list[int]:
    """The positions of the inputs that are symmetric, or Hermitian, at the point."""
    square = [i for i, slot in enumerate(trial.point.slots) if slot.shape[-1:] == slot.shape[-2:-1]]
    return [i for i in square if trial.point.slots[i].is_symmetric(trial.point.host(i))]


def is_treated_as_symmetric(trial: Trial, array: int) -> bool:
    """Whether the function refuses only an asymmetric matrix, or ignores a part of one that is symmetric on purpose."""
    inputs, point = trial.subject.inputs, trial.point
    random = point.full(1.0).map(lambda xp, _, a, b: a * b, point.weights(trial.rng("symmetry")), point.typical)
    matrix, upper = point.host(array), np.triu(random.host(array), 1)
    lower = upper.swapaxes(-1, -2).conj()

    def value_after(change: Any) -> Vector:
        return trial.subject.value_or_nan(point.updated([array], inputs.take([array]).pack([matrix + change])))

    # This keeps nearly any matrix positive definite, and is beyond the usual tests for symmetry.
    small = max(NEAR[1], 2 * inputs.slots[array].epsilon)
    if not value_after(small * (upper - lower)).is_finite_like(trial.value):
        return value_after(small * (upper + lower)).is_finite_like(trial.value)
    values = (value_after(NEAR[0] * part) for part in (upper, lower, upper - lower))  # Second order shows in any type.
    ignores = [differ(value, trial.value, trial.options.accuracy) is None for value in values]
    if sum(ignores) != 1:  # A function that ignores both triangles says nothing about symmetry.
        return False
    gradient = trial.first.gradient.finite.host(array)
    triangles = np.triu(gradient, 1).any(), np.tril(gradient, -1).any()
    if any(ignores[side] and triangles[side] and not triangles[1 - side] for side in range(2)):
        return False  # All of the gradient goes to the triangle that is never read.
    # A triangular factor may start as the identity, or as zeros. Then only the framework's own convention is evidence.
    is_by_chance = not np.triu(matrix, 1).any() or (matrix == matrix[..., :1, :1]).all()
    return not is_by_chance or has_only_builtin_rules(trial)
