"""Values and derivatives agree with an independent reference, where there is one. It adds evidence and erases none."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.checks.agreement import other_values_differ
from gradconform.core.checks.sources import epsilon_of
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import FORWARD, Claim, Confirmed, Evidence, Refuted, attempt, findings_of, probe
from gradconform.core.contract.results import KINDS, Finding
from gradconform.core.numerics.difference import Difference, exceeding
from gradconform.core.numerics.limits import (
    COARSEST_RESOLUTION,
    FLOAT32,
    FLOAT64,
    HANDFUL,
    LONG_CHAIN_ULPS,
    ROUNDING_ULPS,
    STANDARD_ERRORS,
    Tolerance,
    rounding,
)
from gradconform.core.numerics.noise import noise, nudged
from gradconform.core.references.given import Given

GRADIENT, TANGENT = Claim("reference gradient"), Claim("reference tangent")
DIFFERS = "The gradient differs from the reference."
BY = {"expected_by": "reference"}


def check_value(trial: Trial) -> list[Evidence]:
    subject, given = trial.subject, _given(trial).value()

    def findings(expected: Vector) -> Iterator[Finding]:
        def expect(point: Vector) -> Vector:
            """The reference is known at the point only, so its distance from the function is taken to stay."""
            return subject.value_or_nan(point) + (expected - trial.value).finite

        if found := other_values_differ(trial, subject.value_or_nan, expect, trial.point, (trial.value, expected)):
            yield found.in_value("wrong-value", "The value differs from the reference.", observed_by="plain call", **BY)

    return probe("reference value", partial(findings, _or_observed(given, trial.value))) if given else []


def check_derivatives(trial: Trial) -> list[Evidence]:
    """A reference that covers the whole Jacobian confirms the gradient where differences could not."""
    given, evidence = _given(trial), list[Evidence]()
    if (gradient := given.gradient()) is not None:
        is_whole = trial.subject.outputs.size == 1
        evidence += attempt([GRADIENT], partial(_gradients, trial, [given.cotangent()], [gradient], is_whole))
    if (jacobian := given.jacobian()) is not None:
        rows = np.eye(len(jacobian)) if len(jacobian) <= HANDFUL else np.asarray(trial.cotangent)[None]
        cotangents = list(map(trial.subject.outputs.vector, rows))
        gradients = [row[row != 0] @ jacobian[row != 0] for row in rows]
        evidence += attempt([GRADIENT], partial(_gradients, trial, cotangents, gradients, True))
        if trial.wants("forward") and not findings_of(evidence):
            evidence += attempt([TANGENT], partial(_tangent, trial, jacobian))
    return evidence


def _given(trial: Trial) -> Given:
    return Given(trial.options.reference, trial.binding, trial.subject)


def _or_observed(given: Vector, observed: Vector) -> Vector:
    """NaN in the reference is unknown."""
    return given.map(lambda xp, given, observed: xp.where(given != given, observed, given), observed)


def _gradients(trial: Trial, cotangents: list[Vector], gradients: list[Numbers], is_whole: bool) -> Iterator[Evidence]:
    """All from one pullback, as a Jacobian is usually built."""
    subject, claims, forward = trial.subject, trial.claims(), trial.subject.forward_at(trial.point)
    faults: list[Refuted] = []
    sizes = coarsest = 0 * trial.point.counts
    for cotangent, given in zip(cotangents, map(subject.inputs.widened().vector, gradients), strict=True):
        found, allowed = _compare(trial, forward.pull(cotangent), given, partial(subject.gradient, cotangent=cotangent))
        sizes = np.maximum(sizes, np.where(np.isnan(given.extent), np.nan, given.largest))
        coarsest = np.maximum(coarsest, allowed)
        if found:
            kind = "wrong-gradient" if found.observed == 0 != trial.first.gradient[found.entry] else found.kind
            finding = found.in_gradient(kind, DIFFERS, cotangent, observed_by="reverse mode", **BY)
            faults.append(Refuted(claims[found.entry.array], finding))
    yield Confirmed(GRADIENT)
    if faults:
        yield min(faults, key=lambda fault: KINDS.index(fault.finding.kind))
        return
    for claim, slot, size, allowed in zip(claims, subject.inputs.slots, sizes, coarsest, strict=True):
        resolution = allowed / size if size else Tolerance.of(slot.epsilon, 0.0).floor
        if is_whole and trial.value.is_finite and resolution <= COARSEST_RESOLUTION + trial.options.accuracy:
            yield Confirmed(claim, resolution)


def _tangent(trial: Trial, jacobian: Numbers) -> Iterator[Evidence]:
    subject, point = trial.subject, trial.point
    given = set(range(len(point.slots))) - set(trial.binding.wrapped)  # The reference says nothing about the others.
    direction = subject.inputs.rounded(abs(point.full(1.0) * point.weights(trial.rng("reference")))).only(given)
    push, numbers = partial(subject.tangent, direction=direction), np.asarray(direction)
    expected = subject.outputs.widened().vector(np.where(numbers == 0, 0.0, jacobian) @ numbers)
    found, weight = _compare(trial, push(point), expected, push)[0], numbers[0] if len(numbers) == 1 else 1.0
    yield Confirmed(TANGENT)
    if found:
        found = Difference(found.entry, found.observed / weight, found.expected / weight)
        message = "Forward mode differs from the reference."
        yield Refuted(Claim(FORWARD), found.in_value("wrong-tangent", message, observed_by="forward mode", **BY))


def _compare(
    trial: Trial, observed: Vector, given: Vector, evaluate: Callable[[Vector], Vector]
) -> tuple[Difference | None, Numbers]:
    """The worst entry if any is wrong, and the most that an entry of each array was allowed."""

    def change() -> Vector:
        return abs(evaluate(nudged(trial.point, max(ROUNDING_ULPS * FLOAT32, epsilon), rng)) - observed).finite

    expected, epsilon, accuracy = _or_observed(given, observed), epsilon_of(trial), trial.options.accuracy
    tolerances, sizes = [Tolerance.of(slot.epsilon, accuracy) for slot in observed.slots], expected.largest
    floors, shares = np.array([(one.floor, one.allowance(0.0, 1.0)) for one in tolerances]).T
    # An exact zero is met by what cancellation leaves of terms like the value or the largest derivative.
    residue = rounding(min(epsilon, FLOAT32)) * max(min(1.0, trial.value.largest.max() or 1.0), sizes.max())
    leeway = expected.map(lambda xp, y: residue * (1 - xp.sign(xp.abs(y)))).finite + accuracy * sizes.max()
    allowed, rng = expected.full(0.0) + shares * sizes, trial.rng("reference")
    if epsilon > FLOAT64 and exceeding(observed, expected, floors, allowed + leeway):
        # An ill-conditioned function magnifies the rounding of its input. A few samples can agree by luck.
        mean, margin = noise(change, STANDARD_ERRORS).mean, 2 * (LONG_CHAIN_ULPS if epsilon <= FLOAT32 else 2)
        allowed += margin * mean.map(lambda xp, a, usual: xp.clip(a, usual, None), mean.typical * (mean.largest > 0))
    return exceeding(observed, expected, floors, allowed + leeway), floors * sizes + allowed.largest
