"""Judging one searched input, with those checks whose verdict depends on the point."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import fields, replace

import numpy as np

from gradconform.core.binding import Binding
from gradconform.core.case import Case
from gradconform.core.checks import first_pass
from gradconform.core.compare import differ_beyond_noise, value_finding
from gradconform.core.errors import summarise
from gradconform.core.options import Reference
from gradconform.core.protocols.backend import Flat
from gradconform.core.results import Finding
from gradconform.core.space import Vector
from gradconform.core.steps import DERIVATIVE_STEPS, VALUE_STEPS, Step, by_kind, first_findings
from gradconform.core.subject import Function
from gradconform.core.trial import Trial
from gradconform.run.search.explorer import Outcome

Recordings = dict[tuple[str, ...], Flat]  # by the types of the inputs
EXTREME = 1e6  # times larger or smaller than 1 and than any given entry: its square swamps most of float64's digits


class Example(Trial):
    """A trial of a function that is built already, at the point of `binding`."""

    def __init__(self, given: Trial, binding: Binding, seed: int, recordings: Recordings | None = None) -> None:
        """With `recordings`, the function is recorded or compiled once, at the given input, for all the examples."""
        self._given, self._binding, self._recordings = given, binding, recordings
        super().__init__(_anywhere(given.case), given.backend, seed, ExitStack())

    def build(self) -> Binding:
        return self._binding

    def _prepare(self, function: Function) -> Function:
        if self._recordings is None or self._given.function is self._given.eager:
            return super()._prepare(function)
        types = tuple(slot.dtype for slot in function.inputs.slots)
        if types not in self._recordings:
            self._recordings[types] = self.backend.prepare(function.flat, function.inputs.unpack(self._given.point))
        return replace(function, flat=self._recordings[types])


def moved(binding: Binding, point: Vector) -> Binding:
    """The same function with other values in the differentiated arrays."""
    other = copy.copy(binding)
    other.point = binding.inputs.rounded(point)
    return other


def judge(make: Callable[[int], Example], given: Trial) -> Outcome:
    """The outcome at one input. `make` gives its trial for a seed.

    Hundreds of trials are hundreds of chances for an unlucky draw, so a fault counts only if a second seed finds it.
    """
    try:
        trial = make(given.seed)
    except Exception as error:
        return Outcome(doubt=f"The function raised {summarise(error)}", outside=True)
    if not _is_finite(trial, given):
        return Outcome(doubt="The function is not finite there.", outside=True)
    try:
        finding = first_finding(trial)
        if finding is None:
            return Outcome(doubt=trial.doubt)
        if _is_extreme(trial.point, given.point):
            return Outcome(doubt="A discrepancy at an entry this tiny or huge may be underflow or cancellation.")
        if "survey" in vars(trial) and trial.survey.estimate.kinked.any():
            return Outcome(doubt="A discrepancy lies at a kink or a tie of another output or entry.")
        if _is_negligible(finding, given):
            return Outcome(doubt="A discrepancy is mere rounding beside the slope at the given input.")
        again = first_finding(make(given.seed + 1))
    except Exception as error:
        return Outcome(doubt=f"A derivative raised {summarise(error)}")
    return Outcome(finding) if again else Outcome(doubt="A discrepancy did not recur with other random directions.")


def first_finding(trial: Trial) -> Finding | None:
    """The root cause, if there is a fault. An exception in the first reverse pass is the caller's."""
    return next(iter(by_kind(first_pass.check(trial)) or first_findings(trial, STEPS)), None)


def _recording_holds(trial: Trial) -> Iterator[Finding]:
    if difference := differ_beyond_noise(trial, trial.value, trial.eager_value, trial.eager.value, trial.point):
        message = "The recorded or compiled function computes another value than a plain call."
        labels = {"observed_by": trial.backend.name, "expected_by": "plain call"}
        yield value_finding("stale-value", message, trial.function.outputs, difference, **labels)


# History has a search of its own, and a batching rule is the same at every point.
_REPEAT, *_LATER = (step for step in (*VALUE_STEPS, *DERIVATIVE_STEPS) if step.group not in ("history", "batched"))
STEPS = (_REPEAT, Step(_recording_holds), *_LATER)


def _is_finite(trial: Trial, given: Trial) -> bool:
    """An output that is infinite at the given input too, as a masked logit is, does not count."""
    masked = np.isinf(given.value) & (given.value == trial.value) if given.value.shape == trial.value.shape else False
    return bool((np.isfinite(trial.value) & np.isfinite(trial.eager_value) | masked).all())


def _is_extreme(point: Vector, given: Vector) -> bool:
    """Hypothesis's own floats are often like 1e-160, where a sound formula and its differences both break down."""
    sizes, usual = (np.abs(vector[np.isfinite(vector) & (vector != 0)]) for vector in (point, given))
    return bool(((sizes < usual.min(initial=1.0) / EXTREME) | (sizes > usual.max(initial=1.0) * EXTREME)).any())


def _is_negligible(finding: Finding, given: Trial) -> bool:
    """Far out in a tail, differences see a flat function and the rule sees a slope like 1e-92. Neither matters."""
    if finding.observed is None or finding.expected is None:
        return False
    if finding.kind == "cache-leak":  # a solver that starts from its last answer leaves its tolerance of a true 0
        size = np.abs(given.value[np.isfinite(given.value)]).max(initial=0.0)
        return bool(max(abs(finding.observed), abs(finding.expected)) <= given.tolerance.floor * size)
    if finding.bound is None:
        return False
    slope = np.abs(given.gradient[np.isfinite(given.gradient)]).max(initial=0.0) / np.abs(given.cotangent).max()
    return bool(abs(finding.observed - finding.expected) <= given.tolerance.epsilon * slope)


def _anywhere(case: Case) -> Case:
    """The case without what holds only at its own input: `first_at`, and references that are data."""
    known = case.options.reference
    parts = {field.name: getattr(known, field.name, None) for field in fields(Reference)}
    kept = {name: part for name, part in parts.items() if callable(part) or name == "cotangent"}
    return replace(case, first_at=None, options=replace(case.options, reference=Reference(**kept)))
