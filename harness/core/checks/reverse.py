"""Reverse mode gives each array its right gradient."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from gradconform.core.binding import frames
from gradconform.core.checks import singular, trainables
from gradconform.core.checks.diagnosis import evidence_of, finding, reverse_finding
from gradconform.core.checks.trial import NEAR, Trial
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import REVERSE, Claim, Confirmed, Evidence, Refuted, Unresolved, attempt
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.fault_search import Doubt, Fault
from gradconform.core.numerics.limits import FLOOR_16_BIT_ULPS
from gradconform.core.numerics.moves import relative_direction
from gradconform.core.numerics.projection import Projection, Verdict
from gradconform.core.protocols.vectors import Vector

WIDE_FORM = Claim("float64 reference")
FINER = "with twin= the check would be finer"
CLEARLY_MORE = 4  # Times the uncertainty at the first input: an error beside it that rounding cannot have caused.


def check(trial: Trial) -> list[Evidence]:
    return judged_by(trial, partial(_examine, trial))


def judged_by(trial: Trial, examine: Callable[[], Iterator[Evidence]]) -> list[Evidence]:
    """The evidence of one source of truth, as far as the function's value leaves room for any."""
    unusable = _why_unusable(trial)
    if not (trial.cotangent.any() and np.isfinite(trial.point).any()):
        return [*trial.halt(unusable or "No input or no output is finite. Check at a point where they are.")]
    evidence = list(singular.at_masked_entries(trial)) or attempt(trial.claims(), examine)
    bypassed = trainables.bypassed(trial)

    def limited(item: Evidence) -> Evidence:
        """A fault stands, since the finite outputs and the other arrays can still show one."""
        reason = unusable or (item.claim.array in bypassed and trainables.BYPASSED)
        return Unresolved(item.claim, reason) if reason and not isinstance(item, Refuted) else item

    return list(map(limited, evidence))


def _examine(trial: Trial) -> Iterator[Evidence]:
    if shortfall := _shortfall(trial):
        yield Unresolved(WIDE_FORM, shortfall)
    elif trial.wide is not None:
        yield Confirmed(WIDE_FORM)
    try:
        outcomes = trial.examination.examine("reverse")
    except Refusal as refusal:
        raise Refusal(f"Reverse mode ran once and then raised {summarise(refusal)}") from refusal
    if not any(isinstance(outcome, Fault) for outcome in outcomes.values()):
        for array in (array for array, outcome in outcomes.items() if isinstance(outcome, Doubt)):
            if found := singular.finding_in(trial, array):
                yield Refuted(trial.claims()[array], found)
                return
    yield from evidence_of(REVERSE, trial.subject.inputs, outcomes, partial(_describe, trial))


def _shortfall(trial: Trial) -> str:
    """Why the reference is less than the function and its gradient with every operation in float64, if it is."""
    wide, failures = trial.wide, trial.widening_failures
    if isinstance(wide, str):
        return f"{wide}; {FINER}"
    if wide is None:  # The function is in float64 already, so only a failure of our own could have hidden anything.
        own = next(filter(frames.is_own_failure, failures), None)
        return f"gradconform could not look for narrower types in the function: {summarise(own)}" if own else ""
    if failures and wide.function.widening is None:
        return f"only the arguments are in float64, and not the operations: {summarise(failures[0])}; {FINER}"
    refusal = trial.examination.wide_gradient
    return f"the gradient raised in float64: {summarise(refusal)}; {FINER}" if isinstance(refusal, Refusal) else ""


def _describe(trial: Trial, fault: Fault) -> Finding:
    found = reverse_finding(fault, trial.cotangent)
    with suppress(Refusal):
        if found.kind == "wrong-gradient" and _keeps_first_call(trial, fault.projection.array):
            message = "The gradient is right at the input of the function's first call, and wrong at later ones."
            kept = finding(fault, "stale-value", message, "Look for something that the rule computes once and keeps.")
            return replace(kept, evidence=found.evidence)
    return found


def _keeps_first_call(trial: Trial, array: int) -> bool:
    """Whether the gradient is right at the input that we chose to call first, and wrong close by on either side.

    A rule without a memory cannot single out an input that was drawn at random.
    """
    if (first := trial.primed_at) is None:
        return False
    inputs = trial.subject.inputs
    direction = inputs.rounded(inputs.only([array], relative_direction(trial.examination.base)))

    def measure(point: Vector) -> Projection:
        there = trial.examination_at(inputs.rounded(point))
        return Projection.measure(there.base, there.mode("reverse"), there.cotangent, direction)

    at_first = measure(first)
    if at_first.verdict_with_floor is not Verdict.AGREES:
        return False
    distance = max(NEAR[1], CLEARLY_MORE * FLOOR_16_BIT_ULPS * inputs.epsilon)
    move = distance * relative_direction(trial.examination.base)
    beside = (measure(first + sign * move) for sign in (1, -1))
    return all(near.verdict is Verdict.DIFFERS and near.error > CLEARLY_MORE * at_first.error for near in beside)


def _why_unusable(trial: Trial) -> str:
    """An output that is not finite leaves no verdict, unless it stays as it is at other inputs, as a mask does."""
    outputs = np.flatnonzero(~np.isfinite(trial.value))
    with suppress(Refusal):
        if not len(outputs) or np.array_equal(trial.neighbour[1][outputs], trial.value[outputs]):
            return ""
    entry = trial.subject.outputs.entry(outputs[0])
    return f"The value of {entry} is {trial.value[outputs[0]]}. Check at a point where it is finite."
