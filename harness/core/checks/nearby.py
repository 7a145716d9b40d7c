"""What was right at the first input is not simply kept for the next. Finds caches that no order of calls shows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradconform.core.diagnosis import finding
from gradconform.core.oracle.inquiry import Fault, Inquiry
from gradconform.core.oracle.line import Site
from gradconform.core.oracle.survey import Survey, relative_direction
from gradconform.core.oracle.verdict import Reverse
from gradconform.core.results import Finding
from gradconform.core.space import Vector
from gradconform.core.trial import Trial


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
    at_first = Reverse(trial.site).slopes(cell.row[None], cell.direction[None])[0].item()
    advice = "Look for something that the rule computes once and keeps."
    if at_first == cell.observed != 0:
        message = "The gradient is right at the first input. At the next it is the earlier call's answer."
        yield finding(fault, "stale-value", message, advice)
    elif trial.point.all() and (np.abs(trial.point[cell.inputs]) != 1).all() and np.isfinite(cell.observed):
        # At 0 or 1 a wrong rule can be right by luck. That shows as a wrong second derivative instead.
        message = "The gradient is right at the first input and wrong at the ones around it, called later."
        yield finding(fault, "stale-value", message, advice)
