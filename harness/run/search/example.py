"""Judging one searched input, with those checks whose verdict depends on the point."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import fields, replace

import numpy as np

from gradconform.core.attempt import BY_CHANCE
from gradconform.core.binding.function import Binding
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Numbers
from gradconform.core.checks import first_pass
from gradconform.core.checks.agreement import other_values_differ
from gradconform.core.checks.sources import reference_of
from gradconform.core.checks.steps import Step, gather, root_cause_first, steps_for
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.evidence import Claim, Evidence, Refuted, findings_of, open_claims
from gradconform.core.contract.options import Reference
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.ladder import Ladder
from gradconform.core.numerics.limits import Tolerance
from gradconform.core.numerics.line import Line, Rows
from gradconform.core.numerics.moves import relative_move
from gradconform.core.protocols.arrays import Flat
from gradconform.diagnose import described
from gradconform.run.search.explorer import Outcome

Recordings = dict[tuple[str, ...], Flat]  # by the types of the inputs
EXTREME = 1e6  # times larger or smaller than 1 and than any given entry: its square swamps most of float64's digits


def example(given: Trial, binding: Binding, seed: int, recordings: Recordings | None = None) -> Trial:
    """A trial of a function that is built already, at the point of `binding`.

    With `recordings`, the function is recorded or compiled once, at the given input, for all the examples.
    """

    def prepare(function: Subject) -> Subject:
        if recordings is None or given.subject is given.eager:
            return function.prepared(function.inputs.unpack(binding.point))
        types = tuple(slot.dtype for slot in function.inputs.slots)
        if types not in recordings:
            recordings[types] = function.prepared(function.inputs.unpack(given.point)).flat
        return replace(function, flat=recordings[types])

    return Trial.start(_anywhere(given.case), given.backend, seed, ExitStack(), binding=binding, prepare=prepare)


def moved(binding: Binding, point: Numbers) -> Binding:
    """The same function with other values in the differentiated arrays."""
    other = copy.copy(binding)
    other.point = binding.inputs.rounded(binding.inputs.vector(point))
    return other


def judge(make: Callable[[int], Trial], given: Trial) -> Outcome:
    """The outcome at one input. `make` gives its trial for a seed.

    Hundreds of trials are hundreds of chances for an unlucky draw, so a fault counts only if a second seed finds it.
    """
    try:
        trial = make(given.seed)
    except (Refusal, UsageError) as error:
        return Outcome(doubt=f"The function raised {summarise(error)}", outside=True)
    if not _is_finite(trial, given):
        return Outcome(doubt="The function is not finite there.", outside=True)
    try:
        trial, evidence = examine(trial)
        if not (findings := [described(trial, item) for item in evidence if isinstance(item, Refuted)][:1]):
            return Outcome(doubt=next((item.reason for item in open_claims(trial.claims(), evidence)), ""))
        if _is_extreme(np.asarray(trial.point), np.asarray(given.point)):
            return Outcome(doubt="A discrepancy at an entry this tiny or huge may be underflow or cancellation.")
        if findings[0].kind not in ("input-mutated", *BY_CHANCE) and _has_kink(trial):
            return Outcome(doubt="A discrepancy lies at a kink or a tie of another output or entry.")
        if _is_negligible(findings[0], given):
            return Outcome(doubt="A discrepancy is mere rounding beside the slope at the given input.")
        again = findings_of(examine(make(given.seed + 1))[1])
    except (Refusal, UsageError) as refusal:
        return Outcome(doubt=f"A derivative raised {summarise(refusal)}")
    return Outcome(findings[0]) if again else Outcome(doubt="A discrepancy did not recur with other random directions.")


def examine(trial: Trial) -> tuple[Trial, list[Evidence]]:
    """The trial after its first pass, and its evidence. A refusal in that pass is the caller's to handle."""
    trial, evidence = first_pass.run(trial)
    return trial, root_cause_first(evidence) or gather(trial, _steps(trial))


def _recording_holds(trial: Trial) -> Iterator[Evidence]:
    results = trial.value, trial.eager_value
    if difference := other_values_differ(trial, trial.subject.value, trial.eager.value, trial.point, results):
        message = "The recorded or compiled function computes another value than a plain call."
        labels = {"observed_by": trial.backend.name, "expected_by": "plain call"}
        yield Refuted(Claim("recording"), difference.in_value("stale-value", message, **labels))


def _steps(trial: Trial) -> tuple[Step, ...]:
    """History has a search of its own, and a batching rule or a layout is the same at every point."""
    first, *later = (
        step
        for step in steps_for(trial.options)
        if step.group not in ("history", "batched") and not step.is_about_the_call
    )
    return first, Step(_recording_holds), *later


def _is_finite(trial: Trial, given: Trial) -> bool:
    """An output that is infinite at the given input too, as a masked logit is, does not count."""
    usual, value, eager = map(np.asarray, (given.value, trial.value, trial.eager_value))
    masked = np.isinf(usual) & (usual == value) if usual.shape == value.shape else False
    return bool((np.isfinite(value) & np.isfinite(eager) | masked).all())


def _has_kink(trial: Trial) -> bool:
    base = reference_of(trial).base
    return bool(Ladder(Line(base, Rows(trial.cotangent), relative_move(base.point, base.rng))).estimate().kinked.any())


def _is_extreme(point: Numbers, given: Numbers) -> bool:
    """Hypothesis's own floats are often like 1e-160, where a sound formula and its differences both break down."""
    sizes, usual = (np.abs(vector[np.isfinite(vector) & (vector != 0)]) for vector in (point, given))
    return bool(((sizes < usual.min(initial=1.0) / EXTREME) | (sizes > usual.max(initial=1.0) * EXTREME)).any())


def _is_negligible(finding: Finding, given: Trial) -> bool:
    """Far out in a tail, differences see a flat function and the rule sees a slope like 1e-92. Neither matters."""
    if finding.observed is None or finding.expected is None:
        return False
    if finding.kind == "cache-leak":  # a solver that starts from its last answer leaves its tolerance of a true 0
        size = given.value.largest.max()
        return bool(
            max(abs(finding.observed), abs(finding.expected)) <= Tolerance.of(given.subject.epsilon, 0.0).floor * size
        )
    if finding.bound is None:
        return False
    slope = given.first.gradient.largest.max() / given.cotangent.largest.max()
    return bool(abs(finding.observed - finding.expected) <= given.subject.epsilon * slope)


def _anywhere(case: Case) -> Case:
    """The case without what holds only at its own input: `first_at`, and references that are data."""
    known = case.options.reference
    parts = {field.name: getattr(known, field.name, None) for field in fields(Reference)}
    kept = {name: part for name, part in parts.items() if callable(part) or name == "cotangent"}
    return replace(case, first_at=None, options=replace(case.options, reference=Reference(**kept)))
