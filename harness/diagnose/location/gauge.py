"""One slope against finite differences, in any mode and at either order."""

import numpy as np

from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.evidence import Derivative
from gradconform.core.numerics.ladder import Estimate, Ladder, three_step_estimate
from gradconform.core.numerics.limits import Tolerance
from gradconform.core.numerics.line import Base, Line, Rows
from gradconform.core.numerics.look import Look
from gradconform.core.numerics.modes import Forward, Reverse
from gradconform.core.protocols.slots import ShapeMismatch


def base_point(function: Subject, point: Vector, value: Vector, tolerance: Tolerance, rng: np.random.Generator) -> Base:
    """For a function that is its own truth, with one tolerance for all its inputs."""
    tolerances = (tolerance,) * len(function.inputs.slots)
    return Base(function=function, truth=function, point=point, value=value, tolerances=tolerances, rng=rng)


def differentiated(order: Derivative, function: Subject, point: Vector) -> Subject:
    """What the outer mode differentiates. At second order its inputs end with a cotangent or a tangent."""
    if order.inner is None:
        return function
    return function.on(function.nesting_backend(order, point)).derivative(order.inner)


class Gauge:
    """The backend's slope of one weighted sum of outputs along one direction."""

    def __init__(
        self, base: Base, order: Derivative, row: Vector, direction: Vector, known: tuple[float, float] | None = None
    ) -> None:
        """`known` is the slope and the size of its terms, where the backend need not be asked."""
        self.base, self.row, self.direction = base, row, direction
        self._mode = (Reverse if order.outer == "reverse" else Forward)(base.function, base.point)
        self._line = Line(base, Rows(row), direction)
        self.slope, self.terms = known or self._ask()

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.slope))

    def three_step_estimate(self, step: float | None = None) -> Look:
        return self._look(three_step_estimate(self._line, step))

    def full_ladder(self) -> Look:
        return self._look(Ladder(self._line).estimate())

    def _ask(self) -> tuple[float, float]:
        try:
            slopes, terms = self._mode.slopes(self._line.rows, self.direction)
        except ShapeMismatch:  # a derivative of the wrong shape is no number either
            return np.nan, 0.0
        return slopes.item(), terms.item()

    def _look(self, estimate: Estimate) -> Look:
        return Look(self._line, self._mode, np.array([self.slope]), np.array([self.terms]), estimate).at(0)
