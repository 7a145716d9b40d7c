"""Values and derivatives agree with an independent reference, where there is one. It adds evidence and erases none."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import FORWARD, Claim, Confirmed, Evidence, Refuted, attempt, findings_of, probe
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.compare import (
    Difference,
    allowance,
    exceeding,
    gradient_finding,
    sensitivity,
    value_finding,
)
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, FLOAT32, FLOAT64, Tolerance, rounding
from gradconform.core.numerics.line import Matrix, project
from gradconform.core.numerics.moves import HANDFUL
from gradconform.core.protocols.vectors import Vector, finite, largest
from gradconform.core.references.given import Given

GRADIENT, TANGENT = Claim("reference gradient"), Claim("reference tangent")
BY = {"expected_by": "reference"}


def check_value(trial: Trial) -> list[Evidence]:
    subject, given = trial.subject, _given(trial).value()
    if given is None:
        return []

    def findings() -> Iterator[Finding]:
        expected = np.where(np.isnan(given), trial.value, given)

        def expect(point: Vector) -> Vector:
            """The reference is known at the point only, so its distance from the function is taken to stay."""
            return subject.value_or_nan(point) + finite(expected - trial.value)

        if found := trial.other_values_differ(subject.value_or_nan, expect, trial.point, (trial.value, expected)):
            message = "The value differs from the reference."
            yield value_finding("wrong-value", message, subject.outputs, found, observed_by="plain call", **BY)

    return probe("reference value", findings)


def check_derivatives(trial: Trial) -> list[Evidence]:
    """A reference that covers the whole Jacobian confirms the gradient where differences could not."""
    given, evidence = _given(trial), list[Evidence]()
    if (gradient := given.gradient()) is not None:
        cotangent = given.cotangent()
        evidence += attempt([GRADIENT], partial(_gradients, trial, cotangent[None], [gradient], len(cotangent) == 1))
    if (jacobian := given.jacobian()) is not None:
        cotangents = np.eye(len(jacobian)) if len(jacobian) <= HANDFUL else trial.cotangent[None]
        gradients = [project(jacobian.T, row) for row in cotangents]
        evidence += attempt([GRADIENT], partial(_gradients, trial, cotangents, gradients, True))
        if trial.wants("forward") and not findings_of(evidence):
            evidence += attempt([TANGENT], partial(_tangent, trial, jacobian))
    return evidence


def _given(trial: Trial) -> Given:
    return Given(trial.options.reference, trial.binding, trial.subject)


def _gradients(trial: Trial, cotangents: Matrix, gradients: list[Vector], is_whole: bool) -> Iterator[Evidence]:
    """All from one pullback, as a Jacobian is usually built."""
    subject, inputs, claims = trial.subject, trial.subject.inputs, trial.claims()
    forward, allowances = subject.forward_at(trial.point), []
    for cotangent, expected in zip(cotangents, gradients, strict=True):
        pull = partial(subject.gradient, cotangent=cotangent)
        difference, allowed = _compare(trial, inputs, forward.pull(cotangent), expected, pull)
        allowances.append(allowed)
        if difference:
            is_absent = difference.observed == 0 and trial.first.gradient[difference.coordinate] == 0
            kind: Kind = "zeroed-gradient" if is_absent else "wrong-gradient"
            kind = kind if np.isfinite(difference.observed) else "nonfinite-gradient"
            message = "The gradient differs from the reference."
            found = gradient_finding(kind, message, inputs, difference, cotangent, observed_by="reverse mode", **BY)
            yield from (Confirmed(GRADIENT), Refuted(claims[inputs.position(difference.coordinate)], found))
            return
    yield Confirmed(GRADIENT)
    if not (is_whole and np.isfinite(trial.value).all()):
        return
    for claim, slot, span in zip(claims, inputs.slots, inputs.spans, strict=True):
        expected, tolerance = np.array(gradients)[:, span], Tolerance.of(slot.epsilon, trial.options.accuracy)
        size = largest(expected)
        resolution = largest(np.array(allowances)[:, span]) / size if size else tolerance.floor
        if not np.isnan(expected).any() and resolution <= COARSEST_RESOLUTION + tolerance.accuracy:
            yield Confirmed(claim, resolution)


def _tangent(trial: Trial, jacobian: Matrix) -> Iterator[Evidence]:
    subject = trial.subject
    direction = subject.inputs.rounded(trial.rng("reference").uniform(0.5, 1.5, len(trial.point)))
    for span in map(subject.inputs.spans.__getitem__, trial.binding.wrapped):  # The reference says nothing about these.
        direction[span] = 0.0
    push = partial(subject.tangent, direction=direction)
    difference = _compare(
        trial, subject.outputs, push(trial.point), np.where(direction == 0, 0.0, jacobian) @ direction, push
    )[0]
    yield Confirmed(TANGENT)
    if difference:
        weight = direction[0] if len(direction) == 1 else 1.0
        difference = Difference(difference.coordinate, difference.observed / weight, difference.expected / weight)
        message = "Forward mode differs from the reference."
        found = value_finding("wrong-tangent", message, subject.outputs, difference, observed_by="forward mode", **BY)
        yield Refuted(Claim(FORWARD), found)


def _compare(
    trial: Trial, space: Space, observed: Vector, given: Vector, evaluate: Callable[[Vector], Vector]
) -> tuple[Difference | None, Vector]:
    """The worst entry if any is wrong, and what each entry was allowed. NaN in the reference is unknown."""
    expected, epsilon = np.where(np.isnan(given), observed, given), trial.epsilon
    allowed = allowance(expected, space, trial.options.accuracy)
    # An exact zero is met by what cancellation leaves of terms like the value or the largest derivative.
    residue = rounding(min(epsilon, FLOAT32)) * max(min(1.0, largest(trial.value) or 1.0), largest(expected))
    leeway = np.where(expected == 0, residue, 0.0) + trial.options.accuracy * largest(expected)
    if epsilon > FLOAT64 and exceeding(observed, expected, allowed + leeway):
        allowed += sensitivity(evaluate, trial.point, space, epsilon, trial.rng("reference"))
    return exceeding(observed, expected, allowed + leeway), allowed
