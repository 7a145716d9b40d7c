"""Putting a fault that differences have found into words: its kind, its numbers and what to look for."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from gradconform.core.binding.door import answer, guarded
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.reverse import NEARBY
from gradconform.core.checks.sources import reference_at
from gradconform.core.checks.trial import NEAR, Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import REVERSE, Refuted
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.ladder import LARGEST_STEP
from gradconform.core.numerics.limits import HANDFUL, REQUIRED_RESOLUTION, rounding
from gradconform.core.numerics.line import Line, Rows
from gradconform.core.numerics.look import Look
from gradconform.core.numerics.modes import Forward, Reverse
from gradconform.core.numerics.moves import natural_sizes, relative_move
from gradconform.core.numerics.search import Fault
from gradconform.core.numerics.zero import large_moves
from gradconform.core.protocols.slots import Entry
from gradconform.diagnose.entry import largest_entry, narrowed, single_entry
from gradconform.diagnose.patterns import pattern

MODEST_MOVE = 0.05  # As a share of an entry: a slope still predicts its effect roughly.
APPROXIMATE_BELOW = 0.05  # A relative error this small may be an approximation that is meant.
CLEARLY_MORE = 4  # Times the error at the first input: one beside it that rounding cannot have caused.
INTENDED = "If the gradient is stopped or replaced on purpose, say so with allow_detach=True, ignore= or surrogate=."
REPLACED = INTENDED.replace("allow_detach=True, ", "")  # where the detaches cannot be found
APPROXIMATE = (
    "The error is only {:.1e} of the slope. If it comes from a solver's tolerance or an approximate rule, "
    "tighten that, or allow it with accuracy={:.0e}."
)
KEPT_BEFORE = (
    "If the function was called at the given input before this check, look also for something that it computes once "
    "and keeps."
)
Words = tuple[Kind, str, str]  # the kind, the message and the advice
AT_AN_EDGE: Words = (
    "nonfinite-gradient",
    "This entry is at the edge of the domain. The one-sided slope is finite, and the gradient is not.",
    "Look for 0 * inf on the way, as from log(0) or sqrt(0), and keep the argument out of that operation.",
)
AT_A_HOLE = (
    "The gradient is right on either side of this input, and wrong at this very input.",
    "Look for a branch that returns the limit at this input. Return the start of its series instead.",
)
NOT_FINITE: Words = (
    "nonfinite-gradient",
    "The derivative is finite here, but the gradient is not.",
    "Look for 0 * inf or 0 / 0, such as a branch of where() that is not taken but is not finite.",
)
FROZEN: Words = (
    "stale-value",
    "The value ignores this argument, however far it moves, while the gradient reports a slope.",
    "Look for a cache or a recording that keeps an earlier input.",
)
KEY_OMITS: Words = (
    "stale-value",
    "The value does not change with this entry unless other entries change too.",
    "Look for a cache whose key covers only a part of the input.",
)
KEPT: Words = (
    "stale-value",
    "The gradient is right at the input of the function's first call, and wrong at later ones.",
    "Look for something that the rule computes once and keeps.",
)


def describe(trial: Trial, refuted: Refuted, whole: Fault) -> Finding:
    fault, finding = narrowed(whole), refuted.finding
    look, entry = fault.look, largest_entry(fault.look.line.direction)
    if refuted.claim == NEARBY:
        place = f"{entry} is {look.line.base.point[entry]:.8g} and not {trial.point[entry]:.8g}"
        finding = replace(finding, message=f"{finding.message} The numbers are for where {place}.", advice=KEPT_BEFORE)
    elif refuted.claim.about == REVERSE:
        try:
            kind, message, advice = _reverse_words(trial, fault, whole.look.line.rows.cotangent)
        except Refusal:
            kind, message, advice = "wrong-gradient", finding.message, INTENDED
        advice = REPLACED if advice == INTENDED and answer(guarded, trial.backend.locator) is None else advice
        finding = replace(finding, kind=kind, message=message, advice=advice)
        with suppress(Refusal):
            tangent = Forward(look.mode.function, look.mode.point).slopes(look.rows, look.line.direction)[0][0]
            finding = replace(
                finding, evidence={} if fault.is_singular else {Forward.name: float(tangent) / _weight(look)}
            )
    return with_numbers(finding, fault)


def with_numbers(finding: Finding, fault: Fault) -> Finding:
    """For a single entry they are plain partial derivatives. This makes no call."""
    look, line, weight = fault.look, fault.look.line, _weight(fault.look)
    entry, output, message = single_entry(line.direction), single_entry(look.rows.cotangent), finding.message
    if entry and entry.part:
        message += f" The numbers are for the {entry.part} part of this entry."
    if not (entry and output):
        message += " The numbers are for a random weighting of several entries."
    steps = sorted((t for t in line.changes if t > 0 and -t in line.changes), reverse=True)
    errors = ((t, abs((line(t) - line(-t))[look.row] / (2 * t) - fault.observed)) for t in steps)
    return replace(
        finding,
        message=message,
        index=entry.indices if entry else None,
        output=str(output) if output else finding.output,
        observed=fault.observed / weight + 0.0,
        expected=float(look.estimate.slope) / weight,
        bound=float(look.estimate.bound) / abs(weight),
        expected_by="one-sided differences" if line.side else finding.expected_by,
        curve=tuple(
            (float(t * line.direction.largest.max()), float(error / abs(weight)))
            for t, error in errors
            if np.isfinite(error)
        ),
    )


def _weight(look: Look) -> float:
    direction, row = look.line.direction, look.rows.cotangent
    along = direction[entry] if (entry := single_entry(direction)) else direction.largest.max()
    return float(along * (row[output] if (output := single_entry(row)) else 1.0))


def _reverse_words(trial: Trial, fault: Fault, cotangent: Vector) -> Words:
    look, entry = fault.look, largest_entry(fault.look.line.direction)
    if not np.isfinite(fault.observed):
        return AT_AN_EDGE if look.line.side else NOT_FINITE
    if fault.is_singular:
        return "wrong-gradient" if trial.first.gradient[entry] else "zeroed-gradient", *AT_A_HOLE
    if _is_frozen(look, entry):
        return FROZEN
    if _cache_key_omits_entry(look):
        return KEY_OMITS
    message = _zeroed(look, entry, cotangent) if look.observed == 0 else ""
    if message and not _is_misrouted(look, entry.array, look.rows.cotangent):
        return "zeroed-gradient", message, INTENDED
    with suppress(Refusal):
        if _keeps_first_call(trial, entry.array):
            return KEPT
    share = float(look.error / abs(look.estimate.slope)) if look.estimate.slope else np.inf
    # Other entries may err more than this one, so the allowance is the next power of ten beyond three times it.
    slight = share < APPROXIMATE_BELOW and APPROXIMATE.format(share, min(10 ** np.ceil(np.log10(3 * share)), 0.1))
    return "wrong-gradient", f"The gradient is wrong. {pattern(look, cotangent)}".rstrip(), slight or INTENDED


def _is_frozen(look: Look, entry: Entry) -> bool:
    if not look.estimate.constant_at_all_steps:
        return False
    base, output = look.line.base, [largest_entry(look.rows.cotangent).array]
    values = (base.truth.value_or_nan(base.point + move).take(output) for _, move in large_moves(base, [entry.array]))
    unchanged = [value.equals(base.value.take(output)) for value in values if value.is_finite]
    return bool(unchanged) and all(unchanged)


def _cache_key_omits_entry(look: Look) -> bool:
    base, step = look.line.base, MODEST_MOVE * look.line.own_step
    if not (look.estimate.constant_nearby and look.observed) or look.line(step)[look.row] != 0:
        return False
    move = (step * look.line.direction).plus(np.sqrt(base.epsilon), relative_move(base.point, base.rng))
    return bool(abs(Line(base, look.rows, move)(1.0)[0] - step * look.observed) < abs(step * look.observed) / 2)


def _zeroed(look: Look, entry: Entry, cotangent: Vector) -> str:
    """What is wholly without gradient, if anything is. One zero among an entry's many derivatives is not enough."""
    function, point, row = look.mode.function, look.mode.point, look.rows.cotangent
    gradient, output = function.gradient(point, cotangent), largest_entry(row)
    if not gradient.extent[entry.array]:
        return "The output moves with this argument, but no gradient reaches it."
    parts = [entry, entry._replace(offset=entry.offset ^ 1)] if entry.part else [entry]
    if not any(gradient[part] for part in parts):
        count = f"{gradient.sums(lambda xp, part: [part == 0])[0, entry.array]:.0f} of {entry.slot.size}"
        return f"The output moves with this entry, but no gradient reaches it (zero entries: {count})."
    if not output.part and not function.gradient(point, row).extent.any():
        return "This output moves with the arguments, but no gradient comes back from it."
    if len(row.slots) > 1 and not function.gradient(point, cotangent.only([output.array])).extent[entry.array]:
        return "This output moves with this argument, but no gradient passes between them."
    return ""


def _is_misrouted(look: Look, array: int, cotangent: Vector) -> bool:
    """Whether the gradient comes from an output that does not move, or goes to an entry that has no slope at all."""
    base, space = look.line.base, look.mode.function.inputs.take([array])
    moved = base.value_after(MODEST_MOVE * look.line.own_step, look.line.direction) - base.value
    still = moved.map(lambda xp, change, weight: xp.where(change == 0, weight, 0.0), moved.weights(base.rng))
    if still.extent.any() and abs(look.mode.slopes(Rows(still), look.line.direction)[0][0]) > look.error / HANDFUL:
        return True
    sizes = np.asarray(base.point.map(natural_sizes, base.point.typical).take([array]))
    due = np.abs(np.asarray(look.mode.function.gradient(base.point, cotangent).finite.take([array])) * sizes)

    def is_ignored(i: int) -> bool:
        alone = space.vector(sizes * (np.arange(len(sizes)) == i))
        line = Line(base, Rows(cotangent), base.point.full(0.0).updated([array], alone))
        return all(abs(line(step)[0]) <= rounding(base.epsilon) * due[i] for step in (MODEST_MOVE, -LARGEST_STEP))

    least = REQUIRED_RESOLUTION * look.error * look.line.own_step
    return any(is_ignored(i) for i in np.argsort(-due)[:HANDFUL] if due[i] > least)


def _keeps_first_call(trial: Trial, array: int) -> bool:
    """Whether the gradient is right at the input that we chose to call first, and wrong close by on either side.

    A rule without a memory cannot single out an input that was drawn at random.
    """
    if trial.primed is None:
        return False
    first, rng, inputs = trial.primed.point, trial.rng("first call"), trial.subject.inputs
    direction = relative_move(trial.point, rng).only([array])

    def measure(point: Vector) -> Look:
        there = reference_at(trial, point)
        mode = Reverse(there.subject, point, lambda row: trial.gradient_at(point, row))
        looks = Look.ever_finer(Line(there.base, Rows(there.cotangent), direction), mode)
        return next(look for look in looks if look.is_sharp() or look.differs_clearly or look.has_ladder).at(0)

    if (at_first := measure(first)).differs or at_first.is_unclear:
        return False
    move = max(NEAR[1], 2 * CLEARLY_MORE * inputs.epsilon) * relative_move(trial.point, rng)
    beside = (measure(inputs.rounded(first.plus(sign, move))) for sign in (1, -1))
    return all(near.differs and near.error > CLEARLY_MORE * at_first.error for near in beside)
