"""The checks of values and derivatives, in the order in which a trial takes them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gradconform.core.checks import (
    batched,
    convergence,
    forward,
    fresh,
    history,
    nearby,
    precision,
    reference,
    repeat,
    reverse,
    second_order,
    value,
)
from gradconform.core.results import KINDS, Finding
from gradconform.core.trial import Trial


class Step(NamedTuple):
    check: Callable[[Trial], Iterable[Finding]]
    group: str | None = None  # the name in `checks=` that turns it on; None if it always runs
    probe: str | None = None  # how results list it; None if it lists its own probes


# Each step relies on those before it, so the first with findings has the root cause and the rest would be echoes.
VALUE_STEPS = (
    Step(repeat.check, None, "repeat"),
    Step(value.check, "value", "value"),
    Step(history.check, "history"),
    Step(fresh.check, "history", "fresh build"),
    Step(reference.check_value, "value"),
)
DERIVATIVE_STEPS = (
    Step(reverse.check, None, "reverse"),
    Step(precision.check, None, "reverse"),
    Step(reference.check_derivatives),
    Step(nearby.check, "history", "history: nearby input"),
    Step(forward.check, "forward", "forward"),
    Step(second_order.check, "second-order"),
    Step(batched.check, "batched"),
)
LIMIT_STEPS = (Step(convergence.check, None, "convergence"),)  # in their place, where a case declares an order


def first_findings(trial: Trial, steps: Iterable[Step]) -> list[Finding]:
    """The findings of the first step that has any, root cause first. The trial must have made its first pass."""
    findings: list[Finding] = []
    for step in steps:
        if findings or trial.halted:
            break
        findings = repeat.rule_out_chance(trial, take(step, trial))
    if "convergence" in trial.not_checked:
        trial.doubt = f"The rate of convergence is unknown: {trial.not_checked['convergence']}."
    if "reverse" in trial.not_checked and not trial.doubt:
        trial.doubt = f"Reverse mode ran once and then raised {trial.not_checked['reverse']}"
    return by_kind(findings)


def by_kind(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: KINDS.index(finding.kind))


def take(step: Step, trial: Trial) -> list[Finding]:
    if step.group is not None and not trial.wants(step.group):
        return []
    if step.probe is None:
        return list(step.check(trial))
    findings: list[Finding] = []
    with trial.attempt(step.probe):
        findings.extend(step.check(trial))
    return findings
