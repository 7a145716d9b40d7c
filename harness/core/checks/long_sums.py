"""A hand-written rule does not lose a gradient by adding it up in 16 bits.

Such a rule is right in float64, and its error is noise, so no bias shows it. It is told from honest rounding by the
arrays beside it, which went through the same function and no long sum.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradconform.core.binding.subject import Subject
from gradconform.core.checks.trial import Trial
from gradconform.core.checks.twin_findings import ADVICE, describe
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import Claim, Evidence, Unresolved, probe
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.limits import FLOAT32
from gradconform.core.references.twin.comparison import Comparison
from gradconform.core.references.twin.errors import NOISE_LIMIT, Mismatch
from gradconform.core.references.twin.forms import Forms
from gradconform.core.references.wide_form import WideForm

PROBE = "long sums"
FEWEST_TERMS = 2 * NOISE_LIMIT**2  # The roundings of a shorter sum stay within the limit on noise.


def terms(derivative: Subject, array: int) -> int:
    """About how many terms make up each entry of one of a derivative's arrays."""
    return max(slot.size for slot in derivative.inputs.slots) // max(derivative.outputs.slots[array].size, 1)


def is_summed_by_a_rule(trial: Trial, array: int) -> bool:
    return not isinstance(trial.summed_by_rules, Refusal) and array in trial.summed_by_rules


def check(trial: Trial) -> list[Evidence]:
    gradient, slots = trial.subject.derivative("reverse"), trial.subject.inputs.slots
    long = [i for i, slot in enumerate(slots) if slot.epsilon > FLOAT32 and terms(gradient, i) >= FEWEST_TERMS]
    if long and isinstance(trial.summed_by_rules, Refusal):  # With a twin too, the allowance for a long sum then stays.
        return [Unresolved(Claim(PROBE), summarise(trial.summed_by_rules))]
    if not long or trial.options.twin or not isinstance(wide := trial.wide, WideForm):
        return []
    summed = [i for i in long if is_summed_by_a_rule(trial, i)]
    return probe(PROBE, lambda: _findings(trial, Forms(trial.subject, None, wide.function), summed)) if summed else []


def _findings(trial: Trial, forms: Forms, summed: list[int]) -> Iterator[Finding]:
    forms, point = forms.derivative("reverse"), np.concatenate([trial.point, trial.cotangent])
    comparison = Comparison(
        forms=forms,
        point=point,
        observed=trial.first.gradient,
        expected=forms.wide.value(point),
        epsilon=trial.epsilon,
        accuracy=trial.options.accuracy,
        rng=trial.rng("long sums"),
    )
    multiples = comparison.multiples()
    usual = max([1.0, *(multiple for i, multiple in multiples.items() if i not in summed)])
    if not (noisy := [i for i in summed if multiples[i] > NOISE_LIMIT * usual]):
        return
    for i, outcome in comparison.outcomes().items():
        if i in noisy and isinstance(outcome, Mismatch):
            found = describe(outcome, "wrong-gradient", trial.subject.inputs.slots[i], "reverse mode")
            message = (
                f"The gradient is right in float64, but a hand-written rule adds it up so coarsely that its error is "
                f"{multiples[i]:.0f} times the expected rounding."
            )
            yield replace(found, message=message, expected_by="in float64", advice=ADVICE["noise"])
