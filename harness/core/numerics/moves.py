"""Which parts of a Jacobian to difference: every entry of a small one, and a few random sums over a large one."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.numerics.ladder import Estimate, Ladder, short_step, three_point_estimate, three_step_estimate
from gradconform.core.numerics.limits import rounding
from gradconform.core.numerics.line import BasePoint, Line, Matrix, contract, stacked
from gradconform.core.protocols.lazy import blocks, cached, entrywise
from gradconform.core.protocols.vectors import Vector, finite, largest, only, random_weights, zeros

HANDFUL = 16  # Up to this many inputs or outputs are taken one by one.
LIGHTEST = 2.0**-10  # The least weight of an output, so that one which is pure rounding noise cannot drown the rest.
MOST_DRAWS = 8  # Of a direction whose terms do not cancel. Each draw succeeds three times in five.

Group = tuple[int, ...]  # positions of input arrays
# A move of the first two kinds must have a bound. The others can catch a fault or confirm, and raise no doubt.
Kind = Literal["entry", "random", "balanced", "aligned"]


def balanced_cotangent(space: Space, value: Vector, rng: np.random.Generator) -> Vector:
    """A random cotangent under which large outputs do not drown small ones. Non-finite outputs get no weight."""
    if len(value) == 1:  # a power of two scales exactly, so the backend rounds as it does in the user's own `grad`
        return np.where(np.isfinite(value), rng.choice([-0.5, 0.5]), 0.0)
    sizes = space.typical(value)
    weights = np.maximum(2 * sizes.min() / (sizes + np.abs(value)), LIGHTEST) * random_weights(rng, len(value))
    return cached(space.rounded(np.where(np.isfinite(value), weights, 0.0)))


def relative_direction(base: BasePoint) -> Vector:
    """Moves each entry in proportion to itself, so that it keeps its sign."""
    return random_weights(base.rng, len(base.point)) * base.sizes


def balanced_direction(base: BasePoint) -> Vector:
    """Moves the entries of an array alike, and each array about as far as any other, however few entries it has."""
    inputs = base.function.inputs
    fewest = min(slot.size for slot in inputs.slots if slot.size)
    sizes = inputs.by_array(
        base.typical[span.start] * np.sqrt(fewest / slot.size) if slot.size else 0.0
        for slot, span in zip(inputs.slots, inputs.spans, strict=True)
    )
    return entrywise(_where_finite, random_weights(base.rng, len(base.point)) * sizes, base.point)


def _where_finite(direction: Vector, point: Vector) -> Vector:
    is_finite = np.isfinite(point)
    return direction if is_finite.all() else np.where(is_finite, direction, 0.0)


class Effort(IntEnum):
    """How many values a move's estimate rests on."""

    THREE_POINTS = 0
    THREE_STEPS = 1
    LADDER = 2


class Move:
    """A direction, with the differences of some rows along it. The last row is the cotangent."""

    def __init__(self, base: BasePoint, rows: Matrix, direction: Vector, kind: Kind, effort: Effort) -> None:
        self._base, self.rows, self.kind, self.effort = base, rows, kind, effort
        spans, line = base.function.inputs.spans, Line(base, rows, direction)
        self.parts = {i: direction[spans[i]].copy() for i in base.arrays_in(direction)}  # by array, without the others
        self._known = line.magnitude, line.large_step
        self._has_short_steps = False

    @cached_property
    def estimate(self) -> Estimate:
        """Not taken until it is needed, since the derivative that it is for may refuse to run."""
        line = self.line(self._base)
        return three_point_estimate(line) if self.effort is Effort.THREE_POINTS else three_step_estimate(line)

    @property
    def has_ladder(self) -> bool:
        return self.effort is Effort.LADDER

    def line(self, base: BasePoint) -> Line:
        direction = zeros(len(base.point))
        for i, part in self.parts.items():
            direction[base.function.inputs.spans[i]] = part
        return Line(base, self.rows, direction, *self._known)

    def use_three_steps(self) -> None:
        if self.effort is Effort.THREE_POINTS:
            self.estimate, self.effort = three_step_estimate(self.line(self._base)), Effort.THREE_STEPS

    def use_short_steps(self) -> None:
        """Three more steps cost a tenth of a ladder. Each row keeps whichever estimate has the narrower bound."""
        if not (self.has_ladder or self._has_short_steps):
            short = three_step_estimate(self.line(self._base), short_step(self._base.epsilon))
            is_better = short.bound < self.estimate.bound
            self.estimate = Estimate(*(np.where(is_better, *pair) for pair in zip(short, self.estimate, strict=True)))
            self._has_short_steps = True

    def use_full_ladder(self) -> None:
        if not self.has_ladder:
            self.estimate, self.effort = Ladder(self.line(self._base)).estimate(), Effort.LADDER


class Moves:
    """The differences at one point. They are taken once, and compared with any mode in any precision."""

    def __init__(
        self, base: BasePoint, subject: Subject, cotangent: Vector, gradient: Vector | None, *, thorough: bool
    ) -> None:
        """Directions are rounded to the types of `subject`. `gradient` is a pullback of `cotangent`, to guide them."""
        self.base, self.cotangent, self.gradient, self.thorough = base, cotangent, gradient, thorough
        self._inputs = subject.inputs
        self._first: dict[Group, list[Move]] = {}
        self._sums: dict[Group, Move] = {}
        self._aligned: dict[int, Move] = {}
        self._terms: dict[tuple[Move, int], tuple[float, float]] = {}

    @cached_property
    def is_entrywise(self) -> bool:
        return self.thorough and _is_handful(self.base.sizes)

    @property
    def has_kink(self) -> bool:
        return any(move.estimate.kinked.any() for move in self._of_all_arrays)

    @property
    def is_constant(self) -> bool:
        return all(move.estimate.constant_at_all_steps.all() for move in self._of_all_arrays)

    @property
    def _of_all_arrays(self) -> list[Move]:
        return self.first(tuple(self.base.arrays_in(self.base.sizes)))

    def first(self, group: Group) -> list[Move]:
        """The moves that look for faults in these arrays. They resolve most of them too."""
        if self.is_entrywise:
            return [move for move in self._entries if move.parts.keys() & group]
        if group not in self._first:
            balanced = self._inputs.only(group, balanced_direction(self.base))
            extra = [balanced]
            if self.thorough and self.gradient is not None:
                extra.append(np.where(self.gradient == 0, balanced, 0.0))
            elif not (self.base.sizes < np.sqrt(self.base.epsilon) * self.base.typical).any():
                extra.clear()  # No entry is so small that a move in proportion to it would be lost.
            moves = [self._move(self._rows, direction, "balanced") for direction in extra if direction.any()]
            self._sums[group] = self._move(self._rows, self.random_direction(group), "random")
            self._first[group] = [self._sums[group], *moves]
        return self._first[group]

    def sum_over(self, group: Group) -> Move:
        """A random move of these arrays alone."""
        if group not in self._sums:
            self._sums[group] = self._move(self.cotangent[None], self.random_direction(group), "random")
        return self._sums[group]

    def aligned(self, array: int) -> Move | None:
        """A move of one array along the signs of its gradient, so that its terms add up.

        Entries whose gradient is zero move at random, since a move that left them out could not confirm them.
        """
        if self.gradient is not None and array not in self._aligned:
            direction, signs = relative_direction(self.base), self._inputs.only([array], np.sign(finite(self.gradient)))
            direction = self._inputs.only([array], np.where(signs == 0, direction, np.abs(direction) * signs))
            if (direction * signs).any():
                self._aligned[array] = self._move(self.cotangent[None], direction, "aligned")
        return self._aligned.get(array)

    def random_direction(self, group: Sequence[int]) -> Vector:
        """In proportion to each entry. Each array's terms have a positive sum that is not small by chance."""
        base, direction = self.base, zeros(len(self.base.point))
        for i in group:
            span = self._inputs.spans[i]
            for _ in range(MOST_DRAWS):
                part = random_weights(base.rng, span.stop - span.start) * base.sizes[span]
                total, norm = self.own_terms(i, part)
                if not abs(total) < norm / 2:
                    break
            direction[span] = -part if total < 0 else part
        return direction

    def own_terms(self, array: int, part: Vector) -> tuple[float, float]:
        """The sum and the 2-norm of one array's terms in the slope, by the gradient. Both are NaN if there is none."""
        if self.gradient is None:
            return np.nan, np.nan
        total, norm = contract(part[None], self.gradient[self._inputs.spans[array]])
        return float(total[0]), float(norm[0])

    def terms_of(self, move: Move, array: int) -> tuple[float, float]:
        """The same for the array's part of a move."""
        if (move, array) not in self._terms:
            self._terms[move, array] = self.own_terms(array, move.parts[array])
        return self._terms[move, array]

    def hidden_by_rounding(self, move: Move) -> float:
        """The error in a move's slope that the rounding of its largest term would excuse, in the caller's types."""
        if self.gradient is None or not move.parts:
            return 0.0
        array = max(move.parts, key=lambda array: self.terms_of(move, array)[1])
        share = rounding(min(self._inputs.slots[array].epsilon for array in move.parts))
        return share * largest(move.parts[array] * self.gradient[self._inputs.spans[array]])

    @cached_property
    def _rows(self) -> Matrix:
        if not (self.thorough and _is_handful(is_finite := np.isfinite(self.base.value))):
            return self.cotangent[None]
        outputs = np.flatnonzero(is_finite & (self.cotangent != 0))
        # Opposite to the cotangent and larger, to expose a rule that is not linear in it.
        return stacked([*_singles(-2 * np.sign(self.cotangent), outputs), self.cotangent])

    @cached_property
    def _entries(self) -> list[Move]:
        base = self.base
        steps = np.sign(random_weights(base.rng, len(base.point))) * base.sizes
        return [self._move(self._rows, direction, "entry") for direction in _singles(steps, np.flatnonzero(base.sizes))]

    def _move(self, rows: Matrix, direction: Vector, kind: Kind) -> Move:
        # Differences that are finer than the caller's types have digits to spare, so they start with fewer values.
        has_spare_digits = self.base.epsilon < self._inputs.epsilon and self.gradient is not None
        effort = Effort.THREE_POINTS if has_spare_digits else Effort.THREE_STEPS
        return Move(self.base, rows, cached(self._inputs.rounded(direction, unless_lost=True)), kind, effort)


def _is_handful(vector: NDArray[Any]) -> bool:
    """Whether no more than a handful of entries are not zero."""
    return all(count <= HANDFUL for count in accumulate(np.count_nonzero(block) for (block,) in blocks(vector)))


def _singles(weights: Vector, coordinates: NDArray[np.intp]) -> list[Vector]:
    return [only(weights, slice(i, i + 1)) for i in coordinates.tolist()]
