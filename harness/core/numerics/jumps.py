"""The slope of a function that moves in small jumps, as a solver or a rounding does, fitted across those jumps."""

from math import comb

import numpy as np

from gradconform.core.numerics.line import Line
from gradconform.core.numerics.projection import Projection
from gradconform.core.protocols.vectors import Vector, finite

WIDTHS = 0.243 / 8.0 ** np.arange(6)  # of the intervals searched for jumps, as shares of the entry; none is round
SAMPLES = 41  # in each interval: five times the coefficients of the polynomial that is fitted
ZOOM, ZOOMS = 8, 11  # a jump is followed down to a ten-billionth of the spacing of the samples
FAINT_JUMPS = 1e-5  # jumps below this share of the variation are a solver's tolerance, however few they are
SMALL_JUMPS = 0.02  # jumps above this share are the function itself, however many they are
JUMP_GAIN = 64  # a solver's slope converges later than its value, by about its count of iterations
LONE_JUMP_GAIN = 4  # one step of a rounding can tilt the fit by about this many times its height
REMNANT = 0.01  # the share of the largest jump that still counts as one
# In ulps of the value, over a move by the input's own size: the error that the fit allows if rounding is the only jump.
ROUNDING_LEEWAY = JUMP_GAIN / WIDTHS[1]


def across_jumps(projection: Projection) -> float | None:
    """The narrowest bound of such a fit that allows the backend's slope, or None if no fit allows it."""
    own, large_step, step = projection.own_size, projection.line.large_step, projection.estimate.step
    widths = searched_widths(projection)
    # Where only steps larger than the entry saw anything, all that is narrower is rounding.
    least = WIDTHS[1] * (own if step <= own else large_step)
    usual = widths[(widths > step) | (widths >= least)]
    # Around a small entry, the nearest jump may be beyond its own scale and yet be lost in the curvature at that of 1.
    widest_own = WIDTHS[0] * own
    between = [w for w in (*WIDTHS[1:3] * large_step, 3 * widest_own) if widest_own < w < WIDTHS[0] * large_step]
    enough = projection.tolerance.required_resolution * max(abs(projection.observed), projection.comparison.slope_scale)
    bounds = []
    for width in (*usual, *between):
        bound = _fit(projection, width)
        if bound is not None and bound <= enough:
            return bound
        bounds += [bound] if bound is not None and width in usual else []
    return min(bounds, default=None)


def searched_widths(projection: Projection) -> Vector:
    """The intervals in which jumps are sought, widest first, as multiples of the direction."""
    own, large_step = projection.own_size, projection.comparison.large_step
    return np.array([WIDTHS[0] * large_step, *WIDTHS * own]) if large_step > ZOOM * own else WIDTHS * own


def _fit(projection: Projection, width: float) -> float | None:
    line, nodes, estimate = projection.line, np.linspace(-1, 1, SAMPLES), projection.estimate
    values, is_zero = np.array([line(width * node)[0] for node in nodes]), projection.observed == 0
    if not np.isfinite(values).all() or not (leeway := _leeway(values, line.magnitude[0])):
        return None
    size = max(float(np.linalg.norm(projection.row) * np.linalg.norm(finite(line.base.value))), float(np.ptp(values)))
    if leeway > JUMP_GAIN * line.base.value_error * size:
        return None  # jumps that are larger than the value's error are the function itself
    if width > projection.own_size and is_zero and abs(estimate.slope) * width > LONE_JUMP_GAIN * leeway:
        return None  # from this far away, a function that varies on the entry's own scale only looks like jumps
    fits = [np.polynomial.polynomial.polyfit(nodes, values, degree)[1] / width for degree in (5, 7)]
    bound = float(leeway / width + abs(fits[0] - fits[1]))
    if not (abs(projection.observed - fits[1]) <= bound and (not is_zero or abs(fits[1]) <= bound / JUMP_GAIN)):
        return None
    # A ripple that is faster than the samples passes for jumps too, and would excuse a missing gradient.
    # So do the steep rises of saturated units, whose bound would excuse a slope of either sign.
    # In a first derivative such rises may be faint, and still hold all of the curvature.
    is_steep = leeway > FAINT_JUMPS * line.magnitude[0] and (
        is_zero or bound > abs(projection.observed) + abs(estimate.slope)
    )
    may_be_smooth = not estimate.constant_nearby and (is_steep or line.base.is_derivative)
    if may_be_smooth and not _has_jump(line, width * nodes, values):
        return np.inf if is_zero and not line.base.is_derivative else None
    return bound


def _has_jump(line: Line, places: Vector, values: Vector) -> bool:
    """Whether the rise that stands out most keeps its height as its interval shrinks."""
    heights = []
    for _ in range(ZOOMS):
        rises = np.diff(values)
        excess = np.abs(rises - np.median(rises))
        i = int(np.argmax(excess))
        heights.append(excess[i])
        places = np.linspace(places[i], places[i + 1], ZOOM + 1)
        values = np.array([line(place)[0] for place in places])
    return bool(heights[-1] >= REMNANT * heights[0])


def _leeway(values: Vector, magnitude: float) -> float:
    """How far the jumps in evenly spaced values can move a slope fitted across them, times the width. 0 if smooth.

    Higher differences shrink what is smooth, and keep the jumps.
    """
    fourth = scaled_differences(values, 4)
    sixth = scaled_differences(values, 6)
    variation = np.ptp(values)
    if fourth.max() / 3 < sixth.max() <= FAINT_JUMPS * variation:
        return JUMP_GAIN * float(sixth.max())
    small = SMALL_JUMPS * max(variation, magnitude)
    if np.median(fourth) / 3 < np.median(sixth) <= small and np.median(sixth) > REMNANT * sixth.max():
        return JUMP_GAIN * float(np.median(sixth))
    # A few larger jumps must be told from kinks: only a jump makes one rise stand out from both its neighbours.
    rises = np.diff(values)
    jump = np.abs(rises[1:-1] - np.median([rises[:-2], rises[1:-1], rises[2:]], axis=0)).max()
    return LONE_JUMP_GAIN * float(jump) if 10 * np.median(sixth) < sixth.max() < jump <= small else 0.0


def scaled_differences(values: Vector, order: int) -> Vector:
    """The sizes of the differences of this order along the first axis, scaled to keep independent noise at its size."""
    sizes: Vector = np.abs(np.diff(values, order, axis=0)) / np.sqrt(comb(2 * order, order))
    return sizes
