"""Innocent reasons for a backend's slope to lie outside the ladder's bound.

Each takes the projection that differs, and returns an Explanation, or None if that reason does not apply. None of them
confirms anything: the most that one can do is to give a wider bound, which then counts in the array's resolution.
"""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import numpy as np

from gradconform.core.numerics.jumps import across_jumps
from gradconform.core.numerics.ladder import CONSTANT_ULPS, Ladder, three_step_estimate, usual_step
from gradconform.core.numerics.limits import FLOAT64, rounding, target_resolution
from gradconform.core.numerics.line import Line
from gradconform.core.numerics.modes import Reverse, slope
from gradconform.core.numerics.projection import Projection
from gradconform.core.protocols.vectors import Vector, largest, random_weights

# The widest relative bound that can refute a slope. One that diverges as slowly as log(step) never gets there.
DECISIVE = 0.03
DECISIVE_AGAINST_ZERO = 0.25  # No rounding makes a slope exactly zero, so a wider bound will do.
SMALL = 0.01  # A share that rounding in the backend could reach, and below which an effect explains nothing.
FAINTEST_TIE = 1e-6  # Among n equal numbers, one moves the median by about 1/n.
STRETCH = 4  # In an entry's own sizes: a move that outruns every other entry of a random direction.
TAIL = 8.0  # No exponential is saturated unless some input is this large.
NEARER = 32.0  # Dividing by this brings a logit from where exp(-x) is below rounding to about 1.
NUDGES = 4  # Inputs with other last digits, at which the backend's slope is taken again.
SPREAD_TO_ERROR = 10  # The range of those few slopes understates their rounding error by at most this factor.
RESIDUE_ULPS = 64  # Of the value: what cancellation leaves of a zero slope, over a move by the input's own size.
NOISY_ULPS = 1e6  # Values this rough are not just rounded.


class Reason(Enum):
    """Why a derivative is not confirmed: words that follow "The function", and what to do about it."""

    KINK = "has a kink or a tie", "No derivative exists there. Check at a nearby input."
    EDGE = (
        "is at the edge of its domain",
        (
            "It has no finite value on one side. If this array is data, such as targets, leave it out with wrt= or "
            "ignore=. Otherwise state the edge with domain=, or check further inside."
        ),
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


class Explanation(NamedTuple):
    reason: Reason
    uncertainty: float = np.inf  # how far the backend's slope may be from the truth, given this reason


Explainer = Callable[[Projection], Explanation | None]


def weak_reference(projection: Projection) -> Explanation | None:
    """The bound is too wide for the ladder to have converged."""
    estimate, error = projection.estimate, projection.error
    if estimate.constant_at_all_steps and np.isfinite(error) and error * projection.base.epsilon > 1:
        return Explanation(Reason.NOISE)  # a map that doubles its input again and again has shifted every digit out
    share = DECISIVE_AGAINST_ZERO if projection.observed == 0 else DECISIVE
    usable = projection.tolerance.required_resolution * projection.comparison.slope_scale
    is_plateau = estimate.constant_nearby and estimate.bound <= DECISIVE * error
    return (
        None if is_plateau or estimate.bound <= max(share * abs(estimate.slope), usable) else Explanation(Reason.NOISE)
    )


def lost_tail(projection: Projection) -> Explanation | None:
    """Far out in a tail, as of 1 + tanh(x), the value has cancelled to its last digits and the slope has not."""
    epsilon, estimate = projection.base.epsilon, projection.estimate
    negligible = np.minimum(
        target_resolution(epsilon) * estimate.spread, rounding(epsilon) / projection.comparison.large_step
    )
    applies = estimate.constant_nearby and projection.observed != 0 and projection.error <= negligible
    return Explanation(Reason.STAIRS, projection.error) if applies else None


def cramped_plateau(projection: Projection) -> Explanation | None:
    """Within rounding of 0, exp(x) - 1 is constant. If a kink at 0 bars all longer steps, its slope cannot be seen."""
    estimate, shortest = projection.estimate, CONSTANT_ULPS * projection.base.epsilon * projection.comparison.large_step
    is_flat = estimate.constant_nearby and abs(estimate.slope) <= estimate.bound
    return Explanation(Reason.KINK) if is_flat and estimate.step <= shortest and np.isfinite(projection.error) else None


def saturated(projection: Projection) -> Explanation | None:
    """A rule such as sigmoid(x) - 1 is right to the rounding of 1, and far out in a tail that is all of its slope.

    So it must be right nearer in, and its error here no more than the rounding of its slope there.
    """
    base, row, error, share = projection.base, projection.row, projection.error, projection.tolerance.rounding
    if not (error <= share * largest(projection.direction) * largest(row) and largest(base.point) >= TAIL):
        return None
    nearer, direction = base.moved(base.point / NEARER), projection.direction / NEARER
    if not np.array_equal(np.isfinite(nearer.value), np.isfinite(base.value)):
        return None
    estimate = three_step_estimate(Line(nearer, row[None], direction)).at(0)
    if not estimate.bound < target_resolution(base.epsilon) * abs(estimate.slope):
        return None
    there = slope(projection.mode.at(nearer.point), row, direction)
    is_right = abs(there - estimate.slope) <= estimate.bound + share * abs(there)
    return Explanation(Reason.STAIRS, error) if is_right and error <= share * NEARER * abs(there) else None


def singular_elsewhere(projection: Projection) -> Explanation | None:
    """Zero times infinity is NaN, so one output or input with no derivative spoils the slopes of the others."""
    base, row, direction = projection.base, projection.row, projection.direction
    if np.isfinite(projection.observed):
        return None
    if not np.isfinite(base.value).all():
        return Explanation(Reason.EDGE)
    if isinstance(projection.mode, Reverse):
        row = random_weights(base.rng, len(row))
    else:
        direction = random_weights(base.rng, len(direction)) * base.sizes
    (whole,) = projection.remeasure(row[None], direction)
    if whole.estimate.undefined:
        return Explanation(Reason.EDGE)
    return Explanation(Reason.KINK) if whole.estimate.kinked else weak_reference(whole)


class _Interaction:
    """What two moves do together, beyond what each does alone. It has no slope where the function is smooth."""

    def __init__(self, projection: Projection, first: Vector, second: Vector) -> None:
        base = projection.base
        self._lines = [Line(base, projection.row[None], move) for move in (first + second, first, second)]
        self.epsilon, self.input_l1_norm, self.large_step = base.epsilon, base.input_l1_norm, 1 / (2 * STRETCH)
        self.magnitude = len(self._lines) * self._lines[0].magnitude

    def __call__(self, t: float) -> Vector:
        both, first, second = (line(t) for line in self._lines)
        return both - first - second


def tie(projection: Projection) -> Explanation | None:
    """At a tie, as in the median of equal numbers, each entry alone has a slope and yet the slopes do not add up."""
    base, direction = projection.base, projection.direction
    # In a derivative, the same shows a rule that is wrong on the singular set, as for a determinant.
    if len(projection.inputs) > 1 and np.isfinite(projection.error) and not base.is_derivative:
        whole, *halves = (one.estimate for one in (projection, *projection.split_inputs()))
        gap = abs(whole.slope - sum(half.slope for half in halves))
        if gap > projection.error / 2 + sum(one.bound for one in (whole, *halves)):
            return Explanation(Reason.KINK)
    others = np.where(direction == 0, random_weights(base.rng, len(direction)) * base.sizes, 0.0)
    if len(projection.inputs) > 1:
        others += direction * random_weights(base.rng, len(others))
    if not others.any():
        return None
    stretch = STRETCH * projection.own_size
    limit = stretch * (projection.error if np.isfinite(projection.error) else 0.0)
    faintest = FAINTEST_TIE * limit
    # The larger step has less rounding, and the smaller less curvature.
    steps = [min(float(projection.estimate.step), base.epsilon**power) for power in (1 / 4, 2 / 5)]
    for move in (others, np.abs(others), -np.abs(others)):
        for own in (stretch * direction, -stretch * direction):
            interaction = _Interaction(projection, own, move)
            estimates = (three_step_estimate(interaction, step).at(0) for step in steps)
            if any(np.abs(quick.slope) <= np.maximum(quick.bound, faintest) <= SMALL * limit for quick in estimates):
                continue
            estimate = Ladder(interaction).estimate()
            if estimate.undefined and not np.isfinite(projection.error):
                return Explanation(Reason.EDGE)
            seen = estimate.kinked | (np.abs(estimate.slope) > 2 * estimate.bound)
            if seen and np.abs(estimate.slope) + estimate.bound > faintest:
                return Explanation(Reason.KINK)
    return None


def erratic_backend(projection: Projection) -> Explanation | None:
    """The backend's own slope changes by as much as the mismatch when the input's last digits do."""
    comparison, estimate, error = projection.comparison, projection.estimate, projection.error
    epsilon, own_epsilon = projection.base.epsilon, projection.mode.function.epsilon
    # A constant has no scale of its own but its input's, and its slope is what is left of terms that cancel.
    residue = RESIDUE_ULPS * own_epsilon * comparison.magnitude / projection.own_size
    is_residue = estimate.constant_at_all_steps and error <= residue
    is_small = is_residue or error <= max(SMALL * comparison.slope_scale, np.sqrt(epsilon) / comparison.large_step)
    roughness = min(NOISY_ULPS * epsilon, np.sqrt(epsilon)) * (comparison.magnitude + estimate.variation)
    is_noisy = estimate.bound * estimate.step > roughness and not estimate.constant_nearby
    if not (is_small or is_noisy or own_epsilon > FLOAT64):
        return None
    point, rng = projection.base.point, projection.base.rng

    def slope_at(other: Vector) -> float:
        return slope(projection.mode.at(other), projection.row, projection.direction)

    slopes = [projection.observed] if is_residue else []  # a residue is often exactly 0 at every other point tried
    slopes += [slope_at(nudged(point, own_epsilon, rng)) for _ in range(NUDGES)]
    if not np.isfinite(slopes).all():
        return Explanation(Reason.ERRATIC) if is_noisy else None
    # Chaotic slopes differ by orders of magnitude, so the one at the point may lie far outside the range of the others.
    if is_noisy and np.ptp(slopes) > abs(estimate.slope) + estimate.bound:
        return Explanation(Reason.ERRATIC, error)
    # Some roundings change only under larger moves. A second difference takes the smooth part out of those.
    smooth_over = min(1.0, float(estimate.step) / projection.own_size / usual_step(epsilon))
    moves = (point * smooth_over * np.sqrt(own_epsilon) * random_weights(rng, len(point)) for _ in range(NUDGES // 2))
    bends = (abs(slope_at(point + move) + slope_at(point - move) - 2 * float(np.mean(slopes))) for move in moves)
    # A large error on a smooth function must be within the range itself, on either side of the truth.
    gain = SPREAD_TO_ERROR if is_small or is_noisy else 2
    is_noise = error <= gain * np.ptp(slopes) or any(error <= 2 * bend for bend in bends)
    return Explanation(Reason.ERRATIC, error) if is_noise else None


def nudged(point: Vector, epsilon: float, rng: np.random.Generator) -> Vector:
    """The point with the last fifth of its digits changed."""
    return point * (1 + epsilon**0.8 * random_weights(rng, len(point)))


def staircase(projection: Projection) -> Explanation | None:
    """A function made of small jumps has one slope between them and another across them. A rule may give the latter."""
    bound = across_jumps(projection)
    return None if bound is None else Explanation(Reason.STAIRS, bound)


# Cheapest first.
EXPLAINERS: tuple[Explainer, ...] = (
    lost_tail,
    cramped_plateau,
    saturated,
    weak_reference,
    singular_elsewhere,
    erratic_backend,
    staircase,
    tie,
)
