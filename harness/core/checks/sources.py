"""The reference that a trial's derivatives are held to: its twin if it has one, and otherwise differences."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from gradconform.core.binding.stops import Stopped
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.trial import Trial, once
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.references import float64
from gradconform.core.references.differences import Differences
from gradconform.core.references.float64 import Widened
from gradconform.core.references.reference import Reference
from gradconform.core.references.twin import Twin, twin_forms


class Wide(NamedTuple):
    function: Widened | None  # None if it has no float64 form, or needs none
    value: Vector
    failures: list[Refusal]  # of the ways that did not work


@once
def wide_form(trial: Trial) -> Wide:
    failures: list[Refusal] = []
    fields: dict[str, Any] = {"accuracy": trial.options.accuracy, "rng": trial.rng("widening")}
    found = float64.find(trial.binding, trial.eager, trial.subject, trial.value, failures.append, **fields)
    return Wide(found[0], found[1], failures) if found else Wide(None, trial.value, failures)


@once
def hints(trial: Trial) -> list[Callable[[], Vector]]:
    """Directions in which an earlier check has seen the value stray from the gradient."""
    return []


def epsilon_of(trial: Trial) -> float:
    """That of the narrowest type in the computation, as far as it is known."""
    return max(trial.subject.epsilon, wide.replaced_epsilon if (wide := wide_form(trial).function) else 0.0)


def stand_in(trial: Trial) -> Any:
    """What the derivatives of the function, or of its twin, are the slopes of, if that is something else."""
    options, facts = trial.options, trial.facts
    return Stopped(options.surrogate or options.twin, facts.locators) if facts.stops else options.surrogate


def reference_of(trial: Trial) -> Reference:
    """That at the point, which every mode shares."""
    if (key := (reference_of, trial.cotangent)) not in trial.known:
        fields: dict[str, Any] = {"subject": trial.subject, "point": trial.point, "cotangent": trial.cotangent}
        fields |= {"gradient": trial.first_pass and trial.first_pass.gradient, "pulls": trial.pulls}
        fields |= {"all_modes": trial.options.all_modes or trial.options.is_forward_only, "hints": hints(trial)}
        fields["has_budget"] = trial.options.budget is not None
        fields |= {"accuracy": trial.options.accuracy, "rng": trial.rng("differences")} | _functions(trial)
        trial.known[key] = (Twin if trial.options.twin else Differences)(**fields)
    return trial.known[key]


def free_memory(trial: Trial) -> tuple[()]:
    """For when reverse mode is settled."""
    if trial.subject.inputs.is_large:
        reference_of(trial).forget()
    return ()


def reference_at(trial: Trial, point: Vector, value: Vector | None = None) -> Reference:
    """A lighter one at another input. `value` is the subject's there, if that is known."""
    reference, fields = reference_of(trial), dict[str, Any]()
    truth = reference.truth
    if trial.facts.stops and trial.options.twin:  # They are held at the given input alone.
        fields["is_vetted"] = False
    elif trial.facts.stops:
        truth = _truth(trial, point)[0]
    # A large model has too many arrays for a central difference to settle, so it will need the exact value.
    fields["is_value_rough"] = bool(value) and truth is reference.wide and not truth.inputs.is_large
    value = value if value and (truth is trial.subject or fields["is_value_rough"]) else truth.value(point)
    cotangent = trial.cotangent
    if not value.is_finite_like(trial.value):
        cotangent = cotangent.map(lambda xp, weight, y: xp.where(xp.isfinite(y), weight, 0.0), value)
    fields |= {"value": value, "gradient": trial.gradient_at(point, cotangent), "pulls": None, "hints": ()}
    return replace(reference, truth=truth, point=point, cotangent=cotangent, thorough=False, **fields)


@once
def _functions(trial: Trial) -> dict[str, Any]:
    if (twin := trial.options.twin) is None:
        truth, value = _truth(trial, trial.point)
        return {"wide": wide_form(trial).function, "truth": truth, "value": value}
    narrow, wide, value = twin_forms(trial.binding, trial.subject.outputs, twin, twin, "twin")
    truth = wide
    if instead := stand_in(trial):
        _, truth, value = twin_forms(trial.binding, trial.subject.outputs, twin, instead, "surrogate")
    summed = () if isinstance(summed := trial.facts.summed_by_rules, Refusal) else summed
    own = {"narrow": narrow, "summed_by_rules": summed, "epsilon": lambda: epsilon_of(trial)}
    return {"wide": wide, "truth": truth, "value": value} | own


def _truth(trial: Trial, point: Vector) -> tuple[Subject, Vector]:
    """The function whose slopes the derivatives should be, in float64 if it can be, and its value."""
    wide, instead = wide_form(trial), stand_in(trial)
    if instead is None:
        return wide.function or trial.subject, wide.value
    try:
        truth, value = trial.binding.function(point, instead=instead)
    except Refusal as refusal:
        if point is not trial.point:
            raise
        raise UsageError(f"the surrogate raised {summarise(refusal)}") from refusal
    if [slot.shape for slot in truth.outputs.slots] != [slot.shape for slot in trial.subject.outputs.slots]:
        raise UsageError("the surrogate must return arrays of the same shapes as the function")
    try:
        if wide.function:
            widened = float64.widened(trial.binding, truth, wide.function.widening, instead, point)
            return widened, widened.value(point)
    except Refusal as refusal:
        trial.known[wide_form] = Wide(None, trial.value, [refusal])
    return truth, value
