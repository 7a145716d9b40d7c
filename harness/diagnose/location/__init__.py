"""Finding the source line behind a finding.

`symptom` measures the finding again as one slope. `tape` records the function's operations through the backend's
locator, `suspects` checks each on its own, and `blame` names the one whose removal from the derivative ends the
symptom. `gauge` takes every measurement by finite differences.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from gradconform.core.binding import frames
from gradconform.core.binding.door import guarded
from gradconform.core.checks.sources import reference_of, stand_in, wide_form
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import Derivative, Mode, Refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.limits import FLOAT64, Tolerance
from gradconform.core.numerics.line import Base
from gradconform.diagnose.location.blame import Search
from gradconform.diagnose.location.budget import Budget, Exhausted
from gradconform.diagnose.location.gauge import base_point
from gradconform.diagnose.location.symptom import Symptom
from gradconform.diagnose.location.tape import Call, Tape

LOCATED_KINDS = ("zeroed-gradient", "nonfinite-gradient", "wrong-gradient", "wrong-tangent", "wrong-second-order")


def locate(trial: Trial, faults: Sequence[Refuted]) -> list[Finding]:
    """Each finding, with the line and operation that cause a wrong derivative where those can be confirmed."""
    budget = Budget()

    def located(finding: Finding, derivative: Derivative | str) -> Finding:
        try:
            if isinstance(derivative, Derivative) and finding.kind in LOCATED_KINDS:
                culprit = _culprit(trial, finding, derivative, budget)
                return _blamed(finding, culprit, derivative.inner or derivative.outer) if culprit else finding
        except Exhausted:
            return _unlocated(finding, "passed its limit of time or size")
        except Refusal as refusal:
            return _unlocated(
                finding, f"cannot run on this function with {trial.backend.version} ({summarise(refusal)})"
            )
        return finding

    return [located(fault.finding, fault.claim.about) for fault in faults]


def _culprit(trial: Trial, finding: Finding, derivative: Derivative, budget: Budget) -> Call | None:
    """Raises the Refusal of the last attempt, which is in the caller's own types."""
    for wide in _precisions(trial):
        budget.check(entries=trial.subject.inputs.size)
        # The function may refuse float64, or any of the ways in which it is run here.
        with suppress(Refusal) if wide else nullcontext(), trial.backend.float64() if wide else nullcontext():
            if not (locator := guarded(trial.backend.locator)):
                return None
            base = _unrecorded(trial, budget, wide=wide)
            symptom = Symptom.of(finding, derivative, base)
            # Where the function departs from what it stands for, its stops are meant, and nothing says which they are.
            if symptom and (not stand_in(trial) or symptom.shows_against(reference_of(trial).base)):
                return Search(Tape(base.function, locator, budget), symptom).culprit()
    return None


def _unlocated(finding: Finding, why: str) -> Finding:
    return replace(finding, advice=f"No source line: the search for it {why}.\n{finding.advice}".rstrip())


def _precisions(trial: Trial) -> Iterator[bool]:
    """Whether to widen the arguments: first as the check did, then not, since some faults show only in float32."""
    if trial.subject.inputs.epsilon > FLOAT64 and wide_form(trial).function:
        yield True
    yield False


def _unrecorded(trial: Trial, budget: Budget, *, wide: bool) -> Base:
    function, value = trial.binding.function(trial.point, wide=wide)
    function = replace(function, flat=budget.guarding(function.flat))
    tolerance = Tolerance.of(trial.subject.epsilon, trial.options.accuracy, function.epsilon)
    return base_point(function, function.inputs.own(trial.point), value, tolerance, trial.rng("location"))


def _blamed(finding: Finding, call: Call, mode: Mode) -> Finding:
    name, rule = call.operation.name, call.operation.rule(mode) if call.operation.rule else None
    rule = frames.past_decorators(rule) if rule and frames.owner(rule.file) is not frames.Owner.MACHINERY else None
    place = call.site.place if call.site.place and call.site.place.file != frames.GENERATED else rule
    if rule and rule != place:
        name += f", whose rule is at {frames.label(rule)}"
    elif (caller := frames.spelled(call.site)) and caller.strip("_") not in name:
        name += f", in {caller}"
    if place is None:
        return replace(finding, operation=name)
    return replace(finding, location=frames.label(place), code=frames.text(place) or None, operation=name)
