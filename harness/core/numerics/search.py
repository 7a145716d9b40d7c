"""Confirming or refuting one mode's derivative of each array by differences, on that array's own scale.

One random move of all the arrays resolves each of them only to its bound over that array's own terms. Those that it
leaves coarse are moved again without the others, so the cost grows with the range of scales, not the count of arrays.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradconform.core.numerics import zero
from gradconform.core.numerics.explanations import Explainer, Reason
from gradconform.core.numerics.fault_search import Doubt, Fault, FaultSearch
from gradconform.core.numerics.fit import fitted_slopes
from gradconform.core.numerics.jumps import ROUNDING_LEEWAY
from gradconform.core.numerics.ladder import OFFSET_ULPS, is_tiny
from gradconform.core.numerics.limits import FLOAT64, FLOOR_FLOAT32, REQUIRED_RESOLUTION, target_resolution
from gradconform.core.numerics.line import BasePoint, contract, stacked
from gradconform.core.numerics.modes import Differentiator, slope
from gradconform.core.numerics.moves import Effort, Group, Move, Moves
from gradconform.core.numerics.projection import Comparison, Projection, Verdict, compare
from gradconform.core.protocols.vectors import Vector, largest, norm

MOST_OBJECTIONS = 4  # Arrays with a fault, or with a doubt, after which the search ends. More are nearly always echoes.


@dataclass(frozen=True)
class Resolved:
    resolution: float
    is_zero: bool = False


Outcome = Resolved | Fault | Doubt
Outcomes = dict[int, Outcome]  # by the position of the input array


class Differences:
    """One comparison of a mode with the differences in `moves`."""

    def __init__(
        self, moves: Moves, base: BasePoint, mode: Differentiator, explainers: Sequence[Explainer] = ()
    ) -> None:
        """`base` is that of the moves, with the function and the tolerances that `mode` is judged by."""
        self._moves, self._base, self._mode = moves, base, mode
        self._search = FaultSearch(moves.gradient, explainers)
        self._most_faults = MOST_OBJECTIONS if moves.thorough else 1
        self._uncertainties: dict[tuple[Move, Effort], float] = {}  # of the cotangent's slope
        self._output_scale = 0.0  # its largest slope, to which `accuracy` is relative
        self._best: dict[int, float] = {}  # the finest resolution so far
        self._enough: set[int] = set()  # the arrays for which that will do
        self._excused: dict[int, float] = {}  # the largest error explained in one output, as a share of the gradient
        self._zeros: set[int] = set()
        self._takes_shortcuts = True

    def faults(self, arrays: Group) -> Outcomes:
        """Only what the first moves find."""
        if group := self._movable(arrays):
            self._read(self._moves.first(group), group)
        return dict(self._search.faults)

    def examine(self, arrays: Group) -> Outcomes:
        """The outcome for each of these arrays. One that the search did not get to has none."""
        group = self._movable(arrays)
        self._zeros |= set(arrays) - set(group)
        if group:
            self._settle(self._read(self._moves.first(group), group))
        outcomes = {array: outcome for array in arrays if (outcome := self._outcome(array))}
        return {**self._search.faults, **outcomes}

    def _movable(self, arrays: Group) -> Group:
        return tuple(array for array in self._base.arrays_in(self._base.sizes) if array in arrays)

    def _outcome(self, array: int) -> Outcome | None:
        search, tolerance = self._search, self._base.tolerances[array]
        if objection := search.faults.get(array) or search.doubts.get(array):
            return objection
        if array in self._zeros:
            return Resolved(max(tolerance.floor, tolerance.accuracy), is_zero=True)
        if (excused := self._excused.get(array, 0.0)) > tolerance.required_resolution:
            return replace(search.remarks[array], resolution=excused if np.isfinite(excused) else None)
        if array in self._enough:
            least = max(excused, self._explained_away(array), tolerance.floor, tolerance.accuracy)
            return Resolved(max(self._best[array], least))
        if self._has_stopped or search.faults:
            return None
        resolution = self._best.get(array, np.inf)
        move = self._moves.sum_over((array,))
        estimate, magnitude = move.estimate.at(-1), move.line(self._base).magnitude[-1]
        is_rounding = estimate.bound * estimate.step <= OFFSET_ULPS * self._base.epsilon * magnitude
        doubt = search.remarks.get(array, Doubt(Reason.FAINT if is_rounding else Reason.NOISE))
        return replace(doubt, resolution=resolution) if np.isfinite(resolution) else doubt

    def _explained_away(self, array: int) -> float:
        """The share of this array's gradient up to which an error could have been put down to the value's rounding."""
        base, span = self._base, self._base.function.inputs.spans[array]
        own = self._moves.own_terms(array, base.sizes[span])[1]
        leeway = ROUNDING_LEEWAY * base.epsilon * contract(self._moves.cotangent[None], base.value)[1][0]
        return float(min(leeway / own, base.tolerances[array].required_resolution)) if own > 0 else 0.0

    @property
    def _has_stopped(self) -> bool:
        return len(self._search.faults) >= self._most_faults or len(self._search.doubts) >= MOST_OBJECTIONS

    def _settle(self, group: Group) -> None:
        """Move these arrays without the others, with ever more effort, until each is resolved or left in doubt."""
        if not group or self._has_stopped:
            return
        move = self._moves.sum_over(group)
        left = self._read([move], group)
        if left == group and self._search.faults:
            return  # The verdict is settled, so the rest is not worth a ladder.
        if left == group and move.effort is Effort.THREE_POINTS:
            move.use_three_steps()
            left = self._read([move], group)
        if left == group and not self._moves.thorough:
            left = self._without_zeros(move, group)
        if left == group:
            move.use_full_ladder()
            left = tuple(array for array in self._read([move], group) if array not in self._enough)
            left = self._without_zeros(move, group) if left == group else left
        if left != group:
            self._settle(left)
        elif len(group) > 1:
            self._settle(group[: len(group) // 2])
            self._settle(group[len(group) // 2 :])
        else:
            self._settle_alone(move, group[0])

    def _settle_alone(self, move: Move, array: int) -> None:
        base, moves, uncertainty = self._base, self._moves, self._uncertainties[move, Effort.LADDER]
        if aligned := moves.aligned(array):
            aligned.use_full_ladder()
            if self._read([aligned], (array,)) and array not in self._enough and moves.thorough:
                self._fit(aligned, array)
        if array in self._enough or array in self._search.faults or moves.gradient is None or not moves.thorough:
            return
        size = uncertainty + moves.terms_of(move, array)[1]
        if zero.is_negligible(base, moves.cotangent, array, size) or (
            np.isfinite(size) and zero.is_unused(base, moves.cotangent, moves.gradient, array)
        ):
            self._zeros.add(array)

    def _fit(self, move: Move, array: int) -> None:
        """Narrow the uncertainty of a slope that agrees with its ladder, where the values' rounding sets the bound."""
        line = move.line(self._base)
        if not np.isfinite(self._uncertainties[move, Effort.LADDER]):
            return
        observed = slope(self._mode, line.rows[-1], line.direction)
        for fitted, bound in fitted_slopes(line):
            if abs(observed - fitted) <= bound < self._uncertainties[move, Effort.LADDER]:
                self._uncertainties[move, Effort.LADDER] = bound
                self._read([move], (array,))
            if array in self._enough:
                # A larger error might have agreed with another of the fits, up to this much.
                self._best[array] = max(self._best[array], self._base.tolerances[array].required_resolution)
                return

    def _without_zeros(self, move: Move, group: Group) -> Group:
        """In float64, arrays whose move changes nothing beyond rounding have no slope that anyone could measure."""
        base, moves, estimate = self._base, self._moves, move.estimate.at(-1)
        if base.epsilon > FLOAT64 or moves.gradient is None or (move.has_ladder and not estimate.constant_nearby):
            return group
        smallest = min(base.typical[base.function.inputs.spans[array].start] for array in group)
        if is_tiny(smallest, base.epsilon) and not (len(group) == 1 and move.has_ladder):
            return group  # Only a ladder of that array alone goes beyond its size, where a slope could show.
        per_unit = self._uncertainties[move, move.effort] / min(smallest, 1.0)
        is_sure = per_unit <= REQUIRED_RESOLUTION * max(move.line(base).magnitude[-1], 1.0)
        if not (is_sure and all(zero.is_residue(base, moves.cotangent, moves.gradient, array) for array in group)):
            return group
        self._zeros.update(group)
        return ()

    def _read(self, moves: list[Move], group: Group) -> Group:
        """Compare the mode with these moves. Returns the arrays that have no objection and could be resolved finer."""
        self._compare([move for move in moves if (move, move.effort) not in self._uncertainties])
        base, left = self._base, []
        for array in group:
            if array in self._search.faults or array in self._search.doubts:
                continue
            tolerance = base.tolerances[array]
            for uncertainty, own, accepted in self._measurements(moves, array):
                if uncertainty <= accepted + tolerance.required_resolution * own and own + accepted > 0:
                    self._enough.add(array)
                resolution = max(uncertainty, accepted) / own if own else 0.0 if uncertainty < accepted else np.inf
                self._best[array] = min(self._best.get(array, np.inf), resolution)
            target = max(target_resolution(base.epsilon), FLOOR_FLOAT32, 2 * tolerance.floor, tolerance.accuracy)
            if not (array in self._enough and self._best[array] <= target):
                left.append(array)
        return tuple(left)

    def _measurements(self, moves: list[Move], array: int) -> list[tuple[float, float, float]]:
        """For one array: each uncertainty, the array's own part of that slope, and what `accuracy` accepts in it."""
        mine = [(move, self._uncertainties[move, move.effort]) for move in moves if array in move.parts]
        accuracy, gradient = self._base.tolerances[array].accuracy, self._moves.gradient
        if moves[0].kind == "entry":
            steps = np.array([largest(move.parts[array]) for move, _ in mine])
            slopes = np.array([move.estimate.slope[-1] for move, _ in mine]) / steps
            own = largest(slopes if gradient is None else gradient[self._base.function.inputs.spans[array]])
            uncertainty = float(np.max([uncertainty for _, uncertainty in mine] / steps))
            return [(uncertainty, own, accuracy * (own if gradient is None else largest(gradient)))]
        found = []
        for move, uncertainty in mine:
            total, size = self._moves.terms_of(move, array)
            own = abs(move.estimate.slope[-1] if gradient is None else total)
            own = float(own if move.kind == "aligned" else np.fmin(own, size))
            if np.isfinite(own) and np.isfinite(uncertainty):
                found.append((uncertainty, own, accuracy * float(np.fmax(self._output_scale, size))))
        return found

    def _compare(self, moves: list[Move]) -> None:
        """Find the uncertainty of each move, with more steps wherever three leave it open."""
        if not moves:
            return
        lines = [move.line(self._base) for move in moves]
        observed, terms = self._mode.slopes(moves[0].rows, stacked([line.direction for line in lines]))

        def comparisons() -> tuple[list[Any], Any]:
            slopes = np.array([_sure_slope(move) for move in moves])
            largest_slope, rows = slopes.max(axis=0), []
            for d, (move, line) in enumerate(zip(moves, lines, strict=True)):
                alike = [bool(line.base.tolerances[0].accuracy or other.parts.keys() & move.parts) for other in moves]
                rows.append(compare(line, move.estimate, observed[d], terms[d], slopes[alike].max(axis=0)))
            largest_slope[-1] = max(largest_slope[-1], self._output_scale)
            return rows, largest_slope

        def places(chosen: Callable[[Comparison], Any]) -> list[tuple[Projection, Move, bool]]:
            found = [
                (Projection.of_row(line, self._mode, row, k), move, k == len(line.rows) - 1)
                for move, line, row in zip(moves, lines, rows, strict=True)
                for k in np.flatnonzero(chosen(row)).tolist()
            ]
            return sorted(found, key=lambda place: _priority(place[0]))

        rows, largest_slope = comparisons()
        for refine in (Move.use_three_steps, Move.use_short_steps, Move.use_full_ladder):
            if not (blurred := self._blurred(moves, rows, largest_slope)):
                break
            if self._takes_shortcuts:
                self._take_shortcuts(place[0] for place in places(lambda row: row.differs_clearly))
                blurred = self._blurred(moves, rows, largest_slope)
            if refine is Move.use_full_ladder and self._search.faults:
                break  # The verdict is settled, so the rest is not worth a ladder.
            for move in blurred:
                refine(move)
            rows, largest_slope = comparisons()
        self._output_scale = float(largest_slope[-1])
        for move, row in zip(moves, rows, strict=True):
            self._uncertainties[move, move.effort] = float(row.uncertainty[-1])
        for projection, move, is_last in places(lambda row: row.verdict != Verdict.AGREES):
            has_enough, known = len(self._search.faults) >= self._most_faults, len(self._search.excused)
            uncertainty = (
                np.inf if has_enough else self._search.pursue(projection, needed=move.kind in ("entry", "random"))
            )
            if is_last:
                self._uncertainties[move, move.effort] = uncertainty
            else:
                for excused in self._search.excused[known:]:
                    self._count_in_resolution(excused)

    def _count_in_resolution(self, excused: Projection) -> None:
        """An error that was explained in one output is still there, even if the sum of the outputs hides it."""
        array, output, gradient = excused.array, excused.outputs[0], self._moves.gradient
        error = excused.error * abs(self._moves.cotangent[output] / excused.row[output])
        own = whole = self._output_scale
        if gradient is not None:
            length, span = norm(excused.direction), self._base.function.inputs.spans[array]
            own, whole = length * largest(gradient[span]), length * largest(gradient)
        if error > self._base.tolerances[array].accuracy * whole:
            self._excused[array] = max(self._excused.get(array, 0.0), float(error / own) if own else np.inf)

    def _blurred(self, moves: list[Move], rows: list[Comparison], largest_slope: Vector) -> list[Move]:
        """The moves that need more steps. A move of an array whose fault is known needs none."""
        if len(self._search.faults) >= self._most_faults:
            return []
        rough = [move for move in moves if move.effort is Effort.THREE_POINTS]
        excused = max(map(self._moves.hidden_by_rounding, rough), default=0.0)
        return [
            move
            for move, row in zip(moves, rows, strict=True)
            if not self._search.faults.keys() & move.parts
            and (not row.is_sharp(largest_slope).all() or (move in rough and move.estimate.bound[-1] > excused))
        ]

    def _take_shortcuts(self, projections: Iterable[Projection]) -> None:
        """A function that has one mismatch which is not plain will have more, so the first ends the attempts."""
        for projection in projections:
            if self._takes_shortcuts and len(self._search.faults) < self._most_faults:
                self._takes_shortcuts = self._search.take_shortcut(projection)


def _sure_slope(move: Move) -> Any:
    size, bound = np.abs(move.estimate.slope), move.estimate.bound
    return np.where(bound < size, size - bound, 0.0)


def _priority(projection: Projection) -> tuple[bool, bool, bool, bool, float]:
    """Mismatches first; then single outputs, exact zeros, slopes that are really there, and the largest errors."""
    is_absent = not abs(projection.estimate.slope) > projection.estimate.bound
    is_mismatch, is_sum = projection.verdict is Verdict.DIFFERS, len(projection.outputs) > 1
    return not is_mismatch, is_sum, projection.observed != 0, is_absent, -projection.error
