"""The gradient is right around the given input too. A wrong rule can be right by luck at a point such as 0 or 1."""

from collections.abc import Iterator

import numpy as np

from gradconform.core.checks.diagnosis import finding
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import Evidence, probe
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.fault_search import MIN_ERROR_SHARE, Fault
from gradconform.core.numerics.modes import slope
from gradconform.core.protocols.vectors import Vector, finite

STEP_BACK = 2.0**-4  # As a share of the way: far enough to round anew, and too near for curvature to matter.
ADVICE = (
    "If the function was called at the given input before this check, look also for something that it computes once "
    "and keeps."
)


def check(trial: Trial) -> list[Evidence]:
    if trial.options.surrogate:  # It may stand for the function at the given point only.
        return []
    return probe("history: nearby input", lambda: _findings(trial))


def _findings(trial: Trial) -> Iterator[Finding]:
    other, value, opposite = trial.sides()
    # A fault on one side only may lie outside the function's domain, as below a probability of 0.
    if (fault := _fault_at(trial, other, value)) and _is_steady(fault, trial.point) and _fault_at(trial, opposite):
        coordinate = fault.projection.inputs[0]
        place = f"{fault.projection.input_entry} is {other[coordinate]:.8g} and not {trial.point[coordinate]:.8g}"
        message = f"The gradient is wrong on either side of the given input. The numbers are for where {place}."
        yield finding(fault, "wrong-gradient", message, ADVICE)


def _is_steady(fault: Fault, start: Vector) -> bool:
    """Whether the wrong slope changes smoothly on the way back to `start`. What cancellation leaves jumps about."""
    projection, end = fault.projection, fault.projection.base.point
    points = (end + finite(share * (start - end)) for share in (STEP_BACK, 2 * STEP_BACK))
    near, far = (slope(projection.mode.at(point), projection.row, projection.direction) for point in points)
    return abs(projection.observed - 2 * near + far) <= MIN_ERROR_SHARE * projection.error


def _fault_at(trial: Trial, point: Vector, value: Vector | None = None) -> Fault | None:
    there = trial.examination_at(point, value)
    faults = there.faults("reverse", trial.examination.error_shares).values() if there.cotangent.any() else ()
    return next((fault for fault in faults if isinstance(fault, Fault) and np.isfinite(fault.observed)), None)
