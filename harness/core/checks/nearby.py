"""What was right at the first input is not simply kept for the next. Finds caches that no order of calls shows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradconform.core.diagnosis import finding
from gradconform.core.results import Finding
from gradconform.core.sources.differences.fault_search import Fault, Inquiry
from gradconform.core.sources.differences.line import Site
from gradconform.core.sources.differences.survey import Survey, relative_direction
from gradconform.core.sources.differences.verdict import Reverse
from gradconform.core.space import Vector
from gradconform.core.trial import Trial

SHARES = (0.27, 0.61)  # of the way to the other input
STEADY = 0.3  # how far from a straight line the slope may stray there, as a share of the error


def check(trial: Trial) -> Iterator[Finding]:
    if trial.options.surrogate:  # it may stand for the function at the given point only
        return
    other = trial.neighbour[0]
    with trial.measuring() as site:
        # A rule that is wrong on one branch fails on one side. A kept derivative fails on both.
        fault = _fault_at(site, other)
        if fault and _fault_at(site, np.where(other == site.point, other, 2 * site.point - other)):
            yield from _stale(trial, fault)


def _fault_at(site: Site, point: Vector) -> Fault | None:
    moved = replace(site, point=point, value=site.truth.value_or_nan(point))
    if not np.isfinite(moved.value).any():
        return None
    outcome = Survey.light(moved, relative_direction(moved)).examine(Reverse(moved), Inquiry(most_faults=1, splits=0))
    return next(iter(outcome.faults), None)


def _stale(trial: Trial, fault: Fault) -> Iterator[Finding]:
    cell = fault.cell

    def slope(share: float) -> float:
        """The backend's slope, this share of the way from the first input to the other."""
        point = trial.point + np.nan_to_num(share * (cell.site.point - trial.point))
        return Reverse(replace(cell.site, point=point)).slopes(cell.row[None], cell.direction[None])[0].item()

    at_first = slope(0.0)
    advice = "Look for something that the rule computes once and keeps."
    if at_first == cell.observed != 0:
        message = "The gradient is right at the first input. At the next it is the earlier call's answer."
        yield finding(fault, "stale-value", message, advice)
        return
    # At 0 or 1 a wrong rule can be right by luck. That shows as a wrong second derivative instead.
    ordinary = trial.point.all() and (np.abs(trial.point[cell.inputs]) != 1).all()
    # What is kept makes an error that grows with the distance, where cancellation makes one that jumps about.
    steady = all(
        abs(slope(share) - at_first - share * (cell.observed - at_first)) <= STEADY * share * cell.error
        for share in SHARES
    )
    if ordinary and steady and np.isfinite(cell.observed):
        message = "The gradient is right at the first input and wrong at the ones around it, called later."
        yield finding(fault, "stale-value", message, advice)
