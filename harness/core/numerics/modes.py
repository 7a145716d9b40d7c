"""The backend's slopes of weighted sums of outputs along a direction, by reverse or forward mode."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.numerics.line import Rows


class Reverse:
    """One gradient for each row."""

    name = "reverse mode"

    def __init__(self, function: Subject, point: Vector, pull: Callable[[Vector], Vector] | None = None) -> None:
        """`pull` gives the gradient for a cotangent in fewer calls than a pass for each would take."""
        self.function, self.point, self._pull = function, point, pull or partial(function.gradient, point)
        self._gradients: dict[Rows, list[Vector]] = {}

    def gradients(self, rows: Rows) -> list[Vector]:
        if rows not in self._gradients:
            self._gradients[rows] = list(map(self._pull, rows.vectors(self.function)))
        return self._gradients[rows]

    def slopes(self, rows: Rows, direction: Vector) -> tuple[Numbers, Numbers]:
        """The slope of each row, and the 2-norm of its terms."""
        sums, norms = np.array([direction.terms(gradient) for gradient in self.gradients(rows)]).swapaxes(0, 1)
        return sums.sum(axis=1), np.hypot.reduce(norms, axis=1)

    def at(self, point: Vector) -> "Reverse":
        return Reverse(self.function, point)


class Forward:
    """One tangent for each direction."""

    name = "forward mode"

    def __init__(self, function: Subject, point: Vector, push: Callable[[Vector], Vector] | None = None) -> None:
        self.function, self.point, self._push = function, point, push or partial(function.tangent, point)

    def slopes(self, rows: Rows, direction: Vector) -> tuple[Numbers, Numbers]:
        return rows.terms(self._push(direction))

    def at(self, point: Vector) -> "Forward":
        return Forward(self.function, point)


Differentiator = Reverse | Forward
