"""Faults at a single special input, where central differences on a ladder of steps give no verdict."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Evidence, Refuted
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.compare import Difference, gradient_finding
from gradconform.core.numerics.explanations import DECISIVE, tie
from gradconform.core.numerics.ladder import RATIO, Estimate, Ladder, three_step_estimate, usual_step
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, Tolerance
from gradconform.core.numerics.line import BasePoint, Line
from gradconform.core.numerics.modes import Reverse
from gradconform.core.numerics.projection import Projection
from gradconform.core.protocols.vectors import Vector, finite, largest, only, random_weights

MOST_ENTRIES = 4  # of one array that are examined, at a ladder each
EDGE_ADVICE = "Look for 0 * inf on the way, as from log(0) or sqrt(0), and keep the argument out of that operation."
MASK_ADVICE = "It spreads to every weight before it. Replace such entries before any arithmetic, and not after it."
BRANCH_ADVICE = "Look for a branch that returns the limit at this input. Return the start of its series instead."


class _Slope(NamedTuple):
    coordinate: int
    estimate: Estimate
    is_edge: bool = False


def finding_in(trial: Trial, array: int) -> Finding | None:
    """For an array that differences have left in doubt."""
    with suppress(Refusal):
        base = trial.examination.moves.base
        return next(_at_an_edge(trial, base, array), None) or next(_at_a_hole(trial, base, array), None)
    return None


def at_masked_entries(trial: Trial) -> Iterator[Evidence]:
    """No move changes an entry that is infinite or NaN. So if the outputs are finite, its gradient must be zero."""
    inputs, gradient = trial.subject.inputs, trial.first.gradient
    if np.isfinite(trial.point).all() or not np.isfinite(trial.value).all():
        return
    for claim, slot, span in zip(trial.claims(), inputs.slots, inputs.spans, strict=True):
        allowed = Tolerance.of(slot.epsilon, trial.options.accuracy).required_resolution * largest(gradient[span])
        is_wrong = ~np.isfinite(trial.point[span]) & ~(np.abs(gradient[span]) <= allowed)
        if is_wrong.any():
            i = span.start + int(is_wrong.argmax())
            kind: Kind = "wrong-gradient" if np.isfinite(gradient[i]) else "nonfinite-gradient"
            message = f"This entry is {trial.point[i]} and the output is finite, so its gradient should be 0."
            fields = {"observed_by": "reverse mode", "expected_by": "masked entry", "advice": MASK_ADVICE}
            difference = Difference(i, float(gradient[i]), 0.0)
            yield Refuted(claim, gradient_finding(kind, message, inputs, difference, trial.cotangent, **fields))


class _OneSided:
    """One half of a line, reflected through the point, so that its central differences are one-sided."""

    def __init__(self, line: Line, side: int) -> None:
        self._line, self._side = line, side
        self.epsilon, self.magnitude, self.input_l1_norm = line.epsilon, line.magnitude, line.input_l1_norm
        self.large_step = min(line.large_step, 1.0)

    def __call__(self, t: float) -> Vector:
        return np.copysign(1.0, t) * self._side * self._line(self._side * abs(t))


def _at_an_edge(trial: Trial, base: BasePoint, array: int) -> Iterator[Finding]:
    """The gradient is not finite, and the slope on the one side that has values is."""
    span = base.function.inputs.spans[array]
    lost = span.start + np.flatnonzero(~np.isfinite(trial.first.gradient[span]) & (base.sizes[span] > 0))
    # One entry with an infinite slope can spoil the others. Edges are mostly at whole numbers, so those come first.
    lost = lost[np.argsort(base.point[lost] != np.round(base.point[lost]), kind="stable")]
    slopes = [_any_slope(trial, base, coordinate) for coordinate in lost[:MOST_ENTRIES].tolist()]
    required = base.tolerances[array].required_resolution
    if all(
        slope.estimate.bound <= required * max(abs(slope.estimate.slope), slope.estimate.spread) for slope in slopes
    ):
        for slope in slopes:
            if slope.is_edge:
                message = (
                    "This entry is at the edge of the domain. The one-sided slope is finite, and the gradient is not."
                )
                yield _finding(trial, base, slope, "nonfinite-gradient", message, EDGE_ADVICE)


def _any_slope(trial: Trial, base: BasePoint, coordinate: int) -> _Slope:
    line = _along(trial, base, coordinate)
    sides = [side for side in (1, -1) if np.isfinite(line(side * np.sqrt(base.epsilon))).all()]
    sampler = _OneSided(line, sides[0]) if len(sides) == 1 else line
    return _Slope(coordinate, Ladder(sampler).estimate().at(0), is_edge=len(sides) == 1)


def _at_a_hole(trial: Trial, base: BasePoint, array: int) -> Iterator[Finding]:
    """The function is smooth across the point, and its gradient jumps at that very point.

    Beside a removable singularity the values cancel, so fine steps see only noise. Coarse steps are believed here
    because the function's own gradient, on either side, bears them out.
    """
    inputs, step = base.function.inputs, usual_step(base.epsilon)
    at_point = base.function.gradient(base.point, trial.cotangent)  # in the same precision as those beside it

    def beside(direction: Vector, places: slice) -> Vector:
        points = (base.point + t * direction for t in (step, -step))
        return np.array([np.array(base.function.gradient(point, trial.cotangent)[places]) for point in points])

    span = inputs.spans[array]
    around = beside(inputs.only([array], random_weights(base.rng, inputs.size) * base.sizes), span)
    jumps = finite(np.abs(around.mean(axis=0) - at_point[span]))
    jumps[~(np.ptp(around, axis=0) < COARSEST_RESOLUTION * jumps)] = 0.0
    worst = np.argsort(-jumps * base.sizes[span])[: min(MOST_ENTRIES, np.count_nonzero(jumps))]
    for coordinate in (span.start + worst).tolist():
        line, size = _along(trial, base, coordinate), base.sizes[coordinate]
        estimate = three_step_estimate(line).at(0)
        error = abs(estimate.slope - at_point[coordinate] * size)
        is_clear = estimate.bound < DECISIVE * error and error > COARSEST_RESOLUTION * abs(estimate.slope)
        is_shared = abs(trial.first.gradient[coordinate] - at_point[coordinate]) * size < error / 4
        if not (is_clear and is_shared):
            continue
        # Across a narrow floor the function only jumps, and the slope that it seems to have follows the step.
        wider = three_step_estimate(line, RATIO * step).at(0)
        if abs(wider.slope - estimate.slope) > wider.bound + estimate.bound + COARSEST_RESOLUTION * abs(estimate.slope):
            continue
        # In chaos the gradient on either side may be far below the one here, and still far above what the values show.
        allowed = min(error / 4, (estimate.variation + line.magnitude[0]) / COARSEST_RESOLUTION)
        sides = beside(line.direction, slice(coordinate, coordinate + 1)) * size
        if not (np.abs(sides - estimate.slope) < allowed).all():
            continue
        if not tie(Projection.along(line, Reverse(base.function, base.point), three_step_estimate(line))[0]):
            kind: Kind = "wrong-gradient" if trial.first.gradient[coordinate] else "zeroed-gradient"
            message = "The gradient is right on either side of this input, and wrong at this very input."
            yield _finding(trial, base, _Slope(coordinate, estimate), kind, message, BRANCH_ADVICE)


def _along(trial: Trial, base: BasePoint, coordinate: int) -> Line:
    return Line(base, trial.cotangent[None], only(base.sizes, slice(coordinate, coordinate + 1)))


def _finding(trial: Trial, base: BasePoint, slope: _Slope, kind: Kind, message: str, advice: str) -> Finding:
    """Where the entry moves a single output, the numbers are plain derivatives of that output."""
    entry, direction = base.function.inputs.entry(slope.coordinate), _along(trial, base, slope.coordinate).direction
    ends = [base.truth.value_or_nan(base.point + sign * usual_step(base.epsilon) * direction) for sign in (1, -1)]
    moved = np.flatnonzero((finite(np.array(ends) - base.value) != 0).any(axis=0) & (trial.cotangent != 0))
    weight, output = 1.0, None
    if len(moved) == 1:
        weight, output = float(trial.cotangent[moved[0]]), str(base.function.outputs.entry(moved[0]))
    else:
        message += " The numbers are for a random weighting of the outputs."
    unit = weight * float(base.sizes[slope.coordinate])
    return Finding(
        kind=kind,
        message=message,
        argument=entry.slot.path,
        index=entry.index,
        output=output,
        observed=float(trial.first.gradient[slope.coordinate]) / weight + 0.0,  # without the sign of a zero
        expected=float(slope.estimate.slope) / unit,
        bound=float(slope.estimate.bound) / abs(unit),
        observed_by="reverse mode",
        expected_by="one-sided differences" if slope.is_edge else "finite differences",
        advice=advice,
    )
