"""The value and the derivatives agree with those of the twin in float64, to within measured rounding."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.checks import forward, long_sums, reverse
from gradconform.core.checks.diagnosis import finding
from gradconform.core.checks.trial import Trial
from gradconform.core.checks.twin_findings import describe
from gradconform.core.contract.errors import Refusal, Unsupported, summarise
from gradconform.core.contract.evidence import (
    FORWARD,
    Claim,
    Confirmed,
    Derivative,
    Evidence,
    Refuted,
    Unresolved,
    attempt,
    findings_of,
    probe,
)
from gradconform.core.contract.results import Finding, Kind, place
from gradconform.core.numerics.limits import FLOAT32, FLOAT64
from gradconform.core.numerics.line import natural_sizes
from gradconform.core.protocols.vectors import Vector, random_weights
from gradconform.core.references.hidden_precision import hidden_epsilon
from gradconform.core.references.twin.comparison import Comparison, Outcomes
from gradconform.core.references.twin.errors import Mismatch
from gradconform.core.references.twin.forms import Forms

RANDOM = "The function draws random numbers. Its twin must draw the same ones in the same order, or neither any."


def check_value(trial: Trial) -> list[Evidence]:
    def findings() -> Iterator[Finding]:
        twin = trial.twin
        outcomes = _compare(trial, twin.forms, trial.point, trial.value, twin.value)
        for i, outcome in outcomes.items():
            if isinstance(outcome, Mismatch):
                found = describe(outcome, "wrong-value", trial.subject.outputs.slots[i], "function")
                yield replace(found, advice=RANDOM) if trial.is_replayed else found

    return probe("twin: value", findings)


def check_reverse(trial: Trial) -> list[Evidence]:
    return reverse.judged_by(trial, partial(_reverse, trial))


def check_forward(trial: Trial) -> list[Evidence]:
    return forward.judged_by(trial, partial(_forward, trial))


def check_second_order(trial: Trial) -> list[Evidence]:
    evidence: list[Evidence] = []
    for pair in (Derivative("reverse", "reverse"), Derivative("forward", "reverse")):
        if not findings_of(evidence):
            evidence += attempt([Claim(pair)], partial(_second_order, trial, pair))
    return evidence


def check_nearby(trial: Trial) -> list[Evidence]:
    """A kernel that forgets its weight is right where the weights are all 1, as they are in a new layer."""

    def at(point: Vector) -> Iterator[Finding]:
        forms, seeded = trial.twin.forms.derivative("reverse"), np.concatenate([point, trial.cotangent])
        expected = forms.wide.value(seeded)
        outcomes = _compare(trial, forms, seeded, trial.gradient_at(point, trial.cotangent), expected)
        faults = {i: outcome for i, outcome in outcomes.items() if isinstance(outcome, Mismatch)}
        # Stops are held at the given input alone, so differences say nothing about the twin here.
        if faults and (trial.stops or not trial.twin.fault(point, trial.cotangent, expected, trial.rng("twin nearby"))):
            for i, fault in faults.items():
                found = describe(fault, "wrong-gradient", trial.subject.inputs.slots[i], "reverse mode")
                yield replace(found, message=f"{found.message} That is at a nearby input, and not at the given one.")

    def findings() -> Iterator[Finding]:
        other, _, opposite = trial.sides()
        # A fault on one side only may lie outside the function's domain.
        if (found := list(at(other))) and list(at(opposite)):
            yield from found

    return probe("history: nearby input", findings)


def _reverse(trial: Trial) -> Iterator[Evidence]:
    twin, point, cotangent, rng = trial.twin, trial.point, trial.cotangent, trial.rng("twin differences")
    forms, seeded = twin.forms.derivative("reverse"), np.concatenate([point, cotangent])
    try:
        expected = forms.wide.value(seeded)
    except Refusal as refusal:
        raise Refusal(f"The twin's own gradient cannot be taken: it raised {summarise(refusal)}") from refusal
    outcomes = _compare(trial, forms, seeded, trial.first.gradient, expected)
    is_blamed = any(isinstance(outcome, Mismatch) for outcome in outcomes.values())
    is_trusted = not is_blamed and twin.seems_right(point, cotangent, expected, rng)
    if not is_trusted and (fault := twin.fault(point, cotangent, expected, rng)):
        found = finding(fault, "wrong-gradient", "")
        assert found.observed is not None
        yield from trial.halt(
            f"The twin is at fault: its own gradient at {place(found)} is {found.observed + 0.0:.8g}, where finite "
            f"differences of its values give {found.expected:.8g}. Correct the twin, or if its gradient is replaced on "
            "purpose, give the function that it stands for as surrogate=."
        )
        return
    inputs = trial.subject.inputs
    for i, (claim, slot) in enumerate(zip(trial.claims(), inputs.slots, strict=True)):
        outcome = outcomes.get(i)
        if outcome is None:
            yield Confirmed(claim)  # It has no entries.
        elif isinstance(outcome, Mismatch):
            yield Refuted(claim, describe(outcome, "wrong-gradient", slot, "reverse mode"))
        elif not np.isfinite(expected[inputs.spans[i]][np.isfinite(point[inputs.spans[i]])]).all():
            yield Unresolved(claim, f"The twin's gradient of {slot.path} is not finite. Check at a point where it is.")
        elif outcome.doubt:
            reached = outcome.resolution if np.isfinite(outcome.resolution) else None
            yield Unresolved(claim, f"The gradient of {slot.path} {outcome.doubt}. Check at another input.", reached)
        else:
            yield Confirmed(claim, outcome.resolution)


def _forward(trial: Trial) -> Iterator[Evidence]:
    forms = trial.twin.forms.derivative("forward")
    yield from _whole(trial, Claim(FORWARD), forms, _with_direction(trial, trial.subject.inputs, trial.point))
    yield from map(Confirmed, trial.claims(FORWARD))


def _second_order(trial: Trial, pair: Derivative) -> Iterator[Evidence]:
    if pair.outer == "forward" and trial.forward_gap:
        raise Unsupported(trial.forward_gap)
    first = trial.twin.forms.derivative("reverse", trial.subject.nesting_backend(pair, trial.point))
    point = np.concatenate([trial.point, trial.cotangent])
    if pair.outer == "forward":
        point = _with_direction(trial, first.kernel.inputs, point)
    else:
        point = np.concatenate([point, _with_direction(trial, trial.subject.inputs, trial.point)[len(trial.point) :]])
    yield from _whole(trial, Claim(pair), first.derivative(pair.outer), point)


def _with_direction(trial: Trial, space: Space, point: Vector) -> Vector:
    direction = random_weights(trial.rng("tangent"), len(point)) * natural_sizes(space, point)
    return np.concatenate([point, space.rounded(direction)])


def _whole(trial: Trial, claim: Claim, forms: Forms, point: Vector) -> Iterator[Evidence]:
    """One derivative of all the arrays together."""
    outcomes = _compare(trial, forms, point, forms.kernel.value(point), forms.wide.value(point))
    kind: Kind = "wrong-tangent" if claim.about == FORWARD else "wrong-second-order"
    for i, outcome in outcomes.items():
        slot = (trial.subject if claim.about == FORWARD else forms.kernel).outputs.slots[i]
        if isinstance(outcome, Mismatch):
            yield Refuted(claim, describe(outcome, kind, slot, f"{claim.about}" + " mode" * (claim.about == FORWARD)))
        else:
            yield Unresolved(claim, f"the {slot.path} {outcome.doubt}") if outcome.doubt else Confirmed(claim)


def _compare(trial: Trial, forms: Forms, point: Vector, observed: Vector, expected: Vector) -> Outcomes:
    kernel, wide, rng = forms.kernel, forms.wide, trial.rng("twin rounding")

    def terms(array: int) -> int:
        """torch's own layer norm, for one, adds the gradient of its weight row by row in 16 bits."""
        is_users = kernel.outputs.size == trial.subject.inputs.size and long_sums.is_summed_by_a_rule(trial, array)
        return 1 if is_users or not forms.seed_size else long_sums.terms(kernel, array)

    comparison = Comparison(
        forms=forms,
        point=point,
        observed=observed,
        expected=expected,
        epsilon=max(kernel.epsilon, wide.replaced_epsilon if kernel.epsilon > FLOAT64 else 0.0),
        accuracy=trial.options.accuracy,
        rng=rng,
        terms=terms,
    )
    if comparison.epsilon <= FLOAT32 and comparison.is_suspect():

        def error_at(other: Vector) -> Vector:
            return kernel.value_or_nan(other) - wide.value_or_nan(other)

        hidden = hidden_epsilon(error_at, kernel.inputs, kernel.outputs, point, (observed, expected), rng)
        if (epsilon := max(hidden, trial.epsilon if kernel.epsilon > FLOAT64 else 0.0)) > comparison.epsilon:
            comparison = replace(comparison, epsilon=epsilon)
    return comparison.outcomes()
