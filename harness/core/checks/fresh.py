"""A function that has been used, recorded or compiled agrees at other inputs with one that has not."""

from collections.abc import Iterator

import numpy as np

from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.agreement import (
    gradients_differ,
    other_gradients_differ,
    other_values_differ,
    values_differ,
)
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Evidence, probe
from gradconform.core.contract.results import Finding

FAR = (0.5, -1.5)  # multiples of the input: smaller, and larger with the other sign, so as to take other branches
ADVICE = "Look for a Python branch, a scalar read or a side effect that a recording misses, or for a cache."


def check(trial: Trial) -> list[Evidence]:
    if trial.subject is trial.eager and not trial.case.rebuilds:
        return []  # A function given to `check` cannot be built again, and its first call was made elsewhere instead.
    return probe("fresh build", lambda: _findings(trial))


def _findings(trial: Trial) -> Iterator[Finding]:
    recorded = trial.subject is not trial.eager
    if trial.case.rebuilds:
        again = trial.rebuild().function(trial.first_point)[1]
        if not np.array_equal(again.counts, trial.value.counts) or values_differ(trial, again, trial.eager_value):
            raise Refusal("each build of the case gives another function")
    points = [trial.point] if trial.case.first_at is not None else []
    points += [trial.neighbour.point, *(trial.point * factor for factor in FAR if recorded)]
    for point in map(trial.subject.inputs.rounded, points):
        try:
            built = trial.rebuild().function(point) if trial.case.rebuilds else None
            fresh, value = built or (trial.eager, trial.eager.value(point))
        except Refusal:
            continue  # outside the function's domain
        if not np.array_equal(value.counts, trial.value.counts):
            continue  # The shape of its output depends on the values.
        if found := _compare(trial, fresh, value, point):
            yield found
            return


def _compare(trial: Trial, fresh: Subject, value: Vector, point: Vector) -> Finding | None:
    function, cotangent = trial.subject, trial.cotangent
    fields = {"observed_by": "after another input", "expected_by": "fresh", "advice": ADVICE}
    message = "The {} still depends on the input at which the function was first called or recorded."
    if difference := other_values_differ(trial, function.value, fresh.value, point, (function.value(point), value)):
        whole = difference.observed == trial.eager_value[difference.entry]
        message = "The value is the earlier call's answer." if whole else message.format("value")
        return difference.in_value("stale-value", message, **fields)

    difference = other_gradients_differ(trial, function.gradient, fresh.gradient, point)
    if difference and not _differs_from_the_start(trial):
        return difference.in_gradient("stale-value", message.format("gradient"), cotangent, **fields)
    return None


def _differs_from_the_start(trial: Trial) -> bool:
    """A compiler that gets the gradient wrong at its own input is not stale. The differences will judge it."""
    if trial.subject is trial.eager:
        return False
    compiled, eager = (f.gradient(trial.first_point, trial.cotangent) for f in (trial.subject, trial.eager))
    return gradients_differ(trial, compiled, eager) is not None
