"""Finding the source line behind a finding.

`symptom` measures the finding again as one slope. `tape` records the function's operations through the backend's
locator, `suspects` checks each on its own, and `blame` names the one whose removal from the derivative ends the
symptom. `gauge` takes every measurement with the oracle.
"""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace

from gradconform.core import frames as source
from gradconform.core.location.blame import Search
from gradconform.core.location.budget import Budget, Exhausted
from gradconform.core.location.gauge import Order
from gradconform.core.location.symptom import Symptom, order_of
from gradconform.core.location.tape import Call, Tape
from gradconform.core.protocols.backend import Mode
from gradconform.core.results import Finding
from gradconform.core.sources.differences.line import Site
from gradconform.core.tolerance import Tolerance
from gradconform.core.trial import Trial


def locate(trial: Trial, findings: list[Finding]) -> list[Finding]:
    """The same findings, each with the line and operation that cause it where those can be confirmed."""
    located, budget = list(findings), Budget()
    with suppress(Exhausted):
        for i, finding in enumerate(findings):
            with suppress(Exception):  # a location is a courtesy, and nothing that goes wrong here may cost the verdict
                order = order_of(finding)
                if order and (culprit := _culprit(trial, finding, order, budget)):
                    located[i] = _blamed(finding, culprit, order.inner or order.outer)
    return located


def _culprit(trial: Trial, finding: Finding, order: Order, budget: Budget) -> Call | None:
    if not (locator := trial.backend.locator()):
        return None
    for wide in _precisions(trial):
        budget.check()
        with trial.backend.float64() if wide else nullcontext():
            site = _unrecorded_site(trial, budget, wide=wide)
            surrogate = (trial.site if wide else trial.native_site) if trial.options.surrogate else None
            symptom = Symptom.of(finding, order, site)
            # Where the function departs from its surrogate, its stops are meant, and nothing says which they are.
            if symptom and (surrogate is None or symptom.shows_against(surrogate)):
                return Search(Tape(site.function, locator, budget), symptom).culprit()
    return None


def _precisions(trial: Trial) -> Iterator[bool]:
    """Whether to widen to float64: first as the check did, then not, since some faults show only in float32."""
    if "site" in vars(trial) and trial.is_widened:  # asking a trial that has no site yet would add to its probes
        yield True
    yield False


def _unrecorded_site(trial: Trial, budget: Budget, *, wide: bool) -> Site:
    function, value = trial.binding.function(trial.point, wide=wide)
    function = replace(function, flat=budget.guarding(function.flat))
    tolerance = Tolerance.of(function.epsilon, trial.options.accuracy, trial.function.epsilon)
    return Site(function, function, trial.point, value, tolerance, trial.rng("location"))


def _blamed(finding: Finding, call: Call, mode: Mode) -> Finding:
    name, rule = call.operation.name, call.operation.rule(mode) if call.operation.rule else None
    rule = source.past_decorators(rule) if rule and source.owner(rule.file) is not source.Owner.MACHINERY else None
    place = call.site.place if call.site.place and call.site.place.file != source.GENERATED else rule
    if rule and rule != place:
        name += f", whose rule is at {source.label(rule)}"
    elif (caller := source.spelled(call.site)) and caller.strip("_") not in name:
        name += f", in {caller}"
    if place is None:
        return replace(finding, operation=name)
    return replace(finding, location=source.label(place), code=source.text(place) or None, operation=name)
