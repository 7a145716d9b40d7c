"""The checks of values and derivatives, in the order in which a trial takes them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gradconform.core.binding import footprint
from gradconform.core.checks import (
    batched,
    convergence,
    flags,
    forward,
    fresh,
    history,
    layouts,
    long_sums,
    nearby,
    reference,
    repeat,
    reverse,
    second_order,
    twin,
    unchecked,
    value,
)
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import Claim, Evidence, Halted, Refuted, Unresolved, open_claims
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import KINDS

Check = Callable[[Trial], Iterable[Evidence]]

# A second derivative has eight more vectors in float64: the first derivative and its weights, and the inputs, the graph
# and the results of a call that has both. A batch of two has its inputs and gradients twice, and one set to compare.
SECOND_ORDER_BYTES, BATCHED_BYTES = 8 * 8, 5 * 8


class Step(NamedTuple):
    check: Check
    group: str | None = None  # the name in `checks=` that turns it on; None if it always runs
    needs_gradient: bool = False  # it means nothing unless every gradient is confirmed
    transforms: bool = False  # it puts the function under something other than plain reverse mode
    extra_bytes: int = 0  # the further memory that it needs for each entry of the inputs and outputs


# Each step relies on those before it, so the first with findings has the root cause and the rest would be echoes.
VALUE_STEPS = (
    Step(repeat.check),
    Step(value.check, "value"),
    Step(history.check, "history"),
    Step(fresh.check, "history"),
    Step(reference.check_value, "value"),
)
DERIVATIVE_STEPS = (
    Step(reverse.check),
    Step(reference.check_derivatives),
    Step(long_sums.check),
    Step(flags.check),
    Step(layouts.check, "layouts"),
    Step(forward.check, "forward", transforms=True),
    Step(second_order.check, "second-order", needs_gradient=True, transforms=True, extra_bytes=SECOND_ORDER_BYTES),
    Step(nearby.check, "history"),
    Step(batched.check, "batched", transforms=True, extra_bytes=BATCHED_BYTES),
    Step(unchecked.check),
)
BY_TWIN: dict[Check, Check] = {
    reverse.check: twin.check_reverse,
    forward.check: twin.check_forward,
    second_order.check: twin.check_second_order,
    nearby.check: twin.check_nearby,
}
TWIN_STEPS = (
    Step(twin.check_value, "value"),
    *(step._replace(check=BY_TWIN.get(step.check, step.check)) for step in DERIVATIVE_STEPS),
)
LIMIT_STEPS = (Step(convergence.check),)  # for a gradient that is exact only in the limit


def steps_for(options: Options) -> tuple[Step, ...]:
    if options.order is not None:
        return (*VALUE_STEPS, *LIMIT_STEPS)
    return (*VALUE_STEPS, *(DERIVATIVE_STEPS if options.twin is None else TWIN_STEPS))


def gather(trial: Trial, steps: Iterable[Step], evidence: list[Evidence] | None = None) -> list[Evidence]:
    """The evidence of each step, up to the first that ends the trial. The trial must have made its first pass.

    It is added to `evidence` step by step, so that the caller keeps it if a step is cut short.
    """
    evidence = [] if evidence is None else evidence
    for step in steps:
        if has_ended(evidence):
            break
        if step.group is not None and not trial.wants(step.group):
            continue
        if step.needs_gradient and open_claims(trial.claims(), evidence):
            evidence.append(Unresolved(Claim(str(step.group)), "the first derivative is not confirmed"))
        elif step.transforms and trial.transform_gap:
            evidence.append(Unresolved(Claim(str(step.group)), trial.transform_gap))
        elif shortage := footprint.shortage(step.extra_bytes * trial.entries):
            evidence.append(Unresolved(Claim(str(step.group)), f"it {shortage}"))
        else:
            evidence += root_cause_first(repeat.rule_out_chance(trial, step.check))
            if step.transforms:
                footprint.reclaim(trial.entries)
    return evidence


def has_ended(evidence: Iterable[Evidence]) -> bool:
    return any(isinstance(item, Refuted | Halted) for item in evidence)


def root_cause_first(evidence: Iterable[Evidence]) -> list[Evidence]:
    return sorted(evidence, key=lambda item: KINDS.index(item.finding.kind) if isinstance(item, Refuted) else -1)
