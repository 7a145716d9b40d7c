"""The gradient is right around the given input too. A wrong rule can be right by luck at a point such as 0 or 1."""

from collections.abc import Iterator

import numpy as np

from gradconform.core.checks.diagnosis import finding
from gradconform.core.evidence import Evidence, probe
from gradconform.core.results import Finding
from gradconform.core.sources.differences.fault_search import Fault
from gradconform.core.space import Vector
from gradconform.core.trial import Trial

ADVICE = (
    "If the function was called at the given input before this check, look also for something that it computes once "
    "and keeps."
)


def check(trial: Trial) -> list[Evidence]:
    if trial.options.surrogate:  # It may stand for the function at the given point only.
        return []
    return probe("history: nearby input", lambda: _findings(trial))


def _findings(trial: Trial) -> Iterator[Finding]:
    other = trial.neighbour[0]
    # A fault on one side only may lie outside the function's domain, as below a probability of 0.
    opposite = trial.subject.inputs.rounded(np.where(other == trial.point, other, 2 * trial.point - other))
    if (fault := _fault_at(trial, other)) and _fault_at(trial, opposite):
        coordinate = fault.projection.inputs[0]
        place = f"{fault.projection.input_entry} is {other[coordinate]:.8g} and not {trial.point[coordinate]:.8g}"
        message = f"The gradient is wrong on either side of the given input. The numbers are for where {place}."
        yield finding(fault, "wrong-gradient", message, ADVICE)


def _fault_at(trial: Trial, point: Vector) -> Fault | None:
    there = trial.examination_at(point)
    faults = there.faults("reverse").values() if there.cotangent.any() else ()
    return next((fault for fault in faults if isinstance(fault, Fault) and np.isfinite(fault.observed)), None)
