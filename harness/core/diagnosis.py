"""Putting the oracle's faults and doubts into words."""

from dataclasses import replace

import numpy as np

from gradconform.core.patterns import pattern
from gradconform.core.results import Finding, Kind
from gradconform.core.sources.differences import explanations as excuses
from gradconform.core.sources.differences.fault_search import Doubt, Fault
from gradconform.core.sources.differences.line import Line, scatter
from gradconform.core.sources.differences.projection import Cell
from gradconform.core.sources.differences.survey import Survey
from gradconform.core.sources.differences.verdict import Forward, Reverse
from gradconform.core.space import Vector

LARGE_MOVES = (0.5, -0.5, 4.0, -4.0, 100.0, -100.0)  # in sizes of the argument: enough to wake a saturated unit
MODEST_MOVE = 0.05  # of an entry: a slope still predicts its effect roughly
INTENDED = "If the gradient is stopped or replaced on purpose, say so with ignore= or surrogate=."
APPROXIMATE = "If the rule is an approximation, state its relative error with accuracy=."
APPROXIMATE_BELOW = 0.05
REMEDIES = {
    excuses.KINK: "No derivative exists there. Check at a point a little way off.",
    excuses.EDGE: "It has no finite value on one side. Check at a point further inside.",
    excuses.BLUR: "Check at another point, in float64 or over fewer steps, or supply reference=.",
    excuses.STAIRS: "Tighten its tolerance, state one with accuracy=, or give the smooth function as surrogate=.",
    excuses.ERRATIC: "That is chaos or cancellation. Check over fewer steps, or supply reference=.",
}


def explain(doubts: list[Doubt]) -> str:
    """The most specific doubt, with what to do about it."""
    doubt = min(doubts, key=lambda doubt: (doubt.entry is None, doubt.reason == excuses.BLUR))
    return f"The function {doubt.reason}{f' at {doubt.entry}' if doubt.entry else ''}. {REMEDIES[doubt.reason]}"


def finding(fault: Fault, kind: Kind, message: str, advice: str = "") -> Finding:
    """For a single entry the numbers are plain partial derivatives."""
    cell, entry = fault.cell, fault.cell.input_entry
    weight = _weight(cell)
    if entry.part and len(cell.inputs) == 1:
        message += f" The numbers are for the {entry.part} part of this entry."
    if not cell.is_single:
        message += " The numbers are for a random weighting of several entries."
    errors = np.abs(fault.ladder.central[:, 0] - cell.observed) / abs(weight)
    steps = fault.ladder.steps * np.abs(cell.direction).max()
    return Finding(
        kind=kind,
        message=message,
        argument=entry.slot.path,
        index=entry.index if len(cell.inputs) == 1 else None,
        output=str(cell.site.function.outputs.entry(cell.outputs[0])) if len(cell.outputs) == 1 else None,
        observed=cell.observed / weight,
        expected=float(cell.estimate.slope) / weight,
        bound=float(cell.estimate.bound) / abs(weight),
        observed_by=cell.mode.name,
        expected_by="finite differences",
        curve=tuple((float(h), float(error)) for h, error in zip(steps, errors, strict=True) if np.isfinite(error)),
        advice=advice,
    )


def reverse_finding(fault: Fault, survey: Survey, cotangent: Vector, gradient: Vector) -> Finding:
    """Name a fault of reverse mode. `gradient` is the backend's pullback of `cotangent`."""
    cell = fault.cell
    if not np.isfinite(cell.observed):
        advice = "Look for 0 * inf or 0 / 0, such as a branch of where() that is not taken but is not finite."
        found = finding(fault, "nonfinite-gradient", "The derivative is finite here, but the gradient is not.", advice)
    elif _is_frozen(cell):
        message = "The value ignores this argument, however far it moves, while the gradient reports a slope."
        found = finding(fault, "stale-value", message, "Look for a cache or a recording that keeps an earlier input.")
    elif _moves_only_in_company(cell):
        message = "The value ignores a move of this entry, unless other entries move too."
        found = finding(fault, "stale-value", message, "Look for a cache whose key covers only a part of the input.")
    elif cell.observed == 0 and (message := _zeroed(cell, cotangent, gradient)) and not _misrouted(cell, survey):
        found = finding(fault, "zeroed-gradient", message, INTENDED)
    else:
        slight = cell.error < APPROXIMATE_BELOW * abs(cell.estimate.slope)
        message = f"The gradient is wrong. {pattern(cell, cotangent)}".rstrip()
        found = finding(fault, "wrong-gradient", message, APPROXIMATE if slight else INTENDED)
    return replace(found, evidence=_forward_evidence(cell))


def _weight(cell: Cell) -> float:
    along = cell.direction[cell.inputs[0]] if len(cell.inputs) == 1 else np.abs(cell.direction).max()
    return float(along * (cell.row[cell.outputs[0]] if len(cell.outputs) == 1 else 1.0))


def _forward_evidence(cell: Cell) -> dict[str, float]:
    try:
        slope = Forward(cell.site).slopes(cell.row[None], cell.direction[None])[0].item()
    except Exception:
        return {}
    return {Forward.name: slope / _weight(cell)}


def _argument_span(cell: Cell) -> slice:
    inputs = cell.site.function.inputs
    return inputs.spans[inputs.position(cell.inputs[0])]


def _is_frozen(cell: Cell) -> bool:
    if not cell.estimate.still:
        return False
    site, span = cell.site, _argument_span(cell)
    move = np.zeros(len(site.point))
    move[span] = scatter(site.rng, span.stop - span.start) * np.maximum(site.typical[span], 1.0)
    outputs = site.function.outputs
    array = outputs.spans[outputs.position(cell.outputs[0])]
    values = [
        site.truth.value_or_nan(site.point + distance * direction)[array]
        for distance in LARGE_MOVES
        for direction in (move, np.abs(move))
    ]
    finite = [value for value in values if np.isfinite(value).all()]
    return bool(finite) and all(np.array_equal(value, site.value[array]) for value in finite)


def _moves_only_in_company(cell: Cell) -> bool:
    if not (cell.estimate.flat and cell.observed) or cell.line(MODEST_MOVE)[0] != 0:
        return False
    site = cell.site
    company = np.sqrt(site.tolerance.epsilon) * scatter(site.rng, len(site.point)) * site.sizes
    change = Line(site, cell.row[None], MODEST_MOVE * cell.direction + company)(1.0)[0]
    return bool(abs(change - MODEST_MOVE * cell.observed) < MODEST_MOVE * abs(cell.observed) / 2)


def _zeroed(cell: Cell, cotangent: Vector, gradient: Vector) -> str:
    """What is wholly without gradient, if anything is. One zero among an entry's many derivatives is not enough."""
    span, outputs = _argument_span(cell), cell.site.function.outputs
    if not gradient[span].any():
        return "The output moves with this argument, but no gradient reaches it."
    entries = cell.inputs
    if cell.input_entry.part:
        entries = span.start + ((entries - span.start) // 2 * 2 + np.arange(2)[:, None]).ravel()
    if not gradient[entries].any():
        count = np.count_nonzero(gradient[span] == 0)
        return (
            f"The output moves with this entry, but no gradient reaches it ({count} of {gradient[span].size} are zero)."
        )
    reverse = Reverse(cell.site)
    if not outputs.entry(cell.outputs[0]).part and not reverse.gradient(cell.row).any():
        return "This output moves with the arguments, but no gradient comes back from it."
    one_array = np.zeros(len(cotangent))
    output_span = outputs.spans[outputs.position(cell.outputs[0])]
    one_array[output_span] = cotangent[output_span]
    if len(outputs.slots) > 1 and not reverse.gradient(one_array)[span].any():
        return "This output moves with this argument, but no gradient passes between them."
    return ""


def _misrouted(cell: Cell, survey: Survey) -> bool:
    """Whether the missing gradient turns up at another entry of the argument, which has no such slope."""
    rows = [k for k, row in enumerate(survey.rows) if np.array_equal(row, cell.row)]
    if not rows:
        return False
    span, gradient = _argument_span(cell), Reverse(cell.site).gradient(cell.row)
    slopes = np.abs(survey.directions[:, span] @ np.nan_to_num(gradient[span]))
    return bool((survey.estimate.still[:, rows[0]] & (slopes > cell.site.tolerance.widest * cell.error)).any())
