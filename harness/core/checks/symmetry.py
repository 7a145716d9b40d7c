"""Telling whether a function treats a matrix as symmetric. If so, its derivative is defined along symmetric moves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradconform.core.checks.by_design import has_only_builtin_rules
from gradconform.core.checks.trial import Trial
from gradconform.core.protocols.vectors import Vector, finite, random_weights

MOVE = 2.0**-4  # As a share of the entries: large enough that a dependence of second order shows in any type.
SMALL_MOVE = 2.0**-10  # It keeps nearly any matrix positive definite, and is beyond the usual tests for symmetry.


def symmetric_arrays(trial: Trial) -> list[int]:
    """The positions of the inputs that are symmetric, or Hermitian, at the point."""
    parts = zip(trial.subject.inputs.slots, trial.subject.inputs.spans, strict=True)
    return [i for i, (slot, span) in enumerate(parts) if slot.is_symmetric(slot.view(trial.point[span]))]


def is_treated_as_symmetric(trial: Trial, array: int) -> bool:
    """Whether the function refuses only an asymmetric matrix, or ignores a part of one that is symmetric on purpose."""
    inputs, subject = trial.subject.inputs, trial.subject
    weights = inputs.only([array], random_weights(trial.rng("symmetry"), inputs.size) * inputs.typical(trial.point))

    def value_after(size: float, part: Callable[[Any], Any]) -> Vector:
        move, slot, span = size * weights, inputs.slots[array], inputs.spans[array]
        move[span] = slot.coordinates(part(np.triu(slot.view(move[span]), 1)))
        return subject.value_or_nan(trial.point + move)

    def mirrored(upper: Any) -> Any:
        return upper.swapaxes(-1, -2).conj()

    def is_refused(value: Vector) -> bool:
        return not np.isfinite(value)[np.isfinite(trial.value)].all()

    def symmetric(upper: Any) -> Any:
        return upper + mirrored(upper)

    def antisymmetric(upper: Any) -> Any:
        return upper - mirrored(upper)

    size = max(SMALL_MOVE, 2 * inputs.slots[array].epsilon)
    if is_refused(value_after(size, antisymmetric)):
        return not is_refused(value_after(size, symmetric))
    values = (value_after(MOVE, part) for part in (np.copy, mirrored, antisymmetric))
    ignores = [trial.values_differ(value, trial.value) is None for value in values]
    if sum(ignores) != 1:  # A function that ignores both triangles says nothing about symmetry.
        return False
    slot, span = inputs.slots[array], inputs.spans[array]
    matrix, gradient = slot.view(trial.point[span]), slot.view(finite(trial.first.gradient[span]))
    triangles = np.triu(gradient, 1).any(), np.tril(gradient, -1).any()
    if any(ignores[side] and triangles[side] and not triangles[1 - side] for side in range(2)):
        return False  # All of the gradient goes to the triangle that is never read.
    # A triangular factor may start as the identity, or as zeros. Then only the framework's own convention is evidence.
    is_by_chance = not np.triu(matrix, 1).any() or (matrix == matrix[..., :1, :1]).all()
    return not is_by_chance or has_only_builtin_rules(trial)
