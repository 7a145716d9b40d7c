"""What only a twin or a float64 form can show: a wrong value, and a gradient that a rule adds up too coarsely."""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

from gradconform.core.binding.door import known
from gradconform.core.checks.outcomes import refuted
from gradconform.core.checks.sources import reference_of, wide_form
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import summarise
from gradconform.core.contract.evidence import Claim, Confirmed, Evidence, Unresolved, attempt
from gradconform.core.numerics.compare import NOISE_LIMIT, compare
from gradconform.core.numerics.limits import FLOAT32
from gradconform.core.references.float64 import pair_of
from gradconform.core.references.twin import Twin, terms_in_sums

VALUE, LONG_SUMS = Claim("twin: value"), Claim("long sums")
RANDOM = "The function draws random numbers. Its twin must draw the same ones in the same order, or neither any."
TOO_COARSE = (
    "The gradient is right in float64, but a hand-written rule adds it up so coarsely that its error is {:.0f} times "
    "the expected rounding."
)


def check_value(trial: Trial) -> list[Evidence]:
    def examine() -> Iterator[Evidence]:
        twin = cast(Twin, reference_of(trial))
        wrong = {trial.value.slots[i].path: one for i, one in twin.values(trial.value).items() if one.persists}
        for path, found in wrong.items():
            fields = {"argument": None, "output": path, "observed_by": "function", "advice": RANDOM * trial.is_replayed}
            yield refuted(VALUE, path, found, "wrong-value", "The value differs from the twin's.", **fields)
        yield from [] if wrong else [Confirmed(VALUE)]

    return attempt([VALUE], examine) if trial.options.twin else []


def check_long_sums(trial: Trial) -> list[Evidence]:
    """A rule that adds in 16 bits is right in float64, and its error is noise, so no bias shows it.

    It is told from honest rounding by the arrays beside it, which went through the same function and no long sum.
    """
    slots = trial.subject.inputs.slots
    if trial.subject.inputs.epsilon <= FLOAT32:
        return []
    # The roundings of a shorter sum stay within the limit on noise.
    terms, summed = terms_in_sums(trial.subject.derivative("reverse")), trial.facts.summed_by_rules
    long = [i for i, slot in enumerate(slots) if slot.epsilon > FLOAT32 and terms[i] >= 2 * NOISE_LIMIT**2]
    if isinstance(summed, Exception):
        return [Unresolved(LONG_SUMS, summarise(summed))] if long else []
    # A twin's own noise is the limit on such a rule's.
    is_needed = not trial.options.twin and set(long) & set(summed) and wide_form(trial).function
    return attempt([LONG_SUMS], partial(_long_sums, trial, long)) if is_needed else []


def _long_sums(trial: Trial, long: list[int]) -> Iterator[Evidence]:
    summed, reference = set(long) & set(known(trial.facts.summed_by_rules)), reference_of(trial)
    assert reference.wide is not None
    functions = trial.subject.derivative("reverse"), reference.wide.derivative("reverse")
    results, point = (trial.first.gradient, known(reference.wide_gradient)), trial.point.joined(trial.cotangent)
    fields: dict[str, Any] = {"is_strict": True, "accuracy": reference.accuracy, "rng": trial.rng("long sums")}
    found = compare(pair_of(*functions, point, results, **fields))
    most = NOISE_LIMIT * max([1.0, *(one.multiple for i, one in found.items() if i not in summed)])
    noisy = {point.slots[i].path: found[i] for i in sorted(summed) if found[i].persists and found[i].multiple > most}
    for path, one in noisy.items():
        yield refuted(LONG_SUMS, path, one, "wrong-gradient", TOO_COARSE.format(one.multiple), expected_by="in float64")
    yield from [] if noisy else [Confirmed(LONG_SUMS)]
