"""Confirming or refuting one mode's derivative of each array by differences, on that array's own scale.

One random move of all the arrays resolves each of them to its bound over that array's own terms. Those that it leaves
coarse are moved again without the others, so the cost grows with the range of scales and not with the count of arrays.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.contract.errors import OutOfBudget, Refusal
from gradconform.core.numerics import zero
from gradconform.core.numerics.fit import fitted_slopes
from gradconform.core.numerics.ladder import is_tiny, usual_step
from gradconform.core.numerics.limits import FLOAT64, HANDFUL, MOST_FINDINGS, REQUIRED_RESOLUTION
from gradconform.core.numerics.line import Base, Line, Rows
from gradconform.core.numerics.look import Look
from gradconform.core.numerics.modes import Differentiator, Reverse
from gradconform.core.numerics.moves import count_moved, halves, level_move, relative_move
from gradconform.core.numerics.second_look import Excuse, Reason, at_a_singular_point, excuse, is_plain
from gradconform.core.protocols.slots import Entry

Group = tuple[int, ...]  # positions of input arrays


@dataclass(frozen=True)
class Resolved:
    resolution: float
    is_zero: bool = False
    error: float = 0.0  # the share by which differences have seen it stray, as a solver's derivative does


@dataclass(frozen=True)
class Doubt:
    reason: Reason | str
    entry: Entry | None = None
    resolution: float | None = None  # where it was measured, but too coarsely


@dataclass(frozen=True)
class Fault:
    look: Look  # of one row, along a move of one array
    observed: float  # its slope as the caller's own types compute it
    own: Differentiator | None = None  # what gives that, if the look is at the derivative in float64
    is_singular: bool = False  # It is at the edge of a domain, or at a removable singularity.


@dataclass(frozen=True)
class Moves:
    """The differences at one point, which every mode and precision shares."""

    rows: Rows
    guide: Vector | None  # a pullback of the cotangent, which tells the large terms from the small
    seed: int
    thorough: bool  # false for a check that is not required, which spends less on small entries and on zeros
    hints: Sequence[Callable[[], Vector]] = ()  # further directions in which to look for a fault
    level_rows: Rows | None = None  # other weights on the outputs, for the level move
    changes: dict[tuple[Any, ...], dict[float, Numbers]] = field(default_factory=dict)

    def line(self, base: Base, move: Callable[..., Vector], group: Group, *, is_guided: bool = False) -> Line:
        """It is drawn again for each use, since it may be large."""
        rng = np.random.default_rng([self.seed, is_guided, move is level_move, *group])
        moved = move(base.point.take(group), rng, self.guide.take(group) if is_guided and self.guide else None)
        direction = base.point.full(0.0).updated(group, moved)
        rows = self.level_rows if move is level_move and self.level_rows else self.rows
        return Line(base, rows, direction, self.changes.setdefault((move, group, is_guided), {}))


class Search:
    """The work is bounded, so whatever is still open at the end has no outcome."""

    def __init__(self, moves: Moves, base: Base, mode: Differentiator, gradient: Vector | None = None) -> None:
        """Forward mode takes each array's terms from the guide of the moves, or from a finer `gradient`."""
        self._moves, self._base, self._mode, self._gradient = moves, base, mode, gradient or moves.guide
        self.outcomes: dict[int, Resolved | Doubt | Fault] = {}
        self._doubts: dict[int, tuple[float, Doubt]] = {}  # why each array may stay coarse, with the uncertainty
        self._splits, self._scale = 2 * HANDFUL, np.zeros(())  # The scale is that of all the arrays, for `accuracy`.
        self._own: dict[int, float] = {}  # the size of the slope that confirmed each array
        self._constant: dict[Group, bool] = {}

    def run(self, arrays: Sequence[int]) -> dict[int, Resolved | Doubt | Fault]:
        group = self._movable(arrays)
        try:
            self._settle(group)
            for line in filter(None, [self._small_entries(group)]):
                self.hunt(line)
            for hint in self._moves.hints if not self._count(Fault) else ():
                self.hunt(Line(self._base, self._moves.rows, hint().only(group)))
        except OutOfBudget:
            if not self._count(Fault):
                raise
        return self.outcomes

    def glance(self, arrays: Sequence[int]) -> bool:
        """Whether the fewest values confirm every array, for a check that is not required."""
        if group := self._movable(arrays):
            look = Look.glance(self._moves.line(self._base, relative_move, group), self._mode)
            is_open = not look.is_sharp(REQUIRED_RESOLUTION).all() or self._has_tiny_entries
            is_open = is_open or bool(self._left_by(look, group))
            if is_open or ((line := self._small_entries(group)) and Look.glance(line, self._mode).differs.any()):
                self.outcomes.clear()
                return False
        return True

    def hunt(self, line: Line) -> dict[int, Resolved | Doubt | Fault]:
        """Only look for a fault along this line. An error that is excused still counts in the resolution."""

        def is_enough(look: Look) -> bool:
            is_seen = look.is_sharp(REQUIRED_RESOLUTION)[-1] or not self._has_tiny_entries
            return bool((look.is_sharp() | look.is_limited_by_rounding).all() and is_seen)

        if not line.arrays or self._has_stopped:
            return self.outcomes
        look = Look.glance(line, self._mode)
        if (is_enough(look) and not look.differs.any()) or not (look := self._refined(line, is_enough)).differs.any():
            return self.outcomes
        if len(line.arrays) > 1:
            for half in halves(line.direction):
                self.hunt(Line(self._base, line.rows, half))
            return self.outcomes
        (array,), (look, _, reason) = line.arrays, self._reviewed(look)
        error = look.error[look.differs & look.is_decisive & np.isfinite(look.error)].max(initial=0.0)
        own = None if line.rows is self._moves.level_rows is not self._moves.rows else self._own.get(array)
        if reason and own and isinstance(known := self.outcomes.get(array), Resolved):
            is_fine = self._confirm(array, max(error, min(known.resolution, REQUIRED_RESOLUTION) * own), own)
            self.outcomes[array] = self.outcomes[array] if is_fine else Doubt(reason, None, float(error / own))
        return self.outcomes

    def _small_entries(self, group: Group) -> Line | None:
        """A move in proportion to the entries is blind to a tiny one, and to a small term beside a large one."""
        counts, seeds = self._base.point.counts, self._base.function.seeds
        # A derivative is linear in its seeds, and their slopes would drown a faint curvature.
        group = tuple(i for i in group if (i < len(counts) - seeds if seeds else counts[i] > 1))
        group = tuple(i for i in group if not isinstance(self.outcomes.get(i), Fault))
        has_rows = self._moves.level_rows and isinstance(self._mode, Reverse)  # There they cost only a pullback.
        is_wanted = self._moves.thorough or has_rows or self._has_tiny_entries
        is_needed = group and not self._constant.get(group) and is_wanted
        return self._moves.line(self._base, level_move, group, is_guided=True) if is_needed else None

    @cached_property
    def _has_tiny_entries(self) -> bool:
        point, least = self._base.point, np.sqrt(self._base.epsilon) * self._base.point.typical
        return bool(point.sums(lambda xp, x, least: [(xp.abs(x) < least) & (x != 0)], least).any())

    def _movable(self, arrays: Sequence[int]) -> Group:
        point = self._base.point
        counts = point.counts if point.is_finite else point.sums(lambda xp, x: [xp.isfinite(x)])[0]
        self._confirm_as_zero([i for i in arrays if not counts[i]])
        return tuple(i for i in arrays if counts[i])

    def _count(self, kind: type) -> int:
        return sum(isinstance(outcome, kind) for outcome in self.outcomes.values())

    @property
    def _has_stopped(self) -> bool:
        return self._count(Fault) >= (MOST_FINDINGS if self._moves.thorough else 1)

    def _settle(self, group: Group) -> None:
        """Move these arrays without the others, with ever more effort, until each has an outcome."""
        if not group or self._has_stopped or self._count(Doubt) >= MOST_FINDINGS:
            return

        def is_enough(look: Look) -> bool:
            # After a fault the verdict is settled, so the rest is not worth a ladder.
            return _is_settled(look) and (self._left_by(look, group) != group or self._count(Fault) > 0)

        look = self._refined(self._moves.line(self._base, relative_move, group), is_enough)
        left = tuple(array for array in group if array not in self.outcomes)
        if left != group:
            del look
            self._settle(left)
        elif not (look.has_ladder or look.differs.any()):
            return
        elif len(group) > 1:
            has_differed = look.differs_clearly.any()
            del look
            self._settle(group[: len(group) // 2])
            self._settle(group[len(group) // 2 :])
            # The halves take other directions, which may happen to miss what this one has shown.
            if has_differed and all(isinstance(self.outcomes.get(array), Resolved) for array in group):
                self.hunt(self._moves.line(self._base, relative_move, group))
        else:
            self._settle_alone(look, group[0])

    def _refined(self, line: Line, is_enough: Callable[[Look], bool], scale: Any = 0.0) -> Look:
        is_usual = line.rows is self._moves.rows
        for look in Look.ever_finer(line, self._mode, np.maximum(scale, self._scale) if is_usual else 0.0):
            if line.tolerance.accuracy and not self._scale.ndim and is_usual:
                self._scale = np.fmax(look.terms, np.abs(np.where(look.differs_clearly, look.estimate.slope, 0.0)))
            if look.differs_clearly.any() or (not look.differs.any() and is_enough(look)):
                break
        return look

    def _left_by(self, look: Look, group: Group) -> Group:
        """Confirm what a look without a mismatch can, and return the other arrays."""
        if self._may_hide_a_plateau(look):
            return group
        base, own, error = self._base, self._own_terms(look), float(look.nearest[0].max())
        hidden = look.line.tolerance.allowance(0.0, max(look.terms[-1], np.max(look.scale) / look.line.large_step))
        # An error beyond the bound may be harmless in the large terms, and all of a small array's.
        is_quiet, is_smooth = error <= look.nearest[1].max() + hidden, look.is_limited_by_rounding.all()
        for array in group:
            if is_quiet or error <= 2 * base.tolerances[array].floor * own[array]:
                self._confirm(array, float(look.uncertainty.max()), own[array], hidden, error if is_smooth else None)
        left = tuple(array for array in group if array not in self.outcomes)
        residues = zero.residues(base, self._moves.rows, self._guide) if left and is_quiet else ()
        if (faint := tuple(array for array in left if array in residues)) and self._is_zero(look, faint):
            self._confirm_as_zero(faint)
        return tuple(array for array in group if array not in self.outcomes)

    def _is_zero(self, look: Look, faint: Group) -> bool:
        base, thorough = self._base, self._moves.thorough
        if thorough and base.epsilon == FLOAT64 and faint not in self._constant:
            is_seen = np.isfinite(look.uncertainty).all() and not is_tiny(base.point.typical[[*faint]].min(), FLOAT64)
            self._constant[faint] = is_seen and zero.is_constant(base, self._moves.rows, faint, most=2)
        return self._constant.get(faint) or ((look.has_ladder or not thorough) and zero.is_flat(look, faint))

    def _may_hide_a_plateau(self, look: Look) -> bool:
        """Short and long steps show two slopes. Only a single entry shows if the first is a narrow plateau's."""
        has_two = self._moves.thorough and look.is_on_short_steps.any()
        return bool(has_two and 1 < count_moved(look.line.direction) <= HANDFUL and self._splits > 0)

    @property
    def _guide(self) -> Vector:
        if isinstance(self._mode, Reverse):
            return self._mode.gradients(self._moves.rows)[-1]
        return self._gradient or self._base.point.full(0.0)

    def _own_terms(self, look: Look) -> Numbers:
        """Each array's own part of the slope. Random terms may cancel, or add up to more than their norm."""
        if not (isinstance(self._mode, Reverse) or self._gradient):
            return np.abs(look.estimate.slope[-1]) * (len(look.line.arrays) == 1) + 0 * self._base.point.counts
        sums, norms = look.line.direction.terms(self._guide)
        return np.where(np.isfinite(sums), np.minimum(np.abs(sums), norms) if self._moves.thorough else norms, 0.0)

    def _confirm(self, array: int, uncertainty: float, own: float, hidden: float = 0.0, error: Any = None) -> bool:
        """Whether a slope with this uncertainty resolves the array.

        `hidden` is what an error could have hidden in. The `error` is given if the rest is only the value's rounding.
        """
        tolerance = self._base.tolerances[array]
        accepted, required = tolerance.accuracy * float(self._scale.max()), tolerance.required_resolution
        if not (uncertainty <= accepted + required * own and own + accepted > 0):
            return False
        self._own[array], unit = own, own or np.inf
        allowed = max(accepted / unit, tolerance.accuracy)
        resolution = max(uncertainty / unit, min(hidden / unit, required), tolerance.floor, allowed)
        error = uncertainty if error is None else error
        self.outcomes[array] = Resolved(resolution, error=max(error / unit, allowed))
        return True

    def _confirm_as_zero(self, arrays: Sequence[int]) -> None:
        for array in arrays:
            tolerance = self._base.tolerances[array]
            self.outcomes[array] = Resolved(max(tolerance.floor, tolerance.accuracy), is_zero=True)

    def _settle_alone(self, look: Look, array: int) -> None:
        """By parts, then along the signs of the gradient so that its terms add up, and last as a zero."""
        base, rows, guide = self._base, self._moves.rows, self._guide
        own, norm = self._own_terms(look)[array], float(look.terms[-1])
        uncertainty = self._by_parts(look, array, own)
        # A wrong factor can stay within the floor if the terms happen to cancel.
        error, bound = (number.max() for number in look.nearest)
        is_quiet = look.differs.any() or error <= bound + 2 * base.tolerances[array].floor * own
        if array in self.outcomes or (is_quiet and self._confirm(array, uncertainty, own)):
            return
        best = uncertainty / own if own else np.inf
        if uncertainty < np.inf and guide.largest[array]:
            line = self._moves.line(base, relative_move, (array,), is_guided=True)
            own = abs(line.direction.dot(guide)[array])
            aligned, bound, _ = self._reviewed(self._refined(line, lambda look: False), is_needed=self._moves.thorough)
            if array in self.outcomes or self._confirm(array, bound, own):
                return
            # A larger error might have agreed with another of the fits, so no more than a pass needs is claimed.
            for slope, narrower in fitted_slopes(line) if self._moves.thorough and bound < np.inf else ():
                if abs(aligned.observed[-1] - slope) <= narrower and self._confirm(array, narrower, own, np.inf):
                    return
            best = min(best, bound / own)
        is_bounded, slope = uncertainty < np.inf and self._moves.thorough, uncertainty + norm
        if is_bounded and (zero.is_negligible(base, rows, array, slope) or zero.is_unused(base, rows, guide, array)):
            return self._confirm_as_zero([array])
        usual = Doubt(Reason.FAINT if look.is_limited_by_rounding[-1] else Reason.NOISE)
        doubt = self._doubts.get(array, (0.0, usual))[1]
        self.outcomes[array] = Doubt(doubt.reason, doubt.entry, float(best) if best < np.inf else None)

    def _by_parts(self, look: Look, array: int, own: float) -> float:
        """The uncertainty of a move of one array. One with a kink or an excuse is split, so that the rest is judged."""
        look, uncertainty, reason = self._reviewed(look, is_needed=self._moves.thorough)
        if not reason and self._may_hide_a_plateau(look):
            uncertainty, reason = np.inf, Reason.STAIRS
        required, direction = self._base.tolerances[array].required_resolution * own, look.line.direction
        if array in self.outcomes or uncertainty <= required:
            return uncertainty
        parts, entry = self._split(look, array) if reason and self._splits > 0 and self._moves.thorough else ([], None)
        if parts:
            self._splits -= 1
            lines = (Line(self._base, look.line.rows, part) for part in parts if array not in self.outcomes)
            looks = (self._refined(line, _is_settled, np.maximum(look.scale, look.terms)) for line in lines)
            by_parts = sum(self._by_parts(part, array, own) for part in looks)
            # At a tie, each part may agree and yet the slopes do not add up.
            if by_parts == np.inf or reason is not Reason.KINK or look.is_unclear.any():
                return min(uncertainty, by_parts)
        if self._moves.thorough and (singular := at_a_singular_point(look)):
            self.outcomes[array] = Fault(singular, float(singular.observed), is_singular=True)
        elif reason and (array not in self._doubts or uncertainty == np.inf > self._doubts[array][0]):
            entry = direction.argmax(lambda xp, move: xp.abs(move)) if count_moved(direction) == 1 else entry
            self._doubts[array] = uncertainty, Doubt(reason, entry)
        return uncertainty

    def _split(self, look: Look, array: int) -> tuple[list[Vector], Entry | None]:
        """Apart from the entries whose gradient jumps across the point, of which this is the worst, or in halves."""
        base, direction, entry = self._base, look.line.direction, None
        with suppress(Refusal):
            if look.estimate.kinked.any() or look.estimate.undefined.any() or not np.isfinite(look.observed[-1]):
                points = (base.point.plus(sign * np.sqrt(base.epsilon), direction) for sign in (1, -1))
                ahead, behind = (base.function.gradient(point, look.line.rows.cotangent) for point in points)
                jumps = direction.map(_jumps, ahead, behind, self._guide)
                least, entry = REQUIRED_RESOLUTION * jumps.extent, jumps.argmax(lambda xp, jump: jump)
                rest = direction.map(lambda xp, move, jump, least: xp.where(jump >= least, 0.0, move), jumps, least)
                if rest.extent[array] and jumps.extent[array]:
                    return [rest, direction - rest], entry
                entry = entry if jumps.extent[array] else None
        is_open = array not in self._doubts or self._doubts[array][0] < np.inf
        return halves(direction) if is_open and 1 < count_moved(direction) <= HANDFUL else [], entry

    def _reviewed(self, look: Look, *, is_needed: bool = False) -> tuple[Look, float, Reason | None]:
        """Take a second look at each mismatch, and record a fault. Returns the uncertainty, and what has widened it."""
        if look.differs.any() and not look.has_ladder:
            plain = look.at(max(np.flatnonzero(look.differs).tolist(), key=lambda row: _priority(look, row)))
            if is_plain(plain) and not excuse(plain := plain.with_steps()):
                self.outcomes[look.line.arrays[0]] = Fault(plain, float(plain.observed))
                return look, np.inf, None
            look = look.with_ladder()
        estimate, excuses = look.estimate, list[Excuse]()
        if look.is_unclear.any():
            excuses.append(Excuse(Reason.EDGE if estimate.undefined.any() else Reason.KINK))
        # Zero times infinity is NaN, so one output with no derivative spoils the slopes of the others.
        is_judged = look.differs & (np.isfinite(look.observed) | (np.arange(len(look.differs))[::-1] == 0))
        for row in sorted(np.flatnonzero(is_judged).tolist(), key=lambda row: _priority(look, row), reverse=True):
            is_explained = row == len(is_judged) - 1 and look.error[row] <= 2 * sum(one.uncertainty for one in excuses)
            explained = Excuse(excuses[0].reason, look.error[row]) if is_explained and excuses else None
            if not (found := explained or excuse(look.at(row), is_needed=is_needed)):
                self.outcomes[look.line.arrays[0]] = Fault(look.at(row), float(look.observed[row]))
                return look, np.inf, None
            excuses.append(found)
        worst = max(excuses, key=lambda one: one.uncertainty, default=None)
        agreed = np.where(is_judged, 0.0, look.uncertainty).max()
        return look, float(max(agreed, worst.uncertainty if worst else 0.0)), worst and worst.reason


def _is_settled(look: Look) -> bool:
    """Whether further steps would show no more: each row is sharp, or long steps have left only its rounding."""
    is_spent = look.is_limited_by_rounding & (look.estimate.step >= usual_step(look.line.epsilon))
    return look.has_ladder or bool((look.is_sharp() | is_spent).all())


def _priority(look: Look, row: int) -> tuple[bool, bool, bool, float]:
    """Single outputs come first, and then exact zeros, slopes that are really there, and the largest errors."""
    is_there = abs(look.estimate.slope[row]) > look.estimate.bound[row]
    return row < len(look.error) - 1, look.observed[row] == 0, is_there, look.error[row]


def _jumps(xp: Any, move: Any, ahead: Any, behind: Any, here: Any) -> Any:
    jumps = xp.abs((ahead - behind + 0 * here) * move)
    return xp.where(move == 0, 0.0, xp.where(xp.isfinite(jumps), jumps, np.inf))
