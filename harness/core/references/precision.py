"""Comparing the derivative in the caller's own types with the wide form's, once differences have confirmed that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gradconform.core.binding.subject import Subject
from gradconform.core.contract.evidence import Mode
from gradconform.core.numerics import zero
from gradconform.core.numerics.explanations import Explainer, Reason
from gradconform.core.numerics.fault_search import Doubt
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, REQUIRED_RESOLUTION
from gradconform.core.numerics.limits import rounding as rounding_share
from gradconform.core.numerics.line import BasePoint
from gradconform.core.numerics.modes import Forward, Reverse
from gradconform.core.numerics.moves import Moves
from gradconform.core.numerics.search import Differences, Outcome, Outcomes, Resolved
from gradconform.core.protocols.lazy import constant
from gradconform.core.protocols.vectors import Vector, finite, largest, norm
from gradconform.core.references.mismatch import Mismatch
from gradconform.core.references.rounding import Rounding, averaged_resolutions, measure_rounding, predicted_errors
from gradconform.core.references.widened import Widened

UNSATURATING = (2.0, 4.0, 16.0)  # Divisors of the input. One of them brings a saturated unit back to a steep slope.


@dataclass(frozen=True)
class OwnPrecision:
    base: BasePoint  # the caller's derivative, against the wide form's values
    wide: Widened
    moves: Moves  # the wide form's differences
    native_moves: Callable[[], Moves]  # those in the caller's types, which are seldom needed
    accuracy: float
    explainers: Sequence[Explainer]

    def gradients(self, reverse: Reverse, resolved: dict[int, Resolved]) -> Outcomes:
        """Compare the caller's gradient of these arrays with the wide form's, which differences have confirmed."""
        assert self.moves.gradient is not None  # The wide form's, since its reverse mode has run.
        # NaN leaves out the arrays that are not confirmed in float64, and the entries that are infinite masks.
        inputs, outcomes = self.base.function.inputs, Outcomes()
        wide = constant(np.nan, inputs.size)
        for span in map(inputs.spans.__getitem__, resolved):
            is_finite, part = np.isfinite(self.base.point[span]), self.moves.gradient[span]
            wide[span] = part if is_finite.all() else np.where(is_finite, part, np.nan)
        results = reverse.gradient(self.moves.cotangent), wide
        rounding = self._rounding("reverse", self.moves.cotangent, results, REQUIRED_RESOLUTION)
        biased = rounding.biased
        averaged = self._averaged(rounding, [array for array, outcome in resolved.items() if not outcome.is_zero])
        for array, wide_outcome in resolved.items():
            is_suspect = rounding.resolution(array) > REQUIRED_RESOLUTION and biased[inputs.spans[array]].any()
            if is_suspect and not self._is_rounding("reverse", self.moves.cotangent, rounding, [array]):
                along_bias = inputs.only([array], np.where(biased, np.sign(rounding.entries.mean), 0.0))
                mismatch = replace(self.mismatch, is_factor=rounding.is_factor(array))
                if fault := mismatch.fault(reverse, self.moves.cotangent, along_bias * self.base.sizes):
                    # One is enough, since a fault in the caller's path seldom spares the other arrays.
                    return dict.fromkeys(resolved, Doubt(Reason.PRECISION)) | outcomes | {array: fault}
            outcomes[array] = self._rounded_gradient(array, wide_outcome, rounding, averaged.get(array, np.inf))
        if self.moves.thorough and (open_ := tuple(a for a, outcome in outcomes.items() if isinstance(outcome, Doubt))):
            moves = self.native_moves()  # The caller's path may compute another function, whose derivative is right.
            native = Differences(moves, moves.base, reverse).examine(open_)
            outcomes |= {array: outcome for array, outcome in native.items() if isinstance(outcome, Resolved)}
        return outcomes

    def _averaged(self, rounding: Rounding, arrays: Sequence[int]) -> dict[int, float]:
        """Finer resolutions for those of the arrays that are too noisy."""
        if self.accuracy or not self.moves.thorough or not (noisy := list(filter(rounding.is_too_noisy, arrays))):
            return {}
        return averaged_resolutions(*self._derivatives("reverse", self.moves.cotangent), rounding, noisy, self.base.rng)

    def _derivatives(self, mode: Mode, seed: Vector) -> tuple[Subject, Widened, Vector]:
        """The caller's derivative and the wide form's, as functions of the input and the seed, and where they are."""
        return self.base.function.derivative(mode), self.wide.derivative(mode), np.concatenate([self.base.point, seed])

    def _rounded_gradient(self, array: int, wide: Resolved, rounding: Rounding, averaged: float) -> Outcome:
        """The outcome for an array whose gradient differs from the wide form's by nothing that shows a fault."""
        span, required = self.base.function.inputs.spans[array], self.base.tolerances[array].required_resolution
        resolution = min(rounding.resolution(array), averaged)
        is_finite = np.isfinite(resolution) or np.isfinite(rounding.error[span]).all()
        if wide.is_zero and is_finite:
            return wide
        if resolution <= required or (resolution <= COARSEST_RESOLUTION and rounding.is_plausible(array)):
            return Resolved(max(resolution, wide.resolution))
        if self.accuracy and not rounding.biased[span].any():
            return Resolved(max(min(resolution, 1.0), wide.resolution))
        size = float(norm(finite(rounding.expected[span]) * self.base.sizes[span]))
        if self.moves.thorough and is_finite and zero.is_negligible(self.base, self.moves.cotangent, array, size):
            return Resolved(self.base.tolerances[array].floor, is_zero=True)
        return Doubt(Reason.PRECISION, resolution=resolution if np.isfinite(resolution) else None)

    def tangents(self, resolved: dict[int, Resolved]) -> Outcomes:
        """The same for one tangent, along a direction in which each of these arrays has the same effect."""
        inputs, direction = self.base.function.inputs, self.moves.random_direction(tuple(resolved))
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
        results = self.base.function.tangent(self.base.point, direction), self.wide.tangent(self.base.point, direction)
        # Each array has its share of the resolution.
        fine_enough = REQUIRED_RESOLUTION / (len(resolved) if self.moves.thorough else 1)
        rounding = self._rounding("forward", direction, results, fine_enough)
        row = np.where(rounding.biased, np.sign(rounding.entries.mean) * np.abs(self.moves.cotangent), 0.0)
        outputs = range(len(rounding.space.slots))
        if all(rounding.resolution(output) <= fine_enough for output in outputs):
            return {}
        is_suspect = row.any() and not self._is_rounding("forward", direction, rounding, outputs)
        if is_suspect and (fault := self.mismatch.fault(Forward(self.base.function, self.base.point), row, direction)):
            return dict.fromkeys(resolved, Doubt(Reason.PRECISION)) | {fault.projection.array: fault}
        if not effects or all(map(rounding.is_plausible, outputs)):
            return {}
        return dict.fromkeys(resolved, Doubt(Reason.PRECISION))

    def _is_rounding(self, mode: Mode, seed: Vector, rounding: Rounding, arrays: Sequence[int]) -> bool:
        """Whether the bias of these arrays has an innocent cause.

        A second derivative cancels so often that some entries keep one rounding error at all nearby inputs. So
        there a bias must also be beyond the noise of the other entries, and beyond the noise that float64 predicts.
        """
        is_faint = not self.moves.thorough and (
            not any(map(rounding.stands_out, arrays)) or self._is_predicted(mode, seed, rounding, arrays)
        )
        return is_faint or self._is_saturated(mode, seed, rounding, arrays)

    def _is_predicted(self, mode: Mode, seed: Vector, rounding: Rounding, arrays: Sequence[int]) -> bool:
        """Whether the bias of these arrays is within the wide form's own rounding, scaled to the caller's types."""
        _, wide, point = self._derivatives(mode, seed)
        spans = [rounding.space.spans[array] for array in arrays]
        bounds = predicted_errors(wide, point, spans, rounding.epsilon, self.base.rng)
        return all((np.abs(rounding.entries.mean[s]) <= bound).all() for s, bound in zip(spans, bounds, strict=True))

    def _is_saturated(self, mode: Mode, seed: Vector, rounding: Rounding, arrays: Sequence[int]) -> bool:
        """Whether the bias of these arrays is within the rounding of the derivative that they have at smaller inputs.

        A saturated unit computes its small slope from numbers near 1, and keeps their rounding error.
        """
        wide, bias = self.wide.derivative(mode), np.where(rounding.biased, rounding.entries.mean, 0.0)
        share, spans = rounding_share(rounding.epsilon), [rounding.space.spans[array] for array in arrays]

        def sizes_at(divisor: float) -> list[float]:
            nearer = wide.value_or_nan(np.concatenate([self.base.point / divisor, seed]))
            return [largest(nearer[span]) for span in spans]

        sizes = np.max(list(map(sizes_at, UNSATURATING)), axis=0)
        return all((np.abs(bias[span]) <= share * size).all() for span, size in zip(spans, sizes, strict=True))

    def _rounding(self, mode: Mode, seed: Vector, results: tuple[Vector, Vector], enough: float) -> Rounding:
        """No samples are taken for an array whose error here shows a resolution that is `enough`."""

        def is_settled(rounding: Rounding, array: int) -> bool:
            return rounding.resolution(array) <= enough

        return measure_rounding(*self._derivatives(mode, seed), results, self.accuracy, self.base.rng, is_settled)

    @cached_property
    def mismatch(self) -> Mismatch:
        subject, point = self.base.function, self.base.point
        results = subject.value(point), self.wide.value(point)
        values = measure_rounding(subject, self.wide, point, results, self.accuracy, self.base.rng)
        return Mismatch(self.base, self.native_moves().base, values, self.explainers)
