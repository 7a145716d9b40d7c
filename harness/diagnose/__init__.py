"""Making a finding easier to act on: its entry, its words and its source line. Nothing here changes a status."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gradconform.core.binding.door import guarded
from gradconform.core.binding.tree import Leaf
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import OutOfBudget, Refusal
from gradconform.core.contract.evidence import REVERSE, Refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.compare import Compared
from gradconform.core.numerics.search import Fault
from gradconform.diagnose import twin_words, words
from gradconform.diagnose.growing_containers import growing_container
from gradconform.diagnose.location import locate

ONE_DRAW = (
    "The function draws random numbers, and this is the slope of one draw. If only the mean gradient is meant to be "
    "right, as for a score-function estimator, pass in_expectation=True."
)


def diagnose(trial: Trial, faults: Sequence[Refuted]) -> list[Finding]:
    """A better finding for each. If the calls run out, what has been found so far stands."""
    faults = [replace(fault, finding=described(trial, fault)) for fault in faults]
    with suppress(OutOfBudget):
        return locate(trial, faults)
    return [fault.finding for fault in faults]


def described(trial: Trial, fault: Refuted) -> Finding:
    """The finding with its entry and its words, but no source line."""
    try:
        if isinstance(fault.cause, Fault):
            finding = words.describe(trial, fault, fault.cause)
            is_of_a_draw = fault.claim.about == REVERSE and finding.kind != "nonfinite-gradient" and _draws(trial)
            return replace(finding, advice=f"{ONE_DRAW}\n{finding.advice}".strip()) if is_of_a_draw else finding
        if isinstance(fault.cause, Compared):
            return twin_words.describe(fault, fault.cause)
        if fault.finding.kind == "memory-leak":
            container = growing_container(lambda: trial.subject.gradient(trial.point, trial.cotangent))
            return replace(fault.finding, message=f"{fault.finding.message} {container}".rstrip())
    except (OutOfBudget, Refusal) as stop:
        if isinstance(fault.cause, Fault):
            advice = "A larger budget= would name the entry." if isinstance(stop, OutOfBudget) else fault.finding.advice
            return replace(words.with_numbers(fault.finding, fault.cause), advice=advice)
    return fault.finding


def _draws(trial: Trial) -> bool:
    return trial.binding.replay.is_on or bool(random_keys(trial))


def random_keys(trial: Trial) -> list[Leaf]:
    """Those among the arguments."""
    arrays = (leaf for leaf in trial.binding.arguments.tree.constants if trial.backend.owns(leaf.value))
    return [leaf for leaf in arrays if guarded(trial.backend.another_key, leaf.value) is not None]
