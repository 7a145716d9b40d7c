"""One slope against finite differences, in any mode and at either order."""

import numpy as np

from gradconform.core.binding.space import ShapeMismatch
from gradconform.core.binding.subject import Subject
from gradconform.core.contract.evidence import Derivative
from gradconform.core.numerics.ladder import Estimate, Ladder, three_step_estimate
from gradconform.core.numerics.limits import Tolerance
from gradconform.core.numerics.line import BasePoint, Line
from gradconform.core.numerics.modes import Forward, Reverse
from gradconform.core.numerics.projection import Projection, compare
from gradconform.core.protocols.vectors import Vector


def base_point(
    function: Subject, point: Vector, value: Vector, tolerance: Tolerance, rng: np.random.Generator
) -> BasePoint:
    """For a function that is its own truth, with one tolerance for all its inputs."""
    return BasePoint(function, function, point, value, (tolerance,) * len(function.inputs.slots), rng)


def differentiated(order: Derivative, function: Subject, point: Vector) -> Subject:
    """What the outer mode differentiates. At second order its inputs end with a cotangent or a tangent."""
    if order.inner is None:
        return function
    return function.on(function.nesting_backend(order, point)).derivative(order.inner)


class Gauge:
    """The backend's slope of one weighted sum of outputs along one direction."""

    def __init__(
        self,
        base: BasePoint,
        order: Derivative,
        row: Vector,
        direction: Vector,
        known: tuple[float, float] | None = None,
    ) -> None:
        """`known` is the slope and the size of its terms, where the backend need not be asked."""
        self.base, self.row, self.direction = base, row, direction
        self._mode, self._line = (
            (Reverse if order.outer == "reverse" else Forward)(base.function, base.point),
            Line(base, row[None], direction),
        )
        self.slope, self.terms = known or self._ask()

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.slope))

    def three_step_estimate(self, step: float | None = None) -> Projection:
        return self._projection(three_step_estimate(self._line, step))

    def full_ladder(self) -> Projection:
        return self._projection(Ladder(self._line).estimate())

    def _ask(self) -> tuple[float, float]:
        try:
            slopes, terms = self._mode.slopes(self.row[None], self.direction[None])
        except ShapeMismatch:  # a derivative of the wrong shape is no number either
            return np.nan, 0.0
        return slopes.item(), terms.item()

    def _projection(self, estimate: Estimate) -> Projection:
        rows = compare(self._line, estimate, np.array([self.slope]), np.array([self.terms]))
        return Projection.of_row(self._line, self._mode, rows, 0)
