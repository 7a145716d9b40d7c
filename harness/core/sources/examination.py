"""Judging a function's derivative at one point, as the caller's own types compute it.

Where the function has a float64 twin, differences judge the twin's derivative, and that in turn judges the caller's,
entry by entry. Where the twin's derivative is missing or has a fault of its own, the caller's is compared with the
twin's differences directly. Without a twin, the differences are taken in the caller's types.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gradconform.core.errors import Refusal
from gradconform.core.protocols.backend import Mode
from gradconform.core.sources.differences import zero
from gradconform.core.sources.differences.explanations import Explainer, Reason
from gradconform.core.sources.differences.fault_search import Doubt, Fault
from gradconform.core.sources.differences.line import BasePoint
from gradconform.core.sources.differences.modes import Differentiator, Forward, Reverse, slope
from gradconform.core.sources.differences.moves import Group, Moves
from gradconform.core.sources.differences.source import Differences, Outcome, Resolved
from gradconform.core.sources.mismatch import Mismatch
from gradconform.core.sources.rounding import Rounding, measure_rounding
from gradconform.core.sources.twin import Twin
from gradconform.core.space import Vector, finite
from gradconform.core.subject import Subject
from gradconform.core.tolerance import COARSEST_RESOLUTION, FLOAT64, REQUIRED_RESOLUTION, Tolerance
from gradconform.core.tolerance import rounding as rounding_share

UNSATURATING = (2.0, 4.0, 16.0)  # Divisors of the input. One of them brings a saturated unit back to a steep slope.

Outcomes = dict[int, Outcome]  # by the position of the input array


@dataclass(frozen=True, kw_only=True)
class Examination:
    subject: Subject
    truth: Subject  # gives the values that are differenced where there is no twin: `subject`, or its surrogate
    twin: Twin | None
    point: Vector
    value: Vector  # of `truth`
    cotangent: Vector
    gradient: Vector | None = None  # of `subject`, if it is known already
    accuracy: float
    rng: np.random.Generator
    thorough: bool = True  # false for a check that is not required, which takes only sums and spends less on zeros
    floor_gain: float = 1.0
    explainers: Sequence[Explainer] = ()

    @cached_property
    def arrays(self) -> Group:
        return tuple(range(len(self.subject.inputs.slots)))

    @cached_property
    def moves(self) -> Moves:
        """The finest differences that there are."""
        if self.twin is None:
            return self._native_moves
        function, truth = self.twin
        base = self._base(function, truth, truth.value(self.point), FLOAT64)
        guide = self._own_gradient if self._wide_gradient is None else self._wide_gradient
        return Moves(base, self.subject, self.cotangent, guide, thorough=self.thorough)

    @cached_property
    def base(self) -> BasePoint:
        """The caller's derivative, against those differences."""
        tolerances = self._tolerances(self.subject.epsilon if self.twin is None else None)
        return replace(self.moves.base, function=self.subject, tolerances=tolerances)

    def mode(self, mode: Mode) -> Differentiator:
        """The derivative on trial."""
        return self._mode(mode, self.subject, self._own_gradient if mode == "reverse" else None)

    def faults(self, mode: Mode) -> Outcomes:
        """The faults that a few calls find. Nothing is confirmed."""
        if self.twin is None or self._wide_gradient is None:
            return self._directly(mode).faults(self.arrays)
        found = self._against_twin(mode).faults(self.arrays)
        return self._shared_faults(mode, found)

    def examine(self, mode: Mode) -> Outcomes:
        """The outcome for each array that was reached. Raises a Refusal if the derivative on trial does."""
        if self.twin is None:
            return self._directly(mode).examine(self.arrays)
        try:
            outcomes = self._against_twin(mode).examine(self.arrays)
        except Refusal:
            outcomes = {}
        if faults := self._shared_faults(mode, outcomes):
            return faults
        resolved = {array: outcome for array, outcome in outcomes.items() if isinstance(outcome, Resolved)}
        if resolved:
            outcomes |= self._gradients(resolved) if mode == "reverse" else self._tangents(resolved)
        rest = tuple(a for a in self.arrays if a not in resolved and not isinstance(outcomes.get(a), Doubt))
        kept = {array: outcome for array, outcome in outcomes.items() if array not in rest}
        return kept | self._directly(mode).examine(rest) if rest else kept

    def _directly(self, mode: Mode) -> Differences:
        explainers = list(self.explainers)
        if self.twin and not self.thorough:  # What is not required is not worth a risk of blaming lost precision.
            explainers.append(lambda suspect: self._mismatch.lost_precision(suspect))
        return Differences(self.moves, self.base, self.mode(mode), explainers)

    def _against_twin(self, mode: Mode) -> Differences:
        wide = self._mode(mode, self.moves.base.function, self._wide_gradient)
        return Differences(self.moves, self.moves.base, wide, self.explainers)

    def _shared_faults(self, mode: Mode, outcomes: Outcomes) -> Outcomes:
        """Those of the twin's faults in which the caller's derivative is nearer to the twin's than to the truth."""
        shared: Outcomes = {}
        for array, fault in outcomes.items():
            if isinstance(fault, Fault):
                projection = fault.projection
                own = slope(self.mode(mode), projection.row, projection.direction)
                is_nearer = abs(own - projection.observed) < abs(own - projection.estimate.slope)
                if is_nearer or not (np.isfinite(own) or np.isfinite(projection.observed)):
                    shared[array] = replace(fault, observed=own)
        return shared

    def _gradients(self, resolved: dict[int, Resolved]) -> Outcomes:
        """Compare the caller's gradient of these arrays with the twin's, which differences have confirmed."""
        assert self._wide_gradient is not None
        reverse = self.mode("reverse")
        assert isinstance(reverse, Reverse)
        # NaN leaves out the arrays that are not confirmed in the twin, and the entries that are infinite masks.
        wide = np.where(self.subject.inputs.only(resolved, self.base.sizes) == 0, np.nan, self._wide_gradient)
        rounding = self._rounding("reverse", self.cotangent, (reverse.gradient(self.cotangent), wide))
        outcomes: Outcomes = {}
        inputs, biased = self.subject.inputs, rounding.biased
        for array, wide_outcome in resolved.items():
            is_suspect = biased[inputs.spans[array]].any() and rounding.resolution(array) > REQUIRED_RESOLUTION
            if is_suspect and not self._is_saturated("reverse", self.cotangent, rounding, [array]):
                along_bias = inputs.only([array], np.where(biased, np.sign(rounding.entries.mean), 0.0))
                if fault := self._mismatch.fault(reverse, self.cotangent, along_bias * self.base.sizes):
                    # One is enough, since a fault in the caller's path seldom spares the other arrays.
                    return dict.fromkeys(resolved, Doubt(Reason.PRECISION)) | outcomes | {array: fault}
            outcomes[array] = self._rounded_gradient(array, wide_outcome, rounding)
        if self.thorough and (open_ := tuple(a for a, outcome in outcomes.items() if isinstance(outcome, Doubt))):
            moves = self._native_moves  # The caller's path may compute another function, whose derivative is right.
            native = Differences(moves, moves.base, reverse).examine(open_)
            outcomes |= {array: outcome for array, outcome in native.items() if isinstance(outcome, Resolved)}
        return outcomes

    def _rounded_gradient(self, array: int, wide: Resolved, rounding: Rounding) -> Outcome:
        """The outcome for an array whose gradient differs from the twin's by nothing that shows a fault."""
        span, required = self.subject.inputs.spans[array], self.base.tolerances[array].required_resolution
        is_finite, resolution = np.isfinite(rounding.error[span]).all(), rounding.resolution(array)
        if wide.is_zero and is_finite:
            return wide
        if resolution <= (max(COARSEST_RESOLUTION, required) if rounding.is_plausible(array) else required):
            return Resolved(max(resolution, wide.resolution))
        if self.accuracy and not rounding.biased[span].any():
            return Resolved(max(min(resolution, 1.0), wide.resolution))
        size = float(np.linalg.norm(finite(rounding.expected[span]) * self.base.sizes[span]))
        if self.thorough and is_finite and zero.is_negligible(self.base, self.cotangent, array, size):
            return Resolved(self.base.tolerances[array].floor, is_zero=True)
        return Doubt(Reason.PRECISION, resolution=resolution if np.isfinite(resolution) else None)

    def _tangents(self, resolved: dict[int, Resolved]) -> Outcomes:
        """The same for one tangent, along a direction in which each of these arrays has the same effect."""
        assert self.twin is not None
        inputs, direction = self.subject.inputs, self.moves.random_direction(tuple(resolved))
        effects = {
            array: self.moves.own_terms(array, direction[inputs.spans[array]])[1]
            for array, outcome in resolved.items()
            if not outcome.is_zero
        }
        weakest = min((effect for effect in effects.values() if effect > 0), default=0.0)
        for array, effect in effects.items():
            if effect > 0:
                direction[inputs.spans[array]] *= max(weakest / effect, inputs.slots[array].underflow ** (1 / 4))
        direction = inputs.rounded(direction)
        results = self.subject.tangent(self.point, direction), self.twin.function.tangent(self.point, direction)
        rounding = self._rounding("forward", direction, results)
        row = np.where(rounding.biased, np.sign(rounding.entries.mean) * np.abs(self.cotangent), 0.0)
        outputs = range(len(rounding.space.slots))
        fine_enough = REQUIRED_RESOLUTION / (len(resolved) if self.thorough else 1)  # Each array has its share of it.
        if all(rounding.resolution(output) <= fine_enough for output in outputs):
            return {}
        is_suspect = row.any() and not self._is_saturated("forward", direction, rounding, outputs)
        if is_suspect and (fault := self._mismatch.fault(self.mode("forward"), row, direction)):
            return dict.fromkeys(resolved, Doubt(Reason.PRECISION)) | {fault.projection.array: fault}
        if not effects or all(map(rounding.is_plausible, outputs)):
            return {}
        return dict.fromkeys(resolved, Doubt(Reason.PRECISION))

    def _is_saturated(self, mode: Mode, seed: Vector, rounding: Rounding, arrays: Iterable[int]) -> bool:
        """Whether the bias of these arrays is within the rounding of the derivative that they have at smaller inputs.

        A saturated unit computes its small slope from numbers near 1, and keeps their rounding error.
        """
        assert self.twin is not None
        wide, bias = self.twin.function.derivative(mode), np.where(rounding.biased, rounding.entries.mean, 0.0)
        nearer = np.abs([finite(wide.value_or_nan(np.concatenate([self.point / by, seed]))) for by in UNSATURATING])
        share, spans = rounding_share(rounding.epsilon), map(rounding.space.spans.__getitem__, arrays)
        return all((np.abs(bias[span]) <= share * nearer[:, span].max(initial=0.0)).all() for span in spans)

    def _rounding(self, mode: Mode, seed: Vector, results: tuple[Vector, Vector]) -> Rounding:
        assert self.twin is not None
        narrow, wide = self.subject.derivative(mode), self.twin.function.derivative(mode)
        return measure_rounding(narrow, wide, np.concatenate([self.point, seed]), results, self.accuracy, self.rng)

    @cached_property
    def _mismatch(self) -> Mismatch:
        assert self.twin is not None
        wide = self.twin.function
        results = self.subject.value(self.point), wide.value(self.point)
        values = measure_rounding(self.subject, wide, self.point, results, self.accuracy, self.rng)
        return Mismatch(self.base, self._native_moves.base, values, self.explainers)

    @cached_property
    def _native_moves(self) -> Moves:
        base = self._base(self.subject, self.truth, self.value, self.subject.epsilon)
        return Moves(base, self.subject, self.cotangent, self._own_gradient, thorough=self.thorough)

    @cached_property
    def _own_gradient(self) -> Vector | None:
        known = self.gradient
        return _gradient_or_none(self.subject, self.point, self.cotangent) if known is None else known

    @cached_property
    def _wide_gradient(self) -> Vector | None:
        return _gradient_or_none(self.twin.function, self.point, self.cotangent) if self.twin else None

    def _base(self, function: Subject, truth: Subject, value: Vector, computed_in: float) -> BasePoint:
        truth, value = truth.quickened(self.point, value)
        return BasePoint(function, truth, self.point, value, self._tolerances(computed_in), self.rng)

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
