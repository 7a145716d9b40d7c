"""The backend's slopes of weighted sums of outputs along directions, by reverse or forward mode."""

import numpy as np

from gradconform.core.binding.subject import Subject
from gradconform.core.numerics.line import Matrix, contract
from gradconform.core.protocols.vectors import Vector, equal


class Reverse:
    """One gradient for each row of weights. Each has a forward pass of its own."""

    name = "reverse mode"

    def __init__(self, function: Subject, point: Vector, known: tuple[Vector, Vector] | None = None) -> None:
        """`known` is a cotangent and its gradient."""
        self.function, self._point, self._known, self._latest = function, point, known, known

    def gradient(self, row: Vector) -> Vector:
        for pair in (self._known, self._latest):
            if pair is not None and (row is pair[0] or equal(row, pair[0])):
                return pair[1]
        self._latest = row, self.function.gradient(self._point, row)
        return self._latest[1]

    def slopes(self, rows: Matrix, directions: Matrix) -> tuple[Matrix, Matrix]:
        """The slope for each direction and row, and the 2-norm of its terms."""
        pairs = np.array([contract(directions, self.gradient(row)) for row in rows])
        return pairs[:, 0].T, pairs[:, 1].T

    def at(self, point: Vector) -> "Reverse":
        return Reverse(self.function, point)


class Forward:
    """One tangent for each direction."""

    name = "forward mode"

    def __init__(self, function: Subject, point: Vector) -> None:
        self.function, self._point = function, point

    def slopes(self, rows: Matrix, directions: Matrix) -> tuple[Matrix, Matrix]:
        pairs = np.array([contract(rows, self.function.tangent(self._point, direction)) for direction in directions])
        return pairs[:, 0], pairs[:, 1]

    def at(self, point: Vector) -> "Forward":
        return Forward(self.function, point)


Differentiator = Reverse | Forward


def slope(mode: Differentiator, row: Vector, direction: Vector) -> float:
    return float(mode.slopes(row[None], direction[None])[0].item())
