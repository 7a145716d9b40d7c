"""Innocent reasons for a backend's slope to lie outside the ladder's bound.

Each takes the suspect cell and returns an Excuse, or None if that reason does not apply.
"""

from dataclasses import dataclass, replace

import numpy as np

from gradconform.core.sources.differences.jumps import across_jumps
from gradconform.core.sources.differences.ladder import Ladder, glance
from gradconform.core.sources.differences.line import Line, scatter
from gradconform.core.sources.differences.projection import Cell
from gradconform.core.space import Vector

KINK = "has a kink or a tie"
EDGE = "is at the edge of its domain"
BLUR = "jumps, is chaotic or is too noisy for differences"
STAIRS = "moves in small jumps, as a solver or a rounding does"
ERRATIC = "has a derivative that changes wildly with the last digits of the input"

DECISIVE = 0.03  # the relative bound that can convict; a slope that diverges as slowly as log(step) never gets there
DECISIVE_AGAINST_ZERO = 0.25  # no rounding makes a slope exactly zero, so less is needed
NEGLIGIBLE = 0.01  # the share of a discrepancy that an effect must reach to explain it
FAINTEST_TIE = 1e-6  # among n equal numbers, one moves the median by about 1/n
STRETCH = 4  # in its own sizes: a move that outruns every other entry of a random direction
TAIL = 8.0  # no exponential is saturated unless some input is this large
NEARER = 32.0  # dividing by this brings a logit from where exp(-x) is below rounding to about 1
NUDGES = 4
RESIDUE_ULPS = 64  # of the value, over a move of the input by its own size
SMALL = 0.01  # a discrepancy, beside the function's slopes, that rounding in the backend could cause
NOISY_ULPS = 1e6  # values this rough are not just rounded


@dataclass(frozen=True)
class Excuse:
    reason: str
    confirms: bool = False  # the slope is right to within a bound that still means something


def weak_reference(cell: Cell) -> Excuse | None:
    """The bound is too wide for the ladder to have converged."""
    estimate, comparison = cell.estimate, cell.comparison
    share = DECISIVE_AGAINST_ZERO if cell.observed == 0 else DECISIVE
    converged = estimate.bound <= max(share * abs(estimate.slope), cell.site.tolerance.widest * comparison.yardstick)
    if estimate.still and np.isfinite(cell.error) and cell.error * cell.site.tolerance.epsilon > 1:
        return Excuse(BLUR)  # a map that doubles its input again and again has shifted every digit out
    plateau = estimate.flat and estimate.bound <= DECISIVE * cell.error
    return None if converged or plateau else Excuse(BLUR)


def lost_tail(cell: Cell) -> Excuse | None:
    """Far out in a tail, as of 1 + tanh(x), the value has cancelled to its last digits and the slope has not."""
    tolerance = cell.site.tolerance
    negligible = cell.error <= min(
        tolerance.epsilon**0.4 * cell.estimate.spread, tolerance.rounding / cell.comparison.reach
    )
    return Excuse(STAIRS, confirms=True) if cell.estimate.flat and cell.observed != 0 and negligible else None


def saturated(cell: Cell) -> Excuse | None:
    """A rule such as sigmoid(x) - 1 is right to the rounding of 1, and far out in a tail that is all of its slope.

    So it must be right nearer in, and its error here no more than the rounding of its slope there.
    """
    site, rounding = cell.site, cell.site.tolerance.rounding
    unit = np.abs(cell.direction).max() * np.abs(cell.row).max()
    if not (cell.error <= rounding * unit and np.abs(site.point[np.isfinite(site.point)]).max() >= TAIL):
        return None
    point = site.point / NEARER
    nearer, direction = replace(site, point=point, value=site.truth.value_or_nan(point)), cell.direction / NEARER
    if not np.array_equal(np.isfinite(nearer.value), np.isfinite(site.value)):
        return None
    estimate = glance([Line(nearer, cell.row[None], direction)]).at((0, 0))
    if not estimate.bound < site.tolerance.sharp * abs(estimate.slope):
        return None
    slope = cell.mode.at(nearer).slopes(cell.row[None], direction[None])[0].item()
    is_right = abs(slope - estimate.slope) <= estimate.bound + rounding * abs(slope)
    return Excuse(STAIRS, confirms=True) if is_right and cell.error <= rounding * NEARER * abs(slope) else None


def singular_elsewhere(cell: Cell) -> Excuse | None:
    """Zero times infinity is NaN, so one output or input with no derivative spoils the slopes of the others."""
    if np.isfinite(cell.observed):
        return None
    site = cell.site
    if not np.isfinite(site.value).all():
        return Excuse(EDGE)
    if cell.mode.name == "reverse mode":
        row, direction = scatter(site.rng, len(cell.row)), cell.direction
    else:
        row, direction = cell.row, scatter(site.rng, len(cell.direction)) * site.sizes
    (whole,) = cell.remeasure(row[None], direction)
    if whole.estimate.undefined:
        return Excuse(EDGE)
    return Excuse(KINK) if whole.estimate.kinked else weak_reference(whole)


class _Interaction:
    """What two moves do together, beyond what each does alone. It has no slope where the function is smooth."""

    def __init__(self, cell: Cell, first: Vector, second: Vector) -> None:
        self._lines = [Line(cell.site, cell.row[None], move) for move in (first + second, first, second)]
        self.epsilon, self.bulk, self.reach = cell.site.tolerance.epsilon, cell.site.bulk, 1 / (2 * STRETCH)
        self.magnitude = 3 * self._lines[0].magnitude

    def __call__(self, t: float) -> Vector:
        both, first, second = (line(t) for line in self._lines)
        return both - first - second


def tie(cell: Cell) -> Excuse | None:
    """At a tie, as in the median of equal numbers, each entry alone has a slope and yet the slopes do not add up."""
    site = cell.site
    others = np.where(cell.direction == 0, scatter(site.rng, len(cell.direction)) * site.sizes, 0.0)
    if len(cell.inputs) > 1:
        others += cell.direction * scatter(site.rng, len(others))
    if not others.any():
        return None
    stretch = STRETCH * cell.own_size
    limit = stretch * (cell.error if np.isfinite(cell.error) else 0.0)
    for move in (others, np.abs(others), -np.abs(others)):
        for own in (stretch * cell.direction, -stretch * cell.direction):
            interaction = _Interaction(cell, own, move)
            estimate = glance([interaction], min(float(cell.estimate.step), site.tolerance.epsilon**0.4)).at(0)
            if np.abs(estimate.slope) <= estimate.bound <= NEGLIGIBLE * limit:
                continue
            estimate = Ladder(interaction).estimate()
            if estimate.undefined and not np.isfinite(cell.error):
                return Excuse(EDGE)
            seen = estimate.kinked | (np.abs(estimate.slope) > 2 * estimate.bound)
            if seen and np.abs(estimate.slope) + estimate.bound > FAINTEST_TIE * limit:
                return Excuse(KINK)
    return None


def erratic_backend(cell: Cell) -> Excuse | None:
    """The backend's own slope changes by as much as the discrepancy when the input's last digits do."""
    site, comparison, epsilon = cell.site, cell.comparison, cell.site.tolerance.epsilon
    error = cell.error * comparison.reach
    # A constant has no scale of its own but its input's, and its slope is what is left of terms that cancel.
    is_residue = cell.estimate.still and cell.error <= RESIDUE_ULPS * epsilon * comparison.magnitude / cell.own_size
    small = is_residue or cell.error <= SMALL * comparison.yardstick or error <= np.sqrt(epsilon)
    noise = cell.estimate.bound * cell.estimate.step
    noisy = noise > min(NOISY_ULPS * epsilon, epsilon**0.5) * (comparison.magnitude + cell.estimate.variation)
    noisy = noisy and not cell.estimate.flat
    if not (small or noisy):
        return None
    slopes = [cell.observed] if is_residue else []  # a residue is often exactly 0 at every other point tried
    for _ in range(NUDGES):
        nudged = replace(site, point=site.point * (1 + epsilon**0.8 * scatter(site.rng, len(site.point))))
        slopes.append(cell.mode.at(nudged).slopes(cell.row[None], cell.direction[None])[0].item())
    if not np.isfinite(slopes).all():
        return Excuse(ERRATIC) if noisy else None
    if 10 * np.ptp(slopes) < cell.error:
        return None
    negligible = max(site.tolerance.widest * comparison.yardstick, epsilon**0.75)
    return Excuse(ERRATIC, confirms=is_residue or cell.error <= negligible)


def staircase(cell: Cell) -> Excuse | None:
    """A function made of small jumps has one slope between them and another across them. A rule may give the latter."""
    confirmed = across_jumps(cell)
    return None if confirmed is None else Excuse(STAIRS, confirms=confirmed)


EXCUSES = (lost_tail, saturated, weak_reference, singular_elsewhere, erratic_backend, staircase, tie)  # cheapest first
