"""Establishing a plain mismatch in a few dozen calls, where a ladder and the search for jumps and ties take hundreds.

It is plain if large, usual and short steps all give the same slope, and if it is there again at a random input nearby.
The first leaves no room for jumps, and the second none for a tie, a kink or a ripple. Any other mismatch goes the long
way, so nothing here can excuse one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradconform.core.numerics.explanations import Explainer, staircase, tie
from gradconform.core.numerics.jumps import searched_widths
from gradconform.core.numerics.ladder import RATIO, WIDE_SAFETY, short_step, three_step_estimate, usual_step
from gradconform.core.numerics.limits import FLOAT64
from gradconform.core.numerics.line import BasePoint, Line
from gradconform.core.numerics.modes import slope
from gradconform.core.numerics.projection import CLEAR, Projection, Verdict, reach
from gradconform.core.protocols.vectors import Support, Vector, random_weights

SAME = 0.25  # The share by which the error may differ nearby. At a tie or in a ripple it changes wholly.


class PlainMismatch(NamedTuple):
    suspect: Projection  # of one input and one output
    steps: Vector
    slopes: Vector  # the central difference at each step
    ruled_out: tuple[Explainer, ...]


class _Recorded(Line):
    """A line that keeps its values."""

    def __init__(self, base: BasePoint, row: Vector, direction: Vector) -> None:
        super().__init__(base, row[None], direction)
        self.changes: dict[float, float] = {}

    def __call__(self, t: float) -> Vector:
        self.changes[t] = (change := super().__call__(t))[0]
        return change


def plain_mismatch(whole: Projection) -> PlainMismatch | None:
    """For a projection that differs clearly."""
    base, mode = whole.base, whole.mode
    if base.epsilon > FLOAT64:
        return None
    row, direction = _narrowed(whole)
    line = _Recorded(base, row, direction * min(reach(direction, base.sizes), 1.0))
    # These share no step with the estimates that raised the suspicion.
    usual, shortest = (step(base.epsilon) / np.sqrt(RATIO) for step in (usual_step, short_step))
    (suspect,) = Projection.along(line, mode, three_step_estimate(line, usual), whole.comparison.scale)
    if not (suspect.comparison.differs_clearly and suspect.verdict_with_floor is Verdict.DIFFERS):
        return None

    def disagreement(step: float) -> float:
        """With the slope at the usual step, as a share of the error."""
        other = three_step_estimate(line, step).at(0)
        return float(other.bound + abs(other.slope - suspect.estimate.slope)) / suspect.error

    # Rounding grows as the step shrinks, and a ladder too learns nothing from steps at which it nears the error.
    short = max(shortest, usual * WIDE_SAFETY * float(suspect.estimate.bound) / (SAME * suspect.error))
    if not (disagreement(short) < SAME and _persists(suspect)):
        return None
    is_smooth = CLEAR * disagreement(searched_widths(suspect)[0]) < 1
    steps = np.array(sorted((t for t in line.changes if t > 0), reverse=True))
    slopes = np.array([(line.changes[t] - line.changes[-t]) / (2 * t) for t in steps])
    return PlainMismatch(suspect, steps, slopes, (tie, staircase) if is_smooth else (tie,))


def _narrowed(whole: Projection) -> tuple[Vector, Vector]:
    """The row and the direction of the entry that seems to carry the mismatch, by halving the inputs and the outputs.

    One central difference steers each halving. It has no bound, so whatever it arrives at must be measured again.
    """
    row, direction, error = whole.row, whole.direction, whole.observed - float(whole.estimate.slope)

    def error_of(row: Vector, direction: Vector) -> float:
        line, step = Line(whole.base, row[None], direction), short_step(whole.base.epsilon)
        return slope(whole.mode, row, direction) - float(line(step)[0] - line(-step)[0]) / (2 * step)

    def halve(vector: Vector, measure: Callable[[Vector], float]) -> Vector:
        nonlocal error
        while len(support := Support(vector)) > 1:
            first, second = support.halves()
            in_first = measure(first)  # The second half has the rest.
            vector, error = (first, in_first) if abs(in_first) >= abs(error - in_first) else (second, error - in_first)
        return vector

    one_input = halve(direction, lambda part: error_of(row, part))
    return halve(row, lambda part: error_of(part, one_input)), one_input


def _persists(suspect: Projection) -> bool:
    base, row, direction = suspect.base, suspect.row, suspect.direction
    move = usual_step(base.epsilon) * random_weights(base.rng, len(base.point)) * base.sizes
    there = base.moved(suspect.mode.function.inputs.rounded(base.point + move))
    estimate = three_step_estimate(Line(there, row[None], direction)).at(0)
    if not estimate.bound < SAME * suspect.error:  # The function may have no value there.
        return False
    error = slope(suspect.mode.at(there.point), row, direction) - estimate.slope
    return bool(abs(error - (suspect.observed - suspect.estimate.slope)) < SAME * suspect.error)
