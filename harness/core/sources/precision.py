"""Comparing the derivative in the caller's own types with the wide form's, once differences have confirmed that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradconform.core.protocols.backend import Mode
from gradconform.core.sources.differences import zero
from gradconform.core.sources.differences.explanations import Explainer, Reason
from gradconform.core.sources.differences.fault_search import Doubt
from gradconform.core.sources.differences.line import BasePoint
from gradconform.core.sources.differences.modes import Forward, Reverse
from gradconform.core.sources.differences.moves import Moves
from gradconform.core.sources.differences.source import Differences, Outcome, Outcomes, Resolved
from gradconform.core.sources.mismatch import Mismatch
from gradconform.core.sources.rounding import Rounding, measure_rounding
from gradconform.core.sources.widened import Widened
from gradconform.core.space import Vector, finite
from gradconform.core.tolerance import COARSEST_RESOLUTION, REQUIRED_RESOLUTION
from gradconform.core.tolerance import rounding as rounding_share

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
        wide = np.where(self.base.function.inputs.only(resolved, self.base.sizes) == 0, np.nan, self.moves.gradient)
        rounding = self._rounding("reverse", self.moves.cotangent, (reverse.gradient(self.moves.cotangent), wide))
        outcomes: Outcomes = {}
        inputs, biased = self.base.function.inputs, rounding.biased
        for array, wide_outcome in resolved.items():
            is_suspect = biased[inputs.spans[array]].any() and rounding.resolution(array) > REQUIRED_RESOLUTION
            if is_suspect and not self._is_rounding("reverse", self.moves.cotangent, rounding, [array]):
                along_bias = inputs.only([array], np.where(biased, np.sign(rounding.entries.mean), 0.0))
                if fault := self.mismatch.fault(reverse, self.moves.cotangent, along_bias * self.base.sizes):
                    # One is enough, since a fault in the caller's path seldom spares the other arrays.
                    return dict.fromkeys(resolved, Doubt(Reason.PRECISION)) | outcomes | {array: fault}
            outcomes[array] = self._rounded_gradient(array, wide_outcome, rounding)
        if self.moves.thorough and (open_ := tuple(a for a, outcome in outcomes.items() if isinstance(outcome, Doubt))):
            moves = self.native_moves()  # The caller's path may compute another function, whose derivative is right.
            native = Differences(moves, moves.base, reverse).examine(open_)
            outcomes |= {array: outcome for array, outcome in native.items() if isinstance(outcome, Resolved)}
        return outcomes

    def _rounded_gradient(self, array: int, wide: Resolved, rounding: Rounding) -> Outcome:
        """The outcome for an array whose gradient differs from the wide form's by nothing that shows a fault."""
        span, required = self.base.function.inputs.spans[array], self.base.tolerances[array].required_resolution
        is_finite, resolution = np.isfinite(rounding.error[span]).all(), rounding.resolution(array)
        if wide.is_zero and is_finite:
            return wide
        if resolution <= (max(COARSEST_RESOLUTION, required) if rounding.is_plausible(array) else required):
            return Resolved(max(resolution, wide.resolution))
        if self.accuracy and not rounding.biased[span].any():
            return Resolved(max(min(resolution, 1.0), wide.resolution))
        size = float(np.linalg.norm(finite(rounding.expected[span]) * self.base.sizes[span]))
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
        rounding = self._rounding("forward", direction, results)
        row = np.where(rounding.biased, np.sign(rounding.entries.mean) * np.abs(self.moves.cotangent), 0.0)
        outputs = range(len(rounding.space.slots))
        # Each array has its share of the resolution.
        fine_enough = REQUIRED_RESOLUTION / (len(resolved) if self.moves.thorough else 1)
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
        there a bias must also be beyond the noise of the other entries.
        """
        is_faint = not (self.moves.thorough or any(map(rounding.stands_out, arrays)))
        return is_faint or self._is_saturated(mode, seed, rounding, arrays)

    def _is_saturated(self, mode: Mode, seed: Vector, rounding: Rounding, arrays: Sequence[int]) -> bool:
        """Whether the bias of these arrays is within the rounding of the derivative that they have at smaller inputs.

        A saturated unit computes its small slope from numbers near 1, and keeps their rounding error.
        """
        wide, bias = self.wide.derivative(mode), np.where(rounding.biased, rounding.entries.mean, 0.0)
        nearer = np.abs(
            [finite(wide.value_or_nan(np.concatenate([self.base.point / by, seed]))) for by in UNSATURATING]
        )
        share, spans = rounding_share(rounding.epsilon), map(rounding.space.spans.__getitem__, arrays)
        return all((np.abs(bias[span]) <= share * nearer[:, span].max(initial=0.0)).all() for span in spans)

    def _rounding(self, mode: Mode, seed: Vector, results: tuple[Vector, Vector]) -> Rounding:
        narrow, wide = self.base.function.derivative(mode), self.wide.derivative(mode)
        return measure_rounding(
            narrow, wide, np.concatenate([self.base.point, seed]), results, self.accuracy, self.base.rng
        )

    @cached_property
    def mismatch(self) -> Mismatch:
        subject, point = self.base.function, self.base.point
        results = subject.value(point), self.wide.value(point)
        values = measure_rounding(subject, self.wide, point, results, self.accuracy, self.base.rng)
        return Mismatch(self.base, self.native_moves().base, values, self.explainers)
