"""Why a backend's slope may lie outside the bound of the differences, and be no fault.

None of these confirms anything. The most that one can do is to give a wider bound, which counts in the resolution.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.contract.errors import Refusal
from gradconform.core.numerics.jumps import across_jumps
from gradconform.core.numerics.ladder import OFFSET_ULPS, RATIO, is_tiny, short_step, three_point_estimate, usual_step
from gradconform.core.numerics.limits import (
    CLEAR,
    COARSEST_RESOLUTION,
    FLOAT64,
    LONG_CHAIN_ULPS,
    REQUIRED_RESOLUTION,
    STANDARD_ERRORS,
    WIDE_SAFETY,
)
from gradconform.core.numerics.line import Base, Line
from gradconform.core.numerics.look import DECISIVE, Look
from gradconform.core.numerics.moves import relative_move
from gradconform.core.numerics.noise import SAMPLES, Noise, noise

SATURATED = 8.0  # No exponential is saturated unless its argument is this large.
STRETCH = 4  # In an entry's own sizes: a move that outruns every other entry of a random direction.
NEARER = (4.0, 32.0)  # Dividing by one of these brings any exponential tail back above its rounding.


class Reason(Enum):
    """Why a derivative is not confirmed: words that follow "The function", and what to do about it."""

    KINK = "has a kink or a tie", "No derivative exists there. Check at a nearby input."
    EDGE = (
        "is at the edge of its domain",
        "It has no finite value on one side. If this array is data, such as targets, leave it out with wrt= or "
        "ignore=. Otherwise state the edge with domain=, or check further inside.",
    )
    NOISE = (
        "jumps, is chaotic or is too noisy for differences",
        "Check at another point, in float64 or over fewer steps. A plain implementation as twin= would decide it.",
    )
    STAIRS = (
        "moves in small jumps, as a solver or a rounding does",
        "Tighten its tolerance, state one with accuracy=, or give the smooth function as surrogate=.",
    )
    ERRATIC = (
        "has a slope that changes wildly with the last digits of the input",
        "That is chaos or cancellation. Check over fewer steps, or supply reference=.",
    )
    FAINT = (
        "changes too little, relative to its rounding error, for finite differences to measure its slope",
        "A plain implementation as twin= would decide it. Or check the part that uses this array on its own, or let "
        "the function run in float64.",
    )
    PRECISION = (
        "has a slope that is right in float64, but spoiled by rounding in your types",
        "Look for cancellation, saturation, overflow or underflow, or a kink within rounding.",
    )


class Excuse(NamedTuple):
    reason: Reason
    uncertainty: float = np.inf  # how far the backend's slope may be from the truth, given this reason


def is_plain(look: Look) -> bool:
    """Whether a mismatch needs no ladder: short and usual steps give one slope, and the backend's holds over them."""
    if look.line.epsilon > FLOAT64 or not look.differs_clearly or look.error < REQUIRED_RESOLUTION * look.slope_scale:
        return False
    usual, short = look.with_steps(), three_point_estimate(look.line).at(look.row)
    gap = short.bound + abs(short.slope - usual.estimate.slope)
    if look.line.tolerance.enough and gap <= 2 * short.bound and look.estimate.step > usual.estimate.step:
        # Noise drowns the short steps, and the long ones that it called for stand in for them.
        usual, gap = look, usual.estimate.bound + abs(look.estimate.slope - usual.estimate.slope)
    if not (usual.differs_clearly and WIDE_SAFETY * gap < look.error) or _is_below_rounding_of_one(usual):
        return False
    nearby = _nearby_slopes(look, short_step(FLOAT64), STANDARD_ERRORS, along=short_step(FLOAT64))
    return nearby.count > 1 and WIDE_SAFETY * _distance(nearby, look.observed) < look.error


def excuse(look: Look, *, is_needed: bool = False) -> Excuse | None:
    """For one row that differs, by the ladder or plainly."""
    line, estimate, error = look.line, look.estimate, float(look.error)
    # A map that doubles its input again and again has shifted every digit out.
    is_spent = estimate.constant_at_all_steps and 1 < error * line.epsilon < np.inf
    if is_spent or not (look.is_decisive and estimate.bound < np.inf):
        return Excuse(Reason.NOISE)
    if error == np.inf and not line.base.value.is_finite:
        return Excuse(Reason.EDGE)
    if _is_below_rounding_of_one(look) and _is_cancelled(look):
        return Excuse(Reason.STAIRS, error)
    if error <= line.base.blur(look):
        return Excuse(Reason.PRECISION, error)
    if _is_saturated(look):
        return Excuse(Reason.STAIRS, error)
    if look.has_ladder and (reason := _unsteadiness(look)):
        return Excuse(reason, error if reason is Reason.ERRATIC else np.inf)
    bound = across_jumps(look, is_needed=is_needed) if error < np.inf else None
    return None if bound is None else Excuse(Reason.STAIRS, bound)


def _is_below_rounding_of_one(look: Look) -> bool:
    """A value that cancels keeps the rounding of what went into it, which is unknown. 1 stands in for it."""
    return bool(look.error * look.estimate.step <= LONG_CHAIN_ULPS * look.line.epsilon * max(look.magnitude, 1.0))


def _is_cancelled(look: Look) -> bool:
    """Whether the value is flat, or is like exp(x) - 1 at a tiny x, whose slope is right at an ordinary one."""
    sizes, estimate = look.line.base.point.largest, look.estimate
    divisors = np.where([size > 0 and is_tiny(size, look.line.epsilon) for size in sizes], sizes, 1.0)
    is_flat = estimate.constant_nearby and abs(estimate.slope) <= estimate.bound
    return bool(is_flat or ((divisors[look.line.arrays] < 1).any() and _is_right_at(look, divisors)))


def _is_right_at(look: Look, divisors: Numbers) -> bool:
    base = look.line.base.moved(look.line.base.point / divisors)
    with suppress(Refusal):
        there = Look.along(Line(base, look.rows, look.line.direction / divisors), look.mode.at(base.point))
        return bool(there.is_sharp(REQUIRED_RESOLUTION))
    return False


def _is_saturated(look: Look) -> bool:
    """A rule such as sigmoid(x) - 1 is right to the rounding of 1, and far out in a tail that is all of its slope.

    So it must be right nearer to zero, and its error here no more than the rounding of its slope there.
    """
    line, base, share = look.line, look.line.base, look.line.tolerance.rounding
    unit_slope = line.direction.largest.max() * look.rows.cotangent.largest.max()
    if look.error > np.sqrt(share) * max(look.magnitude, unit_slope):
        return False
    is_input = np.arange(len(base.point.slots))[::-1] >= base.function.seeds
    is_large = is_input & (base.point.largest >= SATURATED)
    for divisor in NEARER:
        divisors = np.where(is_large if is_large.any() else is_input, divisor, 1.0)
        with suppress(Refusal):
            if look.error <= share * abs(look.slope_at(base.point / divisors)[0]) and _is_right_at(look, divisors):
                return True
    return False


def _unsteadiness(look: Look) -> Reason | None:
    """A fault persists when the last digits of the input change, or is wrong at this very input alone."""
    line, estimate, epsilon = look.line, look.estimate, look.mode.function.epsilon
    smooth = CLEAR * OFFSET_ULPS * line.epsilon * (look.magnitude + estimate.variation)
    is_rough = estimate.bound * estimate.step > smooth and not estimate.constant_nearby
    # Far enough to change most roundings, and to cross a ripple as high as the noise whose slope would be the error.
    smooth_over = float(estimate.step) / line.own_step / usual_step(line.epsilon)
    ripple = is_rough * float(estimate.bound * estimate.step / look.error) / line.own_step
    distance = min(max(epsilon**0.6 * min(1.0, smooth_over), ripple), REQUIRED_RESOLUTION / WIDE_SAFETY)
    for in_pairs in (False, True):
        nearby = _nearby_slopes(look, max(2 * epsilon, distance), in_pairs=in_pairs)
        is_steady = not nearby.count or WIDE_SAFETY * _distance(nearby, look.observed) < look.error
        if is_steady or (not in_pairs and _is_hole(look, nearby)):
            return None
    is_small = look.error <= max(look.slope_scale / CLEAR, np.sqrt(line.epsilon) / line.large_step)
    if is_small or is_rough or epsilon > FLOAT64 or (estimate.constant_at_all_steps and _is_residue(look)):
        return Reason.ERRATIC
    return Reason.KINK if _is_tie(look) else None


def _is_tie(look: Look) -> bool:
    """At a tie, as in the median of equal numbers, each move has a slope and yet the slopes do not add up."""
    base, gain = look.line.base, STRETCH * max(look.line.own_step, float(look.estimate.step))
    step = min(float(look.estimate.step) / gain, short_step(FLOAT64))
    widest = gain * min(look.error, max(look.slope_scale, look.magnitude, 1.0)) / CLEAR

    def slope(direction: Vector) -> Numbers:
        return np.array(three_point_estimate(Line(base, look.rows, direction), step).at(0)[:2])

    for other, own in zip(_moves(base), (gain, -gain) * SAMPLES if base.function.inputs.size > 1 else (), strict=False):
        (both, bound), (alone, more) = slope(other.plus(own, look.line.direction)), slope(other)
        if not abs(both - alone - own * look.estimate.slope) <= bound + more + gain * look.estimate.bound <= widest:
            return True
    return False


def _moves(base: Base) -> Iterator[Vector]:
    """Opposite moves land on different sides of a tie, and those of one sign stay inside more domains."""
    while move := relative_move(base.point, base.rng):
        yield from (move, -1.0 * move, abs(move))


def _nearby_slopes(
    look: Look, distance: float, count: int = SAMPLES, along: float = 0.0, *, in_pairs: bool = False
) -> Noise:
    """The backend's slopes along the line and in another direction, which shows a tie among any of the entries.

    The mean of a pair on opposite sides has their noise, and no curvature.
    """
    base = look.line.base
    other, start = relative_move(base.point, base.rng) / look.line.own_step, base.point.plus(along, look.line.direction)

    def sample(move: Vector) -> Numbers | None:
        with suppress(Refusal):
            points = (start.plus(side * distance, move) for side in (1, -1)[: 1 + in_pairs])
            sides = [look.slope_at(point, look.line.direction, other) for point in points]
            if finite := [slopes for slopes in sides if np.isfinite(slopes[0])]:
                return np.nan_to_num(finite, posinf=0, neginf=0).mean(axis=0)
        return None

    return noise(map(sample, _moves(base)).__next__, count)


def _is_residue(look: Look) -> bool:
    """Whether the error, over a move by the input's own size, is within the rounding of the value."""
    return bool(look.error * look.line.own_step <= LONG_CHAIN_ULPS * look.mode.function.epsilon * look.magnitude)


def _distance(nearby: Noise, slope: Any) -> float:
    """The root mean square of how far the slopes along the line are from this one."""
    return float(np.hypot((nearby.mean - slope)[0], np.sqrt(nearby.variance + 0 * nearby.mean)[0]))


def _is_hole(look: Look, nearby: Noise) -> bool:
    """Whether the whole derivative is steady beside the point, and agrees with the differences there."""
    estimate = look.estimate
    allowed = min(look.error, max(abs(estimate.slope), estimate.spread)) / WIDE_SAFETY
    is_steady = np.sqrt(nearby.variance + 0 * nearby.mean)[1] <= allowed
    return bool(is_steady and not _is_residue(look) and _distance(nearby, estimate.slope) <= allowed + estimate.bound)


def at_a_singular_point(look: Look) -> Look | None:
    """A fault where the ladder has no bound: at the edge of a domain, or at a removable singularity."""
    line = look.line
    if look.estimate.undefined[-1] and not np.isfinite(look.observed[-1]):
        one_way = abs(line.direction)
        for side in (1, -1):
            edge = Look.along(Line(line.base, look.line.rows, one_way, side=side), look.mode).with_ladder().at(-1)
            if edge.estimate.bound <= line.tolerance.required_resolution * max(edge.slope_scale, edge.estimate.spread):
                return None if excuse(edge) else edge
    # There the values cancel, so short steps see only noise. Long ones are believed if the gradient bears them out.
    rows = look.with_steps()
    for hole in map(rows.at, np.flatnonzero(rows.differs & (rows.estimate.bound < DECISIVE * rows.error))[:1]):
        wider, slope = hole.with_steps(RATIO * usual_step(line.epsilon)).estimate, hole.estimate.slope
        # Across a narrow floor the function only jumps, and the slope that it seems to have follows the step.
        is_same = abs(wider.slope - slope) <= wider.bound + hole.estimate.bound + COARSEST_RESOLUTION * abs(slope)
        # One set of samples may miss the narrow side of a tie.
        nearby = _nearby_slopes(hole, line.epsilon**0.25, STANDARD_ERRORS * SAMPLES) if is_same else Noise()
        if nearby.count and _is_hole(hole, nearby):
            return replace(hole, has_ladder=False)
    return None
