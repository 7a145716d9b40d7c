"""Second derivatives: the first-order check, applied to the backend's own first derivative.

The cotangent or tangent is an input too, since in a composition it depends on the arguments.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gradconform.core.checks.diagnosis import evidence_of, finding
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, Unsupported
from gradconform.core.contract.evidence import Claim, Derivative, Evidence, Mode, Unresolved, attempt, findings_of
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.explanations import NEARER, RESIDUE_ULPS, TAIL, Explanation, Reason
from gradconform.core.numerics.fault_search import Fault
from gradconform.core.numerics.ladder import ROUNDING_ULPS
from gradconform.core.numerics.limits import FLOAT64, REQUIRED_RESOLUTION, rounding
from gradconform.core.numerics.moves import balanced_cotangent, balanced_direction
from gradconform.core.numerics.projection import Projection
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.vectors import largest
from gradconform.core.references.examination import Examination
from gradconform.core.references.widened import Widened

MODES: tuple[Mode, ...] = ("reverse", "forward")
FLOOR_GAIN = 30  # Each differentiation magnifies the error of a solver or of a float32 constant by up to this.
ADVICE = (
    "A rule must be differentiable itself: build it from the saved inputs and outputs, "
    "with the framework's operations.\nFirst order is confirmed. If that is all you need, declare the rule "
    "once_differentiable where the framework has that, so that a gradient penalty raises. Or pass "
    'checks=["value", "history", "layouts", "forward", "batched"].'
)


def check(trial: Trial) -> list[Evidence]:
    if trial.options.surrogate:
        return [Unresolved(Claim("second-order"), "surrogate= replaces the first derivative")]
    if trial.stops:
        return [Unresolved(Claim("second-order"), f"the {trial.stops[0]} is held fixed")]
    examination_of = examinations(trial)

    def examine(pair: Derivative) -> Iterator[Evidence]:
        if pair.outer == "forward" and trial.forward_gap:
            raise Unsupported(trial.forward_gap)
        of_first = examination_of(pair)
        yield from evidence_of(pair, of_first.subject.inputs, of_first.examine(pair.outer), partial(_describe, pair))

    evidence: list[Evidence] = []
    for inner in MODES if trial.options.all_modes else MODES[:1]:
        for pair in (Derivative(outer, inner) for outer in MODES):
            if not findings_of(evidence) and str(pair) in (trial.options.pairs or [str(pair)]):
                evidence += attempt(trial.claims(pair), partial(examine, pair))
    return evidence


def examinations(trial: Trial) -> Callable[[Derivative], Examination]:
    """For each pair, that of the first derivative. Pairs with the same inner mode share their differences."""
    narrow = cache(partial(_examination, trial))

    @cache
    def with_wide_form(backend: Backend, inner: Mode) -> Examination:
        first, wide = narrow(backend, inner), trial.examination.wide
        return replace(first, wide=wide.derivative(backend, inner, first.point)) if wide else first

    def of(pair: Derivative) -> Examination:
        backend = trial.subject.nesting_backend(pair, trial.point)
        if trial.examination.wide:  # Many models have no second derivative, and float64 is a costly way to find out.
            narrow(backend, pair.inner).try_out(pair.outer)
        return with_wide_form(backend, pair.inner)

    return of


def _examination(trial: Trial, backend: Backend, inner: Mode) -> Examination:
    first = trial.examination
    seed = trial.cotangent if inner == "reverse" else trial.subject.inputs.rounded(balanced_direction(first.base))
    subject = trial.subject.on(backend).derivative(inner)
    point = np.concatenate([trial.point, seed])
    value = trial.first.gradient if inner == "reverse" and backend is trial.backend else subject.value(point)
    if not np.isfinite(value).any():
        raise Refusal(f"the first derivative in {inner} mode is not finite")
    rng = trial.rng(f"over {inner}")
    return Examination(
        subject=subject,
        truth=subject,
        wide=None,
        point=point,
        value=value,
        cotangent=balanced_cotangent(subject.outputs, value, rng),
        accuracy=first.accuracy,
        rng=rng,
        thorough=False,
        is_derivative=True,
        floor_gain=FLOOR_GAIN,
        value_error=FLOOR_GAIN * first.resolution(inner),
        explainers=[partial(_lost_curvature, trial, inner), partial(_saturated_curvature, trial)],
    )


def _describe(pair: Derivative, fault: Fault) -> Finding:
    message = f"The first derivative is right, but the second ({pair}) is wrong."
    return replace(finding(fault, "wrong-second-order", message, ADVICE), observed_by=str(pair))


def _lost_curvature(trial: Trial, inner: Mode, projection: Projection) -> Explanation | None:
    """Curvature in a saturated tail, such as p - p**2 at p = 1, is lost in the rounding of what it is computed from."""
    first, epsilon = trial.examination, projection.base.epsilon
    value = largest(first.base.value * trial.cotangent) / (first.base.typical.max() if inner == "reverse" else 1.0)
    allowed = rounding(epsilon) * largest(projection.base.value) + RESIDUE_ULPS * epsilon * value
    # A constant has no scale but its input's own.
    step = projection.own_size if first.moves.is_constant else projection.comparison.large_step
    is_lost = projection.error * step <= allowed * largest(projection.row)
    return Explanation(Reason.ERRATIC, projection.error) if is_lost else None


def _saturated_curvature(trial: Trial, projection: Projection) -> Explanation | None:
    """A softmax of large logits still varies on a scale of 1, so its curvature is right only to the value's rounding.

    The error must be within that rounding, and the same entry must be right once the large arrays are made smaller.
    """
    base, row, direction = projection.base, projection.row, projection.direction
    large = [span for span in trial.subject.inputs.spans if largest(trial.point[span]) >= TAIL]
    epsilon = FLOAT64 if isinstance(projection.mode.function, Widened) else trial.epsilon
    allowed = max(rounding(FLOAT64), ROUNDING_ULPS * epsilon) * largest(trial.value * trial.cotangent)
    if not (large and projection.error <= allowed * largest(row) * largest(direction)):
        return None
    for divisor in NEARER ** np.array([0.5, 1.0, 1.5]):
        scale = np.ones(len(base.point))
        for span in large:
            scale[span] = 1 / divisor
        nearer = base.moved(projection.mode.function.inputs.rounded(base.point * scale))
        there = Projection.measure(nearer, projection.mode.at(nearer.point), row, direction * scale)
        if there.error + there.estimate.bound < REQUIRED_RESOLUTION * abs(there.observed):
            return Explanation(Reason.ERRATIC, projection.error)
    return None
