"""One slope against the oracle's differences, in any mode and at either order."""

from dataclasses import dataclass

import numpy as np

from gradconform.core.protocols.backend import Mode
from gradconform.core.sources.differences.ladder import Estimate, Ladder, glance
from gradconform.core.sources.differences.line import Line, Site
from gradconform.core.sources.differences.projection import Cell
from gradconform.core.sources.differences.verdict import Comparison, Differentiator, Forward, Reverse
from gradconform.core.space import ShapeMismatch, Vector
from gradconform.core.subject import Function


@dataclass(frozen=True)
class Order:
    """Which derivative is judged: the one by `outer` mode of the function, or of its derivative by `inner` mode."""

    outer: Mode
    inner: Mode | None = None

    def subject(self, function: Function, point: Vector) -> Function:
        """What `outer` differentiates. At second order its inputs end with a cotangent or a tangent."""
        if self.inner is None:
            return function
        backend = function.backend.nested(self.outer, self.inner, function.flat, function.inputs.unpack(point))
        return function.on(backend).derivative(self.inner)

    def differentiator(self, site: Site) -> Differentiator:
        return Reverse(site) if self.outer == "reverse" else Forward(site)


class Gauge:
    """The backend's slope of one weighted sum of outputs along one direction."""

    def __init__(
        self, site: Site, order: Order, row: Vector, direction: Vector, known: tuple[float, float] | None = None
    ) -> None:
        """`known` is the slope and the size of its terms, where the backend need not be asked."""
        self.site, self.row, self.direction = site, row, direction
        self._mode, self._line = order.differentiator(site), Line(site, row[None], direction)
        self.slope, self.terms = known or self._ask()

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.slope))

    def glance(self, step: float | None = None) -> Cell:
        return self._cell(glance([self._line], step).at((0, 0)))

    def climb(self) -> Cell:
        return self._cell(Ladder(self._line).estimate().at(0))

    def _ask(self) -> tuple[float, float]:
        try:
            slopes, terms = self._mode.slopes(self.row[None], self.direction[None])
        except ShapeMismatch:  # a derivative of the wrong shape is no number either
            return np.nan, 0.0
        return slopes.item(), terms.item()

    def _cell(self, estimate: Estimate) -> Cell:
        comparison = Comparison(estimate, self.slope, self.terms, 0.0, self._line.magnitude[0], self._line.reach)
        return Cell(self.site, self._mode, self.row, self.direction, comparison)
