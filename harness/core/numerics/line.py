"""Weighted sums of a function's outputs, along one straight line through a point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.numerics.limits import FLOAT64, Tolerance
from gradconform.core.protocols.lazy import blocks, cached, entrywise, is_long
from gradconform.core.protocols.vectors import Vector, finite

Matrix = Vector  # One vector to a row. If they are long it is a list of them, which `stacked` makes.
SMALLEST_SIZE = np.finfo(np.float64).tiny / FLOAT64  # below which a move by a few ulps would underflow


@dataclass(frozen=True)
class BasePoint:
    """A point at which derivatives are judged."""

    function: Subject  # gives the derivatives
    truth: Subject  # gives the values that are differenced: the same function, its float64 form or its surrogate
    point: Vector
    value: Vector  # of `truth` at the point
    tolerances: tuple[Tolerance, ...]  # for each input array
    rng: np.random.Generator
    value_error: float = np.inf  # the share by which a solver or a rounding may leave the value off, if known
    is_derivative: bool = False  # The values are the backend's first derivative of a function that has one.

    @cached_property
    def epsilon(self) -> float:
        """That of the arithmetic in which the differences are taken."""
        return self.truth.epsilon

    @cached_property
    def typical(self) -> Vector:
        return self.function.inputs.typical(self.point)

    @cached_property
    def sizes(self) -> Vector:
        return cached(natural_sizes(self.function.inputs, self.point, self.typical))

    @cached_property
    def input_l1_norm(self) -> float:
        return float(np.abs(finite(self.point)).sum())

    def moved(self, point: Vector) -> "BasePoint":
        return replace(self, point=point, value=self.truth.value_or_nan(point))

    def arrays_in(self, direction: Vector) -> list[int]:
        """The positions of the input arrays that a direction moves."""
        return [i for i, span in enumerate(self.function.inputs.spans) if direction[span].any()]

    def tolerance(self, direction: Vector) -> Tolerance:
        """The strictest among the arrays that a direction moves, so that no array's error hides behind another's."""
        moved = [self.tolerances[i] for i in self.arrays_in(direction)]
        return min(moved or self.tolerances, key=lambda tolerance: tolerance.floor)

    def large_step(self, direction: Vector) -> float:
        """The multiple of a direction that makes a large move: as large as the entries' neighbours, and at least 1.

        An entry that happens to be tiny says nothing about the scale on which the function varies.
        """
        i = int(np.abs(direction).argmax())
        return max(1.0, max(1.0, self.typical[i]) / abs(direction[i]))


def natural_sizes(space: Space, point: Vector, typical: Vector | None = None) -> Vector:
    """The natural size of a move in each coordinate: its own, or for a zero its array's. Infinities stay put."""
    return entrywise(_sizes, point, space.typical(point) if typical is None else typical)


def _sizes(point: Vector, typical: Vector) -> Vector:
    sizes = np.abs(point)
    if not SMALLEST_SIZE <= sizes.min(initial=1.0) <= sizes.max(initial=1.0) < np.inf:
        np.copyto(sizes, typical, where=sizes < SMALLEST_SIZE)
        sizes[~np.isfinite(sizes)] = 0.0
    return sizes


class Line:
    """`line(t)` is the change in each weighted sum of outputs, after a move of `t * direction`."""

    def __init__(
        self,
        base: BasePoint,
        rows: Matrix,
        direction: Vector,
        magnitude: Vector | None = None,
        large_step: float | None = None,
    ) -> None:
        """`magnitude` and `large_step` are worked out unless they are known already."""
        self.base, self.rows, self.direction = base, rows, direction
        self.magnitude = contract(rows, base.value)[1] if magnitude is None else magnitude  # what rounding acts on
        self.epsilon, self._large_step = base.epsilon, large_step

    @property
    def large_step(self) -> float:
        self._large_step = self._large_step or self.base.large_step(self.direction)
        return self._large_step

    @property
    def input_l1_norm(self) -> float:
        return self.base.input_l1_norm

    def __call__(self, t: float) -> Vector:
        base = self.base
        return project(self.rows, base.truth.continued_value(self.direction * t + base.point) - base.value)


def stacked(rows: Sequence[Vector]) -> Matrix:
    return cast(Matrix, list(rows)) if is_long(len(rows[0])) else np.array(rows)


def project(rows: Matrix, vector: Vector) -> Vector:
    """`rows @ vector`, where a zero weight ignores even a NaN."""
    if is_long(len(vector)):
        return np.array([sum(project(a[None], b)[0] for a, b in blocks(row, vector)) for row in rows])
    sums = np.einsum("ij,j->i", rows, vector)  # not BLAS, whose threads would fight the framework's
    if np.isfinite(sums).all():
        return sums
    return np.where(rows == 0, 0.0, rows * vector).sum(axis=1)


def contract(rows: Matrix, vector: Vector) -> tuple[Vector, Vector]:
    """The sums of `project`, and the 2-norm of the finite terms in each."""
    if is_long(len(vector)):
        parts = np.array([[contract(a[None], b) for a, b in blocks(row, vector)] for row in rows])[..., 0]
        return parts[..., 0].sum(axis=1), np.hypot.reduce(parts[..., 1], axis=1)
    terms = rows * vector
    sums, squares = terms.sum(axis=1), np.einsum("ij,ij->i", terms, terms)
    if ((squares < np.inf) & ((squares > np.finfo(np.float64).tiny) | (sums == 0))).all():
        return sums, np.sqrt(squares)
    terms[~np.isfinite(terms)] = 0.0
    return project(rows, vector), np.hypot.reduce(terms, axis=1, initial=0.0)
