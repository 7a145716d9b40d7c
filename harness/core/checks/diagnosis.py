"""Turning the outcome for each array into evidence, and its faults and doubts into words."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.checks.patterns import pattern
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Claim, Confirmed, Derivative, Evidence, Refuted, Unresolved
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.fault_search import Doubt, Fault
from gradconform.core.numerics.ladder import LARGEST_STEP
from gradconform.core.numerics.limits import REQUIRED_RESOLUTION, rounding
from gradconform.core.numerics.line import Line
from gradconform.core.numerics.modes import Forward, slope
from gradconform.core.numerics.moves import HANDFUL
from gradconform.core.numerics.projection import Projection
from gradconform.core.numerics.search import Outcomes
from gradconform.core.numerics.zero import large_moves
from gradconform.core.protocols.vectors import Vector, equal, finite, only, random_weights

MODEST_MOVE = 0.05  # As a share of an entry: a slope still predicts its effect roughly.
APPROXIMATE_BELOW = 0.05  # A relative error this small may be an approximation that is meant.
INTENDED = "If the gradient is stopped or replaced on purpose, say so with allow_detach=True, ignore= or surrogate=."
APPROXIMATE = (
    "The error is only {:.1e} of the slope. If it comes from a solver's tolerance or an approximate rule, "
    "tighten that, or allow it with accuracy={:.0e}."
)


def evidence_of(
    derivative: Derivative, inputs: Space, outcomes: Outcomes, describe: Callable[[Fault], Finding]
) -> Iterator[Evidence]:
    for array, outcome in outcomes.items():
        claim = Claim(derivative, inputs.slots[array].path)
        if isinstance(outcome, Fault):
            yield Refuted(claim, describe(outcome))
        elif isinstance(outcome, Doubt):
            yield Unresolved(claim, _explain(outcome, derivative, claim.array), outcome.resolution)
        else:
            yield Confirmed(claim, outcome.resolution, outcome.is_zero)


def _explain(doubt: Doubt, derivative: Derivative, path: str) -> str:
    subject, (words, advice) = "The first derivative" if derivative.inner else "The function", doubt.reason.value
    reached = f" The resolution there is only {doubt.resolution:.1e}." if doubt.resolution else ""
    return f"{subject} {words} at {doubt.entry or path}.{reached} {advice}"


def finding(fault: Fault, kind: Kind, message: str, advice: str = "") -> Finding:
    """For a single entry the numbers are plain partial derivatives."""
    projection, entry = fault.projection, fault.projection.input_entry
    weight, outputs = _weight(projection), projection.base.function.outputs
    if entry.part and len(projection.inputs) == 1:
        message += f" The numbers are for the {entry.part} part of this entry."
    if not projection.is_single:
        message += " The numbers are for a random weighting of several entries."
    errors = np.abs(fault.slopes - fault.observed) / abs(weight)
    steps = fault.steps * np.abs(projection.direction).max()
    return Finding(
        kind=kind,
        message=message,
        argument=entry.slot.path,
        index=entry.index if len(projection.inputs) == 1 else None,
        output=str(outputs.entry(projection.outputs[0])) if len(projection.outputs) == 1 else None,
        observed=fault.observed / weight,
        expected=float(projection.estimate.slope) / weight,
        bound=float(projection.estimate.bound) / abs(weight),
        observed_by=projection.mode.name,
        expected_by="finite differences",
        curve=tuple((float(h), float(error)) for h, error in zip(steps, errors, strict=True) if np.isfinite(error)),
        advice=advice,
    )


def reverse_finding(fault: Fault, cotangent: Vector) -> Finding:
    """Name a fault of reverse mode. That takes further calls, and the fault stands even if those are refused."""
    if not np.isfinite(fault.observed):
        advice = "Look for 0 * inf or 0 / 0, such as a branch of where() that is not taken but is not finite."
        found = finding(fault, "nonfinite-gradient", "The derivative is finite here, but the gradient is not.", advice)
    else:
        try:
            found = _name(fault, cotangent)
        except Refusal:
            found = finding(fault, "wrong-gradient", "The gradient is wrong.", INTENDED)
    return replace(found, evidence=_forward_evidence(fault.projection))


def _name(fault: Fault, cotangent: Vector) -> Finding:
    projection = fault.projection
    if _is_frozen(projection):
        message = "The value ignores this argument, however far it moves, while the gradient reports a slope."
        return finding(fault, "stale-value", message, "Look for a cache or a recording that keeps an earlier input.")
    if _cache_key_omits_entry(projection):
        message = "The value does not change with this entry unless other entries change too."
        return finding(fault, "stale-value", message, "Look for a cache whose key covers only a part of the input.")
    if projection.observed == 0 and (message := _zeroed(projection, cotangent)) and not _is_misrouted(projection):
        return finding(fault, "zeroed-gradient", message, INTENDED)
    share = projection.error / abs(projection.estimate.slope) if projection.estimate.slope else np.inf
    # Other entries may err more than this one, so the allowance is the next power of ten beyond three times it.
    slight = share < APPROXIMATE_BELOW and APPROXIMATE.format(share, min(10 ** np.ceil(np.log10(3 * share)), 0.1))
    message = f"The gradient is wrong. {pattern(projection, cotangent)}".rstrip()
    return finding(fault, "wrong-gradient", message, slight or INTENDED)


def _weight(projection: Projection) -> float:
    direction, inputs, outputs = projection.direction, projection.inputs, projection.outputs
    along = direction[inputs[0]] if len(inputs) == 1 else np.abs(direction).max()
    return float(along * (projection.row[outputs[0]] if len(outputs) == 1 else 1.0))


def _forward_evidence(projection: Projection) -> dict[str, float]:
    forward = Forward(projection.base.function, projection.base.point)
    try:
        return {Forward.name: slope(forward, projection.row, projection.direction) / _weight(projection)}
    except Refusal:
        return {}


def _is_frozen(projection: Projection) -> bool:
    if not projection.estimate.constant_at_all_steps:
        return False
    base, outputs = projection.base, projection.base.function.outputs
    span = outputs.spans[outputs.position(projection.outputs[0])]
    values = (base.truth.value_or_nan(base.point + move)[span] for _, move in large_moves(base, projection.array))
    unchanged = [equal(value, base.value[span]) for value in values if np.isfinite(value).all()]
    return bool(unchanged) and all(unchanged)


def _cache_key_omits_entry(projection: Projection) -> bool:
    base, due = projection.base, MODEST_MOVE * projection.observed
    if not (projection.estimate.constant_nearby and due) or projection.line(MODEST_MOVE)[0] != 0:
        return False
    others = np.sqrt(base.epsilon) * random_weights(base.rng, len(base.point)) * base.sizes
    change = Line(base, projection.row[None], MODEST_MOVE * projection.direction + others)(1.0)[0]
    return bool(abs(change - due) < abs(due) / 2)


def _zeroed(projection: Projection, cotangent: Vector) -> str:
    """What is wholly without gradient, if anything is. One zero among an entry's many derivatives is not enough."""
    function, point = projection.base.function, projection.base.point
    span, outputs = function.inputs.spans[projection.array], function.outputs
    entries = np.flatnonzero(projection.direction)
    gradient = function.gradient(point, cotangent)
    if not gradient[span].any():
        return "The output moves with this argument, but no gradient reaches it."
    if projection.input_entry.part:
        entries = span.start + ((entries - span.start) // 2 * 2 + np.arange(2)[:, None]).ravel()
    if not gradient[entries].any():
        count = f"{np.count_nonzero(gradient[span] == 0)} of {gradient[span].size}"
        return f"The output moves with this entry, but no gradient reaches it (zero entries: {count})."
    if not outputs.entry(projection.outputs[0]).part and not function.gradient(point, projection.row).any():
        return "This output moves with the arguments, but no gradient comes back from it."
    one_array = outputs.only([outputs.position(projection.outputs[0])], cotangent)
    if len(outputs.slots) > 1 and not function.gradient(point, one_array)[span].any():
        return "This output moves with this argument, but no gradient passes between them."
    return ""


def _is_misrouted(projection: Projection) -> bool:
    """Whether the gradient goes to another entry of the argument instead, which has no slope at all."""
    base, row = projection.base, projection.row
    due = base.function.inputs.only([projection.array], finite(base.function.gradient(base.point, row)) * base.sizes)

    def is_ignored(coordinate: int) -> bool:
        direction = only(base.sizes, slice(coordinate, coordinate + 1))
        changes = (Line(base, row[None], direction)(step)[0] for step in (MODEST_MOVE, -LARGEST_STEP))
        return all(abs(change) <= rounding(base.epsilon) * abs(due[coordinate]) for change in changes)

    span = base.function.inputs.spans[projection.array]
    suspects = (span.start + np.argsort(-np.abs(due[span]))[:HANDFUL]).tolist()
    return any(is_ignored(i) for i in suspects if abs(due[i]) > REQUIRED_RESOLUTION * projection.error)
