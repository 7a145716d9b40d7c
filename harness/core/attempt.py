"""One trial from start to finish: its checks, and the result that their evidence gives."""

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gradconform.core.binding.door import CallCounter
from gradconform.core.checks import (
    by_design,
    data,
    first_pass,
    forward,
    notes,
    outputs,
    outside,
    own_arrays,
    resources,
    variants,
)
from gradconform.core.checks.agreement import jitter
from gradconform.core.checks.steps import Step, gather, has_ended, root_cause_first, steps_for
from gradconform.core.checks.symmetry import is_treated_as_symmetric, symmetric_arrays
from gradconform.core.checks.trial import Trial, bind
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import OutOfBudget, Refusal, SubjectRaised, Unsupported, summarise
from gradconform.core.contract.evidence import (
    FORWARD,
    REVERSE,
    Blocking,
    Claim,
    Confirmed,
    Evidence,
    Refuted,
    Unresolved,
    findings_of,
    open_claims,
    verdict,
)
from gradconform.core.contract.results import Finding, Result, listed
from gradconform.core.numerics.limits import COARSEST_RESOLUTION
from gradconform.core.protocols.backend import Backend

BY_CHANCE = ("stale-value", "cache-leak", "wrong-value")  # the kinds that are about calls, and not about derivatives

Diagnose = Callable[[Trial, list[Refuted]], list[Finding]]  # gives a better finding for each


class Attempt:
    """One trial. Its evidence is kept as it comes, so that there is a result when the calls are cut short."""

    def __init__(self, case: Case, backend: Backend, seed: int, counter: CallCounter, diagnose: Diagnose) -> None:
        self._better = diagnose
        self._case, self._backend, self._seed, self._counter = case, backend, seed, counter
        self._trial: Trial | None = None
        self._evidence: list[Evidence] = []
        self._early: list[Evidence] = []  # about reverse mode; it counts until the usual step has run
        self._has_opened_wrappers = False
        self._symmetric: list[str] = []  # the paths of matrices that the function turns out to treat as symmetric

    def judge(self, cleanup: ExitStack) -> Result:
        try:
            return self._judge(cleanup)
        except OutOfBudget:
            return self._cut_short(f"The budget of {self._counter.budget} calls ran out.")
        except KeyboardInterrupt:
            if not self._case.rebuilds:
                print(f"\nInterrupted. The result so far:\n{self._cut_short('It was interrupted.')}", file=sys.stderr)
            raise

    @property
    def entries(self) -> int:
        """Of the inputs and outputs, or 0 if the function did not run."""
        return self._trial.entries if self._trial else 0

    def changes(self, result: Result) -> dict[str, Any]:
        """The options to try again with, if the result shows that the function was asked the wrong question."""
        if result.status in ("error", "unsupported") and self._has_opened_wrappers:
            # It may depend on the very objects that its models hold, as when it differentiates them itself.
            return {"opens_wrappers": False}
        return {"symmetric": self._symmetric} if self._symmetric else {}

    def _judge(self, cleanup: ExitStack) -> Result:
        case, backend = self._case, self._backend
        if not case.allows(backend.name):
            return Result(status="unsupported", reason=_why_not_allowed(case))
        try:
            binding = bind(case, backend, self._seed, cleanup, self._counter)
            self._has_opened_wrappers = binding.arguments.has_opened_wrappers
            trial = Trial.start(case, backend, self._seed, cleanup, binding=binding, is_first_use=True)
        except Refusal as refusal:
            return _refused(refusal, backend)
        if case.options.is_forward_only:
            evidence = forward.check_alone(trial, "Forward mode is wrong.")
            return verdict(trial.claims(FORWARD), self._diagnose(trial, evidence))
        try:
            trial, self._evidence = first_pass.run(trial)
        except Refusal as refusal:
            if not findings_of(evidence := forward.check_alone(trial)):
                return _refused(refusal, backend)
            evidence += [Unresolved(claim, summarise(refusal)) for claim in trial.claims()]
            return verdict(trial.claims(), self._diagnose(trial, evidence))

        self._trial, self._evidence = trial, root_cause_first(by_design.excused(trial, self._evidence))
        return self._examine(trial)

    def _examine(self, trial: Trial) -> Result:
        """For a trial that has made its first pass. A subclass may ask other questions of it."""
        if not self._evidence:
            gather(trial, self._steps(trial), self._evidence)
        slots = trial.subject.inputs.slots
        self._symmetric = [slots[i].path for i in self._suspects(trial) if is_treated_as_symmetric(trial, i)]
        self._keep_other_faults(trial)
        if not self._symmetric:
            self._evidence = self._diagnose(trial, self._evidence)
            if not has_ended(self._evidence):
                self._evidence += data.check(trial, self._diagnose)
            costs = resources.check(trial, findings_of(self._evidence))
            # A change of outside state may outlive its build, so nothing that relies on the first build comes after it.
            if trial.wants("history") and not has_ended(self._evidence):
                self._evidence += outside.check(trial)
            self._evidence += self._diagnose(trial, costs)
        return self._result(trial, self._evidence)

    def _diagnose(self, trial: Trial, evidence: list[Evidence]) -> list[Evidence]:
        """It can neither add a finding nor remove one."""
        findings = iter(self._better(trial, [item for item in evidence if isinstance(item, Refuted)]))
        items = [Refuted(item.claim, next(findings)) if isinstance(item, Refuted) else item for item in evidence]
        return root_cause_first(items)

    def _steps(self, trial: Trial) -> Iterator[Step]:
        """Under a budget, reverse mode is settled before the checks that could only name its fault better."""
        first, *later = steps_for(trial.options)
        yield first
        if trial.options.budget is not None and not has_ended(self._evidence):
            done: list[Evidence] = []
            for i, step in ((i, step) for i, step in enumerate(later) if step.comes_early):
                settled = gather(trial, [step])
                self._early = done = done + settled
                later[i] = Step(partial(_known, settled))
        yield from later

    def _keep_other_faults(self, trial: Trial) -> None:
        """There is no second try where it could erase a fault that symmetry has no part in."""

        def is_explained(item: Evidence) -> bool:
            is_plain = item.claim.about == REVERSE or (isinstance(item, Refuted) and item.finding.kind in BY_CHANCE)
            return isinstance(item, Refuted) and (item.claim.array in self._symmetric or not is_plain)

        if self._symmetric and findings_of(others := [item for item in self._evidence if not is_explained(item)]):
            self._evidence, self._symmetric = others, []

    def _suspects(self, trial: Trial) -> list[int]:
        """The symmetric matrices, if nothing is declared about them and the evidence is not that of a pass."""
        is_pass = not (findings_of(self._evidence) or open_claims(trial.claims(), self._evidence))
        return [] if is_pass or trial.options.symmetric is not None else symmetric_arrays(trial)

    def _cut_short(self, why: str) -> Result:
        if (trial := self._trial) is None:
            return Result(status="inconclusive", reason=f"{why} No derivative was checked.")
        evidence = self._evidence
        if not has_ended(evidence) and not any(item.claim in trial.claims() for item in evidence):
            evidence = evidence + self._early
        if any(isinstance(item, Refuted) and item.cause for item in evidence):
            evidence = self._diagnose(trial, evidence) if self._counter.count == self._counter.budget else evidence
        reached = {str(item.claim.about).partition(":")[0] for item in evidence}
        names = (*self._case.checks, variants.GROUP, str(own_arrays.CLAIM.about))
        skipped = [name for name in names if not any(about.startswith(name) for about in reached)]
        open_ = [*trial.claims(), *(Claim(name) for name in skipped if name != "reverse")]
        parts = [Blocking(claim, why) for claim in outputs.claims(trial) if not has_ended(evidence)]
        result = self._result(trial, [*evidence, *(Unresolved(claim, why) for claim in open_), *parts])
        return replace(result, notes=(*result.notes, why)) if result.status == "fail" else result

    def _result(self, trial: Trial, evidence: list[Evidence]) -> Result:
        # An array of data is not required, but has a resolution if it is confirmed.
        confirmed = [item.claim for item in evidence if isinstance(item, Confirmed) and item.claim.about == REVERSE]
        result, inputs = verdict([*trial.claims(), *confirmed], evidence), trial.subject.inputs
        remarks = list(result.notes)
        if paths := trial.binding.symmetric_paths:
            remarks.append(f"Checked for symmetric changes only: {listed(paths)}.")
        blamed = {finding.argument for finding in result.findings}
        if paths := [path for i in self._suspects(trial) if (path := inputs.slots[i].path) in blamed]:
            remarks.append(f"If the function is meant for symmetric matrices only, say so with symmetric={paths}.")
        remarks += [notes.DRAWS] * (result.status == "inconclusive" and trial.binding.replay.is_on)
        if result.status == "pass":
            remarks += notes.on_zeros(trial, evidence)
        return replace(result, notes=tuple(remarks), resolution=_beside_jitter(trial, result.resolution))


def _known(evidence: list[Evidence], trial: Trial) -> list[Evidence]:
    return evidence


def _beside_jitter(trial: Trial, resolution: Mapping[str, float]) -> dict[str, float]:
    """No resolution is finer than what equal calls were allowed to differ by."""
    if jitter not in trial.known:
        return dict(resolution)
    shares, paths = jitter(trial)[1] / trial.first.gradient.largest, [slot.path for slot in trial.point.slots]
    least = {path: float(share) for path, share in zip(paths, shares, strict=True) if share < COARSEST_RESOLUTION}
    return {path: max(share, least.get(path, 0.0)) for path, share in resolution.items()}


def _why_not_allowed(case: Case) -> str:
    if case.backends:
        return f"The case is written for {', '.join(case.backends)}."
    return "The case gives no derivative of its own, with gradient=, jacobian= or vjp=."


def _refused(refusal: Refusal, backend: Backend) -> Result:
    """The result when the plain call or the first reverse pass does not run."""
    error = refusal.error if isinstance(refusal, SubjectRaised) else refusal
    if isinstance(error, Unsupported) or backend.is_gap(error):
        return Result(status="unsupported", reason=summarise(error))
    return Result(status="error", reason=summarise(error), traceback=_users_traceback(error))


def _users_traceback(error: Exception) -> str:
    """The traceback without the frames of the harness."""
    report = traceback.TracebackException.from_exception(error)
    backends = getattr(sys.modules.get("gradconform.backends"), "__path__", ())
    ours = (str(Path(__file__).parent), *backends)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    return "".join(report.format())
