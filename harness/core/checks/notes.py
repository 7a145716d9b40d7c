"""The remarks that limit a verdict."""

from collections.abc import Iterator

from gradconform.core.checks.trainables import all_zero
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import REVERSE, Claim, Confirmed, Evidence, Noted
from gradconform.core.contract.results import listed

DRAWS = (
    "The function draws random numbers, and one draw was judged. To judge its mean gradient, pass in_expectation=True."
)


def on_the_call(trial: Trial) -> Iterator[Evidence]:
    """What is held fixed, although it may move the value."""
    if trial.facts.stops:
        stops = ", ".join(dict.fromkeys(map(str, trial.facts.stops)))
        yield Noted(Claim("stops"), f"Held fixed, since no gradient is meant to pass: {stops}.")
    constants = trial.binding.arguments.tree.constants
    floats = [leaf.path for leaf in constants if type(leaf.value) is float and not leaf.in_model]
    if floats and trial.backend.differentiates_floats and trial.options.wrt is None:
        note = f"Not differentiated, as a Python float beside arrays: {listed(floats)}. To check it, pass an array."
        yield Noted(Claim("floats"), note)


def on_zeros(trial: Trial, evidence: list[Evidence]) -> Iterator[str]:
    """For a pass."""
    parts = [slot.path for slot in trial.subject.inputs.slots if slot.size]
    if zero := all_zero(trial):
        yield (
            f"The gradient of {listed(zero)} is all zero at this point, which is right but would hide a wrong factor. "
            "Check at another point, or with examples=."
        )
    taken_for_zero = {item.claim for item in evidence if isinstance(item, Confirmed) and item.is_zero}
    if faint := [path for path in parts if Claim(REVERSE, path) in taken_for_zero and path not in zero]:
        yield (
            f"The gradient of {listed(faint)} is too small to tell from zero at this point, so a wrong factor in it "
            "would not show."
        )
