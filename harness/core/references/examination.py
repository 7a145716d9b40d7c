"""Judging a function's derivative at one point, as the caller's own types compute it.

Where the function has a wide form, which runs in float64, differences judge that form's derivative, and that in turn
judges the caller's, entry by entry. Where the wide form's derivative is missing or has a fault of its own, the
caller's is compared with the wide form's differences directly. Without a wide form, the differences are taken in the
caller's types.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gradconform.core.binding.subject import Subject
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import Mode
from gradconform.core.numerics.explanations import Explainer
from gradconform.core.numerics.fault_search import Doubt, Fault
from gradconform.core.numerics.limits import FLOAT64, FLOOR_FLOAT64, REQUIRED_RESOLUTION, Tolerance
from gradconform.core.numerics.line import BasePoint
from gradconform.core.numerics.modes import Differentiator, Forward, Reverse, slope
from gradconform.core.numerics.moves import Group, Moves
from gradconform.core.numerics.search import Differences, Outcomes, Resolved
from gradconform.core.protocols.vectors import Vector, finite, norm
from gradconform.core.references.precision import OwnPrecision
from gradconform.core.references.rounding import DEVIATIONS
from gradconform.core.references.wide_form import WideForm


@dataclass(frozen=True, kw_only=True)
class Examination:
    subject: Subject
    truth: Subject  # gives the values that are differenced where there is no wide form: `subject`, or its surrogate
    wide: WideForm | None
    point: Vector
    value: Vector  # of `truth`
    cotangent: Vector
    gradient: Vector | None = None  # of `subject`, if it is known already
    accuracy: float
    rng: np.random.Generator
    thorough: bool = True  # false for a check that is not required, which takes only sums and spends less on zeros
    floor_gain: float = 1.0
    value_error: float = np.inf  # as in BasePoint
    is_derivative: bool = False  # likewise
    explainers: Sequence[Explainer] = ()
    _outcomes: dict[Mode, Outcomes] = field(default_factory=dict, init=False)

    @cached_property
    def arrays(self) -> Group:
        return tuple(range(len(self.subject.inputs.slots)))

    @cached_property
    def moves(self) -> Moves:
        """The finest differences that there are."""
        if self.wide is None:
            return self._native_moves
        base = self._base(self.wide.function, self.wide.truth, self.wide.value_at(self.point), FLOAT64)
        guide = self._own_gradient if self._wide_gradient is None else self._wide_gradient
        return Moves(base, self.subject, self.cotangent, guide, thorough=self.thorough)

    @cached_property
    def base(self) -> BasePoint:
        """The caller's derivative, against those differences."""
        tolerances = self._tolerances(self.subject.epsilon if self.wide is None else None)
        return replace(self.moves.base, function=self.subject, tolerances=tolerances)

    def mode(self, mode: Mode) -> Differentiator:
        """The derivative on trial."""
        return self._mode(mode, self.subject, self._own_gradient if mode == "reverse" else None)

    def try_out(self, mode: Mode) -> None:
        """Raises a Refusal if the derivative on trial does."""
        if mode == "reverse":
            self.subject.gradient(self.point, self.cotangent)
        else:
            self.subject.tangent(self.point, finite(self.point))

    def faults(self, mode: Mode, usual: Sequence[float] = ()) -> Outcomes:
        """The faults that a few calls find. `usual` are the `error_shares` at an input that is confirmed."""
        if self.wide is None or self._wide_gradient is None:
            return self._directly(mode).faults(self.arrays)
        found = self._in_float64(mode).faults(self.arrays)
        return self._shared_faults(mode, found) or (self._faults_in_own_types(usual) if usual else {})

    def _faults_in_own_types(self, usual: Sequence[float]) -> Outcomes:
        """The caller's types may take another path, whose error then stands out beside the usual one."""
        limits = [max(REQUIRED_RESOLUTION, DEVIATIONS * share) for share in usual]
        suspects = {i: Resolved(0.0) for i, share in enumerate(self.error_shares) if share > limits[i]}
        own = self.mode("reverse")
        return self._precision.gradients(own, suspects) if suspects and isinstance(own, Reverse) else {}

    @cached_property
    def error_shares(self) -> list[float]:
        """How far each array's gradient is from the wide form's, as a share of that. It is empty if unknown."""
        if self._own_gradient is None or (wide := self._wide_gradient) is None:
            return []
        error, spans = finite(self._own_gradient - wide), self.subject.inputs.spans
        return [norm(error[span]) / size if (size := norm(finite(wide[span]))) else 0.0 for span in spans]

    def examine(self, mode: Mode) -> Outcomes:
        """The outcome for each array that was reached. Raises a Refusal if the derivative on trial does."""
        self._outcomes[mode] = self._examine(mode)
        return self._outcomes[mode]

    def resolution(self, mode: Mode) -> float:
        """The coarsest to which `examine` has confirmed an array. It is infinite unless all are confirmed."""
        outcomes = (self._outcomes.get(mode, {}).get(array) for array in self.arrays)
        return max(outcome.resolution if isinstance(outcome, Resolved) else np.inf for outcome in outcomes)

    def _examine(self, mode: Mode) -> Outcomes:
        if self.wide is None:
            return self._directly(mode).examine(self.arrays)
        try:
            outcomes = self._in_float64(mode).examine(self.arrays)
        except Refusal:
            outcomes = {}
        if faults := self._shared_faults(mode, outcomes):
            return faults
        resolved = {array: outcome for array, outcome in outcomes.items() if isinstance(outcome, Resolved)}
        if resolved:
            precision, own = self._precision, self.mode(mode)
            outcomes |= precision.gradients(own, resolved) if isinstance(own, Reverse) else precision.tangents(resolved)
        rest = tuple(a for a in self.arrays if a not in resolved and not isinstance(outcomes.get(a), Doubt))
        kept = {array: outcome for array, outcome in outcomes.items() if array not in rest}
        return kept | self._directly(mode).examine(rest) if rest else kept

    def _directly(self, mode: Mode) -> Differences:
        explainers = list(self.explainers)
        if self.wide and not self.thorough:  # What is not required is not worth a risk of blaming lost precision.
            explainers.append(lambda suspect: self._precision.mismatch.lost_precision(suspect))
        return Differences(self.moves, self.base, self.mode(mode), explainers)

    def _in_float64(self, mode: Mode) -> Differences:
        wide = self._mode(mode, self.moves.base.function, self._wide_gradient)
        return Differences(self.moves, self.moves.base, wide, self.explainers)

    def _shared_faults(self, mode: Mode, outcomes: Outcomes) -> Outcomes:
        """Those faults in which the caller's derivative is nearer to the wide form's than to the truth."""
        shared: Outcomes = {}
        for array, fault in outcomes.items():
            if isinstance(fault, Fault):
                projection = fault.projection
                own = slope(self.mode(mode), projection.row, projection.direction)
                is_nearer = abs(own - projection.observed) < abs(own - projection.estimate.slope)
                if is_nearer or not (np.isfinite(own) or np.isfinite(projection.observed)):
                    shared[array] = replace(fault, observed=own)
        return shared

    @cached_property
    def _precision(self) -> OwnPrecision:
        assert self.wide is not None
        return OwnPrecision(
            self.base, self.wide.function, self.moves, lambda: self._native_moves, self.accuracy, self.explainers
        )

    @cached_property
    def _native_moves(self) -> Moves:
        base = self._base(self.subject, self.truth, self.value, self.subject.epsilon)
        return Moves(base, self.subject, self.cotangent, self._own_gradient, thorough=self.thorough)

    @cached_property
    def _own_gradient(self) -> Vector | None:
        known = self.gradient
        return _gradient_or_none(self.subject, self.point, self.cotangent) if known is None else known

    @cached_property
    def wide_gradient(self) -> Vector | Refusal | None:
        """The gradient of the wide form if there is one, or what taking it raised."""
        try:
            return self.wide.function.gradient(self.point, self.cotangent) if self.wide else None
        except Refusal as refusal:
            return Refusal(summarise(refusal))  # without the traceback, which holds the arrays of the call

    @property
    def _wide_gradient(self) -> Vector | None:
        return None if isinstance(self.wide_gradient, Refusal) else self.wide_gradient

    def _base(self, function: Subject, truth: Subject, value: Vector, computed_in: float) -> BasePoint:
        truth, value = truth.quickened(self.point, value, FLOOR_FLOAT64)
        return BasePoint(
            function,
            truth,
            self.point,
            value,
            self._tolerances(computed_in),
            self.rng,
            self.value_error,
            self.is_derivative,
        )

    def _tolerances(self, computed_in: float | None) -> tuple[Tolerance, ...]:
        plain = (Tolerance.of(slot.epsilon, self.accuracy, computed_in) for slot in self.subject.inputs.slots)
        return tuple(replace(t, floor=min(self.floor_gain * t.floor, t.required_resolution)) for t in plain)

    def _mode(self, mode: Mode, function: Subject, gradient: Vector | None) -> Differentiator:
        if mode == "forward":
            return Forward(function, self.point)
        return Reverse(function, self.point, None if gradient is None else (self.cotangent, gradient))


def _gradient_or_none(function: Subject, point: Vector, cotangent: Vector) -> Vector | None:
    try:
        return function.gradient(point, cotangent)
    except Refusal:
        return None
