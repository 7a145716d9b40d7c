"""Second derivatives: the first-order check, applied to the backend's own first derivative.

The cotangent or tangent is an input too, since in a composition it depends on the arguments.
"""

from collections.abc import Iterator
from functools import partial

from gradconform.core.binding.door import known
from gradconform.core.checks.outcomes import evidence_of
from gradconform.core.checks.sources import reference_of
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Unsupported
from gradconform.core.contract.evidence import Claim, Derivative, Evidence, Mode, Unresolved, attempt, findings_of
from gradconform.core.numerics.limits import FLOOR_FLOAT64, LONG_CHAIN_ULPS, ROUNDING_ULPS, rounding
from gradconform.core.numerics.line import Rows
from gradconform.core.numerics.look import Look
from gradconform.core.numerics.zero import is_constant
from gradconform.core.references.reference import FLOOR_GAIN, Reference

MODES: tuple[Mode, ...] = ("reverse", "forward")
REPLACED = "surrogate= replaces the first derivative"
WRONG = "The first derivative is right, but the second ({}) is wrong."
ADVICE = (
    "A rule must be differentiable itself: build it from the saved inputs and outputs, "
    "with the framework's operations.\nFirst order is confirmed. If that is all you need, declare the rule "
    "once_differentiable where the framework has that, so that a gradient penalty raises. Or pass "
    'checks=["value", "history", "layouts", "forward", "batched"].'
)


def check(trial: Trial) -> list[Evidence]:
    if trial.options.twin is None and (trial.options.surrogate or trial.facts.stops):
        why = REPLACED if trial.options.surrogate else f"the {trial.facts.stops[0]} is held fixed"
        return [Unresolved(Claim("second-order"), why)]

    def examine(pair: Derivative) -> Iterator[Evidence]:
        if pair.outer == "forward" and trial.facts.forward_gap:
            raise Unsupported(trial.facts.forward_gap)
        of_first, fields = of_derivative(trial, pair), {"advice": ADVICE, "observed_by": str(pair)}
        outcomes = of_first.examine(pair.outer)
        yield from evidence_of(pair, of_first.subject, outcomes, "wrong-second-order", WRONG.format(pair), **fields)

    evidence: list[Evidence] = []
    for inner in MODES if trial.options.all_modes else MODES[:1]:
        for pair in (Derivative(outer, inner) for outer in MODES):
            if not findings_of(evidence) and str(pair) in (trial.options.pairs or [str(pair)]):
                evidence += attempt(trial.claims(pair), partial(examine, pair))
    trial.known.pop(of_derivative, None)
    return evidence


def of_derivative(trial: Trial, pair: Derivative) -> Reference:
    """The reference for the first derivative. Pairs with the same inner mode share their differences."""
    assert pair.inner is not None
    nested = trial.facts.nested.get(pair) if trial.subject is trial.eager else None
    key = known(nested) if nested else trial.subject.nesting_backend(pair, trial.point), pair.inner
    first, references = reference_of(trial), trial.known.setdefault(of_derivative, {})
    if key not in references:
        error = FLOOR_GAIN * max(FLOOR_FLOAT64, *(one.error for one in first.resolved(pair.inner)))
        blur = partial(_lost_curvature, first, pair.inner)
        references[key] = first.of_derivative(*key, trial.rng(f"over {pair.inner}"), value_error=error, blur=blur)
    return references[key]


def _lost_curvature(first: Reference, inner: Mode, look: Look) -> float:
    """Curvature in a saturated tail, such as p - p**2 at p = 1, is lost in the rounding of what it is computed from."""
    is_zero = all(one.is_zero for one in first.resolved("reverse"))
    is_still = is_zero and is_constant(first.base, Rows(first.cotangent), first.arrays)
    line, value = look.line, (first.value * first.cotangent).largest.max()
    size = first.point.typical.max()  # Where only steps beyond that see anything, the function's scale is 1.
    size = max(size, 1.0) if look.estimate.step > line.own_step and not is_still else size
    lost = ROUNDING_ULPS * LONG_CHAIN_ULPS * line.epsilon * value / (1.0 if inner == "forward" else size)
    allowed = rounding(line.epsilon) * line.base.value.largest.max() + lost
    # A constant has no scale but its input's own.
    step = line.own_step if is_still else line.large_step
    return float(allowed * look.rows.cotangent.largest.max() / step)
