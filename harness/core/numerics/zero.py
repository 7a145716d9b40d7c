"""Telling a gradient that is zero from one that is too faint to measure. Zero has no scale of its own."""

from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np

from gradconform.core.binding.vector import Vector
from gradconform.core.numerics.ladder import is_tiny
from gradconform.core.numerics.limits import FLOAT32, FLOAT64, LONG_CHAIN_ULPS, REQUIRED_RESOLUTION, ROUNDING_ULPS
from gradconform.core.numerics.line import Base, Line, Rows
from gradconform.core.numerics.look import Look
from gradconform.core.numerics.noise import noise, nudged

LARGE_MOVES = (0.5, -0.5, 4.0, -4.0, 100.0, -100.0)  # In sizes of the array: enough to leave a saturated region.


def large_moves(base: Base, arrays: Sequence[int]) -> Iterator[tuple[float, Vector]]:
    """Moves of these arrays, by multiples of their own sizes and then of 1. Each comes with its multiple."""
    point, sizes = base.point, base.point.typical
    move = point.map(lambda xp, x, a, b: xp.where(xp.isfinite(x), a * b, 0.0), point.weights(base.rng), sizes)
    move, smallest = move.only(arrays), sizes[list(arrays)].min()
    units = (1.0,) if smallest * LARGE_MOVES[2] > 1 else (1.0, 1 / smallest)
    for unit, distance, is_signed in product(units, LARGE_MOVES, (True, False)):
        yield abs(unit * distance), unit * distance * (move if is_signed else abs(move))


def residues(base: Base, rows: Rows, gradient: Vector) -> list[int]:
    """The arrays whose gradient is no more than cancellation would leave of zero."""
    magnitude = min(rows.terms(base.value)[1][-1] or 1.0, 1.0)
    if not gradient.is_finite:
        gradient = gradient.map(lambda xp, slope, x: xp.where(xp.isfinite(x), slope, 0.0), base.point)
    effects = gradient.extent * np.maximum(base.point.typical, 1.0)
    shares = np.clip([slot.epsilon for slot in gradient.slots], np.sqrt(FLOAT64), FLOAT32)
    return np.flatnonzero(effects <= shares * magnitude).tolist()


def is_flat(look: Look, arrays: Sequence[int]) -> bool:
    """Whether differences in float64 show that residues have no slope that anyone could measure."""
    line, last = look.line, look.at(-1)
    smallest = min(line.base.point.typical[list(arrays)].min(), 1.0)
    # Only a ladder of one array goes beyond its size, where a slope could show.
    if line.epsilon > FLOAT64 or (is_tiny(smallest, FLOAT64) and not (look.has_ladder and len(line.arrays) == 1)):
        return False
    is_sure = last.uncertainty / smallest <= REQUIRED_RESOLUTION * max(last.magnitude, 1.0)
    return bool(is_sure and (last.estimate.constant_nearby or not look.has_ladder))


def is_constant(
    base: Base, rows: Rows, arrays: Sequence[int], ulps: int = LONG_CHAIN_ULPS, most: int | None = None
) -> bool:
    """Whether no large move of the arrays changes the value by more than this. The ulps are at most float32's."""
    has_moved = False
    for _, move in islice(large_moves(base, arrays), most):
        line = Line(base, rows, move)
        # The rounding of what cancels grows with the move. In float64 there are digits to spare for guessing it.
        growth = max(1.0, move.largest.max() / max(base.point.largest.max(), 1.0))
        allowed = max(min(base.epsilon, FLOAT32) * line.magnitude[-1], FLOAT64 * max(line.input_l1_norm, 1.0))
        if (change := abs(line(1.0)[-1])) > ulps * allowed * growth:
            return False
        has_moved = has_moved or bool(np.isfinite(change))
    return has_moved


def is_negligible(base: Base, rows: Rows, array: int, slope: float) -> bool:
    """Whether a slope, over the array's own size, is nothing beside what the array does further away, as in a tail."""
    for distance, move in large_moves(base, [array]):
        line = Line(base, rows, move)
        # A function that grows fast far away says nothing by that about its scale here.
        further = np.minimum(abs(line(1.0)[-1]), max(line.magnitude[-1], 1.0)) / distance
        if slope <= 2 * ROUNDING_ULPS * FLOAT32 * further:  # That is all that a saturated float32 unit keeps of it.
            return True
    return False


def is_unused(base: Base, rows: Rows, gradient: Vector, array: int) -> bool:
    """Whether the value ignores this array, and the backend's gradient of it is zero or rounding noise."""
    function, size = base.function, gradient.extent[array]
    if not size:  # With few digits, a real term may be only a few ulps.
        return is_constant(base, rows, [array], LONG_CHAIN_ULPS * (base.epsilon == FLOAT64))

    def change() -> float:
        other = function.gradient(nudged(base.point, function.epsilon**0.75, base.rng), rows.cotangent)
        return float((other - gradient).extent[array] / size)

    is_still = is_constant(base, rows, [array])
    return is_still and (array in residues(base, rows, gradient) or noise(change).power >= 0.5**2 / 2)
