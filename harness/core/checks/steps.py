"""The checks of values and derivatives, in the order in which a trial takes them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gradconform.core.binding import footprint
from gradconform.core.checks import (
    batched,
    by_design,
    coarse,
    convergence,
    forward,
    fresh,
    history,
    notes,
    outputs,
    own_arrays,
    reference,
    repeat,
    reverse,
    second_order,
    sources,
    trainables,
    twin,
    value,
    variants,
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
    is_reverse: bool = False  # it judges the gradient itself
    comes_early: bool = False  # under a budget, since there is no pass without it
    is_about_the_call: bool = False  # and not about the values, so a search of other inputs leaves it out
    extra_bytes: int = 0  # the further memory that it needs for each entry of the inputs and outputs


def _in_every_part(trial: Trial) -> list[Evidence]:
    """Once each input is confirmed as a whole, so is each output, and each block of rows where that is needed."""
    evidence = reverse.check(trial)
    if has_ended(evidence) or open_claims(trial.claims(), evidence):
        return evidence
    evidence += outputs.check(trial, reverse.check, evidence)
    return evidence if has_ended(evidence) else [*evidence, *coarse.check_blocks(trial, evidence)]


# Each step relies on those before it, so the first with findings has the root cause and the rest would be echoes.
VALUE_STEPS = (
    Step(repeat.check),
    Step(value.check, "value"),
    Step(history.check, "history"),
    Step(fresh.check, "history"),
    Step(reference.check_value, "value"),
    Step(twin.check_value, "value"),
    Step(trainables.check, is_about_the_call=True, comes_early=True),
)
DERIVATIVE_STEPS = (
    Step(notes.on_the_call, is_about_the_call=True, comes_early=True),
    Step(_in_every_part, is_reverse=True, comes_early=True),
    Step(reference.check_derivatives),
    Step(twin.check_long_sums),
    Step(sources.free_memory),
    Step(variants.check, is_about_the_call=True),
    Step(own_arrays.check, is_about_the_call=True),
    Step(forward.check, "forward", transforms=True),
    Step(second_order.check, "second-order", needs_gradient=True, transforms=True, extra_bytes=SECOND_ORDER_BYTES),
    Step(reverse.check_nearby, "history"),
    Step(batched.check, "batched", transforms=True, extra_bytes=BATCHED_BYTES),
)


def steps_for(options: Options) -> tuple[Step, ...]:
    """With `order=`, the gradient is exact only in the limit."""
    return (*VALUE_STEPS, *(DERIVATIVE_STEPS if options.order is None else [Step(convergence.check)]))


def gather(trial: Trial, steps: Iterable[Step], evidence: list[Evidence] | None = None) -> list[Evidence]:
    """The evidence of each step, up to the first that ends the trial. The trial must have made its first pass.

    It is added to `evidence` step by step, so that the caller keeps it if a step is cut short.
    """
    evidence = [] if evidence is None else evidence
    for step in (step for step in steps if step.group is None or trial.wants(step.group)):
        if has_ended(evidence):
            break
        if step.needs_gradient and open_claims(trial.claims(), evidence):
            evidence.append(Unresolved(Claim(str(step.group)), "the first derivative is not confirmed"))
        elif step.transforms and trial.facts.transform_gap:
            evidence.append(Unresolved(Claim(str(step.group)), trial.facts.transform_gap))
        elif shortage := footprint.shortage(step.extra_bytes * trial.entries):
            evidence.append(Unresolved(Claim(str(step.group)), f"it {shortage}"))
        else:
            evidence += root_cause_first(by_design.excused(trial, list(step.check(trial))))
            if step.transforms:
                footprint.reclaim(trial.entries)
    return evidence


def has_ended(evidence: Iterable[Evidence]) -> bool:
    return any(isinstance(item, Refuted | Halted) for item in evidence)


def root_cause_first(evidence: Iterable[Evidence]) -> list[Evidence]:
    return sorted(evidence, key=lambda item: KINDS.index(item.finding.kind) if isinstance(item, Refuted) else -1)
