"""Weighted sums of a function's outputs, along one straight line through a point."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.numerics.limits import Tolerance
from gradconform.core.numerics.moves import natural_sizes


@dataclass(frozen=True, kw_only=True)
class Base:
    """A point at which a derivative is judged."""

    function: Subject  # gives the derivatives
    truth: Subject  # gives the values that are differenced: the same function, its float64 form or its surrogate
    point: Vector
    value: Vector  # of `truth` at the point
    tolerances: tuple[Tolerance, ...]  # for each input array
    rng: np.random.Generator
    value_error: float = np.inf  # the share by which a solver or a rounding may leave the value off, if known
    blur: Callable[[Any], float] = lambda look: 0.0  # the error in a slope that rounding elsewhere could account for

    @property
    def epsilon(self) -> float:
        """That of the arithmetic in which the differences are taken."""
        return self.truth.epsilon

    def moved(self, point: Vector) -> "Base":
        point = self.function.inputs.rounded(point)
        return replace(self, point=point, value=self.truth.value_or_nan(point))

    def value_after(self, step: float, direction: Vector) -> Vector:
        """It must be read before the next call."""
        return self.truth.continued_value(self.truth.inputs.own(self.point).plus(step, direction))


class Rows:
    """Weights on the outputs: a cotangent, which is the last row, and before it perhaps each of its entries alone."""

    def __init__(self, cotangent: Vector, *, one_by_one: bool = False) -> None:
        self.cotangent = cotangent
        self._weights = np.asarray(cotangent) if one_by_one else np.zeros(0)
        self.outputs = np.flatnonzero(self._weights)

    def of(self, vector: Vector) -> Numbers:
        """The weighted sums."""
        if not len(self.outputs):
            return self.cotangent.dot(vector).sum(keepdims=True)
        terms = (self._weights * np.asarray(vector))[self.outputs]
        return np.append(terms, terms.sum())

    def terms(self, vector: Vector) -> tuple[Numbers, Numbers]:
        """The same, and the 2-norm of the finite terms in each."""
        sums, norms = self.cotangent.terms(vector)
        singles = self.of(vector)[:-1] if len(self.outputs) else np.zeros(0)
        sizes = np.where(np.isfinite(singles), np.abs(singles), 0.0)
        return np.append(singles, sums.sum()), np.append(sizes, np.hypot.reduce(norms))

    def vectors(self, function: Subject) -> list[Vector]:
        alone = (np.where(np.arange(len(self._weights)) == i, self._weights, 0.0) for i in self.outputs)
        return [*map(function.outputs.vector, alone), self.cotangent]


class Line:
    """`line(t)` is the change in each weighted sum of outputs, after a move of `t * direction`."""

    def __init__(
        self, base: Base, rows: Rows, direction: Vector, known: dict[float, Numbers] | None = None, side: int = 0
    ) -> None:
        """With a `side`, that half is reflected through the point, so that central differences are one-sided."""
        self.base, self.rows, self.direction, self.side, self.epsilon = base, rows, direction, side, base.epsilon
        self.changes = {} if known is None else known
        self.magnitude = rows.terms(base.value)[1]  # what rounding acts on
        self.arrays = np.flatnonzero(direction.extent).tolist()  # those that move

    def __call__(self, t: float) -> Numbers:
        at = self.side * abs(t) if self.side else t
        if at not in self.changes:
            self.changes[at] = self.rows.of(self.base.value_after(at, self.direction) - self.base.value)
        return self.changes[at] if at == t else -self.changes[at]

    @cached_property
    def tolerance(self) -> Tolerance:
        """The strictest among the arrays that move, so that no array's error hides behind another's."""
        return min((self.base.tolerances[i] for i in self.arrays or [0]), key=lambda tolerance: tolerance.floor)

    @cached_property
    def large_step(self) -> float:
        """The multiple of the direction that makes a move as large as its array's entries, and as 1.

        An entry that happens to be tiny says nothing about the scale on which the function varies.
        """
        steps = np.maximum(self.base.point.typical, 1.0) / self.direction.extent
        return 1.0 if self.side or not self.arrays else max(1.0, float(steps.min()))

    @cached_property
    def own_step(self) -> float:
        """The multiple of the direction that moves some entry by its own size, and none by more."""

        def share(xp: Any, move: Any, x: Any, typical: float) -> Any:
            return xp.where(move == 0, move, xp.abs(move) / natural_sizes(xp, x, typical))

        return float(1 / (self.direction.maxima(share, self.base.point, self.base.point.typical).max() or 1.0))

    @property
    def input_l1_norm(self) -> float:
        point = self.base.point
        return float((point.typical * point.counts)[point.largest > 0].sum())
