"""Weighted sums of a function's outputs, along one straight line through a point."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gradconform.core.space import Vector
from gradconform.core.subject import Function
from gradconform.core.tolerance import Tolerance

Matrix = Vector  # one vector to a row
SIGN_AND_FRACTION, EXPONENT_OF_ONE_HALF = np.uint64(0x800F_FFFF_FFFF_FFFF), np.uint64(0x3FE0_0000_0000_0000)


@dataclass(frozen=True)
class Site:
    """A point at which derivatives are judged."""

    function: Function  # gives the derivatives
    truth: Function  # gives the values that are differenced: the same function, or its declared surrogate
    point: Vector
    value: Vector  # of `truth` at the point
    tolerance: Tolerance
    rng: np.random.Generator

    @cached_property
    def typical(self) -> Vector:
        return self.function.inputs.typical(self.point)

    @cached_property
    def sizes(self) -> Vector:
        """The natural size of a move in each coordinate: its own, or for a zero its array's. Infinities stay put."""
        sizes = np.abs(self.point)
        np.copyto(sizes, self.typical, where=sizes < np.finfo(np.float64).tiny / self.tolerance.epsilon)
        sizes[~np.isfinite(sizes)] = 0.0
        return sizes

    @cached_property
    def bulk(self) -> float:
        return float(np.abs(self.point[np.isfinite(self.point)]).sum())

    def quickened(self) -> "Site":
        """The same site, with values from the backend's faster route if it has one that gives the same."""
        truth = self.truth
        with suppress(Exception):  # such as a function that cannot be traced
            flat = truth.backend.quickened(truth.flat, truth.inputs.unpack(self.point))
            if flat is not truth.flat:
                quick = replace(truth, flat=flat)
                value = quick.value(self.point)
                if np.allclose(value, self.value, rtol=self.tolerance.floor, atol=0, equal_nan=True):
                    return replace(self, truth=quick, value=value)
        return self

    def reach(self, direction: Vector) -> float:
        """The multiple of a direction that makes a large move: as large as the entries' neighbours, and at least 1.

        An entry that happens to be tiny says nothing about the scale on which the function varies.
        """
        i = int(np.argmax(np.abs(direction)))
        return max(1.0, max(1.0, self.typical[i]) / abs(direction[i]))


class Line:
    """`line(t)` is the change in each weighted sum of outputs, after a move of `t * direction`."""

    def __init__(self, site: Site, rows: Matrix, direction: Vector, magnitude: Vector | None = None) -> None:
        self.site, self.rows, self.direction = site, rows, direction
        self.magnitude = contract(rows, site.value)[1] if magnitude is None else magnitude  # what rounding acts on
        self.epsilon = site.tolerance.epsilon

    @cached_property
    def reach(self) -> float:
        return self.site.reach(self.direction)

    @property
    def bulk(self) -> float:
        return self.site.bulk

    def __call__(self, t: float) -> Vector:
        moved = self.direction * t
        moved += self.site.point
        change = self.site.truth.value_or_nan(moved)
        change -= self.site.value
        return project(self.rows, change)


def project(rows: Matrix, vector: Vector) -> Vector:
    """`rows @ vector`, where a zero weight ignores even a NaN."""
    sums = np.einsum("ij,j->i", rows, vector)  # not BLAS, whose threads would fight the framework's
    if np.isfinite(sums).all():
        return sums
    return np.where(rows == 0, 0.0, rows * vector).sum(axis=1)


def contract(rows: Matrix, vector: Vector) -> tuple[Vector, Vector]:
    """The sums of `project`, and the 2-norm of the finite terms in each."""
    terms = rows * vector
    sums, squares = terms.sum(axis=1), np.einsum("ij,ij->i", terms, terms)
    if ((squares < np.inf) & ((squares > np.finfo(np.float64).tiny) | (sums == 0))).all():
        return sums, np.sqrt(squares)
    terms[~np.isfinite(terms)] = 0.0
    return project(rows, vector), np.hypot.reduce(terms, axis=1, initial=0.0)


def scatter(rng: np.random.Generator, size: int) -> Vector:
    """Random signs on sizes from 3/4 to 3/2: no weight is near zero, and no two are alike."""
    bits = np.asarray(rng.bit_generator.random_raw(size))  # a third of the time of drawing floats and signs
    bits &= SIGN_AND_FRACTION
    bits |= EXPONENT_OF_ONE_HALF
    weights = bits.view(np.float64)
    weights *= 1.5
    return weights
