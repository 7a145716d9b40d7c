"""Telling a gradient that is zero from one that is too faint to measure. Zero has no scale of its own."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from gradconform.core.numerics.explanations import NUDGES, nudged
from gradconform.core.numerics.ladder import CONSTANT_ULPS
from gradconform.core.numerics.limits import FLOAT32, FLOAT64, REQUIRED_RESOLUTION
from gradconform.core.numerics.line import BasePoint, Line, contract
from gradconform.core.protocols.vectors import Vector, largest, random_weights

LARGE_MOVES = (0.5, -0.5, 4.0, -4.0, 100.0, -100.0)  # In sizes of the array: enough to leave a saturated region.
# A slope below this share of the array's slope over large moves counts as zero. It is a few ulps of float32, which is
# all that a saturated float32 unit keeps of it.
NEGLIGIBLE_SLOPE = REQUIRED_RESOLUTION**2


def large_moves(base: BasePoint, array: int) -> Iterator[tuple[float, Vector]]:
    """Moves of one array, smallest first: by multiples of its own size, and then of 1. Each comes with its multiple."""
    span, weights = base.function.inputs.spans[array], random_weights(base.rng, len(base.point))
    size = float(base.typical[span.start])
    move = base.function.inputs.only([array], weights * size * (base.sizes != 0))
    units = (1.0,) if size * LARGE_MOVES[2] > 1 else (1.0, 1 / size)
    for unit, distance, direction in product(units, LARGE_MOVES, (move, np.abs(move))):
        yield abs(unit * distance), unit * distance * direction


def is_residue(base: BasePoint, cotangent: Vector, gradient: Vector, array: int) -> bool:
    """Whether the backend's gradient of this array is no more than cancellation would leave of zero."""
    span, magnitude = base.function.inputs.spans[array], float(contract(cotangent[None], base.value)[1][0])
    claimed = np.where(base.sizes[span] == 0, 0.0, gradient[span])
    effect = np.abs(claimed).max() * max(base.typical[span.start], 1.0)
    return bool(effect <= np.sqrt(base.epsilon) * min(magnitude or 1.0, 1.0))


def _is_noise(base: BasePoint, cotangent: Vector, gradient: Vector, array: int) -> bool:
    """Whether that gradient changes by half of itself when the last digits of the input do."""
    function, span = base.function, base.function.inputs.spans[array]
    others = (function.gradient(nudged(base.point, function.epsilon, base.rng), cotangent) for _ in range(NUDGES))
    return any(largest(other[span] - gradient[span]) >= largest(gradient[span]) / 2 for other in others)


def is_negligible(base: BasePoint, cotangent: Vector, array: int, slope: float) -> bool:
    """Whether a slope, over the array's own size, is nothing beside what the array does further away, as in a tail."""
    for distance, move in large_moves(base, array):
        line = Line(base, cotangent[None], move)
        # A function that grows fast far away says nothing by that about its scale here.
        change = np.minimum(abs(line(1.0)[0]), max(line.magnitude[0], 1.0))
        if slope <= NEGLIGIBLE_SLOPE * change / distance:
            return True
    return False


def is_unused(base: BasePoint, cotangent: Vector, gradient: Vector, array: int) -> bool:
    """Whether the value ignores this array, and the backend's gradient of it is zero or rounding noise."""
    claim, is_narrow = (base, cotangent, gradient, array), base.epsilon > FLOAT64
    if is_narrow and not gradient[base.function.inputs.spans[array]].any():
        return _is_constant(base, cotangent, array, ulps=0)  # With so few digits, a real term may be only a few ulps.
    is_constant = _is_constant(base, cotangent, array, CONSTANT_ULPS)
    return is_constant and ((not is_narrow and is_residue(*claim)) or _is_noise(*claim))


def _is_constant(base: BasePoint, cotangent: Vector, array: int, ulps: int) -> bool:
    """Whether no large move of the array changes the value by more than this. The ulps are at most float32's."""
    has_moved = False
    for _, move in large_moves(base, array):
        line = Line(base, cotangent[None], move)
        # The rounding of what cancels grows with the move. In float64 there are digits to spare for guessing it.
        growth = max(1.0, largest(move) / max(largest(base.point), 1.0))
        allowed = max(min(base.epsilon, FLOAT32) * line.magnitude[0], FLOAT64 * max(base.input_l1_norm, 1.0))
        change = abs(line(1.0)[0])
        if change > ulps * allowed * growth:
            return False
        has_moved = has_moved or bool(np.isfinite(change))
    return has_moved
