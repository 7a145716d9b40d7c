"""Reverse mode gives each array its right gradient, at the given input and around it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from gradconform.core.binding import frames
from gradconform.core.checks import trainables
from gradconform.core.checks.outcomes import evidence_of, refuted
from gradconform.core.checks.sources import epsilon_of, reference_at, reference_of, wide_form
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import REVERSE, Claim, Confirmed, Evidence, Refuted, Unresolved, attempt
from gradconform.core.numerics.compare import Compared
from gradconform.core.numerics.difference import exceeding
from gradconform.core.numerics.limits import FLOAT32, FLOAT64, Tolerance
from gradconform.core.numerics.search import Fault
from gradconform.core.references.twin import TwinAtFault

WIDE_FORM, NEARBY = Claim("float64 reference"), Claim("history: nearby input")
FARTHER = 4  # Times the usual move, which is only a few roundings of 16 bits. An entry still keeps half of its size.
FINER = "with twin= the check would be finer"
MASK_ADVICE = "It spreads to every weight before it. Replace such entries before any arithmetic, and not after it."


def check(trial: Trial) -> list[Evidence]:
    unusable = _why_unusable(trial)
    if not (trial.cotangent.extent.any() and trial.point.has_finite):
        return [*trial.halt(unusable or "No input or no output is finite. Check at a point where they are.")]
    evidence = list(_at_masked_entries(trial)) or attempt(trial.claims(), partial(_examine, trial))
    bypassed = trainables.bypassed(trial)

    def limited(item: Evidence) -> Evidence:
        """A fault stands, since the finite outputs and the other arrays can still show one."""
        reason = unusable or (item.claim.array in bypassed and trainables.BYPASSED)
        return Unresolved(item.claim, reason) if reason and not isinstance(item, Refuted) else item

    return list(map(limited, evidence))


def check_nearby(trial: Trial) -> list[Evidence]:
    """A wrong rule can be right by luck at a point such as 0 or 1. A surrogate may hold at the given point only."""
    return [] if trial.options.surrogate and not trial.options.twin else attempt([NEARBY], partial(_nearby, trial))


def _examine(trial: Trial) -> Iterator[Evidence]:
    reference = reference_of(trial)
    if trial.options.twin is None and ((shortfall := _shortfall(trial)) or reference.wide):
        yield Unresolved(WIDE_FORM, shortfall) if shortfall else Confirmed(WIDE_FORM)
    try:
        outcomes = reference.examine("reverse")
        yield from evidence_of(REVERSE, trial.subject, outcomes, "wrong-gradient", "The gradient is wrong.")
    except TwinAtFault as fault:
        yield from trial.halt(str(fault))
    except Refusal as refusal:
        if trial.options.twin:
            raise
        raise Refusal(f"Reverse mode ran once and then raised {summarise(refusal)}") from None


def _shortfall(trial: Trial) -> str:
    """Why the reference is less than the function and its gradient with every operation in float64, if it is."""
    wide, _, failures = wide_form(trial)
    if wide is None and trial.subject.inputs.epsilon > FLOAT64:
        return f"{summarise(failures[0])}; {FINER}"
    if wide is None:  # The function is in float64 already, so only a failure of our own could have hidden anything.
        own = next(filter(frames.is_own_failure, failures), None)
        return f"gradconform could not look for narrower types in the function: {summarise(own)}" if own else ""
    if failures and wide.widening is None:
        return f"only the arguments are in float64, and not the operations: {summarise(failures[0])}; {FINER}"
    refusal = reference_of(trial).wide_gradient
    return f"the gradient raised in float64: {summarise(refusal)}; {FINER}" if isinstance(refusal, Refusal) else ""


def _at_masked_entries(trial: Trial) -> Iterator[Evidence]:
    """No move changes an entry that is infinite or NaN. So if the outputs are finite, its gradient must be zero."""
    gradient = trial.first.gradient
    fields = {"observed_by": "reverse mode", "expected_by": "masked entry", "advice": MASK_ADVICE}
    for i, claim in enumerate(trial.claims()) if trial.value.is_finite and not trial.point.is_finite else ():
        masked = gradient.map(lambda xp, slope, x: xp.where(xp.isfinite(x), 0.0, slope), trial.point).only([i])
        share = Tolerance.of(gradient.slots[i].epsilon, trial.options.accuracy).required_resolution
        if found := exceeding(masked, masked.full(0.0), 0.0, share * gradient.largest):
            message = f"This entry is {trial.point[found.entry]} and the output is finite, so its gradient should be 0."
            yield Refuted(claim, found.in_gradient(found.kind, message, trial.cotangent, **fields))


def _why_unusable(trial: Trial) -> str:
    """An output that is not finite leaves no verdict, unless it stays as it is at other inputs, as a mask does."""

    def is_unusable(xp: Any, y: Any, elsewhere: Any) -> list[Any]:
        return [~xp.isfinite(y) & (y != elsewhere)]

    value = trial.value
    with suppress(Refusal):
        if value.is_finite or not value.sums(is_unusable, trial.neighbour.value).any():
            return ""
    entry = value.argmax(lambda xp, y: xp.where(xp.isfinite(y), 0.0, 1.0))
    return f"The value of {entry} is {value[entry]}. Check at a point where it is finite."


def _nearby(trial: Trial) -> Iterator[Evidence]:
    (other, value, _), inputs, point = trial.neighbour, trial.subject.inputs, trial.point
    if (trial.subject.epsilon if trial.options.twin else epsilon_of(trial)) > FLOAT32:
        farther = inputs.rounded(point.plus(FARTHER, (other - point).finite))
        if (farther_value := trial.subject.value_or_nan(farther)).is_finite_like(trial.value):
            other, value = farther, farther_value
    usual = [one.resolution for one in reference_of(trial).resolved("reverse")]

    def faults(*where: Any) -> dict[int, Fault | Compared]:
        found = there.faults(usual) if (there := reference_at(trial, *where)).cotangent.extent.any() else {}
        finite = {i: one for i, one in found.items() if isinstance(one, Fault) and math.isfinite(one.observed)}
        return finite | {i: one for i, one in found.items() if isinstance(one, Compared)}

    # A fault on one side only may lie outside the function's domain, as below a probability of 0.
    if (found := faults(other, value)) and faults(inputs.rounded(point.plus(-1.0, (other - point).finite))):
        array, message = min(found), "The gradient is wrong on either side of the given input."
        item = refuted(NEARBY, inputs.slots[array].path, found[array], "wrong-gradient", message)
        yield replace(item, finding=replace(item.finding, kind="wrong-gradient"))
    else:
        yield Confirmed(NEARBY)
