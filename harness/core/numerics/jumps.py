"""The slope of a function that moves in small jumps, as a solver or a rounding does, fitted across those jumps."""

from math import comb

import numpy as np

from gradconform.core.binding.vector import Numbers
from gradconform.core.numerics.limits import CLEAR, WIDE_SAFETY
from gradconform.core.numerics.look import Look

WIDTHS = 0.243 / 8.0 ** np.arange(12)  # of the intervals searched for jumps, as shares of the entry; none is round
SAMPLES = 41  # in each interval: five times the coefficients of the polynomial that is fitted
ZOOM = 8  # from one interval to the next. A jump is followed down to a billionth of the spacing of the samples.
FAINT_JUMPS = 1e-5  # jumps below this share of the variation are a solver's tolerance, however few they are
SMALL_JUMPS = 0.02  # jumps above this share are the function itself, however many they are
JUMP_GAIN = 64  # a solver's slope converges later than its value, by about its count of iterations
LONE_JUMP_GAIN = 4  # one step of a rounding can tilt the fit by about this many times its height


def across_jumps(look: Look, *, is_needed: bool) -> float | None:
    """The narrowest bound of such a fit that allows the backend's slope, or None if no fit allows it.

    Where no bound `is_needed` for a pass, any will do.
    """
    own, large_step, step = look.line.own_step, look.line.large_step, look.estimate.step
    widths = np.array([WIDTHS[0] * large_step, *WIDTHS * own]) if large_step > ZOOM * own else WIDTHS * own
    widest = look.with_steps(widths[0]).estimate
    if WIDE_SAFETY * (widest.bound + abs(widest.slope - look.estimate.slope)) < look.error and not look.has_ladder:
        return None
    # Where only steps larger than the entry saw anything, all that is narrower is rounding.
    usual = widths[(widths > step) | (widths >= WIDTHS[1] * (own if step <= own else large_step))]
    # Around a small entry, the nearest jump may be beyond its own scale and yet be lost in the curvature at that of 1.
    between = [*(w for w in WIDTHS[1:3] * large_step if own < w / WIDTHS[0]), *np.array([1.7, 3]) * WIDTHS[0] * own]
    enough, bounds = look.line.tolerance.required_resolution * max(abs(look.observed), look.slope_scale), []
    for width in (*usual, *between):
        bound = _fit(look, width)
        if bound is not None and (bound <= enough or (width in usual and not is_needed)):
            return bound
        bounds += [bound] if bound is not None and width in usual else []
    return min(bounds, default=None)


def _fit(look: Look, width: float) -> float | None:
    line, nodes, estimate, is_zero = look.line, np.linspace(-1, 1, SAMPLES), look.estimate, look.observed == 0
    values, is_derivative = _values(look, width * nodes), line.base.function.seeds > 0
    if not np.isfinite(values).all() or not (leeway := _leeway(values, look.magnitude)):
        return None
    size = max((look.rows.cotangent.largest * line.base.value.largest).max(), look.magnitude, np.ptp(values))
    # Jumps beyond the value's error are the function itself. So is a mismatch, unless the fit tells the slopes apart.
    mismatch = look.error * line.own_step * (2 * leeway / width > look.error)
    if max(leeway, mismatch) > JUMP_GAIN * line.base.value_error * size:
        return None
    if width > line.own_step and is_zero and abs(estimate.slope) * width > LONE_JUMP_GAIN * leeway:
        return None  # From this far away, a function that varies on the entry's own scale only looks like jumps.
    fits = [np.polynomial.polynomial.polyfit(nodes, values, degree)[1] / width for degree in (5, 7)]
    bound = float(leeway / width + abs(fits[0] - fits[1]))
    if not (abs(look.observed - fits[1]) <= bound and (not is_zero or abs(fits[1]) <= bound / JUMP_GAIN)):
        return None
    # Many kinks, steep rises and a fast ripple pass for jumps too. In a first derivative they may even be faint.
    is_faint = leeway <= FAINT_JUMPS * max(look.magnitude, JUMP_GAIN * np.ptp(values))
    may_be_smooth = not estimate.constant_nearby and (is_derivative or not is_faint)
    if may_be_smooth and not _has_jump(look, width * nodes, values):
        return np.inf if is_zero and not is_derivative else None
    return bound


def _values(look: Look, places: Numbers) -> Numbers:
    return np.array([look.line(place)[look.row] for place in places])


def _has_jump(look: Look, places: Numbers, values: Numbers) -> bool:
    """Whether the rise that stands out most keeps its height as its interval shrinks."""
    first = 0.0
    for _ in range(ZOOM + 2):
        excess = np.abs(np.diff(values) - np.median(np.diff(values)))
        i, first = int(np.argmax(excess)), first or excess.max()
        if not excess[i] >= first / CLEAR:
            return False
        values = _values(look, places := np.linspace(places[i], places[i + 1], ZOOM + 1))
    return True


def _leeway(values: Numbers, magnitude: float) -> float:
    """How far the jumps in evenly spaced values can move a slope fitted across them, times the width. 0 if smooth.

    Higher differences shrink what is smooth, and keep the jumps.
    """
    # They are scaled to keep independent noise at its size.
    fourth, sixth = (np.abs(np.diff(values, order)) / np.sqrt(comb(2 * order, order)) for order in (4, 6))
    variation = np.ptp(values)
    if fourth.max() / 3 < sixth.max() <= FAINT_JUMPS * variation:
        return JUMP_GAIN * float(sixth.max())
    small = SMALL_JUMPS * max(variation, magnitude)
    if np.median(fourth) / 3 < np.median(sixth) <= small and np.median(sixth) > sixth.max() / CLEAR:
        return JUMP_GAIN * float(np.median(sixth))
    # A few larger jumps must be told from kinks: only a jump makes one rise stand out from both its neighbours.
    rises = np.diff(values)
    jump = np.abs(rises[1:-1] - np.median([rises[:-2], rises[1:-1], rises[2:]], axis=0)).max()
    return LONE_JUMP_GAIN * float(jump) if 10 * np.median(sixth) < sixth.max() < jump <= small else 0.0
