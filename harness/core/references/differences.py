"""Finite differences as the reference.

Where the function has a float64 form, they judge that form's derivative, and that in turn judges the caller's, entry
by entry. Where its derivative is missing or has a fault of its own, the caller's is held to its differences directly.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gradconform.core.binding.door import known
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import OutOfBudget, Refusal
from gradconform.core.contract.evidence import Mode
from gradconform.core.numerics import zero
from gradconform.core.numerics.compare import Compared, compare
from gradconform.core.numerics.ladder import usual_step
from gradconform.core.numerics.limits import (
    COARSEST_RESOLUTION,
    DIRECTIONS,
    FLOAT32,
    FLOAT64,
    HANDFUL,
    LONG_CHAIN_ULPS,
    REQUIRED_RESOLUTION,
    ROUNDING_ULPS,
    STANDARD_ERRORS,
    WIDE_SAFETY,
)
from gradconform.core.numerics.line import Base, Line, Rows
from gradconform.core.numerics.look import Look
from gradconform.core.numerics.modes import Differentiator, Forward, Reverse
from gradconform.core.numerics.moves import natural_sizes, relative_move
from gradconform.core.numerics.noise import noise, nudged
from gradconform.core.numerics.search import Doubt, Fault, Moves, Resolved, Search
from gradconform.core.numerics.second_look import Reason
from gradconform.core.references.float64 import pair_of
from gradconform.core.references.reference import Outcome, Outcomes, Push, Reference


@dataclass(frozen=True, kw_only=True)
class Differences(Reference):
    def _examine(self, mode: Mode, push: Push | None) -> Outcomes:
        direct = Search(self.moves, self.base, Forward(self.subject, self.point, push) if push else self.mode(mode))
        is_careful = (self.thorough and (mode == "reverse" or self.all_modes)) or self._may_have_lost_curvature
        if not is_careful and direct.glance(self.arrays):
            return dict(direct.outcomes)
        if self.is_value_rough:
            return self.exact.examine(mode, push)
        if self.wide is None:
            return self._settled(mode, self.base, direct)
        outcomes: Outcomes = {}
        with suppress(Refusal):
            outcomes |= self._settled(mode, self.wide_base, self._search(mode, self.wide_base))
        if faults := self._shared_faults(mode, outcomes):
            return faults
        resolved = {array: outcome for array, outcome in outcomes.items() if isinstance(outcome, Resolved)}
        if resolved:
            outcomes |= self._own_gradients(resolved) if mode == "reverse" else self._own_tangents(resolved)
        rest = [i for i in self.arrays if i not in resolved and not isinstance(outcomes.get(i), Doubt)]
        kept = {array: outcome for array, outcome in outcomes.items() if array not in rest}
        return kept | self._search(mode, self.base if self.thorough else self._blurred).run(rest)

    def faults(self, usual: Sequence[float]) -> Outcomes:
        group = tuple(np.flatnonzero(self.point.counts).tolist())
        # One slope in 16 bits would hide errors of some percent, which the gradient in float64 shows.
        if not (self.wide and self.subject.epsilon > FLOAT32) and self._search("reverse", self.base).glance(group):
            return {}
        if self.is_value_rough:
            return self.exact.faults(usual)
        is_wide = isinstance(self.wide_gradient, Vector)
        base = self.wide_base if is_wide else self._blurred if self.wide else self.base
        found: Outcomes = {**self._search("reverse", base).hunt(self.moves.line(base, relative_move, group))}
        if not is_wide:
            return found
        fine = np.maximum(usual, REQUIRED_RESOLUTION)  # The caller's types may take another path.
        zeros = zero.residues(base, self.moves.rows, known(self.wide_gradient))
        resolved = {array: Resolved(0.0, is_zero=array in zeros) for array in group}
        return self._shared_faults("reverse", found) or self._own_gradients(resolved, fine)

    @cached_property
    def moves(self) -> Moves:
        is_cheap = (self.thorough or self.all_modes) and not (self.wide or self.subject.inputs.is_large)
        rows = Rows(self.cotangent, one_by_one=is_cheap and 1 < self.subject.outputs.size <= HANDFUL)
        guide = self.own_gradient if isinstance(self.own_gradient, Vector) else None
        # Outputs that are judged one by one need no other weights.
        level_rows = (rows if len(rows.outputs) else Rows(self.other_cotangent)) if self.other_cotangent else None
        return Moves(rows, guide, int(self.rng.integers(np.iinfo(np.int64).max)), self.thorough, self.hints, level_rows)

    def mode(self, mode: Mode, base: Base | None = None) -> Differentiator:
        """The derivative on trial, or that in float64."""
        function = (base or self.base).function
        if mode == "forward":
            return Forward(function, self.point)
        pulls = self.pulls() if self.pulls and len(self.moves.rows.outputs) else None

        def pull(row: Vector) -> Vector:
            if function is self.subject and row in self.pulled:
                return self.pulled[row]
            if row is not self.cotangent:
                return pulls(row) if pulls else function.gradient(self.point, row)
            return known(self.own_gradient if function is self.subject else self.wide_gradient)

        return Reverse(function, self.point, pull)

    @property
    def _may_have_lost_curvature(self) -> bool:
        """Whether some array has none at all. If it should, that could hide in the rounding of the others."""
        extents = self.moves.guide.extent if self.wide and self.subject.seeds and self.moves.guide else np.zeros(0)
        return bool(extents.any() and not extents.all())

    def _search(self, mode: Mode, base: Base) -> Search:
        return Search(self.moves, base, self.mode(mode, base), self.at_hand if base.function is self.wide else None)

    def _settled(self, mode: Mode, base: Base, search: Search) -> Outcomes:
        """Under a budget, the least that a pass needs comes first. It stands if the calls run out after it."""
        coarse: Outcomes = {}
        if self.has_budget and self.thorough and mode == "reverse":
            coarsest = tuple(one.coarsest for one in base.tolerances)
            coarse |= self._search(mode, replace(base, tolerances=coarsest)).run(self.arrays)
        try:
            return coarse if any(isinstance(one, Fault) for one in coarse.values()) else dict(search.run(self.arrays))
        except OutOfBudget:
            if not coarse:
                raise
            return coarse

    def _shared_faults(self, mode: Mode, outcomes: Outcomes) -> Outcomes:
        """Those faults in which the caller's derivative is nearer to that in float64 than to the truth."""
        shared: Outcomes = {}
        for array, fault in ((i, fault) for i, fault in outcomes.items() if isinstance(fault, Fault)):
            look, own = fault.look, float(self.mode(mode).slopes(fault.look.rows, fault.look.line.direction)[0][0])
            is_nearer = abs(own - look.observed) < abs(own - look.estimate.slope)
            if is_nearer or not (np.isfinite(own) or np.isfinite(look.observed)):
                shared[array] = replace(fault, observed=own, own=self.mode(mode))
        return shared

    def _compare(
        self, mode: Mode, seed: Vector, results: tuple[Vector, Vector], arrays: Any, **fields: Any
    ) -> dict[int, Compared]:
        assert self.wide is not None
        functions = self.subject.derivative(mode), self.wide.derivative(mode)
        fields |= {"accuracy": self.accuracy, "rng": self.rng, "may_hide": False}
        fields |= {"may_saturate": self.subject.seeds > 0}  # It takes a second derivative to magnify that.
        return compare(pair_of(*functions, self.point.joined(seed), results, **fields), arrays)

    def _own_gradients(self, resolved: dict[int, Resolved], fine: Any = REQUIRED_RESOLUTION) -> Outcomes:
        """Hold the caller's gradient of these arrays to that in float64, which differences have confirmed."""
        zeros, outcomes = [array for array, wide in resolved.items() if wide.is_zero], Outcomes()
        fine = np.maximum(np.maximum(fine, self.accuracy) / 2, [one.floor for one in self.base.tolerances])
        results = known(self.own_gradient), known(self.wide_gradient)
        compared = self._compare("reverse", self.cotangent, results, list(resolved), fine=fine, zeros=zeros)
        for array, found in compared.items():
            if found.persists and found.resolution > REQUIRED_RESOLUTION:
                along = self.point.take([array]).map(natural_sizes, self.point.typical[[array]]) * _biased(found)
                direction = self.point.full(0.0).updated([array], along)
                if faults := self._lasting_faults("reverse", found, self.cotangent, direction):
                    # One is enough, since a fault in the caller's path seldom spares the other arrays.
                    return dict.fromkeys(resolved, Doubt(Reason.PRECISION)) | outcomes | faults
            outcomes[array] = self._rounded(array, resolved[array], found)
        if self.thorough and (open_ := [array for array, outcome in outcomes.items() if isinstance(outcome, Doubt)]):
            # The caller's path may compute another function, whose derivative is right.
            native = self._native._search("reverse", self._native.base).run(open_)
            outcomes |= {array: outcome for array, outcome in native.items() if isinstance(outcome, Resolved)}
        return outcomes

    def _rounded(self, array: int, wide: Resolved, found: Compared) -> Outcome:
        """The outcome for an array whose gradient differs from that in float64 by nothing that shows a fault."""
        resolution, tolerance = found.resolution, self.base.tolerances[array]
        if resolution == np.inf or wide.is_zero:
            return wide if resolution < np.inf else Doubt(Reason.PRECISION)
        coarsest = np.inf if self.accuracy and not found.persists else COARSEST_RESOLUTION * found.is_plausible
        if resolution <= max(tolerance.required_resolution, coarsest):
            return replace(wide, resolution=max(min(resolution, 1.0), wide.resolution))
        size = relative_move(self.point, self.rng).terms(known(self.wide_gradient))[1][array]
        if self.thorough and zero.is_negligible(self.base, self.moves.rows, array, size):
            return Resolved(tolerance.floor, is_zero=True)
        return Doubt(Reason.PRECISION, resolution=resolution)

    def _own_tangents(self, resolved: dict[int, Resolved], tries: int = DIRECTIONS) -> Outcomes:
        """The same for one tangent, along a direction in which each of these arrays has the same effect."""
        assert self.wide is not None
        direction = relative_move(self.point, self.rng).only(resolved)
        moving = [array for array, outcome in resolved.items() if not outcome.is_zero]
        effects = direction.only(moving).terms(self.moves.guide or direction.full(0.0))[1]
        least = np.array([slot.underflow**0.25 for slot in direction.slots])
        gains = np.where(effects > 0, np.maximum(effects[effects > 0].min(initial=np.inf) / effects, least), 1.0)
        direction = self.subject.inputs.rounded(direction * gains)
        results = self.subject.tangent(self.point, direction), self.wide.tangent(self.point, direction)
        fine = REQUIRED_RESOLUTION / 2 / (len(resolved) if self.thorough else 1)  # Each array has its share.
        outputs = self._compare("forward", direction, results, None, fine=max(fine, 2 * self.subject.epsilon))
        for output, found in ((i, found) for i, found in outputs.items() if found.persists):
            along = abs(self.cotangent.take([output])) * _biased(found)
            row = self.cotangent.full(0.0).updated([output], along)
            if faults := self._lasting_faults("forward", found, row, direction):
                return dict.fromkeys(resolved, Doubt(Reason.PRECISION)) | faults
        # The terms of a tangent can cancel by chance, and then any error is lost in its noise.
        is_seen = any(found.resolution <= COARSEST_RESOLUTION for found in outputs.values())
        if moving and not is_seen and tries > 1:
            return self._own_tangents(resolved, tries - 1)
        is_plausible = not moving or (is_seen and all(found.is_plausible for found in outputs.values()))
        return {} if is_plausible else dict.fromkeys(resolved, Doubt(Reason.PRECISION))

    def _lasting_faults(self, mode: Mode, found: Compared, row: Vector, direction: Vector) -> Outcomes:
        """The fault behind a bias, unless it is only lost precision. The row or the direction picks out its entries."""
        # A steady factor on a whole array is a fault however little it moves the value.
        least = max(REQUIRED_RESOLUTION, LONG_CHAIN_ULPS * found.epsilon, WIDE_SAFETY * found.across)
        base = self.base if found.symptom == "factor" and abs(found.factor) > least else self._blurred
        faults = self._search(mode, base).hunt(Line(base, Rows(row), direction))
        return {i: one for i, one in faults.items() if isinstance(one, Fault) and self._lasts(one.look, i, found.scale)}

    def _lasts(self, look: Look, array: int, size: float) -> bool:
        """The caller's types may be too narrow for a gradient of this size, or compute a function whose slope it is."""
        native = self._native.base
        if not np.isfinite(look.observed):
            return native.value.is_finite and self.subject.inputs.rounded(self.point.full(size)).extent[array] < np.inf
        own = replace(look, line=Line(native, look.rows, look.line.direction), row=0).with_ladder()
        return not (own.estimate.kinked or (not own.differs and own.estimate.bound < look.error / 2))

    @cached_property
    def _native(self) -> "Differences":
        """Differences in the caller's types, which are seldom needed."""
        truth = getattr(self.truth, "source", self.subject) if self.truth is not self.wide else self.subject
        return replace(self, wide=None, truth=truth, value=truth.value(self.point), gradient=self.moves.guide)

    @cached_property
    def _blurred(self) -> Base:
        """An error is no fault if its effect, over a move by the arrays' own size, is within the value's own."""

        def blur(look: Look) -> float:
            line, usual = look.line, usual_step(FLOAT64)
            moved = self.base.value_after(usual, line.direction) - self.base.value
            errors = self._value_error.map(lambda xp, error, moved: error * (moved != 0), moved)
            error = np.hypot.reduce(look.rows.cotangent.terms(errors)[1])
            # A function that needs small steps, as one near saturation does, keeps its slope only over a short way.
            whole = max(line.own_step, (self.point.typical / line.direction.extent).min())
            reach = min(look.estimate.step / usual, whole)
            return float(max(ROUNDING_ULPS * error / reach, self.base.blur(look)))

        return replace(self.base, blur=blur)

    @cached_property
    def _value_error(self) -> Vector:
        """The usual error of each entry of the value, in the caller's types."""
        subject, wide = self.subject, self.wide
        assert wide is not None
        epsilon = max(subject.epsilon, wide.replaced_epsilon)

        def error() -> Vector:
            point = subject.inputs.rounded(nudged(self.point, 2 * epsilon, self.rng))
            return abs(wide.value_or_nan(point) - subject.value_or_nan(point)).finite

        errors = noise(error, STANDARD_ERRORS).mean
        usual, own = errors.typical * (errors.largest > 0), epsilon * abs(self.value.finite)
        return errors.map(lambda xp, error, usual, own: xp.clip(2 * error, usual, None) + own, usual, own)


def _biased(found: Compared) -> Vector:
    """The sign of the error in the entries where it stands out, or in all for a factor."""

    def signs(xp: Any, error: Any, variance: Any, least: float) -> Any:
        return xp.where(error * error >= least * variance, xp.sign(error), 0.0)

    error, variance = found.entries.error, found.entries.variance
    worst = error.maxima(lambda xp, error, variance: error * error / variance, variance)
    return error.map(signs, variance, np.minimum(worst / 2, WIDE_SAFETY * (found.symptom != "factor")))
